"""Times tf2xla_py beside its peers, in turns, after checking that all give TensorFlow's results."""

import argparse
import functools
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Callable

import jax
import numpy as np
import tensorflow as tf
import timing
import workloads
from timing import print_header, print_row
from workloads import Workload

import tf2xla_py as tx
from tf2xla_py.cpu import compiler_options

OURS = "tf2xla_py"
Call = Callable[[], list[np.ndarray]]


def concrete(work: Workload, **options):
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in work.inputs]
    return tf.function(work.function, autograph=False, **options).get_concrete_function(*specs)


def ours(work: Workload, **options) -> Call:
    model = work.load(**options) if work.load else tx.translate(concrete(work), **options)
    inputs = jax.device_put(work.inputs)
    return lambda: [np.asarray(y) for y in model(*inputs).values()]


def tensorflow(work: Workload, **options) -> Call:
    function, inputs = concrete(work, **options), list(map(tf.constant, work.inputs))
    return lambda: [np.asarray(memoryview(y)) for y in function(*inputs)]


def tf2jax(work: Workload) -> Call:
    import tf2jax

    function, variables = tf2jax.convert(tf.function(work.function, autograph=False), *work.inputs)
    jitted, arguments = jax.jit(function), jax.device_put((variables, *work.inputs))
    return lambda: [np.asarray(y) for y in jitted(*arguments)[0]]


def openvino(work: Workload) -> Call:
    import openvino

    graph = openvino.convert_model(concrete(work))
    request = openvino.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: list(request.infer(work.inputs, share_inputs=True, share_outputs=True).values())


PEERS = {
    "bridge": functools.partial(tensorflow, jit_compile=True),
    "TensorFlow": tensorflow,
    "tf2jax": tf2jax,
    "OpenVINO": openvino,
    "unchecked": functools.partial(ours, checks=False),
}


def race(name: str, work: Workload, peers: list[str], rounds: int) -> dict[str, float]:
    """Seconds for each rival that runs the workload and gets it right."""
    expected = tensorflow(work)()
    rivals = {}
    for rival, prepare in {OURS: ours, **{peer: PEERS[peer] for peer in peers}}.items():
        if rival == "OpenVINO" and not work.is_inference:
            continue
        try:
            call = prepare(work)
            worst = max(map(timing.error, call(), expected))
            assert worst < 1e-3, f"its results are off by {worst:.1e}"
            rivals[rival] = call
        except Exception as error:
            if rival == OURS:
                raise
            print(f"{name}: {rival} is left out: {str(error).strip()[:120]!r}", file=sys.stderr)
    return timing.in_turns(rivals, rounds)


def dot_peak() -> float:
    """This machine's FLOP/s on a large matrix product."""
    x = jax.device_put(workloads.normal(2048, 2048))
    dot = jax.jit(jax.numpy.dot, compiler_options=compiler_options())
    return 2 * 2048**3 / timing.in_turns({"dot": lambda: dot(x, x).block_until_ready()})["dot"]


def ratios(times: dict[str, float], peers: list[str]) -> list[str]:
    return [f"{times[peer] / times[OURS]:.2f}×" if peer in times else "" for peer in peers]


def draw(results: dict[str, dict[str, float]], path: pathlib.Path) -> None:
    import matplotlib.pyplot as plt

    colours = {
        OURS: "#1a73e8",
        "TensorFlow": "#f29900",
        "bridge": "#b06000",
        "tf2jax": "#9aa0a6",
        "OpenVINO": "#5f6368",
    }
    figure, axes = plt.subplots(figsize=(8, 0.75 * len(results) + 0.8), layout="constrained")
    for place, (rival, colour) in enumerate(colours.items()):
        bars = {
            row + 0.17 * (place - 2): t["TensorFlow"] / t[rival]
            for row, t in enumerate(results.values())
            if rival in t
        }
        axes.bar_label(
            axes.barh(list(bars), list(bars.values()), 0.16, color=colour, label=rival),
            fmt=" %.2f",
            fontsize=7,
        )
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set_xlabel("Speed relative to plain TensorFlow (longer is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", default=[""], nargs="+", help="only the rows whose name holds one of these words"
    )
    parser.add_argument("--peers", nargs="+", default=list(PEERS)[:-1], choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ffn", type=pathlib.Path, help="the .meta file of the ffn model, to time that too")
    parser.add_argument("--chart", type=pathlib.Path, help="draw the models' results into this PNG file")
    args = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(word in name for word in args.k)

    peak = dot_peak()
    print(
        f"jax {jax.__version__}, TensorFlow {tf.__version__}; a large dot runs at {peak / 1e9:.0f} GFLOP/s."
    )
    print("A ratio is the peer's time over ours.\n")
    print_header("Work", "Ours, ms", *args.peers, "Share of dot")
    rows = []
    for shape in workloads.CONVOLUTIONS:
        for direction in workloads.PASSES:
            if wanted(name := f"conv {shape}, {direction}"):
                work = workloads.convolution(shape, direction)
                rows.append(times := race(name, work, args.peers, args.rounds))
                share = f"{work.flops / times[OURS] / peak:.0%}"
                print_row(name, f"{times[OURS] * 1e3:.1f}", *ratios(times, args.peers), share)
    if rows:
        means = {
            r: statistics.geometric_mean(t[r] for t in rows) for r in rows[0] if all(r in t for t in rows)
        }
        print_row(
            "**Convolutions, geometric mean**", f"{means[OURS] * 1e3:.1f}", *ratios(means, args.peers), ""
        )

    models = workloads.MODELS | ({"ffn (3-D)": lambda _: workloads.ffn(args.ffn)} if args.ffn else {})
    results = {}
    for name in filter(wanted, models):
        with tempfile.TemporaryDirectory() as folder:
            times = results[name] = race(name, models[name](pathlib.Path(folder)), args.peers, args.rounds)
        print_row(name, f"{times[OURS] * 1e3:.1f}", *ratios(times, args.peers), "")
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
