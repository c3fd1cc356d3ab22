"""Reads a batch of serialized Examples as columns, with protobuf and NumPy doing the work for each value."""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import protos
from tf2xla_py.formats.protos import Message

Cells = Sequence[bytes | bytearray]
"""One key's serialized Features, or FeatureLists, down a batch."""
MISSING = bytearray()
"""The cell of an Example that lacks the key. Only `is` tells it from an empty cell."""
_WORTH_JOINING = 64

Column = tuple[np.ndarray, list[int]]
"""The values of some cells, and how many each holds."""


class CellError(Exception):
    """Its arguments are the column, the row and what is wrong there. The caller knows their names."""


def read_cells(
    kind: str, serialized: list[bytes], keys: Sequence[bytes], prefer_filled: Collection[bytes] = ()
) -> list[Cells]:
    """The cells of each key. Of repeated keys the last counts, or the last filled one for `prefer_filled`."""
    try:
        names, cells, ends = _entries(kind, serialized)
    except DecodeError:
        index = next(i for i, item in enumerate(serialized) if not _is_example(kind, item))
        raise InvalidArgumentError(
            f"Could not parse example input {index}, value: {serialized[index][:100]!r}"
        ) from None
    width = ends[1] if serialized else 0
    places = dict(zip(names[:width], range(width)))
    if width and len(places) == width and (len(serialized) == 1 or _repeats_first_row(names, ends)):
        return [cells[places[key] :: width] if key in places else [MISSING] * len(serialized) for key in keys]

    places = dict(zip(keys, range(len(keys))))
    columns = np.fromiter(map(places.get, names, itertools.repeat(-1)), np.intp, len(names))
    rows = np.arange(len(serialized)).repeat(np.diff(ends))
    values = np.fromiter(cells, object, len(cells))
    grid = np.empty((len(keys) + 1, len(serialized)), object)  # The last takes the keys that nobody wants.
    grid.fill(MISSING)
    grid[columns, rows] = values
    if not all(cells):
        wins = values.astype(bool) & np.array([key in prefer_filled for key in keys] + [False])[columns]
        grid[columns[wins], rows[wins]] = values[wins]
    return grid[:-1].tolist()


def _repeats_first_row(names: list[bytes], ends: list[int]) -> bool:
    """One writer tends to give every Example the same keys in the same order."""
    return ends == list(range(0, len(names) + 1, ends[1])) and names == names[: ends[1]] * (len(ends) - 1)


def _entries(kind: str, serialized: list[bytes]) -> tuple[list[bytes], list[bytes], list[int]]:
    """The keys and the values of all the Examples, and where each Example's end."""
    batch, ends = protos.class_of(kind)(), [0]
    entries = batch.features.entries
    names, cells, merge = entries.key, entries.value, batch.MergeFromString
    for item in serialized:
        merge(item)
        ends.append(end := len(names))
        if end != len(cells):
            raise DecodeError
    _require_known(batch.features, entries)
    return names[:], cells[:], ends


def _is_example(kind: str, item: bytes) -> bool:
    try:
        return bool(_entries(kind, [item]))
    except DecodeError:
        return False


def _require_known(*messages: Message) -> None:
    """TensorFlow skips unknown fields only at the top of an Example."""
    for message in messages:
        if UnknownFieldSet(message):
            raise DecodeError


def read_steps(columns: Sequence[Cells]) -> tuple[list[Cells], list[list[int]]]:
    """For each column of FeatureLists, all their Features, and how many each has."""
    merged, steps, lengths = protos.class_of("BytesList")(), list[Cells](), list[list[int]]()
    features, end = merged.value, 0
    for position, cells in enumerate(columns):
        lengths.append(counts := list[int]())
        start = end
        for cell in cells:
            try:
                merged.MergeFromString(cell)
                _require_known(merged)
            except DecodeError:
                raise CellError(position, len(counts), "Can't parse serialized FeatureList.") from None
            counts.append(-end + (end := len(features)))
        steps.append(features[start:])
    return steps, lengths


class _Kind:
    """One of a Feature's three lists.

    Features that are merged make one long list. Many are merged at once, joined by a Feature that holds a
    random mark. If the data holds the mark too, or a damaged Feature swallows a separator, the counts
    disagree and the Features are read one by one.
    """

    def __init__(self, field: str, dtype: type, stored: type) -> None:
        self.field, self.dtype, self.stored = field, dtype, stored
        self.others = sorted({"bytes_list", "float_list", "int64_list"} - {field})
        noise = os.urandom(4)
        mark = noise if dtype is object else int.from_bytes(noise) | 1 << 31
        self.mark: np.ndarray = np.array(mark, stored)
        parts = {"separator": [True]}, {field: {"value": [mark]}}
        self.separator = b"".join(protos.new("MergedFeatures", **part).SerializeToString() for part in parts)

    def read(self, cells: Cells) -> Column:
        try:
            return self._read_in_turn(cells) if len(cells) < _WORTH_JOINING else self._read_joined(cells)
        except (DecodeError, TypeError):
            parts = [self._read_one(cell, row) for row, cell in enumerate(cells)]
            return np.concatenate(parts), list(map(len, parts))

    def _read_in_turn(self, cells: Cells) -> Column:
        features, counts, end = protos.class_of("MergedFeatures")(), [], 0
        values = getattr(features, self.field).value
        for cell in cells:
            features.MergeFromString(cell)
            counts.append(-end + (end := len(values)))
        return self._values(features, 0).view(self.dtype), counts

    def _read_joined(self, cells: Cells) -> Column:
        features = protos.class_of("MergedFeatures").FromString(self.separator.join([*cells, b""]))
        values = self._values(features, len(cells))
        is_mark = values == self.mark
        if len(counts := is_mark.nonzero()[0]) != len(cells):
            raise DecodeError
        counts[1:] -= counts[:-1] + 1
        return values[~is_mark].view(self.dtype), counts.tolist()

    def _read_one(self, cell: bytes | bytearray, row: int) -> np.ndarray:
        try:
            return self._read_in_turn([cell])[0]
        except DecodeError:
            raise CellError(0, row, "Can't parse serialized Example.") from None
        except TypeError as error:
            raise CellError(0, row, str(error)) from None

    def _values(self, features: Message, separators: int) -> np.ndarray:
        items = getattr(features, self.field)
        _require_known(features, items)
        if len(features.separator) != separators:
            raise DecodeError
        for field in self.others:
            if features.HasField(field):
                raise TypeError(f"Data types don't match. Expected {self.field}, got {field}.")
        if len(values := items.value) < _WORTH_JOINING or self.dtype is object:
            return np.fromiter(values[:], self.stored, len(values))
        return np.array(values, self.stored)


_KINDS = {
    dtypes.STRING: _Kind("bytes_list", object, object),
    np.dtype(np.float32): _Kind("float_list", np.float32, np.uint32),
    np.dtype(np.int64): _Kind("int64_list", np.int64, np.int64),
}


def read_columns(columns: Sequence[Cells], by_type: Mapping[np.dtype, list[int]]) -> list[Column]:
    """The values in the columns. `by_type` has the positions of each type's, which take one parse."""
    found: list[Any] = [None] * len(columns)
    for dtype, positions in by_type.items():
        cells: list[bytes | bytearray] = []
        for position in positions:
            cells += columns[position]
        try:
            values, counts = _KINDS[dtype].read(cells)
        except CellError as error:
            places = [(position, row) for position in positions for row in range(len(columns[position]))]
            raise CellError(*places[error.args[1]], error.args[2]) from None
        row = start = 0
        for position in positions:
            own = counts[row : (row := row + len(columns[position]))]
            found[position] = values[start : (start := start + sum(own))], own
    return found
