"""Variables and tables as the arrays that TensorFlow restores them from."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.kernels.state.tables.contents import Table, as_array
from tf2xla_py.kernels.text.hashing import murmur
from tf2xla_py.registry import Opaque
from tf2xla_py.translator.state import Key
from tf2xla_py.translator.values import describe

_MASK = 2**64 - 1


def arrays(key: Key, value: Any) -> tuple[np.ndarray, ...]:
    """A variable's value, or a table's keys and values."""
    if isinstance(value, Table):
        return _buckets(value) if value.reserved else value.as_arrays()
    if isinstance(value, Opaque):
        raise UnsupportedOpError(f"The {key} holds {describe(value)}, which cannot be saved")
    return (np.asarray(value),)


def _buckets(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """TensorFlow takes a dense table's buckets as they are, so each key goes where its probing will look."""
    count = max(8, 1 << (2 * table.size).bit_length())
    rows: dict[int, int] = {}
    for row, key in enumerate(table.entries):
        bucket, probes = _hash(key) % count, 0
        while bucket in rows:
            probes += 1
            bucket = (bucket + probes) % count
        rows[bucket] = row
    empty = next(iter(table.reserved))
    keys = as_array([empty] * count, table.key_dtype, (count, -1))
    held_keys, held_values = table.as_arrays()
    width = (table.value_shape or (1,))[0]
    values = np.full((count, width), b"" if held_values.dtype.hasobject else 0, held_values.dtype)
    keys[[*rows]] = held_keys.reshape(table.size, keys.shape[1])
    values[[*rows]] = held_values.reshape(table.size, width)
    return keys, values


def _hash(key: Hashable) -> int:
    if not isinstance(key, tuple):
        return murmur(key) if isinstance(key, bytes) else int(key) & _MASK  # type: ignore[call-overload]
    if len(key) == 1:
        return _hash(key[0])
    total = 0
    for part in key:
        total ^= (_hash(part) + 0x9E3779B97F4A7800 + (total << 10) + (total >> 4)) & _MASK
    return total
