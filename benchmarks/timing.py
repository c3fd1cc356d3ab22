"""Times rivals in turns, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np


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
