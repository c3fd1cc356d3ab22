"""Counts of values by row and bin, from sparse and ragged tensors or into a sparse one."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.scatter import add, overwrite
from tf2xla_py.kernels.helpers.arguments import check_indices, require_rank, valid_shape
from tf2xla_py.kernels.math.segments.unsorted import valid_count
from tf2xla_py.kernels.sparse.coordinates import Sparse, distinct_rows, require_inside, shape_of
from tf2xla_py.kernels.sparse.splits import row_ids, row_lengths
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context, check

NEGATIVE = "the values to count must be non-negative"


@register_op("SparseBincount")
def sparse_bincount(
    indices: Array, values: Array, dense_shape: Static, size: Static, weights: Array, *, binary_output: bool
) -> Array:
    shape = shape_of(indices, values, dense_shape)
    check_indices(indices, shape)
    rows = lax.unstack(indices, 1)[: len(shape) > 1]
    return _dense_counts(
        rows, values, weights, (*shape[: len(rows)], valid_count(size, "size")), binary_output
    )


@register_op("RaggedBincount")
def ragged_bincount(
    splits: Array, values: Array, size: Static, weights: Array, *, binary_output: bool
) -> Array:
    require(splits.size, "splits must not be empty")
    splits, count = splits.ravel(), splits.size - 1
    starts, ends = lax.slice(splits, [0], [count]), lax.slice(splits, [1], [count + 1])
    check(lax.slice(splits, [0], [1]) == 0, "splits must start with 0")
    check(starts <= ends, "splits must be sorted")
    check(splits.max() == values.size, "splits must end with the number of values")
    rows = lax.cumsum(
        add(jnp.zeros(values.size, np.int64), lax.expand_dims(ends, [1]), lax.full_like(ends, 1))
    )
    return _dense_counts([rows], values, weights, (count, valid_count(size, "size")), binary_output)


def _dense_counts(
    rows: Sequence[Array], values: Array, weights: Array, shape: tuple[int, ...], is_binary: bool
) -> Array:
    _require_weights(weights, values)
    check(values >= 0, NEGATIVE)
    places = lax.concatenate([lax.expand_dims(x, [1]) for x in (*rows, values.ravel().astype(np.int64))], 1)
    terms = jnp.ones(values.size, weights.dtype) if is_binary or weights.size == 0 else weights.ravel()
    return (overwrite if is_binary else add)(
        jnp.zeros(valid_shape(shape, "the result's shape"), terms.dtype), places, terms
    )


def _require_weights(weights: MaybeStatic, values: MaybeStatic) -> None:
    require(
        weights.size == 0 or weights.shape == values.shape,
        f"weights must be empty or have shape {values.shape}, got {weights.shape}",
    )


@register_op("DenseCountSparseOutput", dynamic=True)
def dense_count(ctx: Context, values: Static, weights: MaybeStatic, **attrs: int) -> Sparse:
    require(values.ndim in (1, 2), f"values must be a vector or a matrix, got shape {values.shape}")
    rows = np.indices(values.shape)[:-1].reshape(values.ndim - 1, values.size)
    return _sparse_counts(ctx, rows, values.shape[:-1], values, weights, **attrs)


@register_op("SparseCountSparseOutput", dynamic=True)
def sparse_count(
    ctx: Context, indices: Static, values: Static, dense_shape: Static, weights: MaybeStatic, **attrs: int
) -> Sparse:
    shape = shape_of(indices, values, dense_shape)
    require_inside(indices, shape, "indices")
    batch = shape[: len(shape) > 1]
    return _sparse_counts(ctx, indices.T[: len(batch)], batch, values, weights, **attrs)


@register_op("RaggedCountSparseOutput", dynamic=True)
def ragged_count(ctx: Context, splits: Static, values: Static, weights: MaybeStatic, **attrs: int) -> Sparse:
    require_rank(1, splits=splits)
    lengths = row_lengths(splits, values.size)
    return _sparse_counts(ctx, row_ids(lengths)[None], lengths.shape, values, weights, **attrs)


def _sparse_counts(
    ctx: Context,
    rows: np.ndarray,
    batch: tuple[int, ...],
    values: np.ndarray,
    weights: MaybeStatic,
    minlength: int,
    maxlength: int,
    binary_output: int,
) -> Sparse:
    """`rows` has a vector of coordinates for each axis of `batch`, of which there is one or none."""
    require(0 not in batch, "there must be at least one row to count")
    require(values.min(initial=0) >= 0, NEGATIVE)
    _require_weights(weights, values)
    values = values.ravel()
    size = maxlength if maxlength >= 0 else max(int(values.max(initial=0)) + 1, minlength)
    require(size < 1 << 63, "the largest value has no bin")
    [kept] = (values < size).nonzero()
    indices, bins = distinct_rows(np.column_stack([*rows, values.astype(np.int64)])[kept])
    if binary_output or not weights.size:
        counts = (np.ones(len(indices)) if binary_output else np.bincount(bins)).astype(weights.dtype)
    else:
        counts = ctx.op("UnsortedSegmentSum", weights.ravel()[kept], bins, np.array(len(indices), np.int32))
    return indices, counts, np.array([*batch, size], np.int64)
