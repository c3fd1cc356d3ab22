"""Cutting strings into tokens, and into substrings."""

import re

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import scalar, vector
from tf2xla_py.kernels.text.arrays import (
    flatten,
    items_of,
    map_or_refuse,
    shaped_like,
    sparse_layout,
    splits_of_rows,
)
from tf2xla_py.registry import Static, register_op

Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]

_BYTES = re.compile(rb".", re.DOTALL)
_CHARACTERS = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


@register_op("StringSplit", dynamic=True)
def string_split(input: Static, delimiter: Static, *, skip_empty: bool) -> Sparse:
    """Each byte of `delimiter` is one."""
    items, delimiters = vector(input, "input"), scalar(delimiter, "delimiter")
    if not delimiters:
        return _sparse(list(map(_BYTES.findall, items)))
    first = delimiters[:1]
    to_first = bytes.maketrans(delimiters, first * len(delimiters))
    rows: list[list[bytes]] = [item.translate(to_first).split(first) if item else [] for item in items]
    return _sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@register_op("StringSplitV2", dynamic=True)
def string_split_v2(input: Static, sep: Static, *, maxsplit: int) -> Sparse:
    items, separator = vector(input, "input"), scalar(sep, "sep")
    rows = [item.split(separator or None, maxsplit) if maxsplit else [item] for item in items]
    if maxsplit > 0 and not separator:
        # Unlike Python, TensorFlow keeps what is left after the last split even if that is nothing.
        rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
    return _sparse(rows)


def _sparse(rows: list[list[bytes]]) -> Sparse:
    indices, shape = sparse_layout(splits_of_rows(rows))
    return indices, flatten(rows), shape


@register_op("Substr", host=True)
def substr(input: Static, pos: Static, len: Static, *, unit: str) -> np.ndarray:
    require(pos.shape == len.shape, f"pos and len must have one shape, got {pos.shape} and {len.shape}")
    require(pos.size, "pos must not be empty")
    if pos.ndim and pos.shape != input.shape:
        sizes = zip(input.shape[::-1], pos.shape[::-1])
        require(all(m == n or 1 in (m, n) for m, n in sizes), "input and pos must broadcast")
        require(max(input.ndim, pos.ndim) <= 2, "input and pos can broadcast to at most 2 axes")
        input, pos, len = np.broadcast_arrays(input, pos, len)
    spans = [items_of(x) * (1 if x.ndim else input.size) for x in (pos, len)]
    cut = _cut_bytes if unit == "BYTE" else _cut_characters
    return shaped_like(input, map_or_refuse(cut, items_of(input), *spans))


def _cut_bytes(item: bytes, position: int, length: int) -> bytes:
    start = _start(position, len(item))
    return item[start : start + length if length >= 0 else None]


def _cut_characters(item: bytes, position: int, length: int) -> bytes:
    characters = _CHARACTERS.findall(item)
    start = _start(position, len(characters))
    if position < 0 and length < 0:
        raise ValueError(f"pos {position} and len {length} cannot both be negative")
    return b"".join(characters[start : start + max(length, 0)])


def _start(position: int, size: int) -> int:
    if not -size <= position <= size:
        raise ValueError(f"pos {position} is out of range for a string of length {size}")
    return position + size if position < 0 else position
