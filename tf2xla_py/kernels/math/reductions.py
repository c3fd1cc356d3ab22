"""Reductions over some of an array's axes."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import may_ascend, scalar, valid_axis
from tf2xla_py.kernels.helpers.calculus import derivatives, in_float32, widen
from tf2xla_py.registry import Static, register_op

Reduction = Callable[[Array, tuple[int, ...]], Array]


def reduction_op(name: str) -> Callable[[Reduction], Reduction]:
    """Registers a function of an array and its valid axes, whose result is cast to the array's type."""

    def decorate(reduce: Reduction) -> Reduction:
        @register_op(name)
        def kernel(input: Array, reduction_indices: Static, *, keep_dims: bool) -> Array:
            given, shape = reduction_indices.ravel().tolist(), reduction_indices.shape
            require(len(shape) <= 1 or len(given) == 1, f"the axes must be a vector, got shape {shape}")
            axes = tuple(sorted(valid_axis(axis, input.ndim) for axis in given))
            require(len(set(axes)) == len(axes), f"the axes {given} hold a duplicate")
            result = lax.convert_element_type(reduce(input, axes), input.dtype)
            return lax.expand_dims(result, axes) if keep_dims else result

        return reduce

    return decorate


reduction_op("Sum")(lambda x, axes: lax.reduce_sum(widen(x), axes))
reduction_op("Prod")(lambda x, axes: lax.reduce_prod(widen(x), axes))
reduction_op("Max")(lambda x, axes: _keep_nan(lax.reduce_max(x, axes), x, axes))
reduction_op("Min")(lambda x, axes: _keep_nan(lax.reduce_min(x, axes), x, axes))
reduction_op("All")(lax.reduce_and)
reduction_op("Any")(lax.reduce_or)


def _keep_nan(extreme: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """With older versions of JAX, the CPU skips NaNs once an array has a few thousand elements."""
    if jax.__version_info__ >= (0, 12, 2) or not dtypes.is_inexact(x.dtype):
        return extreme
    return jnp.where(lax.reduce_or(x != x, axes), np.nan, extreme)


@reduction_op("Mean")
def mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0 and x.dtype.kind in "iuc":  # Only a float's empty mean is NaN.
        count = 1
    total = lax.reduce_sum(x.astype(f"{x.dtype.kind}8") if x.dtype.kind in "iu" else widen(x), axes)
    return lax.div(total, jnp.asarray(count, total.dtype))


@reduction_op("EuclideanNorm")
def euclidean_norm(x: Array, axes: tuple[int, ...]) -> Array:
    x = widen(x)
    total = lax.reduce_sum((x * x.conj()).real, axes)
    return _root(total.astype(np.float64) if x.dtype.kind in "iu" else total)


@derivatives(lambda dx, y, x: dx * jnp.where(y == 0, 0, 0.5 / y))
def _root(x: Array) -> Array:
    return lax.sqrt(x)


@register_op("L2Loss")
@in_float32
def l2_loss(t: Array) -> Array:
    return lax.reduce_sum(lax.square(t), range(t.ndim)) / 2


@register_op("ArgMax")
def arg_max(input: Array, dimension: Static, *, output_type: np.dtype) -> Array:
    if dtypes.is_inexact(input.dtype):  # TensorFlow looks for what beats the lowest number, as no NaN does.
        lowest = jnp.full_like(input, jnp.finfo(input.dtype).min)
        input = lax.select(input > lowest, input, lowest)
    return _search(lax.argmax, input, dimension).astype(output_type)


@register_op("ArgMin")
def arg_min(input: Array, dimension: Static, *, output_type: np.dtype) -> Array:
    if dtypes.is_inexact(input.dtype):
        highest = jnp.full_like(input, jnp.finfo(input.dtype).max)
        input = lax.select(input < highest, input, highest)
    return _search(lax.argmin, input, dimension).astype(output_type)


def _search(find: Callable[..., Array], input: Array, dimension: np.ndarray) -> Array:
    axis = valid_axis(scalar(dimension, "dimension"), input.ndim, "dimension")
    require(input.shape[axis] != 0, f"axis {axis} is empty in shape {input.shape}")
    return find(input, axis, np.int32 if may_ascend(input.shape[axis], 2**31) else np.int64)
