"""Mixed precision changes matmuls and what lies between them, and nothing else."""

import re

import jax
import numpy as np
import optax
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.backends import PRECISIONS

HALVES = {"bfloat16": "bf16", "float16": "f16"}
X, W = floats(4, 16), floats(16, 16, seed=1) / 4
IMAGES, FILTER = floats(2, 8, 8, 4), floats(3, 3, 4, 4, seed=2) / 6


def translate(function, x=X, **options):
    return tx.translate(
        tf.function(function, autograph=False).get_concrete_function(x=tf.constant(x)), **options
    )


def run(function, x=X, **options):
    (y,) = translate(function, x, **options)(x).values()
    return y


def error(actual, expected):
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def types(text, op):
    """Of the results of such instructions."""
    return re.findall(rf"= (\w+)\[[^ ]* {op}\(", text)


def convolutions(x):
    y = tf.nn.relu(tf.nn.conv2d(x, FILTER, 1, "SAME") + floats(4))
    y = tf.nn.max_pool2d(y + tf.nn.conv2d(y, FILTER[::-1], 1, "SAME"), 2, 2, "SAME")
    return tf.nn.softmax(tf.reshape(y, (2, -1)) @ (floats(64, 5) / 8))


def attention(x):
    weights = tf.nn.softmax(tf.matmul(x @ W, x, transpose_b=True) + np.float32([0, 0, 0, -1e9]))
    mean, variance = tf.nn.moments(y := weights @ x + x, [1], keepdims=True)
    return tf.nn.gelu(tf.nn.batch_normalization(y, mean, variance, None, None, 1e-3) @ W) @ W


def recurrence(x):
    return tf.scan(lambda h, row: tf.tanh(row @ W + h @ W.T), x[:, None])


NETWORKS = [(convolutions, IMAGES), (attention, X), (recurrence, X)]


@pytest.mark.parametrize("tune", [True, False])
@pytest.mark.parametrize(("network", "x"), NETWORKS)
def test_the_error_is_that_of_the_type(network, x, tune):
    expected, *found = (run(network, x, precision=precision, tune=tune) for precision in PRECISIONS)
    assert {y.dtype for y in found} == {expected.dtype}
    tensorfloat32, bfloat16, float16 = (error(y, expected) for y in found)
    assert tensorfloat32 < 1e-5 < float16 < 4e-3 and float16 < bfloat16 < 3e-2


@pytest.mark.parametrize("precision", HALVES)
def test_activations_stay_half_and_sums_do_not(precision):
    text, half = translate(convolutions, IMAGES, precision=precision).hlo(), HALVES[precision]
    assert types(text, "convolution") + types(text, "dot") == ["f32"] * 3
    assert types(text, "maximum").count(half) == 1 and types(text, "add").count(half) == 2
    assert {*types(text, "exponential"), *types(text, "reduce"), *types(text, "divide")} == {"f32"}


@pytest.mark.parametrize("precision", HALVES)
def test_an_export_and_its_gradient_take_half_operands(precision):
    model = translate(attention, precision=precision)
    exported, half = model.export(platforms=["cpu", "cuda", "tpu"]), HALVES[precision]
    for text in (exported.text(), exported.vjp().text()):
        signatures = re.findall(r"dot_general.* : \((.*)\) -> (.*)>", text)
        assert signatures and all(a.count(f"x{half}>") == 2 and "xf32" in b for a, b in signatures)
    assert error(*exported.call(X), *model(X).values()) < 1e-2


def test_tensorfloat32_shows_in_the_hlo():
    assert "{highest,highest}" in translate(lambda x: x @ W).hlo()
    assert "{high,high}" in translate(lambda x: x @ W, precision="tensorfloat32").hlo()


@pytest.mark.parametrize("precision", HALVES)
def test_a_long_sum_is_taken_in_float32(precision):
    ones = np.ones((1, 5001), np.float32)
    assert run(lambda x: x @ ones.T, ones, precision=precision) == 5001


KEPT = {
    "an index": lambda x: tf.cast(tf.nn.relu(x @ W) @ W * 1e4, tf.int32),
    "an index in a loop": lambda x: tf.map_fn(lambda row: tf.cast(row * 1e4, tf.int32), x @ W, tf.int32),
    "a factorization": lambda x: tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True)),
    "no matmul": lambda x: tf.nn.softmax(x * 3 + 1) + tf.reduce_sum(x),
    "float64": lambda x: tf.cast(x, tf.float64) @ W.astype(np.float64),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_keeps_its_precision(name):
    assert_same(run(KEPT[name], precision="bfloat16"), run(KEPT[name]), exact=True)


def test_a_batch_norm_subtracts_its_mean_in_float32():
    def normalized(x):
        return ((x @ np.eye(16, dtype=np.float32) - 256.9) * 2 + 1) @ W

    x = np.full_like(X, 256)
    assert error(run(normalized, x, precision="bfloat16"), normalized(x)) < 1e-2


@pytest.mark.parametrize("network", [lambda x: x @ W, recurrence])
def test_weights_are_cast_once(network):
    text = translate(network, precision="bfloat16").hlo(stage="optimized_hlo")
    assert "precomputed" in text and not re.search(r"bf16\[16,16\]\S* convert\(", text)


def test_a_loop_does_not_cast_its_weights():
    text = translate(recurrence, precision="bfloat16").hlo()
    cast = r"bf16\[16,16\]\S* convert\("
    assert len(re.findall(cast, text)) == len(re.findall(cast, text[text.index("ENTRY") :])) == 2


@pytest.mark.parametrize("precision", HALVES)
def test_the_gradient_passes_maxima_and_pools(precision):
    def gradient(precision):
        model = translate(
            lambda x: convolutions(tf.maximum(tf.nn.conv2d(x, FILTER, 1, "SAME"), 0.1)),
            IMAGES,
            precision=precision,
        )
        return jax.jit(jax.grad(lambda x: next(iter(model.apply({}, x)[0].values()))[:, 0].sum()))(IMAGES)

    actual, expected = gradient(precision), gradient("float32")
    assert actual.dtype == np.float32
    assert 0 < np.linalg.norm(actual - expected) < 0.15 * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fine_tuning_converges(precision):
    first, second = tf.Variable(W, name="first"), tf.Variable(W.T, name="second")
    x = floats(64, 16)
    model, labels = translate(lambda x: tf.nn.relu(x @ first) @ second, x, precision=precision), x.argmax(1)
    optimizer = optax.adam(0.03)

    def loss(weights):
        (logits,) = model.apply(weights, x)[0].values()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(state, _):
        value, gradients = jax.value_and_grad(loss)(state[0])
        updates, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    (weights, _), losses = jax.lax.scan(step, (model.variables, optimizer.init(model.variables)), length=100)
    assert losses[0] > 2 and losses[-1] < 0.01
    assert {x.dtype for x in weights.values()} == {np.dtype(np.float32)}


def test_an_unknown_precision_is_refused():
    with pytest.raises(tx.InvalidArgumentError, match=r"precision must be one of.*'half'"):
        translate(recurrence, precision="half")
