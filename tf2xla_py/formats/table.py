"""LevelDB's sorted tables, in which both kinds of checkpoint keep their entries."""

import bisect
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import cramjam
import google_crc32c

from tf2xla_py.errors import ModelFileError
from tf2xla_py.formats.tensors import Budget, as_varint, varint

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5  # After each block: its compression, then its checksum.
_SNAPPY = 1


def checksum(parts: Iterable[Any]) -> int:
    """The masked CRC32C of some bytes or flat byte arrays."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_table(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - len(_MAGIC), 0))
    return size >= _FOOTER_SIZE and file.read() == _MAGIC


def items(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Every key and value, in order."""
    budget = Budget()
    for _, offset, size in _index(file):
        yield from _block(file, offset, size, budget)


def lookup(file: BinaryIO, key: bytes) -> bytes:
    """One key's value. Reads only the block that holds it."""
    blocks = _index(file)
    first = bisect.bisect_left(blocks, (key,))
    for _, offset, size in blocks[first : first + 1]:
        for candidate, value in _block(file, offset, size, Budget()):
            if candidate == key:
                return value
    raise ModelFileError("an entry is missing from it")


def write(file: BinaryIO, entries: Mapping[bytes, bytes]) -> None:
    """With all entries in one block."""

    def block(items: list[tuple[bytes, bytes]]) -> bytes:
        rows = [b"".join([b"\0", as_varint(len(key)), as_varint(len(x)), key, x]) for key, x in items]
        starts = [0, *itertools.accumulate(map(len, rows[:-1]))]
        data = b"".join([*rows, struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))])
        handle = as_varint(file.tell()) + as_varint(len(data))
        file.write(data + b"\0" + checksum([data, b"\0"]).to_bytes(4, "little"))
        return handle

    contents = block(sorted(entries.items()))
    handles = block([]) + block([(max(entries), contents)])
    file.write(handles.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC)


def _index(file: BinaryIO) -> list[tuple[bytes, int, int]]:
    """For each block: a bound on its keys, its offset and its size."""
    if not is_table(file):
        raise ModelFileError("it is truncated, or is not a checkpoint")
    file.seek(-_FOOTER_SIZE, os.SEEK_END)
    footer = file.read()
    *_, position = _handle(footer, 0)  # The first handle is of a block that checkpoints leave empty.
    offset, size, _ = _handle(footer, position)
    blocks, end = [], 0
    for bound, handle in _block(file, offset, size, Budget()):
        offset, size, _ = _handle(handle, 0)
        if offset < end:
            raise ModelFileError("its blocks overlap")
        end = offset + size + _TRAILER_SIZE
        blocks.append((bound, offset, size))
    return blocks


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = varint(data, position)
    return offset, *varint(data, position)


def _block(file: BinaryIO, offset: int, size: int, budget: Budget) -> Iterator[tuple[bytes, bytes]]:
    if offset + size + _TRAILER_SIZE > file.seek(0, os.SEEK_END):
        raise ModelFileError(f"it is truncated: a block ends at byte {offset + size}")
    file.seek(offset)
    data, compression = file.read(size), file.read(1)
    if checksum([data, compression]) != int.from_bytes(file.read(4), "little"):
        raise ModelFileError(f"the block at byte {offset} fails its checksum")
    return _entries(_decompress(data, compression[0], budget), budget)


def _decompress(data: bytes, compression: int, budget: Budget) -> bytes:
    if not compression:
        return data
    if compression != _SNAPPY:
        raise ModelFileError(f"a block has the unknown compression {compression}")
    budget.spend(max(varint(data, 0)[0] - len(data), 0), "its blocks once unpacked")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError:
        raise ModelFileError("a compressed block is damaged") from None


def _entries(block: bytes, budget: Budget) -> Iterator[tuple[bytes, bytes]]:
    """Each key starts with part of the one before. Offsets for searching, then their count, end the block."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position = b"", 0
    while position < end:
        shared, position = varint(block, position)
        unshared, position = varint(block, position)
        size, position = varint(block, position)
        start = position + unshared
        if shared > len(key) or start + size > end:
            raise ModelFileError("an entry runs past the end of its block")
        budget.spend(shared, "the checkpoint's keys")
        key, position = key[:shared] + block[position:start], start + size
        yield key, block[start:position]
