"""Times rivals in turns, so that a noisy machine slows them alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np


class Process:
    """Runs functions in a process of its own, which first calls `setup` with the `options`."""

    def __init__(self, setup: Callable[..., object] = tuple, *options: object) -> None:
        self._setup, self._pool = (setup, *options), multiprocessing.get_context("spawn").Pool(1)
        self(*self._setup)

    def __del__(self) -> None:
        self._pool.terminate()

    def __call__(
        self, function: Callable[..., object], *args: object, patience: float | None = None
    ) -> object:
        try:
            return self._pool.apply_async(function, args).get(patience)
        except multiprocessing.TimeoutError:
            self._pool.terminate()
            self.__init__(*self._setup)
            raise


def in_turns(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 7, turn: float = 0.1
) -> dict[str, float]:
    """Seconds for one call: the median over the rounds of each turn's best."""
    bests: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            time.sleep(0.05)  # The last rival's threads spin for a while.
            times: list[float] = []
            while sum(times) < turn or (len(times) < 2 and sum(times) < 1):
                times.append(seconds(call))
            bests[name].append(min(times))
    return {name: statistics.median(times) for name, times in bests.items()}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def error(actual: object, expected: object) -> float:
    """The largest difference, relative to the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    return float(np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))


def agrees(actual: object, expected: object, tolerance: float = 1e-3) -> bool:
    """Finite floats within the tolerance, and all else equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    is_finite = np.isfinite(expected)
    is_close = error(actual[is_finite], expected[is_finite]) < tolerance
    return is_close and np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
