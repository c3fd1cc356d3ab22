"""Reads a batch of serialized Examples as columns, with protobuf and NumPy doing the work for each value."""

import itertools
import os
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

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


class Column(NamedTuple):
    values: np.ndarray
    counts: list[int]
    """How many of the values each cell holds."""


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
    if width and len(places) == width and _repeats_first_row(names, ends):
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
    batch, ends = protos.new(kind), [0]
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
    if any(map(len, map(UnknownFieldSet, messages))):
        raise DecodeError


def read_steps(feature_lists: Cells) -> tuple[Cells, list[int]]:
    """The Features in all these FeatureLists, and how many each has."""
    steps, ends = protos.new("BytesList"), [0]
    for row, cell in enumerate(feature_lists):
        try:
            steps.MergeFromString(cell)
            _require_known(steps)
        except DecodeError:
            raise CellError(0, row, "Can't parse serialized FeatureList.") from None
        ends.append(len(steps.value))
    return steps.value[:], [end - start for start, end in itertools.pairwise(ends)]


class _Kind:
    """One of a Feature's three lists.

    Joined Features parse as one long list. To find where each ends, they are joined by a Feature that holds
    a random mark. If the data holds the mark too, or a damaged Feature swallows a separator, the counts
    disagree and the Features are read one by one.
    """

    def __init__(self, field: str, dtype: type, stored: type) -> None:
        self.field, self.dtype, self.stored = field, dtype, stored
        noise = os.urandom(4)
        mark = noise if dtype is object else int.from_bytes(noise) | 1 << 31
        self.mark: np.ndarray = np.array(mark, stored)
        parts = {"separator": [True]}, {field: {"value": [mark]}}
        self.separator = b"".join(protos.new("MergedFeatures", **part).SerializeToString() for part in parts)

    def read(self, cells: Cells) -> Column:
        try:
            values = self._parse(self.separator.join([*cells, b""]), len(cells))
            is_mark = values == self.mark
            counts = is_mark.nonzero()[0]
            if len(counts) == len(cells):
                counts[1:] -= counts[:-1] + 1
                return Column(values[~is_mark].view(self.dtype), counts.tolist())
        except (DecodeError, TypeError):
            pass
        parts = [self._read_one(cell, row) for row, cell in enumerate(cells)]
        return Column(np.concatenate(parts).view(self.dtype), list(map(len, parts)))

    def _read_one(self, cell: bytes | bytearray, row: int) -> np.ndarray:
        try:
            return self._parse(bytes(cell), 0)
        except DecodeError:
            raise CellError(0, row, "Can't parse serialized Example.") from None
        except TypeError as error:
            raise CellError(0, row, str(error)) from None

    def _parse(self, data: bytes, separators: int) -> np.ndarray:
        features = protos.new("MergedFeatures")
        features.MergeFromString(data)
        items = getattr(features, self.field)
        _require_known(features, items)
        if len(features.separator) != separators:
            raise DecodeError
        for other in _KINDS.values():
            if other is not self and features.HasField(other.field):
                raise TypeError(f"Data types don't match. Expected {self.field}, got {other.field}.")
        if self.dtype is object:
            return np.fromiter(items.value[:], object, len(items.value))
        return np.array(items.value, self.stored)


_KINDS = {
    dtypes.STRING: _Kind("bytes_list", object, object),
    np.dtype(np.float32): _Kind("float_list", np.float32, np.uint32),
    np.dtype(np.int64): _Kind("int64_list", np.int64, np.int64),
}


def read_columns(columns: Sequence[Cells], types: Iterable[np.dtype]) -> list[Column]:
    """The values in columns of equal length. All columns of a type take one parse."""
    groups: dict[np.dtype, list[int]] = {}
    for position, dtype in enumerate(types):
        groups.setdefault(dtype, []).append(position)
    found = {}
    for dtype, positions in groups.items():
        height, start = len(columns[0]), 0
        try:
            cells: list[bytes | bytearray] = []
            for position in positions:
                cells += columns[position]
            values, counts = _KINDS[dtype].read(cells)
        except CellError as error:
            _, index, problem = error.args
            raise CellError(positions[index // height], index % height, problem) from None
        for index, position in enumerate(positions):
            own = counts[index * height : (index + 1) * height]
            found[position] = Column(values[start : (start := start + sum(own))], own)
    return [found[position] for position in range(len(columns))]
