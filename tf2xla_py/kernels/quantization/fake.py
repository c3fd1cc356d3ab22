"""Floats that are rounded as if they were quantized, for training. Gradients pass straight through."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives
from tf2xla_py.kernels.helpers.rounding import divide, multiply, settled
from tf2xla_py.kernels.quantization.ranges import per_axis
from tf2xla_py.registry import register_op


class Levels:
    """The evenly spaced values of a `FakeQuant*` op: those from `min` to `max`, moved so that one is zero."""

    def __init__(self, min: Array, max: Array, num_bits: int, narrow_range: bool) -> None:
        require(2 <= num_bits <= 16, f"num_bits must be from 2 to 16, got {num_bits}")
        first, last = int(narrow_range), 2**num_bits - 1
        min, max = lax.stop_gradient((min, max))
        self.is_unset = (min == 0) & (max == 0)
        self.step, self.scale = divide(max - min, last - first), divide(last - first, max - min)
        zero = lax.round((first - divide(min, self.step)).clip(first, last))
        self.low, self.high = multiply(first - zero, self.step), multiply(last - zero, self.step)

    def round(self, x: Array, by_division: bool = False) -> Array:
        """TensorFlow's kernels differ in how they scale, which decides a value halfway between two levels."""
        shifted = jnp.maximum(jnp.minimum(x, self.high), self.low) - self.low
        steps = divide(shifted, self.step) if by_division else multiply(shifted, self.scale)
        zero = lax.floor(0.5 - multiply(self.low, self.scale))
        return jnp.where(self.is_unset, 0, lax.floor(settled(steps - zero) + 0.5) * self.step)

    def regions(self, x: Array) -> list[Array]:
        """Where the result follows the input, the minimum and the maximum. Unset levels are NaN."""
        return [(x >= self.low) & (x <= self.high) | self.is_unset, x < self.low, x > self.high]


@register_op("FakeQuantWithMinMaxArgs")
def fake_quant_args(inputs: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quant(inputs, *_constants(min, max), num_bits, narrow_range)


@register_op("FakeQuantWithMinMaxVars")
def fake_quant_vars(inputs: Array, min: Array, max: Array, *, num_bits: int, narrow_range: bool) -> Array:
    min, max = per_axis(inputs.shape, -1, min=min, max=max)
    return _fake_quant(inputs, min, max, num_bits, narrow_range, by_division=True)


@register_op("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_per_channel(
    inputs: Array, min: Array, max: Array, *, num_bits: int, narrow_range: bool
) -> Array:
    min, max = per_axis(inputs.shape, _channel_axis(inputs), min=min, max=max)
    return _fake_quant(inputs, min, max, num_bits, narrow_range)


@register_op("FakeQuantWithMinMaxArgsGradient")
def fake_quant_args_gradient(
    gradients: Array, inputs: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Array:
    return _gradients(-1, gradients, inputs, *_constants(min, max), num_bits, narrow_range)[0]


@register_op("FakeQuantWithMinMaxVarsGradient")
def fake_quant_vars_gradient(
    gradients: Array, inputs: Array, min: Array, max: Array, *, num_bits: int, narrow_range: bool
) -> tuple[Array, Array, Array]:
    return _gradients(-1, gradients, inputs, min, max, num_bits, narrow_range)


@register_op("FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_per_channel_gradient(
    gradients: Array, inputs: Array, min: Array, max: Array, *, num_bits: int, narrow_range: bool
) -> tuple[Array, Array, Array]:
    return _gradients(_channel_axis(inputs), gradients, inputs, min, max, num_bits, narrow_range)


def _constants(min: float, max: float) -> tuple[Array, Array]:
    require(min < max, f"min must be less than max, got {min} and {max}")
    return jnp.array(min, np.float32), jnp.array(max, np.float32)


def _channel_axis(inputs: Array) -> int:
    require(inputs.ndim > 0, "inputs must have an axis of channels, got a scalar")
    return inputs.ndim - 1


def _fake_quant(
    inputs: Array, min: Array, max: Array, num_bits: int, narrow_range: bool, by_division: bool = False
) -> Array:
    def share(region: int, t: Array, _: Array, x: Array, min: Array, max: Array) -> Array:
        return t * Levels(min, max, num_bits, narrow_range).regions(x)[region]

    @derivatives(*(functools.partial(share, region) for region in range(3)))
    def rounded(x: Array, min: Array, max: Array) -> Array:
        return Levels(min, max, num_bits, narrow_range).round(x, by_division)

    return rounded(inputs, min, max)


def _gradients(
    axis: int, gradients: Array, inputs: Array, min: Array, max: Array, num_bits: int, narrow_range: bool
) -> tuple[Array, Array, Array]:
    require_shape("gradients", gradients.shape, inputs.shape)
    min, max = per_axis(inputs.shape, axis, min=min, max=max)
    regions = Levels(min, max, num_bits, narrow_range).regions(inputs)
    # TensorFlow declares these ops not differentiable.
    inside, below, above = (lax.stop_gradient(gradients) * region for region in regions)
    axes = range(inputs.ndim - min.ndim)
    return inside, below.sum(axes), above.sum(axes)
