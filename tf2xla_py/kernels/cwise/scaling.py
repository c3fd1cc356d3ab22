"""A product in which a zero gradient stays zero, even against an infinite slope.

That is how TensorFlow gets no NaN from a masked `sqrt(0)`. JAX cannot transpose a test of the gradient, so
the product is a primitive that is its own transpose.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from tf2xla_py.jaxprs.unstable import Primitive, ad, batching, mlir
from tf2xla_py.kernels.helpers.calculus import keep


def scale(gradient: Array, slope: Array) -> Array:
    """Both have one shape and one type."""
    return _scale_p.bind(gradient, slope)


def _multiply(gradient: Array, slope: Array) -> Array:
    return keep(gradient != 0, gradient * slope)


def _transpose(cotangent: Any, gradient: Any, slope: Array) -> list[Array | None]:
    return [scale(ad.instantiate_zeros(cotangent), slope), None]


def _batch(args: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
    leading = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes)]
    return scale(*jnp.broadcast_arrays(*leading)), 0


_scale_p = Primitive("scale")
_scale_p.def_impl(_multiply)
_scale_p.def_abstract_eval(lambda gradient, slope: gradient)
mlir.register_lowering(_scale_p, mlir.lower_fun(_multiply, multiple_results=False))
ad.defjvp(_scale_p, lambda t, gradient, slope: scale(t, slope), lambda t, gradient, slope: gradient * t)
ad.primitive_transposes[_scale_p] = _transpose
batching.primitive_batchers[_scale_p] = _batch
