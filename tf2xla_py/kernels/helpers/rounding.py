"""Arithmetic that rounds exactly as TensorFlow's does, for results that pick a pixel or a quantized level.

XLA fuses a product with the sum that follows it, regroups constant factors, and divides by a constant through
its reciprocal. Each moves the last bit, and a `floor` turns that into a whole step.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike


def multiply(x: Array, y: ArrayLike) -> Array:
    return settled(x * y)


def divide(x: ArrayLike, y: ArrayLike) -> Array:
    dtype = jnp.result_type(x, y)
    return settled((jnp.asarray(x, np.float64) / jnp.asarray(y, np.float64)).astype(dtype))


def settled(x: Array) -> Array:
    """`x` rounded here and now: it is behind a choice that no compiler sees through."""
    return lax.select(lax.eq(x, x), x, lax.full_like(x, np.nan))


def sealed(x: Array) -> Array:
    """`x`, hidden from XLA's algebra, which forgets overflow: it would make `x` of `log(exp(x))`.

    Rounding to the precision of a float64 changes no value and, unlike a barrier, fuses.
    """
    return x if x.dtype.kind == "c" else lax.reduce_precision(x, exponent_bits=11, mantissa_bits=52)


def exact_quotient(x: Array, y: Array) -> Array:
    """`x / y`, for a result that will be rounded to a whole number.

    XLA multiplies by the reciprocal of a constant or broadcast divisor, and 49 * (1 / 49) is below 1. It
    cannot if the divisor depends on `x`.
    """
    return lax.div(x, jnp.where(x != x, x, y))
