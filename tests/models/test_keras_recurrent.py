"""Recurrent layers, as Keras 3 and tf-keras export them, in outputs and in gradients."""

import importlib

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats


def lstm(layers):
    return [layers.LSTM(4, return_sequences=True), layers.LSTM(3)]


def masked_gru(layers):
    return [layers.Masking(), layers.Bidirectional(layers.GRU(4, return_sequences=True))]


def padded(batch, steps):
    x = floats(batch, steps, 3)
    x[0, steps // 2 :] = x[1, 1] = 0
    return x


def export(package, stack, path):
    keras = importlib.import_module(package)
    keras.utils.set_random_seed(0)
    original = keras.Sequential([keras.Input((None, 3)), *stack(keras.layers)])
    original.export(str(path))
    return original, tx.load(path)


def run(model, variables, x):
    (y,) = model.apply(variables, x)[0].values()
    return y


@pytest.mark.parametrize("stack", [lstm, masked_gru])
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_outputs_and_weight_gradients(package, stack, tmp_path):
    original, model = export(package, stack, tmp_path)
    x = padded(2, 6)
    with tf.GradientTape() as tape:
        expected = original(x)
        loss = tf.reduce_sum(tf.sin(expected))
    gradients = tape.gradient(loss, original.trainable_weights)

    (actual,) = model(x).values()
    assert_same(actual, expected)
    assert actual[1, 1].any() == (stack is lstm), "a masked step gives zeros"
    assert not model.program(x)[0].updates, "there should be no state, and no check at run time"
    weights = {name: model.variables[name] for name in model.trainable}
    ours = jax.jit(jax.grad(lambda weights: jax.numpy.sin(run(model, weights, x)).sum()))(weights)
    assert len(ours) == len(gradients)
    for weight, gradient in zip(original.trainable_weights, gradients):
        # Biases start out alike, so their values cannot tell them apart.
        names = [name for name, value in weights.items() if np.array_equal(value, weight.numpy())]
        assert_same(
            min((ours[name] for name in names), key=lambda g: abs(g - gradient.numpy()).max()), gradient
        )


def test_transformations(tmp_path):
    original, model = export("keras", lstm, tmp_path)
    batches, direction = floats(2, 2, 5, 3), floats(2, 5, 3, seed=1)
    expected = np.stack([original(x) for x in batches])

    def forward(x):
        return run(model, {}, x)

    assert_same(jax.vmap(forward)(batches), expected)
    assert_same(jax.lax.scan(lambda _, x: (None, forward(x)), None, batches)[1], expected)
    x = tf.constant(batches[0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(original(x))
    tangent = jax.jvp(forward, [batches[0]], [direction])[1]
    assert_same(tangent.sum(), (tape.gradient(total, x).numpy() * direction).sum())
