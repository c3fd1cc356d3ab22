"""How time and memory grow with a model's size, and with use. Each measure runs in a process of its own."""

import argparse
import gc
import multiprocessing
import pathlib
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

MB = 1e6


def alone(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def memory(field: str) -> float:
    """Megabytes: VmRSS for now, VmHWM for the peak."""
    lines = pathlib.Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / MB


def write_chain(path: str, nodes: int) -> None:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = y = tf.compat.v1.placeholder(tf.float32, (8, 8), "x")
        for index in range((nodes - 2) // 4):
            y = tf.tanh(y * (1 + index / nodes) + x)
        tf.identity(y, "y")
    pathlib.Path(path).write_bytes(graph.as_graph_def().SerializeToString())


def lower(path: str) -> tuple[float, float]:
    import tf2xla_py as tx

    load, start = tx.load, time.perf_counter()
    model = load(path, outputs=["y"])
    loaded = time.perf_counter()
    model.hlo(stage="stablehlo")
    return loaded - start, time.perf_counter() - loaded


def lower_with_tf2jax(path: str) -> float:
    import jax
    import tensorflow as tf
    import tf2jax

    start, x = time.perf_counter(), np.zeros((8, 8), np.float32)
    graph = tf.compat.v1.GraphDef.FromString(pathlib.Path(path).read_bytes())
    function = tf.function(lambda x: tf.import_graph_def(graph, {"x:0": x}, ["y:0"]), autograph=False)
    jax.jit(tf2jax.convert_functional(function, x)).lower(x).as_text()
    return time.perf_counter() - start


def write_weights(path: str, count: int, frozen: bool) -> None:
    """A chain of products with `count` matrices of 300 MB."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph, tf.Session() as session:
        y = tf.placeholder(tf.float32, (1, 8660), "x")
        for _ in range(count):
            weights = tf.random.uniform((8660, 8660), maxval=2 / 8660)
            y = y @ (tf.constant(session.run(weights)) if frozen else tf.Variable(weights))
        tf.identity(y, "y")
        if frozen:
            pathlib.Path(f"{path}.pb").write_bytes(graph.as_graph_def().SerializeToString())
        else:
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, path)


def peak_of_running(path: str) -> float:
    import tf2xla_py as tx

    y = tx.load(path, inputs=["x"], outputs=["y"])(np.ones((1, 8660)))["y"]
    assert abs(y.mean() - 1) < 0.1
    return memory("VmHWM")


def growth(repeat: str, count: int) -> float:
    """Megabytes gained over `count` turns, after a tenth as many to warm up."""
    import tf2xla_py as tx

    path, image = pathlib.Path(__file__).parents[1] / "examples" / "digits", np.ones((4, 8, 8, 1), np.float32)
    model, levels = tx.load(path), []
    for turns in (count // 10, count):
        for _ in range(turns):
            np.asarray((tx.load(path) if repeat == "models" else model)(image)["probabilities"])
        gc.collect()
        levels.append(memory("VmRSS"))
    return levels[1] - levels[0]


def refusal() -> float:
    """Seconds to refuse a graph that asks the constant folder for 4 TB, with 4 GB of data allowed."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    import tf2xla_py as tx

    g, start = tx.Graph(), time.perf_counter()
    size = g.op("Max", g.op("Cumsum", g.op("Fill", [1 << 20, 1 << 20], 1), 0), [0, 1])
    try:
        tx.translate(g, outputs={"y": g.op("Range", 0, size, 1)})()
    except tx.LimitError:
        return time.perf_counter() - start
    raise AssertionError("the graph was not refused")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (5_000, 50_000):
            alone(write_chain, path := f"{folder}/chain.pb", nodes)
            rounds = [(*alone(lower, path), alone(lower_with_tf2jax, path)) for _ in range(5)]
            load, trace, theirs = np.median(rounds, 0)
            share = f"{(load + trace) / theirs:.2f} of tf2jax's {theirs:.1f} s"
            print(f"{nodes:,} nodes: load {load:.2f} s, lower {trace:.2f} s; {share}")
        alone(write_weights, f"{folder}/frozen", 1, True)
        print(f"A 300 MB constant: peak {alone(peak_of_running, f'{folder}/frozen.pb'):.0f} MB")
        alone(write_weights, f"{folder}/large", 10, False)
        print(f"A 3,000 MB checkpoint: peak {alone(peak_of_running, f'{folder}/large.meta'):.0f} MB")
    print(f"10,000 calls: {alone(growth, 'calls', 10_000):+.1f} MB")
    print(f"200 models loaded, run and dropped: {alone(growth, 'models', 200):+.1f} MB")
    print(f"A graph past a limit is refused in {alone(refusal):.2f} s")


if __name__ == "__main__":
    main()
