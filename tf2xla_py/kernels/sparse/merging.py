"""Elementwise ops of two sparse tensors, whose result has the coordinates of both."""

from collections.abc import Callable

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.sparse.coordinates import (
    Sparse,
    ascends,
    distinct_rows,
    find_rows,
    inverse,
    rows_or_zero,
    shape_of,
)
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context


@register_op("SparseAdd", dynamic=True, sized_by=lambda _: {"a_values": -1, "b_values": -1})
def sparse_add(
    ctx: Context,
    a_indices: Static,
    a_values: MaybeStatic,
    a_shape: Static,
    b_indices: Static,
    b_values: MaybeStatic,
    b_shape: Static,
    thresh: Static,
) -> Sparse:
    require_rank(0, thresh=thresh)
    indices, from_a, from_b = _union((a_indices, a_values, a_shape), (b_indices, b_values, b_shape))
    a, b = (ctx.known(x, "the values", from_feeds=False) for x in (a_values, b_values))
    sums = rows_or_zero(a, from_a) + rows_or_zero(b, from_b)
    kept = (from_a < 0) | (from_b < 0) | (abs(sums) >= thresh)
    return indices[kept], rows_or_zero(a_values, from_a[kept]) + rows_or_zero(b_values, from_b[kept]), a_shape


@register_op("SparseAddGrad", dynamic=True)
def sparse_add_grad(
    backprop_val_grad: MaybeStatic, a_indices: Static, b_indices: Static, sum_indices: Static
) -> list[MaybeStatic]:
    require_rank(2, a_indices=a_indices, b_indices=b_indices, sum_indices=sum_indices)
    require(
        a_indices.shape[1] == b_indices.shape[1] == sum_indices.shape[1],
        "a_indices, b_indices and sum_indices must have as many columns",
    )
    require(
        backprop_val_grad.shape == sum_indices.shape[:1], "there must be a gradient for each of sum_indices"
    )
    return [rows_or_zero(backprop_val_grad, find_rows(x, sum_indices)) for x in (a_indices, b_indices)]


def _elementwise(op: str) -> Callable[..., tuple[np.ndarray, MaybeStatic]]:
    def kernel(
        ctx: Context,
        a_indices: Static,
        a_values: MaybeStatic,
        a_shape: Static,
        b_indices: Static,
        b_values: MaybeStatic,
        b_shape: Static,
    ) -> tuple[np.ndarray, MaybeStatic]:
        indices, from_a, from_b = _union((a_indices, a_values, a_shape), (b_indices, b_values, b_shape))
        return indices, ctx.op(op, rows_or_zero(a_values, from_a), rows_or_zero(b_values, from_b))

    return kernel


register_op("SparseSparseMaximum", dynamic=True)(_elementwise("Maximum"))
register_op("SparseSparseMinimum", dynamic=True)(_elementwise("Minimum"))


def _union(a: Sparse, b: Sparse) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinates in either, and where each is in `a` and in `b`, or -1."""
    shapes = shape_of(*a), shape_of(*b)
    require(shapes[0] == shapes[1], f"the operands must have one shape, got {shapes[0]} and {shapes[1]}")
    both, count = np.concatenate([a[0], b[0]]), len(a[0])
    places = distinct_rows(both)[1]
    if not (ascends(a[0]).all() and ascends(b[0]).all()):
        places = _merge(places[:count].tolist(), places[count:].tolist())
    size = places.max(initial=-1) + 1
    from_a, from_b = (inverse(x, size) for x in np.split(places, [count]))
    return both[np.where(from_a < 0, from_b + count, from_a)], from_a, from_b


def _merge(a: list[int], b: list[int]) -> np.ndarray:
    """The place of each key in a merge. TensorFlow merges keys that are out of order too, without sorting."""
    places, i, j = np.empty(len(a) + len(b), np.int64), 0, 0
    for place in range(len(places)):
        takes_a = i < len(a) and (j == len(b) or a[i] <= b[j])
        takes_b = j < len(b) and (i == len(a) or b[j] <= a[i])
        places[[i] * takes_a + [len(a) + j] * takes_b] = place
        i, j = i + takes_a, j + takes_b
    return places
