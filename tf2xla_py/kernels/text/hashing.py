"""TensorFlow's hashes, bit for bit."""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import scalar
from tf2xla_py.kernels.text import farmhash
from tf2xla_py.kernels.text.arrays import items_of, map_items
from tf2xla_py.kernels.text.farmhash import MASK, shift_mix
from tf2xla_py.registry import Static, register_op
from tf2xla_py.translator import dtype_of

_MURMUR = 0xC6A4A7935BD1E995


class _Memoized:
    """A hash of string tensors that remembers recent short strings, as categories and words come back."""

    MAX_STRINGS, MAX_LENGTH = 1 << 16, 128

    def __init__(self, hash_all: Callable[[Sequence[bytes]], list[int]]) -> None:
        self._hash_all, self._recent = hash_all, dict[bytes, int]()

    def __call__(self, x: np.ndarray) -> np.ndarray:
        items = items_of(x)
        try:
            hashes = np.fromiter(map(self._recent.__getitem__, items), np.uint64, len(items))
        except KeyError:
            hashes = np.array(self._learn(items), np.uint64)
        return hashes.reshape(x.shape)

    def _learn(self, items: list[bytes]) -> list[int | None]:
        known = list(map(self._recent.get, items))
        missing = list({item for item, value in zip(items, known) if value is None})
        new = dict(zip(missing, self._hash_all(missing)))
        if len(self._recent) + len(new) > self.MAX_STRINGS:
            self._recent = {}
        if len(new) <= self.MAX_STRINGS:
            self._recent.update({item: value for item, value in new.items() if len(item) <= self.MAX_LENGTH})
        return list(map(new.get, items, known))


def murmur(item: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    count, rest = divmod(len(item), 8)
    state = 0xDECAFCAFFE ^ len(item) * _MURMUR
    for word in struct.unpack_from(f"<{count}Q", item):
        state = (state ^ shift_mix(word * _MURMUR) * _MURMUR) * _MURMUR & MASK
    if rest:
        state = (state ^ int.from_bytes(item[-rest:], "little")) * _MURMUR
    return shift_mix(shift_mix(state) * _MURMUR)


fingerprint64 = _Memoized(farmhash.fingerprints)
_hash64 = _Memoized(lambda items: list(map(murmur, items)))


def fingerprint_cat64(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    mixed = (first ^ _MURMUR ^ shift_mix(second * _MURMUR) * _MURMUR) * _MURMUR
    return shift_mix(shift_mix(mixed) * _MURMUR)


def siphash(x: np.ndarray, key: Sequence[int]) -> np.ndarray:
    from siphash24 import siphash24

    require(len(key) == 2, f"the key must have 2 elements, got {len(key)}")
    packed = struct.pack("<qq", *key)
    return map_items(lambda item: siphash24(item, key=packed).intdigest(), x, np.int64).view(np.uint64)


def into_buckets(hashes: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(hashes % count).view(np.int64)


@register_op("StringToHashBucketFast", host=True)
def string_to_hash_bucket_fast(input: Static, *, num_buckets: int) -> np.ndarray:
    return into_buckets(fingerprint64(input), num_buckets)


@register_op("StringToHashBucket", host=True)
def string_to_hash_bucket(string_tensor: Static, *, num_buckets: int) -> np.ndarray:
    return into_buckets(_hash64(string_tensor), num_buckets)


@register_op("StringToHashBucketStrong", host=True)
def string_to_hash_bucket_strong(input: Static, *, num_buckets: int, key: Sequence[int]) -> np.ndarray:
    return into_buckets(siphash(input, key), num_buckets)


@register_op("Fingerprint", host=True)
def fingerprint(data: Static, method: Static) -> np.ndarray:
    name = scalar(method, "method")
    require(name == b"farmhash64", f"method must be farmhash64, got {name!r}")
    require(data.ndim, "data must have at least one axis")
    rows = data.reshape(len(data), math.prod(data.shape[1:]))
    is_text = dtype_of(data) == dtypes.STRING
    hashes = rows = fingerprint64(rows) if is_text else rows
    if not (is_text and rows.shape[1] == 1):
        hashes = np.array(farmhash.fingerprints(list(map(np.ndarray.tobytes, rows))), np.uint64)
    return hashes.reshape(-1, 1).view(np.uint8)
