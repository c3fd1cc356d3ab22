"""A node's result is rounded before the next node reads it, however the model is run."""

import functools

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, bfloat16, floats, graph
from tf2xla_py.jaxprs import inline_calls, rounding
from tf2xla_py.jaxprs.rounding import round_each_result

A, B = floats(32, 49, low=0.5), floats(32, 49, low=0.5, seed=1)
MASKED = np.where(np.arange(32)[:, None] % 2, A, np.finfo(np.float32).min)


def loop(steps, body, x):
    return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, body(x)), (0, x))[1]


def through(dtype, x):
    return tf.cast(tf.cast(x, dtype), x.dtype)


# Of a, of b, and of c, which equals a. TensorFlow gives each of these to the last bit.
EXACT = {
    "a difference of squares": lambda a, b, c: a * a - c * c,
    "by Square": lambda a, b, c: tf.square(a) - tf.square(c),
    "through data movement": lambda a, b, c: tf.transpose(-(a * b))[::-1] + tf.transpose(c * b)[::-1],
    "through a select": lambda a, b, c: tf.where(b > 0, a * b, 0.0) - tf.abs(c * b),
    "into a reduction": lambda a, b, c: tf.reduce_sum(tf.stack([a, -c], 2) * b[..., None], 2),
    "two sums that cancel": lambda a, b, c: (
        tf.reduce_sum(tf.square(a[:, :8]), 1) - tf.reduce_sum(a[:, :8] * c[:, :8], 1)
    ),
    "a long sum": lambda a, b, c: tf.reduce_sum(
        tf.pad(tf.stack([a[:, 0], -c[:, 0]], 1), [[0, 0], [0, 1100]]) * b[:, :1], 1
    ),
    "an outer product": lambda a, b, c: a[:, :1] @ b[:1] - c[:, :1] * b[:1],
    "a convolution of one term": lambda a, b, c: (
        tf.nn.depthwise_conv2d(a[None, None], B[:1, None, :, None], [1] * 4, "SAME") - c * B[0]
    ),
    "in a loop": lambda a, b, c: loop(3, lambda x: x + (a * x - c * x) * 1e7, b),
    "out of a loop of one step": lambda a, b, c: loop(1, lambda x: x * a, b) - b * c,
    "in a branch": lambda a, b, c: tf.cond(b[0, 0] > 0, lambda: a * b - c * b, lambda: a),
    "constant terms": lambda a, b, c: (a + 2.0**23) - 2.0**23,
    "constant factors": lambda a, b, c: a * 1e38 * 4.0 * 1e-37,
    "powers of two": lambda a, b, c: [a * b * 0.5 - c * b / 2, a * b * 1.0 - c * b, a * 3e38 * 0.125],
    "a sum of one square": lambda a, b, c: tf.reduce_sum(tf.square(a)[None], 0) - c * c,
    "constant terms after a matmul": lambda a, b, c: (a @ np.eye(49, dtype=np.float32) + 2.0**23) - 2.0**23,
    "broadcast factors": lambda a, b, c: a * b[0] * b[1] * 0.3,
    "a mask": lambda a, b, c: a / 0.0 * tf.cast(b > 1, a.dtype),
    "a constant divisor": lambda a, b, c: a / 49.0,
    "a divisor of constants": lambda a, b, c: a / B,
    "a broadcast divisor": lambda a, b, c: a / tf.reduce_max(a, 1, keepdims=True),
    "a constant over a broadcast": lambda a, b, c: B / a[0, 0],
    "a broadcast over a broadcast": lambda a, b, c: tf.fill(a.shape, b[0, 0]) / tf.fill(a.shape, b[0, 0]),
    "a row index": lambda a, b, c: tf.cast(
        tf.cumsum(tf.cast(a > 0, tf.int32)) * 49 / tf.shape(a)[1], tf.int32
    ),
    "a mean": lambda a, b, c: tf.reduce_mean(tf.round(a * 50), 1),
    "no NaN": lambda a, b, c: tf.math.divide_no_nan(a, b[:, :1]),
    "two divisions": lambda a, b, c: [a / b / c, a / (b / c), a / b + c / b],
    "roots": lambda a, b, c: [1 / tf.sqrt(a), b / tf.sqrt(a)],
    "overflow": lambda a, b, c: [tf.math.log(tf.exp(a * 400)), tf.exp(a * 400) * tf.exp(c * -400)],
    "casts": lambda a, b, c: [through(tf.bfloat16, a), through(tf.float16, a)],
    "a cast of float64": lambda a, b, c: through(tf.float32, tf.cast(a, tf.float64) / 3),
    "bfloat16": lambda a, b, c: tf.cast(tf.cast(a, bfloat16) + tf.cast(b, bfloat16), a.dtype),
    "float16": lambda a, b, c: (tf.cast(a, tf.float16) / 49 + 1000) - 1000,
    "logsumexp": lambda a, b, c: tf.reduce_logsumexp(a * 1e10, 1),
}
RUNS = {
    "tuned": lambda translate, feeds: translate()(feeds),
    "untuned": lambda translate, feeds: translate(tune=False)(feeds),
    "jit": lambda translate, feeds: jax.jit(translate().apply)({}, feeds)[0],
    "jit of constants": lambda translate, feeds: jax.jit(lambda: translate(tune=False).apply({}, feeds)[0])(),
}


@functools.cache
def results(run):
    """Ours and TensorFlow's, by case. One graph holds them all, each with feeds of its own."""
    names = []

    def function(*operands):
        outputs = [tf.nest.flatten(f(*xs)) for f, xs in zip(EXACT.values(), operands)]
        names.extend(name for name, ys in zip(EXACT, outputs) for _ in ys)
        return outputs

    case = graph("all", function, *[(A, B, A)] * len(EXACT))
    built, _, tensors = case.build()
    actual = RUNS[run](functools.partial(case.translate, built, tensors), case.feeds)
    return list(zip(names, [actual[t.name] for t in tensors], case.run_tensorflow(built, tensors)))


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("run", RUNS)
def test_to_the_last_bit(run, name):
    pairs = [pair for case, *pair in results(run) if case == name]
    assert pairs
    for actual, expected in pairs:
        assert_same(actual, expected, exact=True)


def model_of(function, *args):
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*map(tf.constant, args)))


@pytest.mark.parametrize(
    ("logits", "x"),
    [(lambda x: x * 1e10, A), (lambda x: x / np.float32(32**0.5), MASKED)],
    ids=["huge", "masked"],
)
def test_softmax_stays_finite(logits, x):
    (y,) = model_of(lambda x: tf.nn.softmax(logits(x)), x)(x).values()
    assert_same(y, tf.nn.softmax(logits(x)))


def test_in_a_gradient():
    model = model_of(lambda x, a, c: tf.reduce_sum(x * a * B - x * c * B), B, A, A)
    gradient = jax.grad(lambda *args: next(iter(model.apply({}, dict(zip(model.inputs, args)))[0].values())))
    assert not jax.jit(gradient)(B, A, A).any()


def test_between_ops_under_one_jit():
    def difference(a, c):
        return tx.ops.Sub(x=tx.ops.Mul(x=a, y=a), y=tx.ops.Mul(x=c, y=c))

    assert not jax.jit(difference)(A, A).any()


def test_the_direct_translation_shows_none_of_it():
    model = model_of(lambda a: (a * a + a) / 3.0, A)
    for text in (model.hlo(), model.hlo(stage="stablehlo"), model.export().text()):
        assert "select" not in text and "precision" not in text
    assert " select(" in model.hlo(stage="optimized_hlo")


def test_barriers_go_only_where_xla_would_merge_two_equations():
    def added(function):
        closed = jax.make_jaxpr(function)(A, B.T @ B)
        names = [eqn.primitive.name for eqn in round_each_result(inline_calls(closed)).jaxpr.eqns]
        return names.count("select_n"), names.count("reduce_precision")

    assert added(lambda a, w: (a * a[0]) @ w + a @ w) == (0, 0)
    assert added(lambda a, w: jax.nn.softmax(a @ w * 0.125) @ w) == (0, 0)
    assert added(lambda a, w: (a * a[0] * a[1]) @ w) == (0, 1)
    # XLA would copy a `reduce_precision` into both readers, and so compute its operand twice.
    assert added(lambda a, w: ((y := (a * a[0])[::-1]) * a[1]) @ w + y @ w) == (1, 0)


@pytest.mark.parametrize("ulps", [-2, 0, 1])
def test_a_quotient_that_is_off_in_its_last_bits_is_corrected(ulps, monkeypatch):
    random = np.random.default_rng(0)
    x, y = np.float32(random.standard_normal((2, 50_000)) * 10 ** random.uniform(-12, 12, (2, 50_000)))
    whole = np.arange(1, 1001, dtype=np.float32)
    x, y = np.concatenate([x, whole * 49, whole]), np.concatenate([y, np.full_like(whole, 49), whole])
    monkeypatch.setattr(rounding, "exact_quotient", lambda x, y: ((x / y).view("i4") + ulps).view("f4"))
    assert_same(jax.jit(lambda x, y: rounding.corrected_quotient(x, y))(x, y), x / y, exact=True)


def test_the_correction_leaves_zeros_infinities_and_tiny_numbers_alone():
    edges = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -2e-38, 7e-33, 1, -3])
    x, y = np.meshgrid(edges, edges)
    actual, expected = jax.jit(rounding.corrected_quotient)(x, y), tf.realdiv(x, y).numpy()
    assert_same(actual, expected, exact=True)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
