"""Feature crosses: in each row, every way to take one value from each column, joined or hashed."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, scalar
from tf2xla_py.kernels.text.arrays import checked_splits, items_of, map_items, sparse_layout
from tf2xla_py.kernels.text.farmhash import MASK
from tf2xla_py.kernels.text.hashing import fingerprint64, fingerprint_cat64, into_buckets, siphash
from tf2xla_py.registry import Static, register_op

Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]

_SEPARATOR = b"_X_"
_MOST_BUCKETS = (1 << 63) - 1


class Column(NamedTuple):
    """One feature of a batch, as a ragged matrix."""

    values: np.ndarray
    splits: np.ndarray


@register_op("SparseCross", dynamic=True, ignores=["hashed_output"])
def sparse_cross(
    indices: list[Static],
    values: list[Static],
    shapes: list[Static],
    dense_inputs: list[Static],
    *,
    num_buckets: int,
    hash_key: int,
    out_type: np.dtype,
    internal_type: np.dtype,
) -> Sparse:
    columns = _sparse_columns(indices, values, shapes) + list(map(_dense_column, dense_inputs))
    if internal_type == dtypes.STRING:
        require(
            all(x.values.dtype.hasobject for x in columns), "internal_type is string, but an input is not"
        )
    is_text = out_type == dtypes.STRING
    return _as_sparse(_joined(columns, _SEPARATOR) if is_text else _hashed(columns, hash_key, num_buckets))


@register_op("SparseCrossV2", dynamic=True)
def sparse_cross_v2(
    indices: list[Static], values: list[Static], shapes: list[Static], dense_inputs: list[Static], sep: Static
) -> Sparse:
    columns = _sparse_columns(indices, values, shapes) + list(map(_dense_column, dense_inputs))
    return _as_sparse(_joined(columns, scalar(sep, "sep")))


@register_op("SparseCrossHashed", dynamic=True)
def sparse_cross_hashed(
    indices: list[Static],
    values: list[Static],
    shapes: list[Static],
    dense_inputs: list[Static],
    num_buckets: Static,
    strong_hash: Static,
    salt: Static,
) -> Sparse:
    require(salt.shape == (2,), "salt must be a vector of 2 elements")
    is_strong = scalar(strong_hash, "strong_hash")
    hash_strings = functools.partial(siphash, key=salt.tolist()) if is_strong else fingerprint64

    def hashed(column: Column, hashes_numbers: bool) -> Column:
        x = column.values
        if hashes_numbers and not x.dtype.hasobject:  # TensorFlow reads only four bytes of each.
            x = x.astype("<i4").view("V4").astype(object)
        return column._replace(values=hash_strings(x).view(np.int64) if x.dtype.hasobject else x)

    columns = [hashed(column, True) for column in _sparse_columns(indices, values, shapes)]
    columns += [hashed(_dense_column(x), is_strong) for x in dense_inputs]
    return _as_sparse(_hashed(columns, None, scalar(num_buckets, "num_buckets")))


@register_op("RaggedCross", dynamic=True, ignores=["hashed_output"])
def ragged_cross(
    ragged_values: list[Static],
    ragged_row_splits: list[Static],
    sparse_indices: list[Static],
    sparse_values: list[Static],
    sparse_shape: list[Static],
    dense_inputs: list[Static],
    *,
    input_order: str,
    num_buckets: int,
    hash_key: int,
    out_values_type: np.dtype,
    out_row_splits_type: np.dtype,
) -> tuple[np.ndarray, np.ndarray]:
    require(len(ragged_values) == len(ragged_row_splits), "each ragged input must have its row splits")
    by_kind = {
        "R": list(map(_ragged_column, ragged_values, ragged_row_splits)),
        "S": _sparse_columns(sparse_indices, sparse_values, sparse_shape, keeps_late_values=True),
        "D": list(map(_dense_column, dense_inputs)),
    }
    letters = [kind for kind, columns in by_kind.items() for _ in columns]
    require(sorted(input_order) == sorted(letters), "input_order must have an R, S or D for each input")
    columns = [by_kind[kind].pop(0) for kind in input_order]
    is_text = out_values_type == dtypes.STRING
    crossed = _joined(columns, _SEPARATOR) if is_text else _hashed(columns, hash_key, num_buckets)
    return crossed.values, crossed.splits.astype(out_row_splits_type, copy=False)


def _ragged_column(values: np.ndarray, splits: np.ndarray) -> Column:
    require_rank(1, ragged_values=values)
    return Column(values, np.array(checked_splits(splits, len(values), "ragged_row_splits"), np.int64))


def _dense_column(x: np.ndarray) -> Column:
    require_rank(2, dense_inputs=x)
    return Column(x.ravel(), np.arange(len(x) + 1) * x.shape[1])


def _sparse_columns(
    indices: Sequence[np.ndarray],
    values: Sequence[np.ndarray],
    shapes: Sequence[np.ndarray],
    keeps_late_values: bool = False,
) -> list[Column]:
    """A value that comes after its row has ended either joins the current row, or ends the column."""
    require(len(values) == len(indices), "each sparse input must have its values")
    columns = []
    for coordinates, x, shape in zip(indices, values, shapes):
        is_matrix = x.ndim == 1 and coordinates.shape == (len(x), 2) and shape.shape == (2,) and shape[0] >= 0
        require(is_matrix, "a sparse input must be a matrix, with a pair of indices for each value")
        limits.enforce("max_bytes", 8 * shape.item(0), "The size in bytes of the rows of a cross")
        reached = np.maximum.accumulate(np.maximum(coordinates[:, 0], 0))
        if not keeps_late_values and len(late := (reached != coordinates[:, 0]).nonzero()[0]):
            reached = reached[: late[0]]
        columns.append(Column(x, reached.searchsorted(np.arange(shape[0] + 1))))
    return columns


def _joined(columns: Sequence[Column], separator: bytes) -> Column:
    places, splits = _combinations(columns)
    texts = [x if x.dtype.hasobject else map_items(b"%d".__mod__, x) for x, _ in columns]
    parts = zip(*[items_of(x[chosen]) for x, chosen in zip(texts, places)])
    return Column(np.fromiter(map(separator.join, parts), object), splits)


def _hashed(columns: Sequence[Column], key: int | None, bucket_count: int) -> Column:
    """A number is its own hash."""
    places, splits = _combinations(columns)
    hashes = [fingerprint64(x) if x.dtype.hasobject else x.view(np.uint64) for x, _ in columns]
    parts = [x[chosen] for x, chosen in zip(hashes, places)] or [np.zeros(0, np.uint64)]
    start = parts.pop(0) if key is None else np.array([key & MASK], np.uint64)
    combined = functools.reduce(fingerprint_cat64, parts, start)
    return Column(into_buckets(combined, bucket_count if bucket_count > 0 else _MOST_BUCKETS), splits)


def _combinations(columns: Sequence[Column]) -> tuple[list[np.ndarray], np.ndarray]:
    """Which value each cross takes from each column, the last varying fastest, and the row splits."""
    require(len({len(x.splits) for x in columns}) <= 1, "all inputs must have the same batch size")
    splits = np.array([x.splits for x in columns] or [np.zeros(1, np.int64)])
    counts = splits[:, 1:] - splits[:, :-1]
    if not np.count_nonzero(counts != 1):
        return list(splits[:, :-1]), splits[0]
    size = min(8 * len(columns) * counts.prod(0, float).sum(), 1e30)
    limits.enforce("max_bytes", int(size), "The size in bytes of a cross")
    crossed = np.concatenate([[0], counts.prod(0).cumsum()])
    rows, rest = sparse_layout(crossed)[0].T
    places = []
    for starts, count in zip(splits[::-1], counts[::-1]):
        rest, digit = np.divmod(rest, count[rows])
        places.append(starts[rows] + digit)
    return places[::-1], crossed


def _as_sparse(column: Column) -> Sparse:
    indices, shape = sparse_layout(column.splits)
    return indices, column.values, shape
