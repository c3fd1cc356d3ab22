"""Times models that have host steps beside TensorFlow: NumPy in and out, on inputs that neither has seen.

Each rival has a process of its own, since oneDNN is chosen when TensorFlow is imported. They take turns.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import pathlib
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cases
import numpy as np
import timing
from cases import Case, Feeds
from timing import Process

RANDOM = np.random.default_rng(0)
RIVALS = {"tf2xla_py": None, "TensorFlow": "0", "TensorFlow with oneDNN": "1"}
TURN, SLOW = 0.1, 1.0
"""In seconds: TensorFlow's turn, and a call that is too slow for many turns."""


class Work(NamedTuple):
    path: pathlib.Path
    signature: str | None
    outputs: list[str]
    draw: Callable[[], Feeds]
    warm_up: int = 10
    has_strings: bool = False


# What each rival's process runs.

loaded: dict[str, Callable[[Feeds], list[np.ndarray]]] = {}


def load_ours(case: Case) -> None:
    model = cases.load(case)
    loaded["call"] = lambda feeds: list(map(np.asarray, map(model(feeds).get, case.outputs)))


def load_theirs(onednn: str, case: Case) -> None:
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": onednn, "TF_CPP_MIN_LOG_LEVEL": "3"}
    session, inputs, outputs = cases.session(case)
    run = session.make_callable(outputs, inputs)
    loaded["call"] = lambda feeds: run(*feeds.values())


def answer(feeds: Feeds) -> list[np.ndarray]:
    return loaded["call"](feeds)


def mean_seconds(batches: list[Feeds]) -> float:
    time.sleep(0.05)  # The last rival's threads spin for a while.
    return statistics.mean(timing.seconds(functools.partial(answer, feeds)) for feeds in batches)


# The work.


def write_detector(path: pathlib.Path, classes: int, threshold: float) -> None:
    import detector
    import tensorflow.compat.v1 as tf

    tf.disable_control_flow_v2()
    path.write_bytes(detector.build(classes, threshold).SerializeToString())


def write_columns(path: pathlib.Path, count: int) -> None:
    """What an Estimator's embedding columns and dense layers make of sparse ids."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        columns = []
        for n in range(count):
            parts = {"indices": (None, 2), "ids": (None,), "shape": (2,)}
            ids = tf.SparseTensor(*(tf.placeholder(tf.int64, shape, f"{k}{n}") for k, shape in parts.items()))
            table = tf.constant(RANDOM.standard_normal((10_000, 16), np.float32))
            columns.append(tf.nn.safe_embedding_lookup_sparse([table], ids))
        x = tf.concat(columns, 1)
        for inputs, outputs in (16 * count, 256), (256, 64), (64, 1):
            x = tf.nn.relu(x) @ (RANDOM.standard_normal((inputs, outputs), np.float32) / inputs**0.5)
        tf.sigmoid(x, "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def sparse_ids(count: int, batch: int) -> Feeds:
    feeds = {}
    for n in range(count):
        indices = np.argwhere(np.arange(8) < RANDOM.integers(0, 9, (batch, 1)))
        ids = RANDOM.integers(0, 10_000, len(indices))
        feeds |= {f"indices{n}:0": indices, f"ids{n}:0": ids, f"shape{n}:0": np.array([batch, 8])}
    return feeds


def built(folder: pathlib.Path, run: Callable[..., object]) -> Iterator[tuple[str, Callable[[], Work]]]:
    def detector(classes: int, threshold: float) -> Work:
        run(write_detector, path := folder / "detector.pb", classes, threshold)
        outputs = ["boxes:0", "scores:0", "classes:0", "count:0"]
        return Work(
            path, None, outputs, lambda: {"image:0": RANDOM.integers(0, 256, (1, 300, 300, 3), np.uint8)}
        )

    def columns(batch: int) -> Work:
        run(write_columns, path := folder / "columns.pb", 10)
        return Work(path, None, ["y:0"], functools.partial(sparse_ids, 10, batch))

    for classes, threshold in (20, 0.3), (90, 0.3), (90, 1e-8):
        yield (
            f"SSD, {classes} classes, scores from {threshold:g}",
            functools.partial(detector, classes, threshold),
        )
    for batch in (1, 32, 256):
        yield f"Ten embedding columns, batch {batch}", functools.partial(columns, batch)


def published(folder: pathlib.Path) -> Iterator[tuple[str, Callable[[], Work]]]:
    for name, case in cases.recorded(folder):
        if case.function or not {"strings", "dynamic_shape"} & case.tags:
            continue
        feeds, work = case.feeds, functools.partial(Work, case.path, case.signature, case.outputs)
        if "strings" in case.tags:
            for batch in (1, 256):
                yield (
                    f"{name}, batch {batch}",
                    functools.partial(work, functools.partial(rows, feeds, batch), 10, True),
                )
        elif any(x.ndim > 2 for x in feeds.values()):
            yield (
                f"{name}, pictures seen before",
                functools.partial(work, functools.partial(shifted, feeds), 60),
            )
        else:
            yield name, functools.partial(work, functools.partial(shuffled, feeds))


def rows(feeds: Feeds, batch: int) -> Feeds:
    """A random choice of the recorded requests."""
    chosen = RANDOM.integers(0, 1 << 30, batch)
    return {key: x[chosen % len(x)] if x.ndim else x for key, x in feeds.items()}


def shuffled(feeds: Feeds) -> Feeds:
    """The recorded tokens, in other places."""
    return {key: RANDOM.permutation(x.ravel()).reshape(x.shape) for key, x in feeds.items()}


def shifted(feeds: Feeds) -> Feeds:
    """One of ten pictures of one size."""
    n = RANDOM.integers(10)
    return {key: np.roll(x, (3 * n, -5 * n), (-3, -2)) if x.ndim > 2 else x for key, x in feeds.items()}


def measure(work: Work, processes: dict[str, Process], rounds: int) -> dict[str, float]:
    case, rivals = Case(work.path, work.signature, first := work.draw(), work.outputs), dict(processes)
    for name, run in rivals.items():
        run(load_theirs, RIVALS[name], case) if RIVALS[name] else run(load_ours, case)
    for ours, theirs in zip(rivals["tf2xla_py"](answer, first), rivals["TensorFlow"](answer, first)):
        assert timing.agrees(ours, theirs)
    seconds = rivals["TensorFlow"](mean_seconds, [first])
    warm_up = [[work.draw() for _ in range(work.warm_up)]] if seconds < SLOW else []
    calls = int(np.clip(TURN / seconds, 1, 200))
    turns = [[work.draw() for _ in range(calls)] for _ in range(rounds if seconds < SLOW else min(rounds, 3))]
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for batches, name in itertools.product([[first], *warm_up, *turns], rivals):
        patience = 5 + 2 * seconds * len(batches) if RIVALS[name] == "1" else None
        try:
            if name in times:
                times[name].append(rivals[name](mean_seconds, batches, patience=patience))
        except multiprocessing.TimeoutError:  # Some inputs take oneDNN minutes.
            del times[name]
    return {name: statistics.median(found[-len(turns) :]) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=pathlib.Path, help="a folder of published models, each with a case.json"
    )
    parser.add_argument(
        "-k", default="", help="only the rows in whose names this regular expression is found"
    )
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    rivals, ratios = {name: Process() for name in RIVALS}, []
    timing.print_header("Work", "Ours, ms", "TensorFlow, ms", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        works = [
            *built(pathlib.Path(folder), Process()),
            *(published(args.models) if args.models else ()),
        ]
        for name, make in (row for row in works if re.search(args.k, row[0])):
            ours, *peers = measure(work := make(), rivals, args.rounds).values()
            theirs = min(peers)
            timing.print_row(name, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}×")
            ratios += [theirs / ours] * work.has_strings
    if ratios:
        print(f"The geometric mean for string models is {statistics.geometric_mean(ratios):.2f}×.")


if __name__ == "__main__":
    main()
