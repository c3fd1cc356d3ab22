"""Padded programs against exact ones, on random graphs and sizes, with NaN in the padding."""

import jax
import numpy as np
import pytest

import tf2xla_py as tx

BOUNDS = {"rows": 5, "columns": 4}
SIZES = [(0, 0), (0, 3), (1, 1), (4, 0), (1, 4), (5, 1), (5, 4), (2, 3), (3, 2)]
KERNEL = np.linspace(-1, 1, 36).reshape(3, 3, 2, 2)
WINDOW = {"ksize": (1, 3, 2, 1), "strides": (1, 2, 1, 1), "padding": "SAME"}


def on_image(g, op, x, *inputs, **attrs):
    return g.op("Squeeze", g.op(op, g.op("ExpandDims", x, 0), *inputs, **attrs), squeeze_dims=(0,))


def reduced(op):
    return lambda g, x, w, axis: x - g.op("Tanh", g.op(op, x * w, axis, keep_dims=True))


def reversed_sizes(g, x):
    return g.op("GatherV2", g.op("Shape", x), [1, 0, 2], 0)


def by_rank(g, x, w, axis):
    """Sorted along the first axis."""
    rows = g.op("Transpose", x * w, [2, 1, 0])
    count = g.op("GatherV2", g.op("Shape", x), 0, 0)
    return g.op("Transpose", g.op("TopKV2", rows, count)[0], [2, 1, 0])


def attention(g, x, w, axis):
    return g.op("BatchMatMulV2", g.op("Softmax", g.op("BatchMatMulV2", x * w, x, adj_y=True)), x)


# Each takes and gives an array of shape [?, ?, 2].
STEPS = [
    lambda g, x, w, axis: g.op("Log", x * x + 1.0) * w,
    lambda g, x, w, axis: x / g.op("Sqrt", x * x + w * w),
    lambda g, x, w, axis: g.op("Transpose", x, [1, 0, 2]),
    lambda g, x, w, axis: g.op("Reshape", x, reversed_sizes(g, x)),
    lambda g, x, w, axis: g.op("Reshape", x, [1, -1, 2]),
    lambda g, x, w, axis: g.op("ConcatV2", [x, x * w], axis),
    lambda g, x, w, axis: g.op("ReverseV2", x, [axis]),
    lambda g, x, w, axis: g.op("Pad", x, [[axis, 1], [2, axis], [0, 0]]) + 0.5,
    lambda g, x, w, axis: g.op("StridedSlice", x, [1, 0], [9, -1], [2, 1]),
    lambda g, x, w, axis: g.op("Cumsum", x * w, axis, reverse=True),
    lambda g, x, w, axis: on_image(g, "Conv2D", x * w, KERNEL, strides=(1, 1, 2, 1), padding="SAME"),
    lambda g, x, w, axis: on_image(g, "MaxPool", x * w, **WINDOW),
    lambda g, x, w, axis: on_image(g, "AvgPool", x, **WINDOW),
    *map(reduced, ["Sum", "Mean", "Max", "Prod"]),
    by_rank,
    attention,
]


def random_model(random, steps):
    """Masks pick rows and columns. A gather pads with the first row, which is NaN unless it is kept."""
    g = tx.Graph()
    x, w = g.placeholder("x", (*BOUNDS.values(), 2), "float64"), g.placeholder("w", (2,), "float64")
    for axis, (name, bound) in enumerate(BOUNDS.items()):
        kept = g.op("Reshape", g.op("Where", g.placeholder(name, (bound,), "bool")), [-1])
        x = g.op("GatherV2", x, kept, axis)
    for index in steps:
        x = STEPS[index](g, x, w, int(random.integers(2)))
    return tx.translate(g, outputs={"y": x})


def check(seed, steps):
    random = np.random.default_rng(seed)
    model = random_model(random, steps)

    def total(x, w, masks):
        results = model.apply({}, {"x": x, "w": w, **masks})[0]
        return jax.numpy.sin(results["y"]).sum(), results

    gradient = jax.grad(total, (0, 1), has_aux=True)
    padded = jax.jit(gradient)
    for sizes in SIZES:
        masks = {name: np.arange(bound)[::-1] < size for (name, bound), size in zip(BOUNDS.items(), sizes)}
        is_kept = np.outer(*masks.values())[..., None]
        x, w = np.where(is_kept, random.normal(size=(*BOUNDS.values(), 2)), np.nan), random.normal(size=2)
        (gradients, results), (wanted, exact) = padded(x, w, masks), gradient(x, w, masks)
        y = np.asarray(results["y"])
        assert tuple(results.get("y/shape", y.shape)) == exact["y"].shape
        zeros = [(0, bound - size) for bound, size in zip(y.shape, exact["y"].shape)]
        for ours, theirs in zip([y, *gradients], [np.pad(exact["y"], zeros), *wanted]):
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12, equal_nan=False)


GRAPHS = np.array_split(np.random.default_rng(0).permutation(len(STEPS)), 6)
"""Together they have every step."""


@pytest.mark.parametrize("seed", range(len(GRAPHS)))
def test_values_and_gradients(seed):
    with jax.enable_x64(True):
        check(seed, GRAPHS[seed])
