"""Segments of the rows that `indices` pick, as in an embedding lookup, and their gradient ops.

The three kinds divide a segment's sum by a power of its size: 0 for Sum, 1 for Mean and 1/2 for SqrtN.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import check_indices, require_rank
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.math.segments.sorted import per_row, reduce_sorted, sum_rows
from tf2xla_py.kernels.math.segments.unsorted import segment_sum, spread, valid_count
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import as_array, check
from tf2xla_py.translator.values import is_traced


def _register(name: str, power: float) -> None:
    @register_op(name, dynamic=True, ignores=["sparse_gradient"])
    def sized_by_ids(data: MaybeStatic, indices: MaybeStatic, segment_ids: Static) -> MaybeStatic:
        _require_pairs(data, indices, segment_ids)
        if (result := sum_rows(data, indices, segment_ids, power)) is not None:
            return result
        check_indices(indices, data.shape[0])
        total = reduce_sorted(np.add, widen(_pick(data, indices)), segment_ids)
        return _scale(total, np.bincount(segment_ids), power).astype(data.dtype)

    @register_op(f"{name}WithNumSegments", ignores=["sparse_gradient"])
    def with_num_segments(data: Array, indices: Array, segment_ids: Array, num_segments: Static) -> Array:
        count = valid_count(num_segments, "num_segments")
        _require_pairs(data, indices, segment_ids)
        check_indices(indices, data.shape[0])
        check_indices(segment_ids, count, "segment_ids")
        check(segment_ids[:-1] <= segment_ids[1:], "segment_ids must be sorted")
        total = segment_sum(widen(spread(data, indices)), segment_ids, count)
        return _scale(total, _sizes(segment_ids, count), power).astype(data.dtype)

    @register_op(f"{name}Grad")
    def dense_gradient(grad: Array, indices: Array, segment_ids: Array, output_dim0: Static) -> Array:
        count = valid_count(output_dim0, "output_dim0")
        _require_pairs(grad, indices, segment_ids)
        check_indices(indices, count)
        check_indices(segment_ids, grad.shape[0], "segment_ids")
        scaled = _scale(widen(grad), _sizes(segment_ids, grad.shape[0]), power)
        return segment_sum(spread(scaled, segment_ids), indices, count).astype(grad.dtype)

    @register_op(f"{name}GradV2", dynamic=True)
    def sparse_gradient(
        grad: MaybeStatic, indices: Static, segment_ids: Static, dense_output_dim0: Static
    ) -> tuple[MaybeStatic, np.ndarray]:
        _require_pairs(grad, indices, segment_ids)
        check_indices(indices, valid_count(dense_output_dim0, "dense_output_dim0"))
        check_indices(segment_ids, grad.shape[0], "segment_ids")
        order = np.argsort(indices, kind="stable")
        unique, places = np.unique(indices[order], return_inverse=True)
        ids = segment_ids[order]
        rows = _scale(widen(_pick(grad, ids)), np.bincount(ids)[ids], power)
        return reduce_sorted(np.add, rows, places).astype(grad.dtype), unique


_register("SparseSegmentSum", 0)
_register("SparseSegmentMean", 1)
_register("SparseSegmentSqrtN", 0.5)


def _require_pairs(data: MaybeStatic, indices: MaybeStatic, segment_ids: MaybeStatic) -> None:
    require(data.ndim >= 1, "the data must have rank 1 or more, got a scalar")
    if indices.ndim != 1 or indices.shape != segment_ids.shape:
        require_rank(1, indices=indices, segment_ids=segment_ids)
        sizes = f"{indices.size} and {segment_ids.size}"
        raise InvalidArgumentError(f"indices and segment_ids must have one length, got {sizes}")


def _pick(data: MaybeStatic, indices: MaybeStatic) -> MaybeStatic:
    if is_traced(data) or is_traced(indices):
        return spread(as_array(data), as_array(indices))
    return np.asarray(data).take(np.asarray(indices), 0, mode="clip")


def _sizes(segment_ids: Array, count: int) -> Array:
    return segment_sum(jnp.ones(segment_ids.shape, np.int32), segment_ids, count)


def _scale(rows: Any, sizes: Any, power: float) -> Any:
    if not power:
        return rows
    divisors = (sizes + (sizes == 0)).astype(rows.dtype)
    return rows / per_row(divisors if power == 1 else divisors**power, rows)
