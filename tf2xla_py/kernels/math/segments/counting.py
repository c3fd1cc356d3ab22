"""Counts of values by bin."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.rounding import exact_quotient
from tf2xla_py.kernels.helpers.arguments import may_ascend
from tf2xla_py.kernels.math.segments.unsorted import segment_sum, valid_count
from tf2xla_py.registry import Static, register_op
from tf2xla_py.translator import check


@register_op("Bincount")
def bincount(arr: Array, size: Static, weights: Array) -> Array:
    return dense_bincount(arr.ravel(), size, weights.ravel(), binary_output=False)


@register_op("DenseBincount")
def dense_bincount(input: Array, size: Static, weights: Array, *, binary_output: bool) -> Array:
    count = valid_count(size, "size")
    require(input.ndim <= 2, f"input must have rank 2 or less, got shape {input.shape}")
    require(
        weights.size == 0 or weights.shape == input.shape,
        f"weights must be empty or have shape {input.shape}, got {weights.shape}",
    )
    check(input >= 0, "the values to count must be non-negative")
    if binary_output or weights.size == 0:
        weights = jnp.ones(input.shape, weights.dtype)
    add_up = jax.vmap(segment_sum, (0, 0, None)) if input.ndim == 2 else segment_sum
    bins = add_up(weights, input, count)
    return jnp.minimum(bins, 1) if binary_output else bins


@register_op("HistogramFixedWidth")
def histogram_fixed_width(values: Array, value_range: Array, nbins: Static, *, dtype: np.dtype) -> Array:
    count = valid_count(nbins, "nbins")
    require(may_ascend(1, count), f"nbins must be positive, got {count}")
    require(value_range.shape == (2,), f"value_range must have shape (2,), got {value_range.shape}")
    low, high = value_range.astype(np.float64)
    low_part, high_part = exact_quotient(jnp.stack([low, high]), jnp.asarray(count, np.float64))
    step = high_part - low_part  # Rounded as in TensorFlow, which decides the bin of a value on an edge.
    check((low < high) & lax.is_finite(step), "value_range must be finite and increasing")
    check(values == values, "values must not hold NaN")
    bins = exact_quotient(values.astype(np.float64) - low, step).clip(0, count - 1).astype(np.int32)
    return segment_sum(jnp.ones(values.shape, dtype), bins, count)
