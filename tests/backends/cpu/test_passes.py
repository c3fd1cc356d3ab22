"""The CPU's passes that rewrite XLA's ops into others."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py import cpu
from tf2xla_py.backends.pipeline import Pipeline

LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}


def convolution(x, w, strides=None, padding="SAME", groups=1, layout=None, **dilations):
    rank = x.ndim - 2
    numbers = layout or LAYOUTS[rank]
    return lax.conv_general_dilated(
        x,
        w,
        strides or (1,) * rank,
        padding,
        dimension_numbers=numbers,
        feature_group_count=groups,
        **dilations,
    )


def with_gradients(function, x, w):
    y, pull_back = jax.vjp(function, x, w)
    return [y, *pull_back(jnp.asarray(floats(*y.shape, seed=2), y.dtype))]


def tune(closed):
    return Pipeline(tune=True).run(closed, "cpu")


def tuned(function, *args):
    return jax.jit(jaxpr_as_fun(tune(jax.make_jaxpr(function)(*args))))(*args)


@pytest.mark.parametrize(
    ("start", "combine"), [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add), (1.0, lambda a, b: a * b)]
)
def test_pooling(start, combine):
    def function(x):
        padding = [(0, 0), (1, 2), (0, 1), (0, 0)]
        return lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), padding, None, (1, 1, 2, 1))

    x = floats(2, 7, 6, 3)
    assert "reduce_window" not in str(tune(jax.make_jaxpr(function)(x)))
    assert_same(tuned(function, x)[0], function(x))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_rnns_matmul_with_its_input_leaves_the_loop(reverse):
    def rnn(x, w):
        return lax.scan(lambda h, row: (jnp.tanh(row @ w + h @ w), h), x[0], x, reverse=reverse)[1]

    x, w = floats(5, 2, 4), floats(4, 4)
    (scan,) = (eqn for eqn in tune(jax.make_jaxpr(rnn)(x, w)).jaxpr.eqns if eqn.primitive is lax.scan_p)
    assert str(scan).count("dot_general") == 1
    function = functools.partial(with_gradients, rnn)
    for actual, expected in zip(tuned(function, x, w), function(x, w), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("guard", ["cond", "while"])
def test_guarded_work_stays_in_the_loop(guard):
    def double(row):
        return lax.while_loop(lambda r: r.sum() < 1, lambda r: r * 2, row)

    def function(x, w):
        def step(row):
            if guard == "cond":
                return lax.cond(row.sum() > 0, double, lambda r: r, row) @ w
            return lax.while_loop(lambda r: (r.sum() > 0) & (r.sum() < 1), double, row) @ w

        return lax.map(step, x)

    x, w = np.float32([[0.1, 0.2], [0, 0]]), floats(2, 2)
    eqns = tune(jax.make_jaxpr(function)(x, w)).jaxpr.eqns
    assert [eqn.primitive.name for eqn in eqns] == ["scan"]  # First, as the call would never return.
    assert_same(tuned(function, x, w)[0], function(x, w))


@pytest.mark.parametrize(("value", "padding"), [(0.0, ((1, 2), (0, 1))), (1.0, ((0, 0), (0, 0)))])
def test_a_pad_of_zeros_becomes_the_convolutions_padding(value, padding):
    g, x, w = tx.Graph(), floats(1, 6, 6, 16), floats(3, 3, 16, 16)
    amounts = [(0, 0), (1, 2), (0, 1), (0, 0)]
    padded = g.op("PadV2", g.placeholder("x", x.shape, x.dtype), amounts, value)
    model = tx.translate(g, outputs={"y": g.op("Conv2D", padded, w, strides=[1] * 4, padding="VALID")})
    *_, last = Pipeline(tune=True).run(model.program()[0].jaxpr, "cpu", is_local=False).jaxpr.eqns
    assert last.params["padding"] == padding
    assert_same(model(x)["y"], convolution(np.pad(x, amounts, constant_values=value), w, padding="VALID"))


def test_a_residual_networks_scratch_memory_does_not_grow_with_its_depth():
    def scratch(depth):
        def network(x, filters):
            for w in filters:
                x = jax.nn.relu(x + convolution(x, w))
            return x

        args = floats(1, 32, 32, 16), [floats(1, 1, 16, 16)] * depth
        closed = tune(jax.make_jaxpr(network)(*args))
        function = jax.jit(jaxpr_as_fun(closed), compiler_options=cpu.compiler_options())
        return function.lower(*jax.tree.leaves(args)).compile().memory_analysis().temp_size_in_bytes

    assert scratch(8) == scratch(4)


def test_loop_bodies_are_tuned():
    def function(x, w):
        return lax.fori_loop(
            0, 3, lambda _, x: lax.cond(x.sum() > 0, convolution_of, lambda x, _: x, x, w), x
        )

    convolution_of = functools.partial(convolution, groups=4)
    x, w = floats(1, 25, 25, 4, low=0), floats(3, 3, 1, 4, low=0)
    assert "conv_general" not in str(tune(jax.make_jaxpr(function)(x, w)))
    assert_same(tuned(function, x, w)[0], function(x, w))


def test_a_small_loop_holds_no_barrier():
    """With jax 0.10, XLA would fail to compile it."""

    def function(x, w):
        return lax.fori_loop(0, 5, lambda _, x: (y := x + x) @ w + y, x)

    x, w = floats(3, 2), floats(2, 2)
    closed = tune(jax.make_jaxpr(function)(x, w))
    assert "barrier" not in str(closed)
    assert "barrier" in str(tune(jax.make_jaxpr(function)(x.repeat(99, 0), w)))
    compiled = jax.jit(jaxpr_as_fun(closed), compiler_options=cpu.compiler_options())
    assert_same(compiled(x, w)[0], function(x, w))
