"""Wide layers run a few images at a time, and give what the whole batch would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends import chunks
from tf2xla_py.cpu import choose


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "LARGE", 600)


def convolve(x, w, layout="NHWC"):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=(layout, "HWIO", layout))


def chunked(function, *args):
    """Whether the function got a loop, once its results are checked."""
    closed = chunks.in_chunks(jaxprs.inline_calls(jax.make_jaxpr(function)(*args)))
    for actual, expected in zip(jax.jit(jaxpr_as_fun(closed))(*args), jax.tree.leaves(function(*args))):
        assert_same(actual, expected)
    return any(eqn.primitive is lax.scan_p for eqn in closed.jaxpr.eqns)


def pooled(y, window):
    return lax.reduce_window(y, -np.inf, lax.max, window, (1, 1, 1, 1), "SAME")


# Every axis has the size of the batch, so that no shape gives a mistake away.
BY_IMAGE = {
    "bias": lambda y, x, w: jax.nn.relu(y + w[0, 0, 0]),
    "another input": lambda y, x, w: y * jnp.flip(x, 0),
    "a row of weights for each image": lambda y, x, w: y * w[0, 0][:, None, None],
    "squeeze and excite": lambda y, x, w: y * jax.nn.sigmoid(y.mean((1, 2)) @ w[0, 0])[:, None, None],
    "pooling": lambda y, x, w: pooled(y, (1, 2, 2, 1)),
    "pad and crop": lambda y, x, w: jnp.pad(y, [(0, 0), (1, 0), (0, 0), (0, 0)])[:, :-1],
    "join and split": lambda y, x, w: lax.split(jnp.concatenate([y, x], 3), [2, 5, 3], 3)[1],
    "transpose": lambda y, x, w: y.swapaxes(1, 3),
    "gather": lambda y, x, w: jnp.take(y, np.array([4, 0, 0, 1, 2]), 2, mode="clip"),
}
ACROSS_IMAGES = {
    "batch statistics": lambda y, x, w: y - y.mean(0),
    "a sum that keeps the size": lambda y, x, w: y.sum(0)[..., None] + x,
    "reversal": lambda y, x, w: y[::-1],
    "pooling": lambda y, x, w: pooled(y, (2, 1, 1, 1)),
    "shift": lambda y, x, w: lax.pad(y, 0.0, [(1, -1, 0), *[(0, 0, 0)] * 3]),
    "transpose": lambda y, x, w: y.swapaxes(0, 1),
    "broadcast": lambda y, x, w: lax.broadcast_in_dim(y.sum(3), y.shape, (1, 2, 3)),
    "gather": lambda y, x, w: jnp.take(y, np.array([4, 0, 0, 1, 2]), 0, mode="clip"),
    "matmul": lambda y, x, w: lax.dot_general(y, w[0, 0], (((0,), (0,)), ((), ()))),
    "as a filter": lambda y, x, w: convolve(x, y),
    "batch in the middle": lambda y, x, w: convolve(y, w, "HNWC"),
}


def network(between):
    return lambda x, w: convolve(between(convolve(x, w), x, w), w)


@pytest.mark.parametrize("name", BY_IMAGE)
def test_layers_that_go_by_image(name):
    assert chunked(network(BY_IMAGE[name]), floats(5, 5, 5, 5), floats(5, 5, 5, 5, seed=1))


@pytest.mark.parametrize("name", ACROSS_IMAGES)
def test_layers_that_mix_images_still_see_them_all(name):
    def deep(x, w):
        return convolve(ACROSS_IMAGES[name](convolve(convolve(x, w), w), x, w), w)

    assert chunked(deep, floats(5, 5, 5, 5), floats(5, 5, 5, 5, seed=1))  # The layers before it.


def test_a_gradient_is_left_whole():
    gradient = jax.grad(lambda x, w: (network(BY_IMAGE["bias"])(x, w) ** 2).sum(), 1)
    assert not chunked(gradient, floats(5, 5, 5, 5), floats(5, 5, 5, 5, seed=1))


def two_layers(**options):
    g = tx.Graph()
    y = g.placeholder("x", (None, 12, 12, 128), "float32")
    for name in ("first", "second"):
        w = g.variable(f"{name}_filter", floats(3, 3, 128, 128) / 32)
        y = g.op("Relu", g.op("Conv2D", y, w, strides=[1, 1, 1, 1], padding="SAME", name=name))
    return tx.translate(g, outputs={"y": y}, **options)


def test_a_models_scratch_memory_does_not_grow_with_its_batch():
    def scratch(batch):
        program, leaves = two_layers().program(floats(batch, 12, 12, 128))
        return program.executable.lower(leaves).compile().memory_analysis().temp_size_in_bytes

    assert scratch(32) < 1.1 * scratch(4)


def test_nodes_keep_their_names_and_follow_their_variables():
    model, plain, x = two_layers(), two_layers(tune=False), floats(3, 12, 12, 128)
    assert " while(" in model.hlo(x, "optimized_hlo")
    assert 'op_name="second"' in model.hlo(x, "optimized_hlo", node="second")
    for seed in (1, 2):
        model.variables = plain.variables = {"second_filter": floats(3, 3, 128, 128, seed=seed) / 32}
        assert_same(model(x)["y"], plain(x)["y"])


def test_a_chunks_layers_are_tuned_once(calls_of):
    chosen = calls_of(choose, "convolve")
    two_layers()(floats(3, 12, 12, 128))
    assert [len(x) for x, *_ in chosen] == [1]  # The two layers are alike.
