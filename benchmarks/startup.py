"""Times process start to MobileNetV3Large's first result, and what a call adds to a bare jax.jit."""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
import timing

import tf2xla_py as tx

EXPORT = """
import workloads, pathlib, numpy
work = workloads.classifier("MobileNetV3Large", 1, pathlib.Path("model"))
numpy.save("image.npy", work.inputs[0])
"""
OURS = "import numpy, tf2xla_py as tx; print(*tx.load('model')(numpy.load('image.npy')).values())"
THEIRS = """
import numpy, tensorflow as tf
model = tf.saved_model.load("model")
print(tf.function(model.serve, jit_compile={})(numpy.load("image.npy")))
"""


def run(command: list[str], folder: str) -> tuple[float, float]:
    """A new Python's seconds and peak megabytes."""
    environment = os.environ | {
        "XDG_CACHE_HOME": folder,
        "PYTHONPATH": str(pathlib.Path(__file__).resolve().parent),
    }
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def first_results(python: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run([sys.executable, "-c", EXPORT], folder)
        (name,) = tx.load(f"{folder}/model").inputs
        rivals = {
            "bridge": [sys.executable, "-c", THEIRS.format(True)],
            "TensorFlow": [sys.executable, "-c", THEIRS.format(False)],
        }
        for where, ours in {"": sys.executable, **({" (--python)": python} if python else {})}.items():
            command = ["-m", "tf2xla_py", "run", "model", f"--input={name}=image.npy"]
            rivals[f"tx.load, nothing cached{where}"] = [ours, "-c", OURS]
            rivals[f"tf2xla run, second run{where}"] = [ours, *command]
        rounds = [{rival: run(command, folder) for rival, command in rivals.items()} for _ in range(6)][1:]
    medians = {r: [statistics.median(turn[r][i] for turn in rounds) for i in (0, 1)] for r in rivals}
    print("| Start to first result | Seconds | Against the bridge | Peak MB |\n| --- | --- | --- | --- |")
    for rival, (seconds, megabytes) in medians.items():
        print(f"| {rival} | {seconds:.2f} | {medians['bridge'][0] / seconds:.2f}× | {megabytes:.0f} |")


def call_overhead() -> None:
    graph = tx.Graph()
    x = graph.placeholder("x", (4,), "float32")
    model = tx.translate(graph, outputs={"y": graph.op("Tanh", graph.op("AddV2", x, x))})
    bare, array = jax.jit(lambda x: jax.numpy.tanh(x + x)), jax.device_put(np.ones(4, np.float32))
    times = timing.in_turns(
        {
            "model": lambda: [model(x=array)["y"].block_until_ready() for _ in range(100)],
            "jit": lambda: [bare(array).block_until_ready() for _ in range(100)],
        }
    )
    print(
        f"\nA tiny graph's call: {times['model'] * 1e4:.1f} µs; under jax.jit: {times['jit'] * 1e4:.1f} µs."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=os.path.abspath, help="also run ours in this, without TensorFlow")
    first_results(parser.parse_args().python)
    call_overhead()
