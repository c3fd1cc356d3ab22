"""`QuantizeAndDequantize`: floats rounded to levels that are symmetric about zero."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives, widen
from tf2xla_py.kernels.helpers.rounding import divide, multiply
from tf2xla_py.kernels.quantization.ranges import largest_scale, per_axis, require_axis
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check


@register_op("QuantizeAndDequantize")
def quantize_and_dequantize(input: Array, *, input_min: float, input_max: float, **attrs: Any) -> Array:
    ends = (jnp.array(end, input.dtype) for end in (input_min, input_max))
    return quantize_and_dequantize_v2(input, *ends, **attrs)


@register_op("QuantizeAndDequantizeV2")
def quantize_and_dequantize_v2(input: Array, input_min: Array, input_max: Array, **attrs: Any) -> Array:
    rounded = _round_trip(*lax.stop_gradient((input, input_min, input_max)), **attrs)
    return _pass_through(rounded, input)


@register_op("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    input: Array, input_min: Array, input_max: Array, num_bits: Array, **attrs: Any
) -> Array:
    require_shape("num_bits", num_bits.shape, [])
    return quantize_and_dequantize_v2(input, input_min, input_max, num_bits=num_bits, **attrs)


@register_op("QuantizeAndDequantizeV4")
def quantize_and_dequantize_v4(
    input: Array, input_min: Array, input_max: Array, *, axis: int, **attrs: Any
) -> Array:
    rounded = _round_trip(*lax.stop_gradient((input, input_min, input_max)), axis=axis, **attrs)

    # Only the gradient looks at a range that is not given, so only there must it have the right shape.
    @derivatives(
        lambda t, *_: t, lambda t, _, __, *inputs: quantize_and_dequantize_v4_grad(t, *inputs, axis=axis)[0]
    )
    def masked(rounded: Array, *_: Array) -> Array:
        return rounded

    return masked(rounded, input, *lax.stop_gradient((input_min, input_max)))


@register_op("QuantizeAndDequantizeV4Grad")
def quantize_and_dequantize_v4_grad(
    gradients: Array, input: Array, input_min: Array, input_max: Array, *, axis: int
) -> tuple[Array, Array, Array]:
    require_shape("gradients", gradients.shape, input.shape)
    low, high = per_axis(input.shape, axis, input_min=input_min, input_max=input_max)
    return (
        gradients * ((input >= low) & (input <= high)),
        jnp.zeros_like(input_min),
        jnp.zeros_like(input_max),
    )


@derivatives(lambda t, *_: t, lambda t, *_: t)
def _pass_through(rounded: Array, input: Array) -> Array:
    return rounded


def _round_trip(
    input: Array,
    input_min: Array,
    input_max: Array,
    *,
    num_bits: Array | int,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    axis: int = -1,
) -> Array:
    x, most = widen(input), 62 - signed_input
    got = f", got {num_bits}" if isinstance(num_bits, int) else ""
    check((num_bits > 0) & (num_bits <= most), f"num_bits must be from 1 to {most}{got}")
    if range_given:
        low, high = map(widen, per_axis(x.shape, axis, input_min=input_min, input_max=input_max))
        check(low <= high, "input_min must not be greater than input_max")
    else:
        require_axis(x.shape, axis)
        others = [a for a in range(x.ndim) if a != axis]
        low, high = (
            x.min(others, keepdims=True, initial=np.inf),
            x.max(others, keepdims=True, initial=-np.inf),
        )
    exponent = jnp.asarray(num_bits - signed_input, np.int32) + 127
    count = lax.bitcast_convert_type(exponent << 23, np.float32).astype(x.dtype)  # That power of two.
    first, last = narrow_range - count if signed_input else jnp.zeros_like(count), count - 1
    from_low, from_high = largest_scale(first, low), largest_scale(last, high)
    is_low = from_low < from_high
    step = jnp.where(is_low, divide(low, first), divide(high, last))
    if range_given:
        x = jnp.maximum(
            jnp.minimum(x, jnp.where(is_low, last * step, high)), jnp.where(is_low, low, first * step)
        )
    scaled = multiply(x, jnp.minimum(from_low, from_high))
    levels = (
        jnp.rint(scaled)
        if round_mode == "HALF_TO_EVEN"
        else lax.floor(scaled) + (scaled - lax.floor(scaled) >= 0.5)
    )
    return (levels * step).astype(input.dtype)
