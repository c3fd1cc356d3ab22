"""Scans a batch of Examples in protobuf's wire format, where protobuf would make an object for each feature.

`data` is the batch's bytes. A cell is the start and the stop of one Feature or FeatureList in them.
As in TensorFlow, unknown fields are skipped only at the top of an Example.
"""

import numpy as np

from tf2xla_py.native import native

FEATURE_LIST, BYTES_LIST, FLOAT_LIST, INT64_LIST = range(4)
"""What a cell holds. The last three are a Feature's field numbers."""
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED
"""The tags of such fields as a map entry's key and value."""


class Malformed(Exception):
    """Its argument is the index of the Example or the cell."""


class Mistyped(Exception):
    """Its argument is four times the index of a cell, plus the other kind of list that it holds."""


@native
def find_cells(
    data: np.ndarray,
    ends: np.ndarray,
    field: int,
    names: np.ndarray,
    keys: np.ndarray,
    next_keys: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Fills in `cells[key, example]` from the map in `field`. Of repeated keys, the last counts.

    A row of `keys` has a start and a stop in `names`, the key's index, and whether it prefers a filled cell.
    Examples tend to have one order, so `next_keys` learns which row follows each.
    """
    at, found = 0, -1
    for row in range(len(ends)):
        while at < ends[row]:
            tag, entries, at = _field(data, at, ends[row], row)
            while tag == field << 3 | _DELIMITED and entries < at:
                inner, entry, entries = _field(data, entries, at, row)
                if inner != _FIRST:
                    raise Malformed(row)
                key, key_end, start, stop = _entry(data, entry, entries, row)
                previous, found = found, _search(data, key, key_end, names, keys, next_keys[found + 1])
                next_keys[previous + 1] = max(found, 0)
                if found < 0:
                    continue
                index = keys[found, 2]
                if start < stop or not keys[found, 3]:
                    cells[index, row, 0], cells[index, row, 1] = start, stop


def _entry(data: np.ndarray, at: int, end: int, row: int) -> tuple[int, int, int, int]:
    """The starts and the stops of its key and its value."""
    key = key_end = start = stop = 0
    while at < end:
        tag, payload, at = _field(data, at, end, row)
        if tag == _FIRST and not key:
            key, key_end = payload, at
        elif tag == _SECOND and not start:
            start, stop = payload, at
        else:
            raise Malformed(row)
    if not (key and start):
        raise Malformed(row)
    return key, key_end, start, stop


def _search(data: np.ndarray, start: int, stop: int, names: np.ndarray, keys: np.ndarray, guess: int) -> int:
    """The row of `keys`, or -1. They are sorted by length, and then by their bytes."""
    low, middle, high = 0, guess, len(keys)
    while low < high:
        at, other = start, keys[middle, 0]
        difference = stop - start - (keys[middle, 1] - other)
        while at < stop and not difference:
            difference, at, other = data[at] - names[other], at + 1, other + 1
        if not difference:
            return middle
        if difference < 0:
            high = middle
        else:
            low = middle + 1
        middle = low + high >> 1
    return -1


@native
def read_cells(
    data: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Writes as many `words` as fit, and returns how many there are. A string or a Feature takes two.

    A row of `columns` has what the cells hold, and where they stop. For each cell, `counts` gets its number
    of values. For each column, `sums` gets where its words stop, and its largest count.
    """
    cell = size = 0
    for column in range(len(columns)):
        kind, width = columns[column, 0], 0
        while cell < columns[column, 1]:
            before, at, end = size, cells[cell, 0], cells[cell, 1]
            while at < end:
                tag, start, at = _field(data, at, end, cell)
                if kind == FEATURE_LIST and tag == _FIRST:
                    size = _append(words, _append(words, size, start), at)
                elif kind == FEATURE_LIST or tag & 7 != _DELIMITED or tag >> 3 > INT64_LIST:
                    raise Malformed(cell)
                elif tag >> 3 != kind:
                    raise Mistyped(cell << 2 | tag >> 3)
                else:
                    size = _read_list(data, start, at, kind, words, size, cell)
            counts[cell] = size - before >> (kind <= BYTES_LIST)
            width, cell = max(width, counts[cell]), cell + 1
        sums[column, 0], sums[column, 1] = size, width
    return size


def _read_list(
    data: np.ndarray, at: int, end: int, kind: int, words: np.ndarray, size: int, cell: int
) -> int:
    """Numbers may be packed or not. A float's word has its bits."""
    while at < end:
        tag, start, at = _field(data, at, end, cell)
        if kind == BYTES_LIST and tag == _FIRST:
            size = _append(words, _append(words, size, start), at)
        elif kind == INT64_LIST and (tag == _FIRST or tag == 1 << 3 | _VARINT):
            while start < at:
                number, start = _varint(data, start, at, cell)
                size = _append(words, size, number)
        elif kind == FLOAT_LIST and (tag == _FIRST or tag == 1 << 3 | _FIXED32) and not at - start & 3:
            while start < at:
                bits = data[start] | data[start + 1] << 8 | data[start + 2] << 16 | data[start + 3] << 24
                size, start = _append(words, size, bits), start + 4
        else:
            raise Malformed(cell)
    return size


def _append(words: np.ndarray, size: int, word: int) -> int:
    if size < len(words):
        words[size] = word
    return size + 1


def _field(data: np.ndarray, at: int, end: int, culprit: int) -> tuple[int, int, int]:
    """Its tag, and its payload's start and stop."""
    tag, start = _varint(data, at, end, culprit)
    wire_type, length = tag & 7, -1
    if wire_type == _DELIMITED:
        length, start = _varint(data, start, end, culprit)
    elif wire_type == _VARINT:
        length = _varint(data, start, end, culprit)[1] - start
    elif wire_type == _FIXED32:
        length = 4
    elif wire_type == _FIXED64:
        length = 8
    if length < 0 or length > end - start or tag < 1 << 3 or tag >> 32:
        raise Malformed(culprit)
    return tag, start, start + length


def _varint(data: np.ndarray, at: int, end: int, culprit: int) -> tuple[int, int]:
    """Its value, and where it stops."""
    value = shift = 0
    while at < end and shift < 64:
        byte, at = data[at], at + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, at
    raise Malformed(culprit)
