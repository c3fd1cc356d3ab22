"""Conversions between types, and between complex numbers and their parts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise.broadcasting import binary_op
from tf2xla_py.registry import register_op
from tf2xla_py.translator import dtype_of


@register_op(
    "Cast", limit="A float past an integer type's range saturates; TensorFlow leaves that undefined."
)
def cast(x: Array, *, DstT: np.dtype, Truncate: bool = False) -> Array:
    if dtypes.STRING in (dtype_of(x), DstT):
        require(dtype_of(x) == DstT, "strings and numbers cannot be cast to each other")
        return x
    if x.dtype.kind == "c" and DstT.kind != "c":
        x = lax.real(x)
    if Truncate and dtypes.is_inexact(x.dtype) and dtypes.is_inexact(DstT):
        excess = jnp.finfo(x.dtype).nmant - jnp.finfo(DstT).nmant
        # TensorFlow truncates to bfloat16 only from float32, and rounds the other types.
        if excess > 0 and (DstT != jnp.bfloat16 or x.dtype == np.float32):
            x = _truncate(x, excess)
    return lax.convert_element_type(x, DstT)


@jax.custom_jvp
def _truncate(x: Array, bits: int) -> Array:
    """Clears the lowest bits of the mantissa."""
    if x.dtype.kind == "c":
        return lax.complex(_truncate(x.real, bits), _truncate(x.imag, bits))
    word = x.view(f"u{x.dtype.itemsize}")
    return jnp.where(jnp.isnan(x), x, (word >> bits << bits).view(x.dtype))


_truncate.defjvps(lambda dx, y, x, bits: dx, None)


@binary_op("Complex")
def make_complex(real: Array, imag: Array, *, Tout: np.dtype) -> Array:
    return _declared_as(Tout, lax.complex(real, imag))


@register_op("Conj")
def conjugate(input: Array) -> Array:
    return lax.conj(input)


def _register_part(name: str, part: Callable[[Array], Array]) -> None:
    @register_op(name)
    def kernel(input: Array, *, Tout: np.dtype) -> Array:
        return _declared_as(Tout, part(input))


_register_part("Real", lax.real)
_register_part("Imag", lax.imag)
_register_part("Angle", jnp.angle)
_register_part("ComplexAbs", lax.abs)


def _declared_as(Tout: np.dtype, result: Array) -> Array:
    require(result.dtype == Tout, f"Tout must be {result.dtype} for this input, got {Tout}")
    return result
