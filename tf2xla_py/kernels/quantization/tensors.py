"""The operands of the `Quantized*` ops: integers, and the range of floats that their type spans.

TensorFlow converts between levels and floats in two ways, which round differently: in float64, as here, and
in float32, as the mode MIN_FIRST does. Each op must use the one that its kernel there does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.helpers.rounding import divide, multiply, settled
from tf2xla_py.kernels.quantization.min_max import dequantize_min_first, quantize_min_first
from tf2xla_py.translator import check


class Quantized(NamedTuple):
    """In the order of an op's outputs."""

    levels: Array
    low: Array
    high: Array

    @classmethod
    def of(
        cls, name: str, levels: Array, low: Array, high: Array, types: Sequence[DTypeLike] = (np.uint8,)
    ) -> "Quantized":
        require_type(name, levels.dtype, *types)
        require_rank(0, **{f"the minimum of {name}": low, f"the maximum of {name}": high})
        return cls(levels, low, high)

    def check_range(self, name: str) -> None:
        check(self.low < self.high, f"the maximum of {name} must be greater than its minimum")

    @property
    def step(self) -> Array:
        return divide(self.high - self.low, _count(self.levels.dtype) - 1)

    @property
    def zero_point(self) -> Array:
        """The level of zero, which may be outside of the type's range."""
        return unclamped_level(0, self.low, self.high, self.levels.dtype).astype(np.int32)

    @property
    def offsets(self) -> Array:
        return self.levels.astype(np.int32) - self.zero_point

    def with_levels(self, levels: ArrayLike) -> "Quantized":
        return self._replace(levels=jnp.asarray(levels).astype(self.levels.dtype))

    def floats(self) -> Array:
        dtype = self.levels.dtype
        step = _span(self.low, self.high, dtype) / _count(dtype)
        short_step = settled(step.astype(np.float32))
        start = multiply(lax.round(divide(self.low, short_step)), short_step)
        values = start + multiply(through_float32(self.levels, np.float64) - jnp.iinfo(dtype).min, step)
        return jnp.where(self.low == self.high, self.low, values.astype(np.float32))

    def requantized_min_first(self, low: Array, high: Array, dtype: DTypeLike) -> Array:
        return quantize_min_first(dequantize_min_first(*self), low, high, dtype)


def nearest_level(x: ArrayLike, low: Array, high: Array, dtype: DTypeLike) -> Array:
    return saturate(unclamped_level(x, low, high, dtype), dtype)


def unclamped_level(x: ArrayLike, low: Array, high: Array, dtype: DTypeLike) -> Array:
    scale = divide(_count(dtype), _span(low, high, dtype))
    steps = lax.round(multiply(scale, x)) - lax.round(multiply(scale, low))
    return jnp.where(low == high, 0, steps).astype(np.int64) + jnp.iinfo(dtype).min


def saturate(levels: Array, dtype: DTypeLike) -> Array:
    limits = jnp.iinfo(dtype)
    return levels.clip(limits.min, limits.max).astype(dtype)


def through_float32(levels: Array, dtype: DTypeLike) -> Array:
    """TensorFlow's qint32 converts to any other type by way of a float32, so it keeps 24 bits."""
    return settled(levels.astype(np.float32)).astype(dtype)


def require_type(name: str, dtype: np.dtype, *allowed: DTypeLike) -> None:
    """The schemas allow more types than TensorFlow has kernels for."""
    choices = " or ".join(np.dtype(choice).name for choice in allowed)
    require(dtype in allowed, f"{name} must be {choices}, got {dtype}")


def _count(dtype: DTypeLike) -> float:
    return 2.0 ** jnp.iinfo(dtype).bits


def _span(low: Array, high: Array, dtype: DTypeLike) -> Array:
    """The range's width, and one step more."""
    return multiply((high - low).astype(np.float64), _count(dtype) / (_count(dtype) - 1))
