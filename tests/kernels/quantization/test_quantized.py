"""The `Quantized*` family, whose integers and ranges must be TensorFlow's to the last bit."""

import dataclasses

import jax
import numpy as np
import tensorflow as tf

from oracle import compare, const, floats, graph, ints, raw

QUANTIZED = {"int8": tf.qint8, "uint8": tf.quint8, "int32": tf.qint32}


def span(low, high):
    return np.float32(low), np.float32(high)


usual, other, symmetric = span(-1.3, 2.9), span(-0.07, 0.011), span(-7, 7)
positive, negative, point = span(0.4, 9), span(-5, -1.1), span(2, 2)


def levels(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return floats(*shape, dtype=np.float64, low=limits.min, high=limits.max + 1, seed=seed).astype(dtype)


def quantized(name, *inputs, **attrs):
    """A case whose integer feeds are quantized."""

    def retype(x):
        is_levels = isinstance(x, tf.Tensor) and x.dtype.is_integer
        return tf.bitcast(x, QUANTIZED[x.dtype.name]) if is_levels else x

    return graph(name, lambda *args: raw(name, *jax.tree.map(retype, args), **attrs), *inputs).exactly()


def conv(input_range=usual, stride=1, padding="SAME", filter=(3, 2, 3, 4), **attrs):
    attrs = {"strides": [1, stride, stride, 1], "padding": padding} | attrs
    return quantized("QuantizedConv2D", levels(2, 11, 12, 3), levels(*filter), *input_range, *other, **attrs)


def pool(name, x, ksize=(1, 3, 2, 1), strides=(1, 2, 1, 1), padding="SAME"):
    return quantized(name, x, *usual, ksize=ksize, strides=strides, padding=padding)


def concat(axis, values, *ranges):
    return quantized("QuantizedConcat", axis, values, *map(list, zip(*ranges)))


def batch_norm(scaled, channels=5):
    ranges = other, positive, usual, symmetric
    statistics = [x for seed, ends in enumerate(ranges) for x in (levels(channels, seed=seed), *ends)]
    attrs = {"out_type": tf.qint32, "variance_epsilon": 1e-3, "scale_after_normalization": scaled}
    return quantized(
        "QuantizedBatchNormWithGlobalNormalization", levels(2, 3, 3, 5), *usual, *statistics, **attrs
    )


def dense_layer(x, weights, bias):
    """As TensorFlow's tool for quantizing graphs writes one."""
    x, weights, bias = (
        raw("QuantizeV2", y, tf.reduce_min(y), tf.reduce_max(y), T=tf.quint8, mode="MIN_FIRST")
        for y in (x, weights, bias)
    )
    y = raw("QuantizedMatMul", x[0], weights[0], *x[1:], *weights[1:])
    y = raw("Requantize", *y, *raw("RequantizationRange", *y), out_type=tf.quint8)
    y = raw("QuantizedBiasAdd", y[0], bias[0], *y[1:], *bias[1:], out_type=tf.qint32)
    y = raw("QuantizedRelu", *raw("QuantizeDownAndShrinkRange", *y, out_type=tf.quint8))
    return raw("Dequantize", *y, mode="MIN_FIRST")


matrix, images, sums = levels(6, 7), levels(2, 5, 6, 4), levels(2, 3, 9, 4, dtype=np.int32)
# Just at the next level of a byte, where a float32 has too few digits to tell.
thresholds = ints(np.ceil(np.arange(-127, 128) * 2**32 / 255))
channel_ranges = np.float32([[-1, -0.2, 0, -9], [2, 0.1, 3, 9]])

CASES = [
    graph("dense_layer", dense_layer, floats(5, 30), const(floats(30, 20)), const(floats(20))).exactly(),
    *(
        case
        for name in ("QuantizedAdd", "QuantizedMul")
        for case in [
            quantized(name, matrix, levels(6, 7, seed=1), *usual, *symmetric),
            quantized(name, levels(7), matrix, *positive, *negative),
            quantized(name, matrix, levels(), *usual, *other),
            quantized(name, levels(1), levels(1, 1), *other, *usual),
            quantized(name, matrix, levels(6, 1), *usual, *other),
            quantized(name, images, levels(6, 1), *usual, *other).refused("do not broadcast"),
            quantized(name, levels(0, 7), levels(7), *usual, *other).refused("do not broadcast"),
            quantized(name, matrix, matrix, *usual, *point).refused("maximum of y must be greater"),
        ]
    ),
    quantized("QuantizedBiasAdd", images, levels(4), *usual, *other, out_type=tf.qint32),
    quantized(
        "QuantizedBiasAdd",
        matrix.view(np.int8),
        ints([5] * 7, np.int8),
        *symmetric,
        *point,
        out_type=tf.qint32,
    ),
    quantized("QuantizedBiasAdd", images, levels(3), *usual, *other, out_type=tf.qint32).refused("shape"),
    quantized("QuantizedMatMul", matrix, levels(7, 3), *symmetric, *negative),
    quantized("QuantizedMatMul", matrix, levels(3, 6), *usual, *positive, transpose_a=True, transpose_b=True),
    quantized("QuantizedMatMul", matrix, levels(7, 3), *point, *usual).refused("maximum of a"),
    quantized("QuantizedMatMul", matrix.view(np.int8), levels(7, 3), *usual, *usual).refused("must be uint8"),
    *(conv(ends) for ends in (usual, positive, negative, point)),
    *(conv(stride=6, padding=padding) for padding in ("SAME", "VALID")),
    conv(strides=[1, 1, 2, 1]).refused("one stride"),
    conv(dilations=[1, 2, 2, 1]).refused("dilations"),
    conv(filter=(1, 1, 1, 3)).refused("one depth"),
    *(
        quantized(name, x, *ends, out_type=QUANTIZED[x.dtype.name])
        for name in ("QuantizedRelu", "QuantizedRelu6")
        for x, ends in [(images, symmetric), (images, negative), (sums, symmetric), (sums, usual)]
    ),
    quantized("QuantizedRelu", sums, *usual).refused("out_type must be int32"),
    quantized("QuantizedRelu", images, np.float32([0]), np.float32([1])).refused("scalar"),
    *(
        case
        for name in ("QuantizedMaxPool", "QuantizedAvgPool")
        for case in [
            pool(name, images),
            pool(name, images.view(np.int8), padding="VALID"),
            pool(name, images, strides=[1, 1, 1, 2]),
            pool(name, images, ksize=[2, 1, 1, 1]).refused("ksize"),
        ]
    ),
    pool("QuantizedMaxPool", images, [1, 1, 1, 2], [1, 1, 1, 2]),
    quantized("QuantizedReshape", sums, [-1, 12], *usual),
    concat(1, [matrix, levels(6, 2), levels(6, 9)], usual, symmetric, positive),
    concat(0, [levels(0), levels(20), levels(30)], usual, other, positive),
    concat(2, [sums, sums], usual, negative),
    concat(-1, [matrix, matrix], usual, usual).refused("non-negative"),
    *(
        quantized("QuantizedResizeBilinear", x, size, *usual, **grid)
        for x in (images, sums, floats(2, 4, 5, 3))
        for size, grid in [([7, 4], {"align_corners": True}), ([2, 13], {"half_pixel_centers": True})]
    ),
    quantized("QuantizedResizeBilinear", sums, [3, 9], *usual),
    # The last bits of this range depend on the processor.
    dataclasses.replace(quantized("QuantizedInstanceNorm", levels(1, 9, 8, 3), *usual), exact=False),
    quantized("QuantizedInstanceNorm", np.ones_like(images), *usual),
    quantized(
        "QuantizedInstanceNorm", images, *other, output_range_given=True, given_y_min=-1, given_y_max=2
    ),
    quantized("QuantizedInstanceNorm", images, *usual, output_range_given=True).refused("given_y_min"),
    quantized("QuantizedInstanceNorm", images, *point).refused("maximum of x"),
    batch_norm(scaled=True),
    batch_norm(scaled=False),
    batch_norm(scaled=True, channels=4).refused("must have shape"),
    *(quantized("RequantizationRange", x, *other) for x in (sums, abs(sums) >> 3, levels(0, dtype=np.int32))),
    *(
        quantized("QuantizeDownAndShrinkRange", x, *symmetric, out_type=tf.quint8)
        for x in (sums >> 9, sums * 0)
    ),
    quantized("Requantize", thresholds, *symmetric, *symmetric, out_type=tf.quint8),
    *(quantized("Requantize", sums, *symmetric, *usual, out_type=dtype) for dtype in (tf.quint8, tf.qint8)),
    quantized("Requantize", sums, *usual, *positive, out_type=tf.quint8).refused("must not be positive"),
    quantized("Requantize", sums, *usual, *span(-1, -2), out_type=tf.quint8).refused("must not be less"),
    *(
        quantized("RequantizePerChannel", sums, *channel_ranges, *usual, out_type=dtype)
        for dtype in (tf.quint8, tf.qint8)
    ),
    quantized("RequantizationRangePerChannel", sums, *channel_ranges, clip_value_max=6),
    quantized("RequantizationRangePerChannel", abs(sums), *channel_ranges, clip_value_max=100),
]

test_against_tensorflow = compare(CASES)
