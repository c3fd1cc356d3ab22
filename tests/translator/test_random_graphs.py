"""Random small graphs agree with TensorFlow: tuned, untuned, and folded in NumPy."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tf2xla_py as tx
from oracle import assert_same, floats, graph


def channels(x):
    return x.shape[-1]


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
}


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)),
    steps=st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 5)), min_size=2, max_size=6),
)
def test_agreement(shape, steps):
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
