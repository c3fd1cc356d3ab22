"""`rng` decides what the generators draw that keep their state in a variable."""

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats

layers = keras.layers
x = floats(16, 4, 4, 3, low=0, high=1)


def training(layer, shape=x.shape):
    layer.build(shape)
    return layer, lambda x: layer(tf.reshape(x, shape), training=True)


def generator():
    state = tf.random.Generator.from_seed(1)
    return state, lambda x: x + state.normal(x.shape)


def in_a_branch_in_a_loop():
    layer, drop = training(layers.Dropout(0.2))

    def body(i, y):
        return i + 1, tf.cond(i > 0, lambda: drop(y), lambda: y)

    return layer, lambda x: tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]


RANDOM = {
    "Dropout": lambda: training(layers.Dropout(0.5)),
    "GaussianNoise": lambda: training(layers.GaussianNoise(1.0)),
    "RandomFlip": lambda: training(layers.RandomFlip()),
    "SimpleRNN": lambda: training(layers.SimpleRNN(4, dropout=0.5, recurrent_dropout=0.5), (16, 4, 12)),
    "Generator": generator,
    "control flow": in_a_branch_in_a_loop,
}


def concrete(function):
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(x.shape))


def draw(model, seed, variables=None):
    results, variables = model.apply(variables or {}, x, rng=None if seed is None else jax.random.key(seed))
    return np.stack(list(results.values())), variables


@pytest.mark.parametrize(("name", "saved"), [*((name, False) for name in RANDOM), ("Dropout", True)])
def test_rng_decides_and_tensorflows_numbers_come_without_it(name, saved, tmp_path):
    owner, call = RANDOM[name]()
    function = concrete(call)
    if saved:
        module = tf.Module()
        module.state = [variable.value for variable in owner.variables]
        tf.saved_model.save(module, tmp_path, function)
    model = tx.load(tmp_path) if saved else tx.translate(function)

    first, advanced = draw(model, 0)
    assert_same(draw(model, 0, advanced)[0], first, exact=True)
    assert not np.allclose(draw(model, 1)[0], first)

    expected, (plain, variables) = function(x).numpy(), draw(model, None)
    assert_same(plain[0], expected)
    assert_same(*model(x).values(), expected)
    for key in variables:
        assert_same(advanced[key], variables[key])
        assert_same(model.variables[key], variables[key])
    assert_same(*model(x).values(), function(x).numpy())


def test_layers_draw_alike_only_if_their_seeds_are_equal_also_under_jit():
    drops = [training(layers.Dropout(0.5, seed=seed))[1] for seed in (1, 1, 2)]
    model = tx.translate(concrete(lambda x: [drop(x) for drop in drops]))
    results, variables = jax.jit(model.apply)(model.variables, x, rng=jax.random.key(0))
    image, mask, other = results.values()
    assert_same(image, mask, exact=True)
    assert not np.allclose(image, other)
    assert_same(image, draw(model, 0)[0][0])
    assert sorted(np.asarray(state).tolist() for state in variables.values()) == [[1, 1], [1, 1], [2, 1]]


def test_other_seeds_are_left_alone():
    fixed, step = tf.Variable([1, 2]), tf.Variable([3, 4])

    def call(x):
        seeds = [[5, 6], tf.cast(x[0, 0, 0, :2] * 100, tf.int32), fixed, step.assign_add([0, 1])]
        draws = [tf.random.stateless_uniform([2], seed) for seed in seeds]
        return *draws, tf.cast(step, tf.float32)

    function = concrete(call)
    assert_same(draw(tx.translate(function), 0)[0], np.stack(function(x)))
