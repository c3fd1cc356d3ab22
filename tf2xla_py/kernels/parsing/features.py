"""Reads a batch of serialized Examples as columns."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.parsing import wire
from tf2xla_py.kernels.parsing.layouts import Lengths

FEATURES, FEATURE_LISTS = 1, 2
"""The fields of an Example or a SequenceExample."""
KINDS = {
    dtypes.STRING: wire.BYTES_LIST,
    np.dtype(np.float32): wire.FLOAT_LIST,
    np.dtype(np.int64): wire.INT64_LIST,
}
_LIST_NAMES = {wire.BYTES_LIST: "bytes_list", wire.FLOAT_LIST: "float_list", wire.INT64_LIST: "int64_list"}
_MOST_WORDS = 1 << 20
"""If there are more, a second pass reads them."""


class Column(NamedTuple):
    """The values of some cells, and how many each holds. Those of FeatureLists are cells again."""

    values: np.ndarray
    lengths: Lengths


class CellError(Exception):
    """Its arguments are the column, the row and what is wrong there. The caller knows their names."""


class Reader:
    def __init__(self, serialized: list[bytes]) -> None:
        self._serialized, self._bytes = serialized, b"".join(serialized)
        self._data = np.frombuffer(self._bytes, np.uint8)
        self._ends = np.fromiter(itertools.accumulate(map(len, serialized)), np.int64, len(serialized))

    def cells(self, field: int, keys: tuple[bytes, ...], prefer_filled: tuple[bytes, ...] = ()) -> np.ndarray:
        """By key and Example. A missing one starts at 0, as does an empty one for `prefer_filled`."""
        cells = np.zeros((len(keys), len(self._ends), 2), np.int64)
        try:
            wire.find_cells(
                self._data,
                self._ends,
                field,
                *_sorted_keys(keys, prefer_filled),
                np.zeros(len(keys) + 1, np.int64),
                cells,
            )
        except wire.Malformed as error:
            [row] = error.args
            raise InvalidArgumentError(
                f"Could not parse example input {row}, value: {self._serialized[row][:100]!r}"
            ) from None
        return cells

    def columns(self, cells: np.ndarray, kinds: tuple[int, ...], sizes: tuple[int, ...]) -> list[Column]:
        """A column is the next `size` cells, which hold one kind of list."""
        cells, table = cells.reshape(-1, 2), _column_table(kinds, sizes)
        words = np.empty(min(len(self._data), _MOST_WORDS), np.int64)
        counts, sums = np.empty(len(cells), np.int64), np.empty_like(table)
        try:
            while (size := wire.read_cells(self._data, cells, table, words, counts, sums)) > len(words):
                words = np.empty(size, np.int64)
        except (wire.Malformed, wire.Mistyped) as error:
            raise _located(error, table) from None
        words = words[:size].copy()
        floats = words.astype(np.uint32).view(np.float32) if wire.FLOAT_LIST in kinds else words
        columns, first, start = [], 0, 0
        for kind, size, (stop, width) in zip(kinds, sizes, sums.tolist()):
            values = (floats if kind == wire.FLOAT_LIST else words)[start:stop]
            if kind <= wire.BYTES_LIST:
                values = self._strings(values) if kind == wire.BYTES_LIST else values.reshape(-1, 2)
            columns.append(Column(values, Lengths(counts[first : first + size], len(values), width)))
            first, start = first + size, stop
        return columns

    def _strings(self, words: np.ndarray) -> np.ndarray:
        data, bounds = self._bytes, iter(words.tolist())
        return np.fromiter([data[start:stop] for start, stop in zip(bounds, bounds)], object, len(words) // 2)


@functools.lru_cache(256)
def _sorted_keys(keys: tuple[bytes, ...], prefer_filled: tuple[bytes, ...]) -> tuple[np.ndarray, np.ndarray]:
    spans = itertools.pairwise(itertools.accumulate(map(len, keys), initial=0))
    rows = [(*span, index, key in prefer_filled) for index, (key, span) in enumerate(zip(keys, spans))]
    rows.sort(key=lambda row: (len(keys[row[2]]), keys[row[2]]))
    return np.frombuffer(b"".join(keys), np.uint8), np.array(rows, np.int64).reshape(-1, 4)


@functools.lru_cache(256)
def _column_table(kinds: tuple[int, ...], sizes: Sequence[int]) -> np.ndarray:
    return np.array([kinds, [*itertools.accumulate(sizes)]], np.int64).T


def _located(error: Exception, table: np.ndarray) -> CellError:
    [number], (kinds, ends) = error.args, table.T
    cell, held = divmod(number, 4) if isinstance(error, wire.Mistyped) else (number, None)
    column = ends.searchsorted(cell, "right")
    if held is None:
        problem = f"Can't parse serialized {'Example' if kinds[column] in _LIST_NAMES else 'FeatureList'}."
    else:
        problem = f"Data types don't match. Expected {_LIST_NAMES[kinds[column]]}, got {_LIST_NAMES[held]}."
    return CellError(column, cell - (ends[column - 1] if column else 0), problem)
