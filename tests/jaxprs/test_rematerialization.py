"""On the CPU, a gradient computes its cheap values again, and gives what keeping them would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax
from jax.extend.core import jaxpr_as_fun

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.backends.cpu import memory
from tf2xla_py.jaxprs import rematerialization

X = floats(4, 16, 16, 8)
ACTIVATIONS = {"relu6": tf.nn.relu6, "swish": lambda x: x * tf.sigmoid(x), "leaky": tf.nn.leaky_relu}


@pytest.fixture(autouse=True)
def small_values(monkeypatch):
    monkeypatch.setattr(rematerialization, "LARGE", 1000)
    monkeypatch.setattr(rematerialization, "MIN_SAVING", 1000)


def weights_of(depth):
    return [
        floats(*shape, seed=layer) / 4 for layer in range(depth) for shape in [(1, 1, 8, 8), (8,), (1, 8)]
    ]


def loss(x, *weights, activation=tf.nn.relu6):
    for w, scale, shift in zip(*[iter(weights)] * 3):
        x = tf.nn.conv2d(x, w, 1, "SAME")
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        x = activation(tf.nn.batch_normalization(x, mean, variance, shift, scale, 1e-3))
    return tf.reduce_mean(tf.reduce_max(x, [1, 2]) ** 2)


def gradients(x, *weights, **options):
    with tf.GradientTape() as tape:
        tape.watch(weights)
        value = loss(x, *weights, **options)
    return tape.gradient(value, weights)


def as_jax(function, args, **options):
    concrete = tf.function(function, autograph=False).get_concrete_function(
        *map(tf.TensorSpec.from_tensor, map(tf.constant, args))
    )
    model = tx.translate(concrete, **options)
    return lambda *arrays: list(model.apply({}, dict(zip(model.inputs, arrays)))[0].values())


def gradient_function(how, args, activation=tf.nn.relu6):
    if how == "in the graph":
        return as_jax(lambda *xs: gradients(*xs, activation=activation), args)
    function = as_jax(lambda *xs: loss(*xs, activation=activation), args)
    return jax.grad(lambda *xs: function(*xs)[0], range(1, len(args)))


both_ways = pytest.mark.parametrize("how", ["in the graph", "by JAX"])


@both_ways
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_are_tensorflows(how, name):
    args = X, *weights_of(3)
    expected = gradients(*map(tf.constant, args), activation=ACTIVATIONS[name])
    for actual, wanted in zip(
        jax.jit(gradient_function(how, args, ACTIVATIONS[name]))(*args), expected, strict=True
    ):
        assert_same(actual, wanted)


@both_ways
def test_a_layer_keeps_little_more_than_its_convolutions_result(how):
    def scratch(depth):
        args = X, *weights_of(depth)
        compiled = jax.jit(gradient_function(how, args)).lower(*args).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(16) - scratch(6) < 10 * 1.25 * X.nbytes


TRANSFORMS = {
    "eager": lambda f: jax.grad(f),
    "forward mode": lambda f: lambda w: jax.jvp(f, [w], [w])[1],
    "second derivative": lambda f: jax.jit(jax.grad(lambda w: (jax.grad(f)(w) ** 2).sum())),
    "batched": lambda f: lambda w: jax.jit(jax.vmap(jax.grad(f)))(jnp.stack([w, w**2])),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_other_transformations(name):
    first, *rest = weights_of(3)

    def result(tune):
        function = as_jax(
            lambda *xs: loss(*xs, activation=ACTIVATIONS["swish"]), [X, first, *rest], tune=tune
        )
        return TRANSFORMS[name](lambda w: function(X, w, *rest)[0])(first)

    assert_same(result(True), result(False))


READERS = {
    "a constant bound": (lambda z, other: z > 0, True),
    "a matmul's comparison": (lambda z, other: z @ other[0, 0, :8] == other, True),
    "its own maximum": (lambda z, other: z == z.max(), False),
    "a maximum, through other steps": (lambda z, other: jnp.abs(z.T) >= other.T, False),
    "floor": (lambda z, other: jnp.floor(z), False),
    "an index": (lambda z, other: z.astype(np.int32), False),
    "a branch": (lambda z, other: lax.cond(other.sum() > 0, jnp.sin, jnp.cos, z), False),
}


@pytest.mark.parametrize("name", READERS)
def test_a_value_whose_last_bit_matters_is_kept(name):
    read, is_dropped = READERS[name]

    def function(x, other):
        z = x * 3 + 1
        return z, read(z, other)

    jaxpr = jax.make_jaxpr(function)(X, X).jaxpr
    assert (jaxpr.outvars[0] in rematerialization.find(jaxpr.eqns, jaxpr.invars)) == is_dropped


@pytest.mark.parametrize(("others", "pays"), [(3, True), (4, False)])
def test_a_small_share_of_the_memory_is_not_worth_it(others, pays):
    jaxpr = jax.make_jaxpr(lambda x, *_: (y := x * 2, y @ np.ones(8)))(*[X] * (1 + others)).jaxpr
    assert bool(rematerialization.worthwhile(jaxpr.eqns, [*jaxpr.invars, jaxpr.outvars[0]])) == pays


def test_a_sum_of_two_large_values_is_kept():
    jaxpr = jax.make_jaxpr(lambda x, y: (x * 2 + x, x * 2 + y))(X, X).jaxpr
    assert [var in rematerialization.find(jaxpr.eqns, jaxpr.invars) for var in jaxpr.outvars] == [True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int32])
def test_waiting_for_a_matmul_takes_none_of_its_values(dtype):
    def function(x, w):
        y = x * 2
        return w @ w @ w, y + x, y @ x[0, 0, :8]

    w = np.full((4, 4), 3 if dtype is np.int32 else np.nan, dtype)
    closed = jax.make_jaxpr(function)(X, w)
    tuned = memory.rematerialize(closed)
    assert any(eqn.primitive is lax.select_n_p for eqn in tuned.jaxpr.eqns)
    assert_same(jax.jit(jaxpr_as_fun(tuned))(X, w)[1], X * 3)


def test_neither_a_padded_input_nor_its_zero_is_kept():
    def padded(x, w):
        return tf.reduce_sum(tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), w, 2, "VALID") ** 2)

    args = X, floats(3, 3, 8, 8)
    function = as_jax(padded, args)
    _, pull_back = jax.vjp(lambda w: function(X, w)[0], args[1])
    assert {x.shape for x in jax.tree.leaves(pull_back)} == {X.shape, (4, 8, 8, 8)}


def test_a_broadcast_is_never_kept():
    def forward(x, scale):
        spread = jnp.broadcast_to(scale, x.shape)
        return [x * spread, spread]

    first, second = rematerialization.split(forward, [X[0, 0], X[0, 0, 0]], 1)
    _, kept = first(X[0, 0], X[0, 0, 0])
    assert kept.size == 8
    assert_same(*second(kept), np.broadcast_to(X[0, 0, 0], (16, 8)), exact=True)
