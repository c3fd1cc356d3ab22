"""Checks a machine with a GPU: runs the conformance corpus, then times networks beside PyTorch.

It needs neither TensorFlow nor a network. Without PyTorch it gives our times alone.
"""

import argparse
import concurrent.futures
import importlib.util
import itertools
import os
import pathlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and the corpus share the device.

import architectures
import jax
import numpy as np
import timing

import tf2xla_py as tx
from tf2xla_py.backends import PRECISIONS

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]
RANDOM = np.random.default_rng(0)
RATE = 1e-12  # So small that every step has the same loss.
TOLERANCE = {"float32": 1e-3, "tensorfloat32": 2e-2, "bfloat16": 1e-1, "float16": 2e-2}
OURS, EAGER, GRAPHED = "tf2xla_py", "PyTorch eager", "PyTorch CUDA graph"
PEERS = [EAGER, GRAPHED] if importlib.util.find_spec("torch") else []
RIVALS: dict[str, Callable] = {}
Row = tuple[str, int, str]


class Workload(NamedTuple):
    network: Callable
    inputs: Callable[[int], np.ndarray]
    training: bool = False


def images(batch: int) -> np.ndarray:
    return RANDOM.standard_normal((batch, 224, 224, 3), np.float32)


WORKLOADS = {
    "ResNet50": Workload(architectures.resnet50, images),
    "MobileNetV2": Workload(architectures.mobilenet_v2, images),
    "EfficientNetB0": Workload(architectures.efficientnet_b0, images),
    "BERT-base": Workload(
        architectures.bert_base, lambda n: RANDOM.integers(30522, size=(n, 128), dtype="i4")
    ),
    "LSTM": Workload(architectures.lstm, lambda n: RANDOM.standard_normal((200, n, 128), np.float32)),
    "ResNet50 training step": Workload(architectures.resnet50, images, training=True),
}


def ours(work: Workload, x: np.ndarray, precision: str) -> Callable:
    """A compiled call. As for PyTorch, the input and the result stay on the device."""
    layers = architectures.GraphLayers(work.training)
    y = work.network(layers, layers.graph.placeholder("x", x.shape, x.dtype))
    model, x = tx.translate(layers.graph, outputs={"y": y}, precision=precision), jax.device_put(x)
    weights = [{name: model.variables[name] for name in model.trainable}]

    def loss(weights, x):
        return -jax.nn.log_softmax(model.apply(weights, x)[0]["y"])[:, 0].mean()

    @jax.jit(donate_argnums=0)
    def step(weights, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return value, jax.tree.map(lambda w, g: w - RATE * g, weights, gradients)

    def train():
        value, weights[0] = step(weights[0], x)
        return value.block_until_ready()

    weights[0] = jax.tree.map(jax.numpy.copy, weights[0]) if work.training else {}
    call = train if work.training else lambda: model(x)["y"]
    call()
    return call


def pytorch(work: Workload, x: np.ndarray, precision: str) -> dict[str, Callable]:
    """Channels last and cuDNN's autotuner. Half types are autocast's in training, else the whole model's."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    half, device = getattr(torch, precision, torch.float32), "cuda" if torch.cuda.is_available() else "cpu"
    layers, x = architectures.TorchLayers(device, work.training), torch.from_numpy(x).to(device)
    with torch.no_grad():
        layers.run(work.network, x)
    if not work.training:
        layers.modules.to(half)
    optimizer = torch.optim.SGD(layers.modules.parameters(), RATE, fused=True)

    def train():
        optimizer.zero_grad()
        with torch.autocast(device, half, enabled=half != torch.float32, cache_enabled=False):
            loss = -layers.run(work.network, x).float().log_softmax(1)[:, 0].mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def infer():
        return layers.run(work.network, x.to(half) if x.is_floating_point() else x).float()

    call = train if work.training else infer
    if device == "cpu":
        return {EAGER: call}
    with torch.cuda.stream(torch.cuda.Stream()):
        call(), call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return {
        EAGER: lambda: (call(), torch.cuda.synchronize())[0],
        GRAPHED: lambda: (graph.replay(), torch.cuda.synchronize(), result)[2],
    }


def prepare(name: str, batch: int, precision: str) -> None:
    """Compiles the rivals for one row, in a process of its own."""
    work = WORKLOADS[name]
    x = work.inputs(batch)
    RIVALS[OURS] = ours(work, x, precision)
    RIVALS.update(pytorch(work, x, precision) if PEERS else {})


def measure(rounds: int) -> tuple[dict[str, float], list[np.ndarray]]:
    results = [np.asarray(y.cpu() if hasattr(y := call(), "cpu") else y) for call in RIVALS.values()]
    return timing.in_turns(RIVALS, rounds, turn=0.03), results


def measured(
    rows: list[Row], args: argparse.Namespace
) -> Iterator[tuple[dict[str, float], list[np.ndarray]]]:
    """Autotuning takes a minute, and one process tunes one thing at a time. No row is timed during it."""
    for start in range(0, len(rows), args.jobs):
        with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
            ready = list(pool.map(lambda row: timing.Process(prepare, *row), rows[start : start + args.jobs]))
        while ready:
            yield ready.pop(0)(measure, args.rounds)


def time_networks(args: argparse.Namespace) -> bool:
    """Whether every result is near our float32 one, PyTorch's too."""
    names = [name for name in WORKLOADS if any(word in name for word in args.k)]
    rows = list(itertools.product(names, args.batch, args.precision))
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}. Each peer's time over ours.\n")
    timing.print_header("Network", "Batch", "Precision", "Our ms", *PEERS, "Error")
    ratios, expected, is_right = {peer: [] for peer in PEERS}, {}, True
    for (name, batch, precision), (times, results) in zip(rows, measured(rows, args)):
        errors = [timing.error(y, expected.setdefault((name, batch), results[0])) for y in results]
        is_right &= all(error <= TOLERANCE[precision] for error in errors)
        for peer in times.keys() & PEERS:
            ratios[peer].append(times[peer] / times[OURS])
        cells = [f"{times[peer] / times[OURS]:.2f}" if peer in times else "" for peer in PEERS]
        cells.append(", ".join(f"{error:.0e}" for error in errors[:2]))
        timing.print_row(name, str(batch), precision, f"{1e3 * times[OURS]:.2f}", *cells)
    for peer, found in ratios.items():
        if found:
            print(f"{peer}: geometric mean {statistics.geometric_mean(found):.2f}, worst {min(found):.2f}")
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=pathlib.Path, help="the conformance folder, with its run.py")
    parser.add_argument("-k", nargs="*", default=[""], help="only the networks whose names hold such a word")
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=4, help="how many compile at once, on the GPU")
    args = parser.parse_args()
    failed = False
    if args.corpus:
        known = CHECKOUT / "tests" / "known_differences.txt"
        command = [
            sys.executable,
            args.corpus / "run.py",
            args.corpus,
            "--known",
            known,
            f"--jobs={args.jobs}",
        ]
        failed = subprocess.run(command).returncode != 0
    sys.exit(not time_networks(args) or failed)


if __name__ == "__main__":
    main()
