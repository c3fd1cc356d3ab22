"""From 32-bit results back to 8 bits."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.jaxprs.rounding import exact_quotient
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.rounding import divide, multiply, settled
from tf2xla_py.kernels.quantization.ranges import as_scalars
from tf2xla_py.kernels.quantization.tensors import Quantized, require_type, saturate, through_float32
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check

_INT32 = np.iinfo(np.int32)


@register_op("RequantizationRange")
def requantization_range(input: Array, input_min: Array, input_max: Array) -> tuple[Array, Array]:
    tensor = Quantized.of("input", input, *as_scalars(input_min, input_max), [np.int32])
    ends = jnp.stack([input.min(initial=_INT32.max), input.max(initial=_INT32.min)])
    low, high = tensor.with_levels(ends).floats()
    return jnp.where(low < 0, low, 0), high


@register_op("Requantize")
def requantize(
    input: Array,
    input_min: Array,
    input_max: Array,
    requested_output_min: Array,
    requested_output_max: Array,
    *,
    out_type: np.dtype,
) -> Quantized:
    require_type("out_type", out_type, np.uint8, np.int8)
    tensor = Quantized.of("input", input, input_min, input_max, [np.int32])
    low, high = requested_output_min, requested_output_max
    require_rank(0, requested_output_min=low, requested_output_max=high)
    check(low <= 0, "requested_output_min must not be positive")
    check(low <= high, "requested_output_max must not be less than requested_output_min")
    if out_type == np.int8:
        return Quantized(tensor.requantized_min_first(low, high, out_type), low, high)
    return _in_fixed_point(tensor, low, high)


@register_op("QuantizeDownAndShrinkRange")
def quantize_down_and_shrink_range(
    input: Array, input_min: Array, input_max: Array, *, out_type: np.dtype
) -> Quantized:
    require_type("out_type", out_type, np.uint8)
    tensor = Quantized.of("input", input, input_min, input_max, [np.int32])
    return _in_fixed_point(tensor, *requantization_range(*tensor))


@register_op("RequantizationRangePerChannel")
def requantization_range_per_channel(
    input: Array, input_min: Array, input_max: Array, *, clip_value_max: float
) -> tuple[Array, Array]:
    used = abs(input).max((0, 1, 2), initial=0).astype(np.float32)
    magnitudes = multiply(_channel_magnitudes(input, input_min, input_max), used) * 2.0**-31
    high = jnp.minimum(magnitudes.max(initial=np.finfo(np.float32).tiny), clip_value_max)
    return jnp.where((input < 0).any(), -high, 0), high


@register_op("RequantizePerChannel")
def requantize_per_channel(
    input: Array,
    input_min: Array,
    input_max: Array,
    requested_output_min: Array,
    requested_output_max: Array,
    *,
    out_type: np.dtype,
) -> Quantized:
    require_type("out_type", out_type, np.uint8, np.int8)
    low, high = as_scalars(requested_output_min, requested_output_max)
    require_rank(0, requested_output_min=low, requested_output_max=high)
    check((low < 0) | (out_type == np.uint8), "requested_output_min must be negative for a signed out_type")
    ratios = divide(_channel_magnitudes(input, input_min, input_max), jnp.maximum(abs(low), abs(high)))
    scales = multiply(ratios, np.iinfo(out_type).max * 2.0**-31)
    return Quantized(saturate(jnp.rint(input.astype(np.float32) * scales), out_type), low, high)


def _channel_magnitudes(input: Array, input_min: Array, input_max: Array) -> Array:
    require_type("input", input.dtype, np.int32)
    require_rank(4, input=input)
    require_shape("input_min", input_min.shape, input.shape[3:])
    require_shape("input_max", input_max.shape, input.shape[3:])
    return jnp.maximum(abs(input_min), abs(input_max))


def _in_fixed_point(tensor: Quantized, low: Array, high: Array) -> Quantized:
    """Unsigned bytes from `low` to `high`, computed with 16 bits of fraction."""
    one, width = 1 << 16, high - low

    def in_levels(length: Array) -> Array:
        return exact_quotient(multiply(length.astype(np.float64), 255 * one), width.astype(np.float64))

    scale = in_levels(tensor.high - tensor.low).astype(np.int64)
    middle = (multiply(settled(tensor.low + tensor.high), divide(255, width)) * (one // 2)).astype(np.int64)
    start = lax.round(in_levels(low)).astype(np.int64)
    levels = (((through_float32(tensor.levels, np.int64) * scale) >> 32) + middle - start + one // 2) >> 16
    return Quantized(saturate(jnp.where(width == 0, 0, levels), np.uint8), low, high)
