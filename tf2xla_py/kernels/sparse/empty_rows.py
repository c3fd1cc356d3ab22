"""Giving each empty row of a sparse or ragged tensor a default value."""

import numpy as np
from jax import Array, lax

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.scatter import overwrite
from tf2xla_py.kernels.helpers.arguments import check_indices, counts_up, require_rank
from tf2xla_py.kernels.sparse.coordinates import require_room, shape_of, spread
from tf2xla_py.native import native
from tf2xla_py.registry import MaybeStatic, Static, register_op

Filled = tuple[np.ndarray, MaybeStatic, np.ndarray, np.ndarray]


@register_op("SparseFillEmptyRows", dynamic=True)
def sparse_fill_empty_rows(
    indices: Static, values: MaybeStatic, dense_shape: Static, default_value: MaybeStatic
) -> Filled:
    row_count, rows = shape_of(indices, values, dense_shape)[0], indices[:, 0]
    if default_value.ndim:
        raise InvalidArgumentError(f"default_value must be a scalar, got shape {default_value.shape}")
    if len(rows) == row_count and counts_up(rows):  # As for a feature with one value in each example.
        return indices, values, np.zeros(row_count, bool), np.arange(row_count)
    require_room(row_count, "the rows to fill")
    starts, is_empty = np.zeros(row_count, np.int64), np.empty(row_count, bool)
    filled, places = np.zeros((len(rows) + row_count, indices.shape[1]), np.int64), np.empty_like(rows)
    try:
        count = _fill(indices, starts, is_empty, filled, places)
    except IndexError:
        check_indices(rows, row_count, "the rows in indices")
        raise
    return filled[:count], spread(values, default_value, places, count), is_empty, places


@native
def _fill(
    indices: np.ndarray, starts: np.ndarray, is_empty: np.ndarray, filled: np.ndarray, places: np.ndarray
) -> int:
    """A counting sort by row, in which an empty row counts as one."""
    for index in range(len(indices)):
        starts[indices[index, 0]] += 1
    count = 0
    for row in range(len(starts)):
        is_empty[row], filled[count, 0] = not starts[row], row
        starts[row], count = count, count + max(starts[row], 1)
    for index in range(len(indices)):
        places[index] = place = starts[indices[index, 0]]
        starts[indices[index, 0]] += 1
        for axis in range(indices.shape[1]):
            filled[place, axis] = indices[index, axis]
    return count


@register_op("RaggedFillEmptyRows", dynamic=True)
def ragged_fill_empty_rows(
    value_rowids: Static, values: MaybeStatic, nrows: Static, default_value: MaybeStatic
) -> Filled:
    require_rank(1, value_rowids=value_rowids)
    require_rank(0, nrows=nrows)
    rows, *others = sparse_fill_empty_rows(value_rowids[:, None], values, nrows[None], default_value)
    return rows[:, 0], *others  # type: ignore[return-value]


@register_op("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(reverse_index_map: Array, grad_values: Array) -> tuple[Array, Array]:
    require_rank(1, reverse_index_map=reverse_index_map, grad_values=grad_values)
    check_indices(reverse_index_map, grad_values.shape[0], "reverse_index_map")
    d_values = take(grad_values, reverse_index_map, 0)
    of_default = overwrite(grad_values, lax.expand_dims(reverse_index_map, [1]), lax.full_like(d_values, 0))
    return d_values, of_default.sum(dtype=grad_values.dtype)
