"""Boxes within a tensor: the parts in which checkpoints store it, and the part that a variable takes."""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.buffers import aligned_empty
from tf2xla_py.errors import ModelFileError
from tf2xla_py.formats.protos import Message

Extents = tuple[tuple[int, int], ...]
"""A start and a length for each axis."""

WHOLE_AXIS = (0, -1)


@dataclasses.dataclass(frozen=True)
class Piece:
    extents: Extents
    read: Callable[[tuple[int, ...]], np.ndarray]
    """Takes the piece's shape."""


def extents(proto: Message) -> Extents:
    return tuple(
        (axis.start, axis.length) if axis.HasField("length") else WHOLE_AXIS for axis in proto.extent
    )


def parse_spec(spec: str) -> tuple[tuple[int, ...], Extents]:
    """Reads a restore op's "4 6 0,2:-": the whole shape, then "start,length" or "-" for each axis."""
    *sizes, box = spec.split(" ")
    try:
        axes = [WHOLE_AXIS if axis == "-" else axis.split(",") for axis in box.split(":")]
        return tuple(map(int, sizes)), tuple((int(start), int(length)) for start, length in axes)
    except ValueError:
        raise ModelFileError(f"the graph's saver asks for the malformed slice {spec!r}") from None


def index(spec: str) -> tuple[slice, ...]:
    """Where the slice that a restore op's `spec` names lies in the whole tensor."""
    shape, box = parse_spec(spec)
    return tuple(slice(axis.start, axis.stop) for axis in _box(box, shape))


def key(name: bytes, box: Extents) -> bytes:
    """A piece's key in a table: 0, the name, the rank and the extents, in TensorFlow's OrderedCode."""
    escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
    rank = len(box).to_bytes((len(box).bit_length() + 7) // 8)
    numbers = [_signed(number) for axis in box for number in axis]
    return b"".join([b"\0", escaped, b"\0\1", bytes([len(rank)]), rank, *numbers])


def _signed(number: int) -> bytes:
    """Two's complement, with one leading bit flipped for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size)


def assemble(
    pieces: Sequence[Piece], shape: tuple[int, ...], dtype: np.dtype, wanted: Extents, held_bytes: int
) -> np.ndarray:
    """The `wanted` part of a tensor, from pieces in files of `held_bytes` in all."""
    target = _box(wanted, shape)
    boxes = [_box(piece.extents, shape) for piece in pieces]
    if target in boxes:
        return pieces[boxes.index(target)].read(_shape(target))

    size = math.prod(_shape(target))
    overlaps = [_overlap(box, target) for box in boxes]
    stored = sum(math.prod(_shape(overlap)) for overlap in overlaps)
    if stored != size:
        raise ModelFileError(f"its slices hold {stored} values of {size}. Copy or download every shard again")
    limits.enforce(
        "max_bytes", size * dtype.itemsize - held_bytes, "The number of bytes that its slices lack"
    )
    if size and not _cover([overlap for overlap in overlaps if all(overlap)], target):
        raise ModelFileError("its slices overlap. Save the checkpoint again")
    result = aligned_empty(_shape(target), dtype)
    for piece, box, overlap in zip(pieces, boxes, overlaps):
        if all(overlap):
            result[_within(overlap, target)] = piece.read(_shape(box))[_within(overlap, box)]
    return result


_Box = tuple[range, ...]


def _box(box: Extents, shape: tuple[int, ...]) -> _Box:
    ranges = tuple(
        range(size) if (start, length) == WHOLE_AXIS else range(start, start + length)
        for (start, length), size in zip(box, shape)
    )
    if len(box) != len(shape) or not all(0 <= r.start <= r.stop <= size for r, size in zip(ranges, shape)):
        raise ModelFileError(f"the slice {list(box)} lies outside the shape {list(shape)}")
    return ranges


def _shape(box: _Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _overlap(first: _Box, second: _Box) -> _Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second))


def _cover(boxes: Sequence[_Box], target: _Box) -> bool:
    """Whether the boxes leave no gap in `target`, on a grid with a line at each of their edges."""
    edges = [
        sorted({end for span in axis for end in (span.start, span.stop)}) for axis in zip(target, *boxes)
    ]
    covered = np.zeros([len(axis) - 1 for axis in edges], bool)
    for box in boxes:
        cells = (slice(bisect_left(axis, s.start), bisect_left(axis, s.stop)) for axis, s in zip(edges, box))
        covered[tuple(cells)] = True
    return bool(covered.all())


def _within(inner: _Box, outer: _Box) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer))
