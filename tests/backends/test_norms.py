"""A batch norm is folded into the filter before it, and gives what TensorFlow does."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.backends import norms

X = floats(2, 4, 4, 4)  # All axes but the batch are alike, so that no shape gives a mistake away.


def convolve(x, v):
    return tf.nn.conv2d(x, v["w"], 1, "SAME")


def norm(y, v, shape=(4,)):
    return tf.nn.batch_normalization(y, *(tf.reshape(v[name], shape) for name in STATISTICS), 1e-3)


def fused(y, v, layout="NHWC"):
    mean, variance, offset, scale = map(v.get, STATISTICS)
    return tf.compat.v1.nn.fused_batch_norm(y, scale, offset, mean, variance, 1e-3, layout, False)[0]


def transposed(x, v):
    return tf.nn.conv2d_transpose(x, v["w"], (2, 8, 8, 4), 2)


STATISTICS = "mean", "variance", "offset", "scale"
FOLDED = {
    "plain": lambda x, v: norm(convolve(x, v), v),
    "fused": lambda x, v: fused(convolve(x, v), v),
    "mean first": lambda x, v: (convolve(x, v) - v["mean"]) * v["scale"] + v["offset"],
    "after a bias": lambda x, v: norm(convolve(x, v) + v["offset"], v),
    "twice": lambda x, v: norm(norm(convolve(x, v), v), v),
    "with no shift": lambda x, v: tf.math.rsqrt(v["variance"]) * convolve(x, v),
    "statistics of full rank": lambda x, v: norm(convolve(x, v), v, (1, 1, 1, 4)),
    "depthwise": lambda x, v: norm(
        tf.nn.depthwise_conv2d(x[..., :2], v["w"][..., :2, :2], [1] * 4, "SAME"), v
    ),
    "transposed": lambda x, v: norm(transposed(x, v), v),
    "a constant scale": lambda x, v: convolve(x, v) * [1, -2, 0, 3],
    "a variable scale": lambda x, v: convolve(x, v) * v["scale"],
}
KEPT = {
    "along the width": lambda x, v: norm(convolve(x, v), v, (4, 1)),
    "subtracted from the mean": lambda x, v: (v["mean"] - convolve(x, v)) * v["scale"],
    "another reader": lambda x, v: norm(y := convolve(x, v), v) + y,
    "another result": lambda x, v: [y := convolve(x, v), norm(y, v)],
    "a shared filter": lambda x, v: norm(convolve(norm(convolve(x, v), v), v), v),
    "a fed filter": lambda x, v: norm(convolve(x, {"w": x}), v),
    "fed statistics": lambda x, v: norm(convolve(x, v), v | {"variance": x[0, 0, 0] ** 2}),
    "an infinite scale": lambda x, v: convolve(x, v) * [1, np.inf, 2, 3],
    "a wider result": lambda x, v: norm(convolve(x, {"w": v["w"][..., :1]}), v),
}


def build(function, dtype=np.float32):
    values = {name: floats(4, low=0.5, seed=seed) for seed, name in enumerate(STATISTICS)}
    values["w"] = floats(3, 3, 4, 4)
    variables = {name: tf.Variable(x.astype(dtype), name=name) for name, x in values.items()}
    traced = tf.function(lambda x: tf.nest.flatten(function(x, variables)), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec(X.shape, dtype))
    return tx.translate(concrete), concrete, variables


@pytest.fixture
def foldings(calls_of):
    return calls_of(norms, "_folded")


@pytest.mark.parametrize("name", FOLDED | KEPT)
def test_results_are_tensorflows(name, foldings):
    model, concrete, _ = build((FOLDED | KEPT)[name])
    for actual, expected in zip(model(X).values(), concrete(X), strict=True):
        assert_same(actual, expected)
    assert bool(foldings) == (name in FOLDED)


@pytest.mark.parametrize(("dtype", "is_folded"), [(np.float64, True), (np.float16, False)])
def test_other_precisions(dtype, is_folded, foldings):
    model, concrete, _ = build(FOLDED["plain"], dtype)
    assert_same(*model(X.astype(dtype)).values(), *concrete(X.astype(dtype)))
    assert bool(foldings) == is_folded


def test_channels_first(foldings):
    def first(x, v):
        y = tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), v["w"], 1, "SAME", "NCHW")
        return tf.transpose(fused(y, v, "NCHW"), [0, 2, 3, 1])

    (model, *_), (_, concrete, _) = build(first), build(FOLDED["fused"])
    assert_same(*model(X).values(), *concrete(X))
    assert foldings


def test_the_filter_is_made_once_and_again_when_a_variable_changes():
    model, concrete, variables = build(FOLDED["after a bias"])
    assert " multiply(" not in model.hlo(stage="optimized_hlo")
    for name in ("variance", "w"):
        model(X)
        model.variables[name] = np.asarray(variables[name].assign(variables[name] * 2))
        assert_same(*model(X).values(), *concrete(X))


POSITIVE = floats(3, 3, 4, 4, low=0.5)
EXTREMES = {
    "an infinite scale": {"variance": [1, 0, 1, 1], "mean": [-1] * 4},
    "a weight that would overflow": {"w": POSITIVE * 1e20, "scale": [1, 1e20, 1, 1]},
    "a weight that would underflow": {"w": POSITIVE * 1e-30, "scale": [1, 1e-20, 1, 1]},
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_weights_are_not_folded_while_they_last(name, foldings):
    model, concrete, variables = build(
        lambda x, v: tf.nn.batch_normalization(convolve(x, v), *map(v.get, STATISTICS), variance_epsilon=0)
    )
    x = X.copy()
    x[0, 0, 0, 0], x[1] = np.inf, np.where(X[1] > 0, X[1], 0)
    usual = dict(model.variables)
    for values, is_folded in [(usual, True), (EXTREMES[name], False), (usual, True)]:
        for key, value in values.items():
            model.variables[key] = np.asarray(variables[key].assign(np.asarray(value, np.float32)))
        foldings.clear()
        assert_same(*model(x).values(), *concrete(x))
        assert bool(foldings) == is_folded


@pytest.mark.parametrize("tune", [True, False])
@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("fused", 1.7),
        ("fused", 1e-6),
        ("mean first", 1.7),
        ("plain", 1.7),
        ("no convolution", 1.7),
    ],
)
def test_a_large_mean_does_not_cancel(name, scale, tune, foldings):
    _, concrete, variables = build(FOLDED.get(name, fused))
    w = np.zeros((3, 3, 4, 4))
    w[1, 1] = np.eye(4)
    # TensorFlow's plain form cancels too, and is then matched bit for bit only if its scale is.
    values = {"w": w, "mean": [1e6] * 4, "scale": [scale] * 4, "offset": [0] * 4, "variance": [0.999] * 4}
    for key, value in values.items():
        variables[key].assign(np.float32(value))
    assert_same(*tx.translate(concrete, tune=tune)(X + 1e6).values(), *concrete(X + 1e6))
    assert not foldings
