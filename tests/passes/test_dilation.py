import pytest
import tensorflow as tf

from oracle import compare, floats, graph


def atrous(convolve, rate, padding="SAME"):
    """As TF1 wrote a dilated convolution."""

    def function(x, w):
        def plain(x, *_):
            return convolve(x, w)

        return tf.nn.with_space_to_batch(x, rate, padding, plain, filter_shape=w.shape)

    return function


def conv2d(x, w, stride=1):
    return tf.nn.conv2d(x, w, stride, "VALID")


def depthwise(x, w):
    return tf.nn.depthwise_conv2d(x, w, [1] * 4, "VALID")


def shared(x, w):
    blocks = tf.space_to_batch(x, [2, 2], [[0, 1], [0, 0]])
    return tf.batch_to_space(conv2d(blocks, w), [2, 2], [[0, 0], [0, 0]]), blocks


image, w = floats(2, 9, 10, 3), floats(3, 2, 3, 4)
FUSED = [
    graph("2-D", atrous(conv2d, [2, 3]), image, w).with_gradient(),
    graph("depthwise", atrous(depthwise, [3, 2], "VALID"), image, w),
    graph("1-D", atrous(lambda x, w: tf.nn.conv1d(x, w, 1, "VALID"), [4]), floats(2, 21, 3), floats(3, 3, 2)),
]
CASES = [
    *FUSED,
    graph("strided", atrous(lambda x, w: conv2d(x, w, 2), [2, 2], "VALID"), image, w),
    graph("read twice", shared, image, w),
]
test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("case", FUSED, ids=lambda case: case.name)
def test_the_convolution_is_dilated(case):
    built, _, tensors = case.build()
    text = case.translate(built, tensors).hlo(case.feeds)
    assert "rhs_dilate" in text
    assert "transpose(" not in text
