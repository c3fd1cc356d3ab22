"""Random small graphs agree with TensorFlow: tuned, untuned, and folded in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf2xla_py as tx
from oracle import assert_same, floats, graph


def channels(x):
    return x.shape[-1]


def wide(x, _):
    """Large enough for the forms that only wide layers take."""
    y = tf.nn.conv2d(tf.tile(x[:, :4, :5], [1, 6, 6, 1]), floats(1, 1, channels(x), 128), 1, "SAME")
    return tf.nn.conv2d(y, floats(3, 3, 128, 128) / 48, 1, "SAME")[:, :4, :4, :2]


def wide_beside_zeros(x, _):
    y = wide(tf.pad(x[:, -2:, -2:], [[0, 0], [2, 0], [3, 0], [0, 0]]), x)
    return x + tf.reduce_sum(tf.abs(tf.sign(y[:, :, 1])))


def guarded_loop(x, _):
    """Would never end on a row of zeros, but for its guard."""

    def normalize(row):
        def double():
            return tf.while_loop(lambda r: tf.reduce_sum(r) < 1, lambda r: [r * 2], [row])[0]

        return tf.cond(tf.reduce_sum(row) > 0, double, lambda: row) @ floats(channels(x), 2)

    rows = tf.reshape(tf.where(x > 0.25, tf.minimum(x, 1) / 8, 0.0), [-1, 1, channels(x)])
    return tf.reshape(tf.map_fn(normalize, rows), tf.concat([tf.shape(x)[:-1], [2]], 0))


def own_maximum(x, _):
    y = tf.abs(x) + 1
    return x + tf.floor(tf.reduce_max(y / tf.reduce_max(y, 3, keepdims=True), 3, keepdims=True))


def equal(x):
    """`x`, in a way that XLA does not see through."""
    return tf.where(x < 1e30, x, 0.0)


def dense(x, _):
    return tf.einsum("nhwc,co->nhwo", x, floats(channels(x), 3) / 2)


# Each step takes the last tensor and an earlier one, and gives a tensor of rank 4.
STEPS = {
    "conv": lambda x, _: tf.nn.conv2d(x, floats(3, 2, channels(x), 2) / 4, 1, "SAME"),
    "strided": lambda x, _: tf.nn.conv2d(x, floats(2, 2, channels(x), 3) / 4, 2, "SAME"),
    "pointwise": lambda x, _: tf.nn.conv2d(x, floats(1, 1, channels(x), 2) / 2, 1, "VALID"),
    "depthwise": lambda x, _: tf.nn.depthwise_conv2d(x, floats(3, 3, channels(x), 1) / 4, [1] * 4, "SAME"),
    "transposed": lambda x, _: tf.nn.conv2d_transpose(
        x, floats(3, 3, 2, channels(x)) / 4, tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 2], 2
    ),
    "dense": dense,
    "pad": lambda x, _: tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]),
    "mirror": lambda x, _: tf.pad(x, [[0, 0], [1, 1], [0, 0], [0, 0]], "SYMMETRIC"),
    "max pool": lambda x, _: tf.nn.max_pool2d(x, 2, 1, "SAME"),
    "mean pool": lambda x, _: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "resize": lambda x, _: tf.image.resize(x, [3, 4]),
    "norm": lambda x, _: tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), 0.5, 2.0, 0.1),
    "softmax": lambda x, _: tf.nn.softmax(x),
    "tanh": lambda x, _: tf.tanh(x),
    "relu6": lambda x, _: tf.nn.relu6(3 * x),
    "mix": lambda x, y: tf.maximum(x, tf.reduce_mean(y)) - tf.sigmoid(tf.reduce_max(y)),
    "transpose": lambda x, _: tf.transpose(x, [0, 2, 3, 1]),
    "slice": lambda x, _: x[:, ::-1, ::2],
    "join": lambda x, _: tf.concat([x, -x], 2),
    "gather": lambda x, _: tf.gather(x, tf.range(3) % tf.shape(x)[1], axis=1),
    "scan": lambda x, _: tf.cumsum(x, 2, reverse=True),
    "branch": lambda x, y: tf.cond(tf.size(y) > tf.size(x), lambda: x + 1, lambda: x / 2),
    "loop": lambda x, _: tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.sin(x)), (0, x))[1],
    "wide": wide,
    "guarded loop": guarded_loop,
    # A last bit out of place, or a zero that is not quite one, changes these altogether.
    "zero region": lambda x, _: tf.concat([x * 0, x], 2),
    "wide beside zeros": wide_beside_zeros,
    "huge softmax": lambda x, _: tf.nn.softmax((x + np.arange(channels(x)) * 100) * 1e10),
    "huge logsumexp": lambda x, _: tf.reduce_logsumexp(x * 1e10, 3, keepdims=True) / 1e10,
    "tiny": lambda x, _: x * 1e-25 * 1e25 + tf.sign(tf.tanh(x) * 1e-25 * 1e-25),
    "equal squares": lambda x, _: x + tf.sqrt(x * x - equal(x) * equal(x)) * 1e4,
    "own maximum": own_maximum,
}


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)),
    steps=st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 5)), min_size=2, max_size=6),
)
def test_agreement(shape, steps):
    check(shape, steps)


@pytest.mark.parametrize("name", list(STEPS)[list(STEPS).index("wide") :])
def test_each_extreme_step(name):
    check((2, 4, 4, 3), [("zero region", 0), (name, 0)])


def check(shape, steps):
    def function(x):
        tensors = [tf.convert_to_tensor(x)]
        for name, earlier in steps:
            y = STEPS[name](tensors[-1], tensors[earlier % len(tensors)])
            y.set_shape(y.shape if y.shape.is_fully_defined() else [None, None, None, 2])
            tensors.append(y)
        return tensors[-1] + 1

    x = floats(*shape)
    case = graph("random", function, x)
    built, _, tensors = case.build()
    (expected,) = case.run_tensorflow(built, tensors)
    models = [(case.translate(built, tensors, tune=tune), case.feeds) for tune in (True, False)]
    models.append(
        (tx.translate(tf.function(lambda: function(x), autograph=False).get_concrete_function()), {})
    )
    for model, feeds in models:
        (actual,) = model(feeds).values()
        assert_same(actual, np.asarray(expected))
