import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, floats, graph, ints, op, raw

nan, inf = np.nan, np.inf
x, dy = floats(2, 5, 6, 3), floats(2, 3, 3, 3)
x3, dy3 = floats(1, 3, 4, 5, 2), floats(1, 2, 4, 3, 2)
tied, tied3 = np.round(x), np.round(x3)
ksize, strides = [1, 3, 3, 1], [1, 2, 2, 1]
same = {"ksize": ksize, "strides": strides, "padding": "SAME"}
same3 = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 2, 1], "padding": "SAME"}
first = {"ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
pooled, pooled3 = (
    tf.raw_ops.MaxPool(input=tied, **same).numpy(),
    tf.raw_ops.MaxPool3D(input=tied3, **same3).numpy(),
)
argmax = tf.raw_ops.MaxPoolWithArgmax(input=x, **same).argmax.numpy()

# Each row is one window.
special = np.float32(
    [[nan, 1, 2], [1, nan, 2], [2, 1, nan], [nan] * 3, [-inf] * 3, [1, 1 + 5e-6, 0], [inf, inf, 1]]
).reshape(1, 7, 3, 1)
rows = {"ksize": [1, 1, 3, 1], "strides": [1, 1, 1, 1], "padding": "VALID"}
rows3 = {"ksize": [1, 1, 1, 3, 1], "strides": [1] * 5, "padding": "VALID"}
sparse = {"strides": [1, 3, 3, 4, 1], "padding": "SAME"}
dilate = {"strides": strides, "rates": [1, 2, 1, 1], "padding": "SAME"}
patch = {"ksizes": [1, 2, 3, 1], **dilate}


def in_types(name, *types, **attrs):
    return lambda x: [raw(name, tf.cast(x, t), **attrs) for t in types]


CASES = [
    op("AvgPool", x, **same).with_gradient(),
    op("AvgPool", x, ksize=[1, 9, 2, 1], strides=[1, 1, 3, 1], padding="SAME"),
    op("AvgPool", x, **first).on_bridge(),
    graph("AvgPool", in_types("AvgPool", tf.float16, tf.bfloat16, tf.float64, **same), x),
    op("AvgPool", x[:0], **same),
    op("AvgPool", x, **same | {"ksize": [1, 1, 1, 3]}).refused(r"ksize must be 1 on axes \[0, 3\]"),
    op("AvgPool3D", x3, **same3).with_gradient(),
    op("AvgPoolGrad", list(x.shape), dy, **same).with_gradient(),
    op("AvgPoolGrad", ints([2, -5, 6, 3]), dy, **same).refused("must be non-negative"),
    op("AvgPool3DGrad", list(x3.shape), dy3, **same3).with_gradient(),
    op("MaxPool", tied, **same).with_gradient().exactly(),
    op("MaxPool", special, **rows).with_gradient().exactly(),
    op(
        "MaxPool", x, **same | {"padding": "EXPLICIT"}, explicit_paddings=[0, 0, 2, 0, 1, 2, 0, 0]
    ).with_gradient(),
    op("MaxPool", x, **same | {"padding": "EXPLICIT"}, explicit_paddings=[0, 0, 3, 0, 0, 0, 0, 0]).refused(
        "must be smaller than ksize"
    ),
    op("MaxPool", x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID").exactly(),
    op("MaxPool", x, **first).on_bridge().with_gradient(),
    op("MaxPool", floats(1, 2, 4, 4, 4), **first | {"data_format": "NCHW_VECT_C"}).on_bridge(),
    graph(
        "MaxPool", in_types("MaxPool", tf.float16, tf.float64, tf.int8, tf.int64, **same), x * 50
    ).exactly(),
    op("MaxPool", x[:0], **same).with_gradient(),
    op("MaxPool", x, **rows | {"ksize": [1, 9, 1, 1]}).refused("does not fit"),
    op("MaxPoolV2", tied, ksize, strides, padding="VALID").with_gradient(),
    op("MaxPool3D", tied3, **same3).with_gradient().exactly(),
    op("MaxPool3D", np.delete(special, 2, 1)[None], **rows3).with_gradient().exactly(),
    op("MaxPool3D", floats(1, 6, 3, 8, 2), ksize=[1, 1, 1, 2, 1], **sparse).on_bridge(),
    op("MaxPoolGrad", tied, pooled, dy, **same).with_gradient(),
    op("MaxPoolGrad", x, pooled, dy[:1], **same).refused(r"grad must have shape \[2, 3, 3, 3\]"),
    op("MaxPoolGradV2", tied, pooled, dy, ksize, strides, padding="SAME").with_gradient(),
    op("MaxPool3DGrad", tied3, pooled3, dy3, **same3),
    op("MaxPool3DGrad", x3, tf.raw_ops.MaxPool3D(input=x3, **same3).numpy(), dy3, **same3).with_gradient(),
    op("MaxPoolGradGrad", tied, pooled, x, **same).with_gradient(),
    op("MaxPoolGradGrad", tied, np.round(dy), x, **same),
    op("MaxPoolGradGradV2", tied, pooled, x, ksize, strides, padding="SAME"),
    op("MaxPool3DGradGrad", tied3, pooled3, x3, **same3),
    op("MaxPool3DGradGrad", x3, tf.raw_ops.MaxPool3D(input=x3, **same3).numpy(), x3, **same3).with_gradient(),
    op("MaxPoolWithArgmax", tied, **same).with_gradient(),
    op("MaxPoolWithArgmax", tied, include_batch_in_index=True, **same).with_gradient(),
    op("MaxPoolWithArgmax", special, **rows).exactly(),
    op("MaxPoolWithArgmax", x[:0], **same).refused("must not be empty"),
    op("MaxPoolGradWithArgmax", x, dy, argmax, **same),
    op("Dilation2D", tied, np.round(floats(2, 3, 3)), **dilate).with_gradient(),
    op(
        "Dilation2D",
        special,
        np.zeros((1, 3, 1), np.float32),
        strides=[1] * 4,
        rates=[1] * 4,
        padding="VALID",
    )
    .with_gradient()
    .exactly(),
    op("Dilation2D", (x * 50).astype(np.int8), np.int8(floats(2, 3, 3) * 50), **dilate),
    op("Dilation2D", x, floats(2, 3, 2), **dilate).refused("3 channels, but the filter 2"),
    op("Dilation2DBackpropInput", tied, np.round(floats(2, 3, 3)), dy, **dilate),
    op("Dilation2DBackpropFilter", tied, np.round(floats(2, 3, 3)), dy, **dilate),
    op("ExtractImagePatches", x, **patch).with_gradient().exactly(),
    op("ExtractImagePatches", special, **patch).exactly(),
    op("ExtractImagePatches", np.int64(x * 2**60), **patch | {"padding": "VALID"}),
    graph(
        "ExtractImagePatches", in_types("ExtractImagePatches", tf.int8, tf.complex64, **patch), tied
    ).exactly(),
    op("ExtractVolumePatches", floats(1, 6, 3, 8, 2), ksizes=[1, 1, 1, 2, 1], **sparse).exactly(),
    op(
        "ExtractVolumePatches", x3, ksizes=[1, 2, 3, 2, 1], strides=[1, 2, 1, 2, 1], padding="SAME"
    ).with_gradient(),
    op(
        "ExtractVolumePatches", x3.astype(bfloat16), ksizes=[1, 2, 1, 2, 1], strides=[1] * 5, padding="VALID"
    ).exactly(),
]

test_against_tensorflow = compare(CASES)


@covers("MaxPoolGradGradWithArgmax")
def test_second_gradient_by_argmax():
    # TensorFlow has only a GPU kernel for it, so the op that finds the maxima again is the reference.
    grad, y = floats(*x.shape, seed=1), tf.raw_ops.MaxPool(input=x, **same)
    assert_same(
        tx.ops.MaxPoolGradGradWithArgmax(input=x, grad=grad, argmax=argmax, **same),
        tf.raw_ops.MaxPoolGradGrad(orig_input=x, orig_output=y, grad=grad, **same),
    )


def test_an_argmax_out_of_range_is_refused():
    with pytest.raises(tx.InvalidArgumentError, match="outside of its own image of 90 elements"):
        tx.ops.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=argmax + 90, **same)


@pytest.mark.parametrize(
    "pool, image",
    [
        (lambda ops, x: ops.MaxPool(input=x, **same), tied),
        (lambda ops, x: ops.MaxPool3D(input=x, **same3), tied3),
        (lambda ops, x: ops.AvgPool(value=x, **same), x),
        (lambda ops, x: ops.Dilation2D(input=x, filter=floats(2, 3, 3), **dilate), x),
    ],
)
def test_gradients_under_vmap(pool, image):
    batch = np.stack([image, -image])
    gradients = jax.jit(jax.vmap(jax.grad(lambda x: (pool(tx.ops, x) ** 2).sum())))(batch)
    for item, actual in zip(map(tf.constant, batch), gradients):
        with tf.GradientTape() as tape:
            tape.watch(item)
            y = pool(tf.raw_ops, item) ** 2
        assert_same(actual, tape.gradient(y, item))
