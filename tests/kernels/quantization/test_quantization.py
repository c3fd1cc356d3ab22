import jax
import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import (
    UniformQuantizedConvolutionDimensionNumbersAttr as Layout,
)

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, floats, graph, ints, op, raw

MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
QUANTIZED = {
    "int8": tf.qint8,
    "uint8": tf.quint8,
    "int16": tf.qint16,
    "uint16": tf.quint16,
    "int32": tf.qint32,
}

x = floats(2, 3, 4)
low, high, zero = np.float32([-1.1, 1.45, 0])
lows, highs = np.float32([[-1, 0, 0.3, -2], [1.5, 0, 1, -0.5]])
# Halfway between the levels from `low` to `high`, where the last bit decides.
halves = np.float32(np.arange(-120, 155) + 0.5) * np.float32(0.01)
q8 = ints(x * 60, np.int8)
scale, scales = np.float32(0.03), np.float32([0.02, 0.5, 0.007, 3])
point, points = ints(-3), ints([5, 0, -7, 1])


def variants(name, inputs, attrs):
    return graph(name, lambda *args: [raw(name, *args, **each) for each in attrs], *inputs)


def quantized(name, count, *inputs, **attrs):
    """A case whose first `count` inputs are fed as the integers that store them."""

    def build(*args):
        operands = [tf.bitcast(x, QUANTIZED[x.dtype.name]) for x in args[:count]]
        return raw(name, *operands, *args[count:], **attrs)

    return graph(name, build, *inputs)


def within(limit, *prefixes):
    ends = {"min": -limit - 1, "max": limit}
    return {f"{prefix}quantization_{end}_val": value for prefix in prefixes for end, value in ends.items()}


def product(name, lhs, rhs, rhs_scheme=(scale, point), out_scheme=(scale, point), **attrs):
    attrs |= within(127, "lhs_", "rhs_") | within(2**31 - 1, "output_")
    attrs |= {} if name == "UniformQuantizedAdd" else {"Tout": tf.qint32}
    return quantized(name, 2, lhs, rhs, np.float32(0.7), ints(2), *rhs_scheme, *out_scheme, **attrs)


def bytes_of(*shape):
    return ints(floats(*shape) * 60, np.int8)


NHWC = Layout(
    input_feature_dimension=3,
    input_spatial_dimensions=[1, 2],
    kernel_input_feature_dimension=2,
    kernel_output_feature_dimension=3,
    kernel_spatial_dimensions=[0, 1],
    output_feature_dimension=3,
    output_spatial_dimensions=[1, 2],
).SerializeToString()

CASES = [
    op("FakeQuantWithMinMaxArgs", halves, min=low, max=high).with_gradient(),
    op("FakeQuantWithMinMaxArgs", x, min=1.0, max=1.0).refused("less than max, got 1.0 and 1.0"),
    op("FakeQuantWithMinMaxArgs", x, num_bits=17).refused("from 2 to 16, got 17"),
    op("FakeQuantWithMinMaxVars", halves, low, high).with_gradient(),
    op("FakeQuantWithMinMaxVars", halves, float(low), float(high)),
    op("FakeQuantWithMinMaxVars", x, lows, highs).refused(r"min must have shape \[\]"),
    op("FakeQuantWithMinMaxVarsPerChannel", x, lows, highs, num_bits=3, narrow_range=True).with_gradient(),
    op("FakeQuantWithMinMaxArgsGradient", x + 1, x, min=low, max=high, num_bits=2),
    op("FakeQuantWithMinMaxVarsGradient", x + 1, x, low, high),
    op("FakeQuantWithMinMaxVarsPerChannelGradient", x + 1, x, lows, highs).with_gradient(),
    variants(
        "QuantizeAndDequantizeV2",
        [np.float32([-9, -2.5, -0.5, 0.5, 1.5, 6.4, 30]), np.float32(-8), np.float32(7)],
        [
            {"range_given": True, "num_bits": 4, "round_mode": "HALF_UP"},
            {"range_given": True, "num_bits": 4},
            {"range_given": True, "num_bits": 3, "signed_input": False},
            {"narrow_range": True},
        ],
    ).with_gradient(),
    op("QuantizeAndDequantizeV2", np.float64(x), np.zeros(3), np.zeros(3), axis=1, num_bits=3),
    op("QuantizeAndDequantizeV2", np.zeros(3, np.float32), zero, zero),
    op("QuantizeAndDequantizeV2", x, high, low, range_given=True).refused("not be greater"),
    op("QuantizeAndDequantizeV2", x, low, high, axis=3).refused("got 3"),
    op("QuantizeAndDequantizeV3", x, lows, highs, ints(5), axis=2).with_gradient(),
    op("QuantizeAndDequantizeV3", x, low, high, ints(0)).refused("num_bits must be from 1 to 61"),
    op("QuantizeAndDequantizeV4", x, low, high, range_given=True).with_gradient(),
    op("QuantizeAndDequantizeV4", x.astype(bfloat16), bfloat16(-1), bfloat16(1)).on_bridge(),
    op("QuantizeAndDequantizeV4Grad", x + 1, x, lows, highs, axis=2),
    variants(
        "QuantizeV2",
        [halves, low, high],
        [{"T": t, "mode": m} for t in (tf.qint8, tf.quint16) for m in MODES],
    ),
    op("QuantizeV2", x, lows, highs, T=tf.quint8, axis=2),
    op(
        "QuantizeV2",
        x,
        lows,
        highs,
        T=tf.qint8,
        axis=2,
        mode="SCALED",
        round_mode="HALF_TO_EVEN",
        narrow_range=True,
    ),
    op("QuantizeV2", x, high, low, T=tf.qint8).refused("not be less"),
    *[quantized("Dequantize", 1, q, low, high, mode=m) for q in (q8, q8.view(np.uint16)) for m in MODES],
    quantized("Dequantize", 1, q8, lows, highs, axis=2, mode="SCALED", narrow_range=True),
    quantized("Dequantize", 1, q8, low, high, dtype=tf.bfloat16),
    quantized("Dequantize", 1, q8, lows, highs).refused(r"min_range must have shape \[\]"),
    op("UniformQuantize", halves, np.float32(0.01), point, Tout=tf.qint8, **within(100, "")),
    op("UniformQuantize", x, scales, points, Tout=tf.qint32, quantization_axis=2, **within(999, "")),
    op("UniformQuantize", x, scales, point, Tout=tf.qint8, **within(127, "")).refused(
        r"scales must have shape \[\]"
    ),
    quantized(
        "UniformDequantize",
        1,
        q8,
        scales[:3],
        points[:3],
        Tout=tf.float32,
        quantization_axis=1,
        **within(127, ""),
    ),
    quantized(
        "UniformRequantize",
        1,
        *(q8, scale, point, scales, points),
        Tout=tf.qint8,
        output_quantization_axis=2,
        **within(127, "input_", "output_"),
    ),
    quantized(
        "UniformQuantizedClipByValue",
        3,
        *(ints(q8), points - 9, points + 20, scales, points),
        quantization_axis=2,
        **within(127, ""),
    ),
    product("UniformQuantizedAdd", ints(q8), ints(q8[0, :, :1]), out_scheme=(scales[0], point)),
    product("UniformQuantizedDot", bytes_of(2, 3), q8[0], (scales, points), rhs_quantization_axis=1),
    product("UniformQuantizedDot", q8[0], q8[0]).refused("do not multiply"),
    product(
        "UniformQuantizedConvolution",
        *(bytes_of(2, 5, 6, 4), bytes_of(2, 3, 2, 4), (scales, points), (scales[::-1], points)),
        padding="SAME",
        window_strides=[2, 1],
        rhs_dilation=[1, 2],
        feature_group_count=2,
        dimension_numbers=NHWC,
        rhs_quantization_axis=3,
        output_quantization_axis=3,
    ),
    product(
        "UniformQuantizedConvolution",
        *(q8, bytes_of(4, 3, 2), (scales, points)),
        padding="EXPLICIT",
        explicit_padding=[1, 2],
        lhs_dilation=[2],
        batch_group_count=2,
        rhs_quantization_axis=0,
    ),
    product("UniformQuantizedConvolution", q8, bytes_of(4, 2, 2), padding="VALID").refused("feature groups"),
]

test_against_tensorflow = compare(CASES)


@covers("QuantizeAndDequantize")
def test_the_retired_round_trip_is_its_successor():
    actual = tx.ops.QuantizeAndDequantize(x, input_min=-1.0, input_max=1.5, range_given=True, num_bits=4)
    assert_same(actual, tf.quantization.quantize_and_dequantize_v2(x, -1, 1.5, range_given=True, num_bits=4))


@covers("QuantizeAndDequantizeV4Grad")
def test_the_gradient_op_is_its_own_derivative():
    """It is linear in `gradients`. TensorFlow's rule for it fails, with a TypeError."""
    inputs = {"input": x, "input_min": lows, "input_max": highs, "axis": 2}
    actual = jax.grad(lambda g: tx.ops.QuantizeAndDequantizeV4Grad(gradients=g, **inputs)[0].sum())(x)
    assert_same(actual, tf.raw_ops.QuantizeAndDequantizeV4Grad(gradients=np.ones_like(x), **inputs)[0])
