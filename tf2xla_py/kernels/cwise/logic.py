"""Comparisons, logical and bitwise ops, and choosing between values."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.cwise.broadcasting import (
    BCast,
    binary_op,
    broadcast,
    primitive_op,
    same_shape_op,
    stretch,
)
from tf2xla_py.kernels.helpers.calculus import constant, derivatives, keep
from tf2xla_py.registry import register_op

primitive_op("Less")(lax.lt)
primitive_op("LessEqual")(lax.le)
primitive_op("Greater")(lax.gt)
primitive_op("GreaterEqual")(lax.ge)
primitive_op("LogicalAnd", "BitwiseAnd")(lax.bitwise_and)
primitive_op("LogicalOr", "BitwiseOr")(lax.bitwise_or)
primitive_op("BitwiseXor")(lax.bitwise_xor)


@register_op("Equal")
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array | np.ndarray:
    return lax.eq(*broadcast(x, y)) if incompatible_shape_error or _compatible(x, y) else np.array(False)


@register_op("NotEqual")
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array | np.ndarray:
    return lax.ne(*broadcast(x, y)) if incompatible_shape_error or _compatible(x, y) else np.array(True)


def _compatible(x: Array, y: Array) -> bool:
    try:
        BCast(x.shape, y.shape)
    except InvalidArgumentError:
        return False
    return True


@same_shape_op("ApproximateEqual")
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    distance = jnp.abs(x - y)
    return distance <= constant(tolerance, distance)


@register_op("LogicalNot", "Invert")
def invert(x: Array) -> Array:
    return lax.bitwise_not(x)


@register_op("PopulationCount")
def population_count(x: Array) -> Array:
    return lax.population_count(x).astype(np.uint8)


@binary_op("LeftShift")
def left_shift(x: Array, y: Array) -> Array:
    return lax.shift_left(x, _within_width(y))


@binary_op("RightShift")
def right_shift(x: Array, y: Array) -> Array:
    return jnp.right_shift(x, _within_width(y))


def _within_width(shift: Array) -> Array:
    return lax.clamp(constant(0, shift), shift, constant(jnp.iinfo(shift.dtype).bits - 1, shift))


@register_op("Select")
def select(condition: Array, t: Array, e: Array) -> Array:
    require(t.shape == e.shape, f"t and e must have one shape, got {t.shape} and {e.shape}")
    require(
        condition.shape in ((), t.shape[:1], t.shape),
        f"condition must be a scalar or match the rows or elements of {t.shape}, got {condition.shape}",
    )
    return lax.select(lax.broadcast_in_dim(condition, t.shape, range(condition.ndim)), t, e)


@register_op("SelectV2")
def select_v2(condition: Array, t: Array, e: Array) -> Array:
    shape = BCast(condition.shape, BCast(t.shape, e.shape).output_shape).output_shape
    return lax.select(stretch(condition, shape), stretch(t, shape), stretch(e, shape))


@register_op("ClipByValue")
def clip_by_value(t: Array, clip_value_min: Array, clip_value_max: Array) -> Array:
    require(
        {clip_value_min.shape, clip_value_max.shape} <= {(), t.shape},
        f"each bound must be a scalar or have shape {t.shape}, "
        f"got {clip_value_min.shape} and {clip_value_max.shape}",
    )
    inputs = [stretch(x, t.shape) for x in (t, clip_value_min, clip_value_max)]
    if t.dtype.kind == "c":
        return lax.complex(_clip(*map(lax.real, inputs)), _clip(*map(lax.imag, inputs)))
    return _clip(*inputs)


@derivatives(
    lambda dx, y, x, low, high: keep(~((x < low) | (x > high)), dx),
    lambda dlow, y, x, low, high: keep(x < low, dlow),
    lambda dhigh, y, x, low, high: keep(x > high, dhigh),
)
def _clip(x: Array, low: Array, high: Array) -> Array:
    capped = lax.select(x > high, high, x)  # A bound that is NaN clips nothing.
    return lax.select(capped < low, low, capped)
