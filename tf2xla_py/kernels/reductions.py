"""Reductions over some of an array's axes."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise.calculus import in_float32, scalar, widen
from tf2xla_py.registry import Static, register_op

Reduction = Callable[[Array, tuple[int, ...]], Array]


def reduction_op(name: str) -> Callable[[Reduction], Reduction]:
    """Registers a function of an array and its valid axes, whose result is cast to the array's type."""

    def decorate(reduce: Reduction) -> Reduction:
        @register_op(name)
        def kernel(input: Array, reduction_indices: Static, *, keep_dims: bool) -> Array:
            given = reduction_indices.reshape(-1).tolist()
            axes = tuple(sorted(valid_axis(axis, input.ndim) for axis in given))
            require(len(set(axes)) == len(axes), f"reduction_indices {given} hold an axis twice")
            result = lax.convert_element_type(reduce(input, axes), input.dtype)
            return lax.expand_dims(result, axes) if keep_dims else result

        return reduce

    return decorate


def valid_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for an input of rank {rank}")
    return axis % rank


def scalar_axis(axis: np.ndarray, rank: int) -> int:
    require(axis.ndim == 0, f"the axis must be a scalar, got {axis.tolist()}")
    return valid_axis(int(axis), rank)


reduction_op("Sum")(lambda x, axes: lax.reduce_sum(widen(x), axes))
reduction_op("Prod")(lambda x, axes: lax.reduce_prod(widen(x), axes))
reduction_op("Max")(lax.reduce_max)
reduction_op("Min")(lax.reduce_min)
reduction_op("All")(lax.reduce_and)
reduction_op("Any")(lax.reduce_or)


@reduction_op("Mean")
def mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind in "iu":
        x, count = x.astype(f"{x.dtype.kind}8"), count or 1
    total = lax.reduce_sum(widen(x), axes)
    return lax.div(total, jnp.asarray(count, total.dtype))


@reduction_op("EuclideanNorm")
def euclidean_norm(x: Array, axes: tuple[int, ...]) -> Array:
    x = widen(x)
    total = lax.reduce_sum((x * x.conj()).real, axes)
    return lax.sqrt(total.astype(np.float64) if x.dtype.kind in "iu" else total)


@register_op("L2Loss")
@in_float32
def l2_loss(t: Array) -> Array:
    return lax.reduce_sum(lax.square(t), range(t.ndim)) / 2


@register_op("ArgMax")
def arg_max(input: Array, dimension: Static, *, output_type: np.dtype) -> Array:
    axis = _axis_to_search(input, dimension)
    if jnp.issubdtype(input.dtype, jnp.floating):  # A NaN never wins.
        lowest = scalar(jnp.finfo(input.dtype).min, input)
        input = jnp.where(input > lowest, input, lowest)
    return lax.argmax(input, axis, np.int32).astype(output_type)


@register_op("ArgMin")
def arg_min(input: Array, dimension: Static, *, output_type: np.dtype) -> Array:
    axis = _axis_to_search(input, dimension)
    if jnp.issubdtype(input.dtype, jnp.floating):
        highest = scalar(jnp.finfo(input.dtype).max, input)
        input = jnp.where(input < highest, input, highest)
    return lax.argmin(input, axis, np.int32).astype(output_type)


def _axis_to_search(input: Array, dimension: np.ndarray) -> int:
    axis = scalar_axis(dimension, input.ndim)
    require(input.shape[axis] != 0, f"axis {axis} is empty in shape {input.shape}")
    return axis
