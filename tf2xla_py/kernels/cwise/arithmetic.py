"""Binary arithmetic. The ops that can fail on integers are in `division`."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise.broadcasting import binary_op, primitive_op
from tf2xla_py.kernels.cwise.scaling import scale
from tf2xla_py.kernels.helpers.calculus import derivatives, in_float32, keep
from tf2xla_py.registry import register_op

primitive_op("Add", "AddV2")(lax.add)
primitive_op("Sub")(lax.sub)
primitive_op("Mul")(lax.mul)
primitive_op("Atan2")(lax.atan2)


@binary_op("Maximum")
@derivatives(lambda dx, z, x, y: keep(x >= y, dx), lambda dy, z, x, y: keep(~(x >= y), dy))
def maximum(x: Array, y: Array) -> Array:
    return lax.max(x, y)


@binary_op("Minimum")
@derivatives(lambda dx, z, x, y: keep(x <= y, dx), lambda dy, z, x, y: keep(~(x <= y), dy))
def minimum(x: Array, y: Array) -> Array:
    return lax.min(x, y)


@binary_op("SquaredDifference")
def squared_difference(x: Array, y: Array) -> Array:
    difference = lax.sub(x, y)
    return lax.mul(difference, difference.conj())


@binary_op("NextAfter")
@derivatives(lambda dx1, z, x1, x2: dx1, lambda dx2, z, x1, x2: jnp.zeros_like(dx2))
def next_after(x1: Array, x2: Array) -> Array:
    return lax.nextafter(x1, x2)


@binary_op("MulNoNan")
@derivatives(lambda dx, z, x, y: keep(y != 0, dx * y), lambda dy, z, x, y: scale(dy, x))
def mul_no_nan(x: Array, y: Array) -> Array:
    return keep(y != 0, x * y)


@binary_op("Xdivy")
@derivatives(lambda dx, z, x, y: dx * keep(x != 0, 1 / y), lambda dy, z, x, y: -dy * keep(x != 0, z / y))
def xdivy(x: Array, y: Array) -> Array:
    return keep(x != 0, x / y)


@binary_op("Xlogy")
@derivatives(lambda dx, z, x, y: dx * lax.log(y), lambda dy, z, x, y: dy * xdivy(x, y))
def xlogy(x: Array, y: Array) -> Array:
    return keep(x != 0, x * lax.log(y))


@binary_op("Xlog1py")
@derivatives(lambda dx, z, x, y: dx * lax.log1p(y), lambda dy, z, x, y: dy * xdivy(x, y + 1))
def xlog1py(x: Array, y: Array) -> Array:
    return keep(x != 0, x * lax.log1p(y))


@register_op("AccumulateNV2", ignores=["shape"])
def accumulate_n(inputs: list[Array]) -> Array:
    shapes = [x.shape for x in inputs]
    require(len(set(shapes)) == 1, f"the inputs must have one shape, got {shapes}")
    return in_float32(lambda *terms: functools.reduce(lax.add, terms))(*inputs)
