"""FarmHash's Fingerprint64, which no library has wheels of for every Python.

The same arithmetic hashes one string in Python's integers, or many of like length in arrays of uint64.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Word = Any
"""An `int`, or an array of uint64. Whatever is shifted right must be cut to 64 bits first."""
Read = Callable[[Word], Word]
"""The eight bytes at an offset, as a little-endian number. Those past the string's end can be anything."""

MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SHORT_BOUNDS = np.array([0, 3, 7, 16, 32, 64])
"""The lengths up to which strings take one path. Past these, each block of 64 bytes adds a step."""
_WORTH_ARRAYS = 32
_PADDING = bytes(8)
_unpack = struct.Struct("<Q").unpack_from


def fingerprints(items: Sequence[bytes]) -> list[int]:
    if len(items) < _WORTH_ARRAYS:
        return list(map(_of_one, items))
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    starts, data = lengths.cumsum() - lengths, b"".join(items) + _PADDING
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    paths = _SHORT_BOUNDS.searchsorted(lengths) + (lengths + 63) // 64
    results = np.empty(len(items), np.uint64)
    for path in set(paths.tolist()):
        group = np.flatnonzero(paths == path)
        if len(group) < _WORTH_ARRAYS:
            results[group] = [_of_one(items[index]) for index in group.tolist()]
        else:
            results[group] = _of_group(words, starts[group], lengths[group])
    return results.tolist()


def _of_one(item: bytes) -> int:
    padded = item + _PADDING
    return _fingerprint(lambda offset: _unpack(padded, offset)[0], len(item), len(item))


def _of_group(words: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Word:
    unsigned = starts.astype(np.uint64)
    return _fingerprint(lambda offset: words[unsigned + offset], lengths.astype(np.uint64), int(lengths[0]))


def _fingerprint(read: Read, n: Word, typical: int) -> Word:
    """`typical` is any of the lengths `n`."""
    if typical > 64:
        return _long(read, n, (typical - 1) // 64)
    factor = _K2 + 2 * n
    if typical > 16:
        a, b = read(0) * (_K1 if typical <= 32 else _K2), read(8)
        c, d = read(n - 8) * factor, read(n - 16) * _K2
        y = _rotate(a + b, 43) + _rotate(c, 30) + d
        z = _merge(y, a + _rotate(b + _K2, 18) + c, factor)
        if typical <= 32:
            return z
        e, f = read(16) * factor, read(24)
        g, h = (y + read(n - 32)) * factor, (z + read(n - 24)) * factor
        return _merge(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)
    if typical >= 8:
        a, b = read(0) + _K2, read(n - 8)
        return _merge(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)
    if typical >= 4:
        return _merge(n + (read(0) & 0xFFFFFFFF) * 8, read(n - 4) & 0xFFFFFFFF, factor)
    if typical:
        first, middle, last = read(0) & 0xFF, read(n >> 1) & 0xFF, read(n - 1) & 0xFF
        return shift_mix((first + middle * 256) * _K2 ^ (n + last * 4) * _K0) * _K2 & MASK
    return _K2


def _long(read: Read, n: Word, blocks: int) -> Word:
    zero = n * 0
    x, y = read(0) + (81 * _K2 & MASK), zero + (81 * _K1 + 113 & MASK)
    state = x, y, shift_mix(y * _K2 + 113) * _K2 & MASK, zero, zero, zero, zero
    for block in range(blocks):
        state = _absorb(read, 64 * block, _K1, 1, *state)
    x, y, z, v0, v1, w0, w1 = state
    factor = _K1 + (z & 0xFF) * 2
    w0 = w0 + (n - 1 & 63)
    x, y, z, v0, v1, w0, w1 = _absorb(read, n - 64, factor, 9, x, y, z, v0 + w0, v1, v0 + 2 * w0, w1)
    return _merge(_merge(v0, w0, factor) + shift_mix(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)


def _absorb(read: Read, offset: Word, factor: Word, weight: int, *state: Word) -> tuple[Word, ...]:
    """Takes 64 bytes into the state."""
    x, y, z, v0, v1, w0, w1 = state
    words = [read(offset + at) for at in range(0, 64, 8)]
    x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * factor
    return z, y, x, *_weak_hash(words[:4], v1 * factor, x + w0), *_weak_hash(words[4:], z + w1, y + words[2])


def _weak_hash(words: Sequence[Word], a: Word, b: Word) -> tuple[Word, Word]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return total + words[3] & MASK, _rotate(b + first + words[3], 21) + _rotate(total, 44) + first & MASK


def _merge(u: Word, v: Word, factor: Word) -> Word:
    return shift_mix((v ^ shift_mix((u ^ v) * factor)) * factor) * factor & MASK


def _rotate(x: Word, count: int) -> Word:
    x = x & MASK
    return x >> count | x << 64 - count


def shift_mix(x: Word) -> Word:
    x = x & MASK
    return x ^ x >> 47
