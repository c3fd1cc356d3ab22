"""Times models that have host steps beside TensorFlow: NumPy in and out, on inputs that neither has seen.

Each rival has a process of its own, since oneDNN is chosen when TensorFlow is imported. They take turns.
"""

import argparse
import functools
import json
import multiprocessing
import os
import pathlib
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import timing
from timing import Process

RANDOM = np.random.default_rng(0)
RIVALS = {"tf2xla_py": None, "TensorFlow": "0", "TensorFlow with oneDNN": "1"}
TURN, SLOW = 0.1, 1.0
"""In seconds: TensorFlow's turn, and a call that is too slow for many turns."""
Feeds = dict[str, np.ndarray]


class Work(NamedTuple):
    path: pathlib.Path
    signature: str | None
    outputs: list[str]
    draw: Callable[[], Feeds]
    warm_up: int = 10
    has_strings: bool = False


# What each rival's process runs.

loaded: dict[str, Callable[[Feeds], list[np.ndarray]]] = {}


def load_ours(path: pathlib.Path, signature: str | None, inputs: list[str], outputs: list[str]) -> None:
    import tf2xla_py as tx

    model = tx.load(path, signature=signature) if signature else tx.load(path, inputs=inputs, outputs=outputs)
    loaded["call"] = lambda feeds: list(map(np.asarray, map(model(feeds).get, outputs)))


def load_theirs(
    onednn: str, path: pathlib.Path, signature: str | None, inputs: list[str], outputs: list[str]
) -> None:
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": onednn, "TF_CPP_MIN_LOG_LEVEL": "3"}
    import tensorflow.compat.v1 as tf

    tf.logging.set_verbosity(tf.logging.ERROR)
    session = tf.Session(graph=tf.Graph())
    with session.graph.as_default():
        if signature:
            ends = tf.saved_model.loader.load(session, ["serve"], str(path)).signature_def[signature]
            inputs, outputs = [ends.inputs[k].name for k in inputs], [ends.outputs[k].name for k in outputs]
        elif path.suffix == ".meta":
            tf.train.import_meta_graph(str(path), clear_devices=True).restore(
                session, str(path.with_suffix(""))
            )
        else:
            tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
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
    for file in sorted(folder.glob("*/case.json")):
        case, name = json.loads(file.read_text()), file.parent.name
        if "function" in case or not {"strings", "dynamic_shape"} & set(case["tags"]):
            continue
        feeds = {key: np.load(file.parent / npy) for key, npy in case["feeds"].items()}
        feeds = {key: x.astype(object) if x.dtype.kind == "S" else x for key, x in feeds.items()}
        work = functools.partial(Work, file.parent / case["path"], case.get("signature"), [*case["fetches"]])
        if "strings" in case["tags"]:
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
    ends, rivals = (work.path, work.signature, list(first := work.draw()), work.outputs), dict(processes)
    for name, run in rivals.items():
        run(load_theirs, RIVALS[name], *ends) if RIVALS[name] else run(load_ours, *ends)
    for ours, theirs in zip(rivals["tf2xla_py"](answer, first), rivals["TensorFlow"](answer, first)):
        assert is_same(ours, theirs)
    seconds = rivals["TensorFlow"](mean_seconds, [first])
    try:
        rivals["TensorFlow with oneDNN"](answer, first, patience=5 + 2 * seconds)
    except multiprocessing.TimeoutError:  # Some models take it minutes.
        del rivals["TensorFlow with oneDNN"]
    warm_up = [work.draw() for _ in range(work.warm_up if seconds < SLOW else 0)]
    for run in rivals.values() if warm_up else ():
        run(mean_seconds, warm_up)
    calls = int(np.clip(TURN / seconds, 1, 200))
    turns = [[work.draw() for _ in range(calls)] for _ in range(rounds if seconds < SLOW else min(rounds, 3))]
    times = [{name: run(mean_seconds, batches) for name, run in rivals.items()} for batches in turns]
    return {name: statistics.median(turn[name] for turn in times) for name in rivals}


def is_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    is_finite = np.isfinite(theirs)
    is_close = timing.error(ours[is_finite], theirs[is_finite]) < 1e-3
    return is_close and np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True)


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
    print("| Work | Ours, ms | TensorFlow, ms | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        works = [
            *built(pathlib.Path(folder), Process()),
            *(published(args.models) if args.models else ()),
        ]
        for name, make in (row for row in works if re.search(args.k, row[0])):
            ours, *theirs = measure(work := make(), rivals, args.rounds).values()
            print(
                f"| {name} | {ours * 1e3:.2f} | {min(theirs) * 1e3:.2f} | {min(theirs) / ours:.2f}× |",
                flush=True,
            )
            ratios += [min(theirs) / ours] * work.has_strings
    if ratios:
        print(f"The geometric mean for string models is {statistics.geometric_mean(ratios):.2f}×.")


if __name__ == "__main__":
    main()
