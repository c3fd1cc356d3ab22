import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, op, raw

x, w, bias = floats(2, 5, 6, 3), floats(3, 2, 3, 4), floats(4)
statistics = [floats(4, seed=1), floats(4, seed=2), floats(4, seed=3), floats(4, low=0.1)]
same = {"strides": [1, 2, 2, 1], "padding": "SAME"}
a, b = floats(5, 3), floats(4, 5)


def conv_with_each_activation(x, w, *args, first):
    attrs = {"num_args": len(args), "epsilon": 0.1, "leakyrelu_alpha": 0.3, **same}
    tails = [], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]
    return [raw("_FusedConv2D", x, w, list(args), [], fused_ops=[first, *t], **attrs) for t in tails]


def mat_mul_with_each_activation(a, b, bias):
    tails = [], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"], ["Tanh"], ["Sigmoid"]
    attrs = {"transpose_a": True, "transpose_b": True}
    return [raw("_FusedMatMul", a, b, [bias], fused_ops=["BiasAdd", *t], **attrs) for t in tails]


CASES = [
    graph("_FusedConv2D", lambda *args: conv_with_each_activation(*args, first="BiasAdd"), x, w, bias),
    graph(
        "_FusedConv2D",
        lambda *args: conv_with_each_activation(*args, first="FusedBatchNorm"),
        x,
        w,
        *statistics,
    ),
    op("_FusedConv2D", x, w, [bias, bias], [], num_args=2, fused_ops=["BiasAdd"], **same).refused(
        "take 1 args, got 2"
    ),
    graph("_FusedMatMul", mat_mul_with_each_activation, a, b, bias),
    op("FusedPadConv2D", x[:1], [[0, 0], [1, 2], [2, 0], [0, 0]], w, mode="REFLECT", **same),
    op(
        "FusedResizeAndPadConv2D",
        x[:1],
        [7, 4],
        [[0, 0], [1, 2], [2, 0], [0, 0]],
        w,
        mode="SYMMETRIC",
        resize_align_corners=True,
        **same,
    ),
]

test_against_tensorflow = compare(CASES)


def test_padding_and_convolving_a_batch():
    # TensorFlow's fused kernel reuses rows of the first image for the others.
    paddings = [[0, 0], [1, 2], [2, 0], [0, 0]]
    actual = tx.ops.FusedPadConv2D(input=x, paddings=paddings, filter=w, mode="REFLECT", **same)
    assert_same(actual, tf.nn.conv2d(tf.pad(x, paddings, "REFLECT"), w, **same))


# Only oneDNN and GPUs have kernels for the rest, so the ops that they replace are the reference.


@pytest.mark.parametrize(
    "name, reference",
    [
        ("GeluExact", tf.nn.gelu),
        ("GeluApproximate", lambda y: tf.nn.gelu(y, approximate=True)),
        ("_MklSwish", tf.nn.silu),
        ("_MklFusedMish", lambda y: y * tf.tanh(tf.nn.softplus(y))),
        ("_FusedHardSwish", lambda y: y * tf.nn.relu6(y + 3) / 6),
    ],
)
def test_fused_activation(name, reference):
    actual = tx.ops._FusedMatMul(a=b, b=b.T, args=[bias], fused_ops=["BiasAdd", name])
    assert_same(actual, reference(tf.matmul(b, b.T) + bias))


def test_an_unknown_fused_op_is_named():
    with pytest.raises(tx.UnsupportedOpError, match="'Sparkle'"):
        tx.ops._FusedMatMul(a=b, b=b.T, args=[bias], fused_ops=["BiasAdd", "Sparkle"])


@covers("_FusedDepthwiseConv2dNative")
def test_fused_depthwise_convolution():
    bias = floats(12)
    actual = tx.ops._FusedDepthwiseConv2dNative(
        input=x, filter=w, args=[bias], fused_ops=["BiasAdd", "Relu6"], **same
    )
    assert_same(actual, tf.nn.relu6(tf.raw_ops.DepthwiseConv2dNative(input=x, filter=w, **same) + bias))


@covers("_FusedConv3D")
def test_fused_3d_convolution():
    attrs, side = {"strides": [1] * 5, "padding": "VALID"}, floats(1, 2, 4, 5, 4)
    actual = tx.ops._FusedConv3D(
        input=x[None],
        filter=w[None],
        args=[bias, side],
        fused_ops=["BiasAdd", "Add", "Relu"],
        padding_list=[0, 0, 0, 0, 1, 0, 0, 0, 0, 0],
        **attrs,
    )
    padded = tf.pad(x[None], [[0, 0], [0, 0], [1, 0], [0, 0], [0, 0]])
    assert_same(actual, tf.nn.relu(tf.nn.conv3d(padded, w[None], **attrs) + bias + side))


@covers("_FusedBatchNormEx")
def test_fused_batch_norm_with_side_input():
    side = floats(2, 3, 3, 4, seed=1)
    inputs = dict(zip(["x", "scale", "offset", "mean", "variance"], [floats(2, 3, 3, 4), *statistics]))
    actual = tx.ops._FusedBatchNormEx(**inputs, side_input=[side], activation_mode="Relu")
    y, *expected = tf.raw_ops.FusedBatchNormV3(**inputs)
    for ours, theirs in zip(actual, [tf.nn.relu(y + side), *expected[:4]]):
        assert_same(ours, theirs)
