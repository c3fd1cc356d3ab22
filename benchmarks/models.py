"""Times whole models beside TensorFlow (the faster of oneDNN on and off) and OpenVINO, with NumPy in and out.

Each rival has a new process for each model, so a first call finds nothing compiled, and they take turns.
The import and one small op come before the timing, except in the row for the command.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import functools
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import cases
import numpy as np
import timing
from cases import Case, Feeds

OURS = "tf2xla_py"
RIVALS = (OURS, "TensorFlow", "TensorFlow with oneDNN", "OpenVINO")
LARGE_BATCH = 16
WAYS = ("first call", "call", "large batch", "apply", "gradient")
COLUMNS = {way: (way, "TensorFlow") for way in WAYS} | {"call, OpenVINO": ("call", "OpenVINO")}
Call = Callable[[Feeds], list[np.ndarray]]


def ours(case: Case) -> Callable[[str], Call]:
    """Loads the model. Like the other rivals, it gives a function that prepares one way to call it."""
    import jax

    model = cases.load(case)

    def applied(variables, feeds):
        results, _ = model.apply(variables, feeds, rng=jax.random.key(0))
        return [results[name] for name in case.outputs]

    def gradient(variables, feeds):
        def total(floats):
            return sum(y.sum() for y in applied(variables, feeds | floats) if y.dtype.kind == "f")

        return list(map(jax.grad(total)({k: feeds[k] for k in float_feeds(case)}).get, float_feeds(case)))

    def prepare(way: str) -> Call:
        if jitted := {"apply": applied, "gradient": gradient}.get(way):
            function, variables = jax.jit(jitted), dict(model.variables)
            return lambda feeds: list(map(np.asarray, function(variables, feeds)))
        return lambda feeds: list(map(np.asarray, map(model(feeds).get, case.outputs)))

    return prepare


def tensorflow(case: Case) -> Callable[[str], Call]:
    import tensorflow.compat.v1 as tf

    session, inputs, outputs = cases.session(case)
    tensor, named = session.graph.get_tensor_by_name, dict(zip(case.feeds, inputs))

    def saved_gradient() -> Call:
        """A session cannot differentiate a saved function."""
        saved = tf.saved_model.load_v2(str(case.path))

        @tf.function(autograph=False)
        def gradient(feeds):
            results = saved.signatures[case.signature](**feeds)
            floats = [results[name] for name in case.outputs if results[name].dtype.is_floating]
            return tf.gradients(floats, [feeds[name] for name in float_feeds(case)])

        return lambda feeds: list(map(np.asarray, gradient(feeds)))

    def prepare(way: str) -> Call:
        results = list(map(tensor, outputs))
        if way == "gradient" and case.signature:
            return saved_gradient()
        if way == "gradient":
            with session.graph.as_default():
                floats = [tensor(named[name]) for name in float_feeds(case)]
                results = tf.gradients([y for y in results if y.dtype.is_floating], floats)
        run = session.make_callable(results, inputs)
        return lambda feeds: run(*feeds.values())

    return prepare


def openvino(case: Case) -> Callable[[str], Call]:
    import openvino

    shapes = {name: list(x.shape) for name, x in case.feeds.items()}
    graph = openvino.convert_model(case.path, input=shapes, output=None if case.signature else case.outputs)
    request = openvino.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()

    def call(feeds: Feeds) -> list[np.ndarray]:
        results = request.infer(feeds, share_inputs=True, share_outputs=True)
        return [results[name] for name in case.outputs]

    return lambda _: call


def float_feeds(case: Case) -> list[str]:
    return [name for name, x in case.feeds.items() if x.dtype.kind == "f" and x.ndim]


# What each rival's process runs.

state: dict[str, Callable] = {}


def start(rival: str) -> None:
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": str(int(rival.endswith("oneDNN"))), "TF_CPP_MIN_LOG_LEVEL": "3"}
    if rival == "OpenVINO":
        __import__("openvino")
    else:
        raw_ops(rival).Neg(x=1.0)
    state["load"] = {OURS: ours, "OpenVINO": openvino}.get(rival, tensorflow)


def raw_ops(rival: str) -> object:
    return __import__(OURS).ops if rival == OURS else __import__("tensorflow").raw_ops


def first_call(case: Case) -> float:
    def load_and_call() -> None:
        state["prepare"] = state["load"](case)
        state["prepare"]("call")(case.feeds)

    return timing.seconds(load_and_call)


def answer(way: str, feeds: Feeds) -> list[np.ndarray]:
    state["call"] = functools.partial(state["prepare"](way), feeds)
    return state["call"]()


def take_turn() -> float:
    return timing.in_turns({"": state["call"]}, rounds=1)[""]


def export(network: str, folder: pathlib.Path) -> None:
    import tensorflow as tf
    import workloads

    images = workloads.normal(1, *[299 if network in ("InceptionV3", "Xception") else 224] * 2, 3)
    workloads.fitted(network, images).export(
        str(folder), verbose=False, input_signature=[tf.TensorSpec([None, *images.shape[1:]])]
    )


def one_op(rival: str) -> float:
    x, w = np.ones((1, 28, 28, 64), np.float32), np.ones((3, 3, 64, 64), np.float32)
    ops, options = raw_ops(rival), {"strides": [1] * 4, "padding": "SAME"}
    return timing.in_turns({"": lambda: np.asarray(ops.Conv2D(input=x, filter=w, **options))})[""]


# The race.


def models_in(folder: pathlib.Path) -> Iterator[tuple[str, Callable[[], Case]]]:
    """A model is a SavedModel, which gets random feeds, or a folder with a case.json."""
    for file in sorted(folder.glob("*/saved_model.pb")):
        if not file.with_name("case.json").exists():
            yield file.parent.name, functools.partial(with_random_feeds, file.parent)
    for name, case in cases.recorded(folder):
        if not case.function:
            yield name, lambda case=case: case


def with_random_feeds(path: pathlib.Path) -> Case:
    import tf2xla_py as tx

    model, random = tx.load(path, signature="serving_default"), np.random.default_rng(0)
    feeds = {
        k: random.normal(size=[n or 1 for n in x.shape]).astype(x.dtype) for k, x in model.inputs.items()
    }
    return Case(path, "serving_default", feeds, list(model.outputs))


def race(case: Case, way: str, rivals: dict[str, timing.Process], rounds: int) -> dict[str, float]:
    """Seconds for each rival that can run it this way, and gives plain TensorFlow's results."""
    if way == "gradient" and not float_feeds(case):
        return {}
    copies = LARGE_BATCH if way == "large batch" else 1
    feeds = {name: np.concatenate([x] * copies) if x.ndim else x for name, x in case.feeds.items()}
    results = {}
    for name, run in rivals.items():
        with left_out(f"{way}, {name}"):
            if name != "OpenVINO" or way == "call":
                results[name] = run(answer, way, feeds, patience=30 if name.endswith("oneDNN") else None)
    right = []
    for name in results if {OURS, "TensorFlow"} <= results.keys() else ():
        with left_out(f"{way}, {name}"):
            for x, y in zip(results[name], results["TensorFlow"], strict=True):
                assert timing.agrees(x, y, 1e-2), "it differs"
            right.append(name)
    turns = [{name: rivals[name](take_turn) for name in right} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in right}


@contextlib.contextmanager
def left_out(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"{what} is left out: {type(error).__name__} {str(error).strip()[:100]!r}", file=sys.stderr)


def ratio(times: dict[str, float], peer: str) -> float | None:
    theirs = [seconds for name, seconds in times.items() if name.startswith(peer)]
    return min(theirs) / times[OURS] if theirs and OURS in times else None


def measure(case: Case, ways: list[str], rounds: int) -> dict[str, dict]:
    with concurrent.futures.ThreadPoolExecutor() as pool:
        rivals, first = dict(zip(RIVALS, pool.map(functools.partial(timing.Process, start), RIVALS))), {}
    for name, run in rivals.items():
        with left_out(name):
            first[name] = run(first_call, case, patience=None if name == OURS else 60)
    rivals = {name: rivals[name] for name in first}
    return {way: first if way == "first call" else race(case, way, rivals, rounds) for way in ways}


def command(case: Case, folder: str) -> dict[str, float]:
    """A process that runs the model once: `tf2xla run`, with its cache warm, and `saved_model_cli run`."""
    files = [f"{name}={folder}/{index}.npy" for index, name in enumerate(case.feeds)]
    for index, x in enumerate(case.feeds.values()):
        np.save(f"{folder}/{index}.npy", x)
    theirs = ["tensorflow.python.tools.saved_model_cli", "run", "--dir", case.path, "--tag_set", "serve"]
    commands = {
        OURS: [OURS, "run", case.path, "--signature", case.signature, *(f"--input={file}" for file in files)],
        "TensorFlow": [*theirs, "--signature_def", case.signature, "--inputs", ";".join(files)],
    }
    run = functools.partial(
        subprocess.run, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": folder}
    )
    calls = {name: functools.partial(run, [sys.executable, "-m", *words]) for name, words in commands.items()}
    return {name: min(timing.seconds(call) for _ in range(2)) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=pathlib.Path, help=models_in.__doc__)
    parser.add_argument(
        "--keras", nargs="+", default=[], help="applications to time too, with random weights"
    )
    parser.add_argument("-k", default=[""], nargs="+", help="only the models whose name holds one of these")
    parser.add_argument(
        "--ways", nargs="+", default=[*WAYS, "ops", "command"], choices=[*WAYS, "ops", "command"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    columns = {title: column for title, column in COLUMNS.items() if column[0] in args.ways}
    ratios, saved = collections.defaultdict(list), None
    print("A ratio is the peer's time over ours. Where no peer is named, it is TensorFlow.\n")
    timing.print_header("Model", "Our call, ms", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        for network in args.keras:
            timing.Process(start, "TensorFlow")(export, network, pathlib.Path(scratch, network))
        found = [*models_in(pathlib.Path(scratch)), *(models_in(args.folder) if args.folder else ())]
        for name, make in (pair for pair in found if any(word in pair[0] for word in args.k)):
            times = measure(case := make(), [way for way in WAYS if way in args.ways], args.rounds)
            row = {title: ratio(times[way], peer) for title, (way, peer) in columns.items()}
            for title in filter(row.get, row):
                ratios[title].append(row[title])
            seconds = times.get("call", {}).get(OURS)
            timing.print_row(
                name, f"{seconds * 1e3:.2f}" if seconds else "", *map(times_as_fast, row.values())
            )
            if not saved and case.signature and not any(x.dtype.hasobject for x in case.feeds.values()):
                saved = name, case
        for title, summary in {"Geometric mean": statistics.geometric_mean, "Worst": min}.items():
            timing.print_row(
                f"**{title}**", "", *(times_as_fast(ratios[c] and summary(ratios[c])) for c in columns)
            )
        if "ops" in args.ways:
            times = {name: timing.Process(start, name)(one_op, name) for name in RIVALS[:-1]}
            print(f"\n`tx.ops.Conv2D`, 3×3 at 28²×64: {times_as_fast(ratio(times, 'TensorFlow'))}")
        if "command" in args.ways and saved:
            times = command(saved[1], scratch)
            print(f"\n`tf2xla run` on {saved[0]}: {times_as_fast(ratio(times, 'TensorFlow'))}")


def times_as_fast(value: float | None) -> str:
    return f"{value:.2f}×" if value else ""


if __name__ == "__main__":
    main()
