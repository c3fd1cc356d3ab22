"""Sums, maxima and the softmax of a sparse tensor's values. What it leaves out takes no part."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.helpers.arguments import check_indices, valid_axis, valid_shape
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.math.segments.unsorted import segment_max, segment_sum
from tf2xla_py.kernels.sparse.coordinates import Sparse, distinct_rows, ravel, shape_of
from tf2xla_py.kernels.sparse.structure import sparse_reorder
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context


def _kept_axes(reduction_axes: np.ndarray, rank: int) -> list[int]:
    require(reduction_axes.ndim <= 1, f"reduction_axes must be a vector, got shape {reduction_axes.shape}")
    reduced = {valid_axis(axis, rank, "reduction_axes") for axis in reduction_axes.ravel().tolist()}
    return [axis for axis in range(rank) if axis not in reduced]


def _to_dense(reduce: Callable[[Array, Array, int], Array]) -> Callable[..., Array]:
    def kernel(
        input_indices: Array,
        input_values: Array,
        input_shape: Static,
        reduction_axes: Static,
        *,
        keep_dims: bool,
    ) -> Array:
        shape = shape_of(input_indices, input_values, input_shape)
        kept = _kept_axes(reduction_axes, len(shape))
        sizes = valid_shape([n if axis in kept else 1 for axis, n in enumerate(shape)], "input_shape")
        indices = input_indices * np.isin(range(len(shape)), kept)
        check_indices(indices, sizes, "input_indices")
        result = reduce(input_values, ravel(indices, sizes), math.prod(sizes))
        return result.reshape(sizes if keep_dims else [shape[axis] for axis in kept])

    return kernel


def _max_or_zero(values: Array, groups: Array, count: int) -> Array:
    has_values = segment_sum(jnp.ones(groups.shape, np.int32), groups, count) > 0
    return jnp.where(has_values, segment_max(values, groups, count), np.zeros((), values.dtype))


def _to_sparse(segment_op: str) -> Callable[..., Sparse]:
    def kernel(
        ctx: Context,
        input_indices: Static,
        input_values: MaybeStatic,
        input_shape: Static,
        reduction_axes: Static,
        *,
        keep_dims: bool,
    ) -> Sparse:
        rank = len(shape_of(input_indices, input_values, input_shape))
        is_kept = np.isin(range(rank), _kept_axes(reduction_axes, rank))
        indices, groups = distinct_rows(input_indices * is_kept)
        values = ctx.op(segment_op, input_values, groups, np.array(len(indices), np.int32))
        axes = is_kept | keep_dims
        return indices[:, axes], values, np.where(is_kept, input_shape, 1)[axes]

    return kernel


register_op("SparseReduceSum")(_to_dense(segment_sum))
register_op("SparseReduceMax")(_to_dense(_max_or_zero))
register_op("SparseReduceSumSparse", dynamic=True)(_to_sparse("UnsortedSegmentSum"))
register_op("SparseReduceMaxSparse", dynamic=True)(_to_sparse("UnsortedSegmentMax"))


@register_op("SparseSoftmax")
def sparse_softmax(sp_indices: Array, sp_values: Array, sp_shape: Array) -> Array:
    """The result is in row-major order, even if the input is not."""
    require(sp_shape.size >= 2, f"the sparse tensor must have at least rank 2, got {sp_shape.size}")
    indices, values = sparse_reorder(sp_indices, widen(sp_values), sp_shape)
    count, rank = indices.shape
    rows = lax.slice(indices, [0, 0], [count, rank - 1])
    is_first = (rows != take(rows, lax.iota(np.int32, count) - 1, 0)).any(1)
    groups = lax.cumsum(is_first.astype(np.int32))
    powers = jnp.exp(values - take(segment_max(lax.stop_gradient(values), groups, count), groups, 0))
    return (powers / take(segment_sum(powers, groups, count), groups, 0)).astype(sp_values.dtype)
