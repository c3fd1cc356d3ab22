"""What the sparse ops share. A sparse tensor is rows of coordinates, a value for each, and a shape."""

from typing import Any

import numpy as np
from jax import Array, lax

from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.array.selection import on_host, rows_or_default
from tf2xla_py.kernels.helpers.arguments import as_indices, check_indices, may_ascend
from tf2xla_py.registry import MaybeStatic
from tf2xla_py.translator.values import is_traced

Sparse = tuple[np.ndarray, MaybeStatic, np.ndarray]


def require_parts(indices: MaybeStatic, values: MaybeStatic | None, sizes: MaybeStatic) -> None:
    """Checks that the parts of a sparse tensor fit together."""
    if sizes.ndim != 1:
        raise InvalidArgumentError(f"the dense shape must be a vector, got shape {sizes.shape}")
    if indices.shape[1:] != sizes.shape:
        raise InvalidArgumentError(
            f"indices must be a matrix of {sizes.shape[0]} columns, got shape {indices.shape}"
        )
    if values is not None and values.shape != indices.shape[:1]:
        raise InvalidArgumentError(f"values must have shape {indices.shape[:1]}, got {values.shape}")


def shape_of(
    indices: MaybeStatic, values: MaybeStatic | None, sizes: np.ndarray, least_rank: int = 1
) -> tuple[int, ...]:
    """The dense shape, once the parts are known to fit."""
    require_parts(indices, values, sizes)
    shape = tuple(sizes.tolist())
    if len(shape) < least_rank:
        raise InvalidArgumentError(f"the sparse tensor must have at least rank {least_rank}, got {shape}")
    for size in shape:
        if not may_ascend(0, size):
            raise InvalidArgumentError(f"the dense shape must be non-negative, got {list(shape)}")
    return shape


def require_room(count: float, what: str) -> None:
    """For a result whose size is a number in the data. An element takes up to eight bytes."""
    if 8 * count > limits.max_bytes:
        limits.enforce("max_bytes", 8 * int(count), f"The size in bytes of {what}")


def require_inside(indices: np.ndarray, bounds: Any, name: str) -> None:
    """`check_indices` in one pass: as unsigned, a negative index is too large."""
    if np.count_nonzero(indices.astype(np.uint64) >= np.array(bounds, np.uint64)):
        check_indices(indices, bounds, name)


def require_ordered(indices: np.ndarray, name: str) -> None:
    if (wrong := np.flatnonzero(~ascends(indices))).size:
        raise InvalidArgumentError(
            f"{name} must be in row-major order, with no repeats, "
            f"but {name}[{wrong[0] + 1}] is {indices[wrong[0] + 1].tolist()}"
        )


def ascends(indices: MaybeStatic) -> MaybeStatic:
    """Whether each row of coordinates comes before the next."""
    result: Any = False
    for axis in reversed(range(indices.shape[1])):
        here, after = indices[:-1, axis], indices[1:, axis]
        result = (here < after) | (here == after) & result
    return result


def ravel(indices: MaybeStatic, shape: tuple[int, ...]) -> Array:
    """The positions of coordinates in row-major order."""
    flat, *columns = lax.unstack(as_indices(indices).astype(np.int64), 1)
    for column, size in zip(columns, shape[1:]):
        flat = flat * size + column
    return flat


def row_major_order(indices: np.ndarray) -> np.ndarray:
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and the place of each row among them."""
    order = row_major_order(rows)
    ordered, is_first = rows[order], np.ones(len(rows), bool)
    is_first[1:] = ascends(ordered)
    places = np.empty(len(rows), np.int64)
    places[order] = is_first.cumsum() - 1
    return ordered[is_first], places


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For sorted numbers, how many equal ones come before each."""
    return np.arange(len(groups)) - groups.searchsorted(groups)


def find_rows(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The place of each row in the table, or -1. Repeated rows are paired in their order."""
    numbered = []
    for part in (rows, table):
        groups, repeat = distinct_rows(part)[1], np.empty(len(part), np.int64)
        order = groups.argsort(kind="stable")
        repeat[order] = ranks_within(groups[order])
        numbered.append(np.column_stack([part, repeat]))
    distinct, groups = distinct_rows(np.concatenate(numbered))
    return inverse(groups[len(rows) :], len(distinct))[groups[: len(rows)]]


def inverse(places: np.ndarray, count: int) -> np.ndarray:
    """Where each number below `count` is in `places`, or -1."""
    sources = np.empty(count, np.int64)
    sources.fill(-1)
    sources[places] = np.arange(len(places))
    return sources


def rows_or_zero(values: MaybeStatic, sources: np.ndarray) -> MaybeStatic:
    return rows_or_default(values, np.zeros((), values.dtype), sources)


def spread(values: MaybeStatic, default: MaybeStatic, places: np.ndarray, count: int) -> MaybeStatic:
    """`count` rows of `default`, but for `values` at their `places`."""
    if is_traced(values) or is_traced(default):
        return rows_or_default(values, default, inverse(places, count))
    result = np.empty((count, *values.shape[1:]), values.dtype)
    result[...] = default
    result[places] = on_host(values)
    return result


def joined(parts: list[MaybeStatic]) -> MaybeStatic:
    """A concatenation, in NumPy unless JAX is tracing a part."""
    return lax.concatenate(parts, 0) if any(map(is_traced, parts)) else np.concatenate(parts)
