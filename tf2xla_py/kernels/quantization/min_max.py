"""`QuantizeV2` and `Dequantize`, which spread a range of floats over all the values of an integer type."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.rounding import divide, multiply, settled
from tf2xla_py.kernels.quantization.ranges import as_scalars, largest_scale, per_axis
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check


@register_op("QuantizeV2")
def quantize(
    input: Array,
    min_range: Array,
    max_range: Array,
    *,
    T: np.dtype,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> tuple[Array, Array, Array]:
    require(
        mode == "SCALED" or round_mode != "HALF_TO_EVEN", f"HALF_TO_EVEN needs the mode SCALED, got {mode}"
    )
    low, high = _range(input, min_range, max_range, mode, axis)
    check(~(high < low), "max_range must not be less than min_range")
    margin = multiply(jnp.maximum(jnp.maximum(abs(low), abs(high)), 1), ensure_minimum_range)
    low = jnp.minimum(low, 0)
    high = jnp.maximum(jnp.maximum(high, low + margin), 0)
    first, last = _ends(T)
    if mode == "SCALED":
        first += narrow_range
        scale = jnp.minimum(largest_scale(first, low), largest_scale(last, high))
        low, high = divide(first, scale), divide(last, scale)
        scaled = multiply(input.clip(low, high), scale)
        levels = jnp.rint(scaled) if round_mode == "HALF_TO_EVEN" else lax.round(scaled)
    elif mode == "MIN_FIRST":
        levels = quantize_min_first(input, low, high, T)
    else:
        scaled = multiply(input.clip(low, high) - low, divide(last - first, high - low))
        levels = lax.round(scaled + first) if first else scaled + 0.5
    shape = () if axis == -1 else min_range.shape
    return levels.astype(T), low.reshape(shape), high.reshape(shape)


@register_op("Dequantize")
def dequantize(
    input: Array,
    min_range: Array,
    max_range: Array,
    *,
    mode: str,
    narrow_range: bool,
    axis: int,
    dtype: np.dtype,
) -> Array:
    require(dtype == np.float32 or mode == "MIN_COMBINED", f"{dtype} needs the mode MIN_COMBINED, got {mode}")
    low, high = _range(input, min_range, max_range, mode, axis)
    if mode == "MIN_FIRST":
        return dequantize_min_first(input, low, high)
    levels, (first, last) = input.astype(np.float32), _ends(input.dtype)
    if mode == "SCALED":
        return levels * (jnp.maximum(low / (first + narrow_range), high / last) if first else high / last)
    return (multiply(levels - first, divide(high - low, last - first)) + low).astype(dtype)


def quantize_min_first(x: Array, low: Array, high: Array, dtype: DTypeLike) -> Array:
    first, last = _ends(dtype)
    scale = jnp.where(high == low, 0, divide(last - first, high - low))
    levels = lax.round(multiply(x, scale)) - settled(lax.round(multiply(low, scale)) - first)
    return jnp.minimum(levels, 2.0**31 - 128).astype(dtype)  # The last float32 that an int32 holds.


def dequantize_min_first(levels: Array, low: Array, high: Array) -> Array:
    first, last = _ends(levels.dtype)
    step = divide(high - low, last - first)
    low = jnp.where(high == low, low, multiply(lax.round(divide(low, step)), step))
    return (low - multiply(step, first)) + multiply(levels.astype(np.float32), step)


def _ends(dtype: DTypeLike) -> tuple[float, float]:
    limits = jnp.iinfo(dtype)
    return float(limits.min), float(limits.max)


def _range(input: Array, min_range: Array, max_range: Array, mode: str, axis: int) -> list[Array]:
    require(mode != "MIN_FIRST" or axis == -1, f"the mode MIN_FIRST takes no axis, got {axis}")
    low, high = as_scalars(min_range, max_range) if axis == -1 else (min_range, max_range)
    return per_axis(input.shape, axis, min_range=low, max_range=high)
