"""A dense layer's matrix goes first in its matmul, transposed once."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.backends import hoist
from tf2xla_py.cpu import dense, options


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    monkeypatch.setattr(options, "has_avx512", lambda: True)
    monkeypatch.setattr(dense, "_MIN_SIDE", 64)


def einsum(equation, x_shape, w_shape):
    return lambda x, v: tf.einsum(equation, tf.reshape(x, x_shape), tf.reshape(v["w"], w_shape))


X = floats(64, 64)  # Square, as the matrices are, so that no shape gives a mistake away.
SWAPPED = {
    "plain": lambda x, v: x @ v["w"],
    "transposed": lambda x, v: tf.matmul(x, v["w"], transpose_a=True, transpose_b=True),
    "two layers": lambda x, v: tf.nn.relu(x @ v["w"]) @ v["u"],
    "a constant": lambda x, v: x @ floats(64, 64, seed=5),
    "a batch of sequences": lambda x, v: tf.reshape(x, (8, 8, 64)) @ v["w"],
    "into heads": einsum("abc,cde->abde", (8, 8, 64), (64, 8, 8)),
    "out of heads": einsum("abcd,dce->abe", (8, 8, 8, 8), (8, 8, 64)),
    "a 1×1 convolution": lambda x, v: tf.nn.conv2d(
        tf.reshape(x, (1, 8, 8, 64)), v["w"][None, None], 1, "SAME"
    ),
}
KEPT = {
    "other rows": lambda x, v: x[1:] @ v["w"],
    "few outputs": lambda x, v: x @ v["w"][:, 1:],
    "few inputs": lambda x, v: x[:, 1:] @ v["w"][1:],
    "a fed matrix": lambda x, v: v["w"] @ x,
    "an updated matrix": lambda x, v: x @ v["w"].assign(v["w"] * -1),
    "a matrix for each batch": einsum("abc,acd->abd", (1, 64, 64), (1, 64, 64)),
    "a matrix that would be copied for each use": lambda x, v: x @ v["w"] @ v["w"],
    "float64": lambda x, v: tf.cast(x, tf.float64) @ tf.cast(v["w"], tf.float64),
}


def build(function):
    variables = {name: tf.Variable(floats(64, 64, seed=seed), name=name) for seed, name in enumerate("wu", 1)}
    concrete = tf.function(lambda x: function(x, variables), autograph=False).get_concrete_function(X)
    return tx.translate(concrete), concrete, variables


@pytest.fixture
def swaps(calls_of):
    return calls_of(dense, "_swapped")


@pytest.mark.parametrize("name", SWAPPED | KEPT)
def test_results_are_tensorflows(name, swaps):
    model, concrete, _ = build((SWAPPED | KEPT)[name])
    assert_same(*model(X).values(), concrete(X))
    assert bool(swaps) == (name in SWAPPED)


def test_copies_past_the_limit_are_not_made(swaps, monkeypatch):
    monkeypatch.setattr(dense, "_MAX_COPIES", 64 * 64)
    build(SWAPPED["two layers"])[0](X)
    assert not swaps


def test_only_a_matrix_that_changed_is_transposed_again(monkeypatch):
    model, concrete, variables = build(SWAPPED["two layers"])
    model(X)
    made, evaluate = [], hoist.evaluate
    monkeypatch.setattr(hoist, "evaluate", lambda *args: made.extend(values := evaluate(*args)) or values)
    for name in "wuw":
        made.clear()
        model.variables[name] = value = np.asarray(variables[name].assign(variables[name] * -2))
        assert_same(*model(X).values(), concrete(X))
        np.testing.assert_array_equal(made, [value.T])
