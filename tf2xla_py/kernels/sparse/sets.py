"""Sets, which lie along the last axis of a dense or sparse tensor."""

import math
from typing import NamedTuple

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.sparse.coordinates import (
    Sparse,
    distinct_rows,
    ranks_within,
    require_inside,
    require_ordered,
    require_room,
    shape_of,
)
from tf2xla_py.registry import Static, register_op

OPERATIONS = {"a-b": np.greater, "b-a": np.less, "intersection": np.logical_and, "union": np.logical_or}
"""From whether an element is in each operand, to whether it is in the result."""


class Sets(NamedTuple):
    groups: np.ndarray
    """For each value, the coordinates of its set."""
    values: np.ndarray
    batch: tuple[int, ...]


def _from_dense(values: np.ndarray) -> Sets:
    require(values.ndim >= 2, f"a tensor of sets must have at least rank 2, got shape {values.shape}")
    return Sets(
        np.indices(values.shape)[:-1].reshape(values.ndim - 1, -1).T, values.ravel(), values.shape[:-1]
    )


def _from_sparse(indices: np.ndarray, values: np.ndarray, sizes: np.ndarray, validate: bool) -> Sets:
    shape = shape_of(indices, values, sizes, least_rank=2)
    require_inside(indices, shape, "indices")
    if validate:
        require_ordered(indices, "indices")
    return Sets(indices[:, :-1], values, shape[:-1])


def _members(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of a set and a value in order, as two arrays, and each given pair's place."""
    if values.dtype.hasobject:
        strings = sorted(set(values.tolist()))
        ranks = np.fromiter(map(dict(zip(strings, range(len(strings)))).get, values), np.int64, len(values))
    pairs, places = distinct_rows(np.column_stack([groups, ranks if values.dtype.hasobject else values]))
    distinct = np.empty(len(pairs), values.dtype)
    distinct[places] = values
    return pairs[:, :-1], distinct, places


def _combine(a: Sets, b: Sets, operation: str) -> Sparse:
    require(
        operation.lower() in OPERATIONS, f"set_operation must be one of {list(OPERATIONS)}, got {operation!r}"
    )
    require(
        a.batch == b.batch, f"the shapes must agree in all but the last axis, got {a.batch} and {b.batch}"
    )
    groups, values, places = _members(
        np.concatenate([a.groups, b.groups]), np.concatenate([a.values, b.values])
    )
    in_a, in_b = (np.bincount(x, minlength=len(values)) > 0 for x in np.split(places, [len(a.values)]))
    kept = OPERATIONS[operation.lower()](in_a, in_b)
    ranks = ranks_within(distinct_rows(groups[kept])[1])
    shape = np.array([*a.batch, ranks.max(initial=-1) + 1], np.int64)
    return np.column_stack([groups[kept], ranks]), values[kept], shape


@register_op("DenseToDenseSetOperation", dynamic=True, ignores=["validate_indices"])
def dense_to_dense(set1: Static, set2: Static, *, set_operation: str) -> Sparse:
    return _combine(_from_dense(set1), _from_dense(set2), set_operation)


@register_op("DenseToSparseSetOperation", dynamic=True)
def dense_to_sparse(
    set1: Static,
    set2_indices: Static,
    set2_values: Static,
    set2_shape: Static,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    set2 = _from_sparse(set2_indices, set2_values, set2_shape, validate_indices)
    return _combine(_from_dense(set1), set2, set_operation)


@register_op("SparseToSparseSetOperation", dynamic=True)
def sparse_to_sparse(
    set1_indices: Static,
    set1_values: Static,
    set1_shape: Static,
    set2_indices: Static,
    set2_values: Static,
    set2_shape: Static,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    set1 = _from_sparse(set1_indices, set1_values, set1_shape, validate_indices)
    set2 = _from_sparse(set2_indices, set2_values, set2_shape, validate_indices)
    return _combine(set1, set2, set_operation)


@register_op("SetSize", dynamic=True)
def set_size(
    set_indices: Static, set_values: Static, set_shape: Static, *, validate_indices: bool
) -> np.ndarray:
    sets = _from_sparse(set_indices, set_values, set_shape, validate_indices)
    require_room(math.prod(sets.batch), "the sizes of the sets")
    sizes = np.zeros(sets.batch, np.int32)
    np.add.at(sizes, tuple(_members(sets.groups, sets.values)[0].T), np.int32(1))
    return sizes
