"""Writes a V2 checkpoint of one shard."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.formats import protos, table, tensors
from tf2xla_py.formats.checkpoint import Checkpoint
from tf2xla_py.formats.files import created


class Encoded(NamedTuple):
    """A tensor as a shard holds it."""

    enum: int
    shape: tuple[int, ...]
    data: Any
    checksum: int


def encoded(array: np.ndarray, enum: int) -> Encoded:
    if not array.dtype.hasobject:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return Encoded(enum, array.shape, data, table.checksum([data]))
    # The lengths are stored as varints, but summed as uint32s, and their checksum comes before the strings.
    lengths = np.array(list(map(len, array.flat)), "<u4")
    rest = b"".join([table.checksum([lengths.tobytes()]).to_bytes(4, "little"), *array.flat])
    varints = b"".join(map(tensors.as_varint, lengths.tolist()))
    return Encoded(enum, array.shape, varints + rest, table.checksum([lengths.tobytes(), rest]))


def copied(checkpoint: Checkpoint, key: str) -> Encoded:
    enum, shape = checkpoint.stored(key)
    dtype = dtypes.from_enum(enum)
    if dtype == dtypes.STRING or dtypes.is_numeric(dtype):
        return encoded(checkpoint.read(key), enum)
    return Encoded(enum, shape, *checkpoint.unread(key))


def write(prefix: Path, makers: Mapping[str, Callable[[], Encoded]]) -> None:
    """Only one tensor is in memory at a time."""
    entries = {b"": protos.new("BundleHeaderProto", num_shards=1, version={"producer": 1})}
    with created(Path(f"{prefix}.data-00000-of-00001")) as file:
        for key in sorted(makers):
            tensor = makers[key]()
            entries[key.encode("utf-8", "surrogateescape")] = protos.new(
                "BundleEntryProto",
                dtype=tensor.enum,
                shape=tensors.from_shape(tensor.shape),
                offset=file.tell(),
                size=len(tensor.data),
                crc32c=tensor.checksum,
            )
            file.write(tensor.data)
    with created(Path(f"{prefix}.index")) as file:
        table.write(file, {key: entry.SerializeToString() for key, entry in entries.items()})
