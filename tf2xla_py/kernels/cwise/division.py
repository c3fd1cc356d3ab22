"""Quotients, remainders and powers. On integers, TensorFlow refuses some values of their second input.

That input is `MaybeStatic`, so that a constant is checked at compile time and costs nothing.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.rounding import corrected_quotient, sealed
from tf2xla_py.kernels.cwise.broadcasting import binary_op, broadcast
from tf2xla_py.kernels.helpers.calculus import constant, derivatives, keep
from tf2xla_py.registry import MaybeStatic, register_op
from tf2xla_py.translator import as_array, check, is_static
from tf2xla_py.translator.values import is_symbolic


@binary_op("RealDiv")
def real_div(x: Array, y: Array) -> Array:
    return div(x, y) if _is_integer(x) else lax.div(x, y)


@register_op("Div")
def div(x: Array, y: MaybeStatic) -> Array:
    return lax.div(*_dividend_and_divisor(x, y))


@register_op("FloorDiv")
def floor_div(x: Array, y: MaybeStatic) -> Array:
    x, y = _dividend_and_divisor(x, y)
    return jnp.floor_divide(x, y) if _is_integer(x) else lax.floor(_real_quotient(x, y))


@register_op("TruncateDiv")
def truncate_div(x: Array, y: MaybeStatic) -> Array:
    x, y = _dividend_and_divisor(x, y)
    return lax.div(x, y) if _is_integer(x) else jnp.trunc(_real_quotient(x, y))


@register_op("FloorMod")
def floor_mod(x: Array, y: MaybeStatic) -> Array:
    return _remainder(*_dividend_and_divisor(x, y))


@derivatives(lambda dx, z, x, y: dx, lambda dy, z, x, y: -dy * lax.floor(corrected_quotient(x, y)))
def _remainder(x: Array, y: Array) -> Array:
    return jnp.remainder(x, y)


@register_op("Mod", "TruncateMod")
def truncate_mod(x: Array, y: MaybeStatic) -> Array:
    return lax.rem(*_dividend_and_divisor(x, y))


@binary_op("DivNoNan")
@derivatives(lambda dx, z, x, y: _over(dx, y), lambda dy, z, x, y: -dy * _over(z, y))
def div_no_nan(x: Array, y: Array) -> Array:
    return keep(y != 0, x / y)


@register_op("Pow")
def power(x: Array, y: MaybeStatic) -> Array:
    base, exponent = _operands(x, y, lambda y: y >= 0, "integers to negative integer powers are not allowed")
    if not _is_integer(x):
        return _inexact_power(base, exponent)
    largest = y.max(initial=0) if is_static(y) and not is_symbolic(y) else jnp.iinfo(x.dtype).max
    result, two = lax.full_like(base, 1), constant(2, x)
    for _ in range(int(largest).bit_length()):  # By squaring. `jnp.power` reads only six bits.
        result = lax.select(lax.rem(exponent, two) == 1, result * base, result)
        base, exponent = base * base, lax.div(exponent, two)
    return result


def _log_or_zero(x: Array) -> Array:
    return lax.log(jnp.where(x != 0 if jnp.iscomplexobj(x) else x > 0, x, 1))


@derivatives(lambda dx, z, x, y: dx * (y * x ** (y - 1)), lambda dy, z, x, y: dy * (z * _log_or_zero(x)))
def _inexact_power(x: Array, y: Array) -> Array:
    z = sealed(lax.pow(x, y))
    return keep((x != 0) | ~(y.real > 0), z) if x.dtype.kind == "c" else z


def _over(x: Array, y: Array) -> Array:
    """`div_no_nan` in a form that is linear in `x`, and has no NaN on either side of its select."""
    return keep(y != 0, x / jnp.where(y != 0, y, 1))


def _real_quotient(x: Array, y: Array) -> Array:
    require(not jnp.iscomplexobj(x), f"a {x.dtype} quotient cannot be rounded")
    return corrected_quotient(x, y)


def _dividend_and_divisor(x: Array, y: MaybeStatic) -> tuple[Array, Array]:
    return _operands(x, y, lambda y: y != 0, "integer division by zero")


def _operands(
    x: Array, y: MaybeStatic, is_allowed: Callable[[Any], Any], message: str
) -> tuple[Array, Array]:
    array = as_array(y)
    lhs, rhs = broadcast(x, array)
    if _is_integer(x) and 0 not in lhs.shape:
        check(is_allowed(array if is_symbolic(y) else y), message)
    return lhs, rhs


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"
