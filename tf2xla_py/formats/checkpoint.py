"""Checkpoints: V2 (an index and raw data shards) and V1 (tables of TensorProtos)."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.buffers import aligned_empty
from tf2xla_py.errors import ModelFileError, UnsupportedOpError, suggestion
from tf2xla_py.formats import protos, slices, table, tensors
from tf2xla_py.formats.files import COPY_AGAIN, Held, about, explaining_damage, require_whole
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.slices import WHOLE_AXIS, Piece

_SUFFIX = r"\.index|(?:\.data)?-\d{5}-of-\d{5}"
_BLOCK = 1 << 18
"""The bytes read at a time, which are still in the cache for their checksum."""


@dataclasses.dataclass
class _Stored:
    enum: int
    shape: Message
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    raw: Callable[[], tuple[bytes, int]] | None = None

    @property
    def dtype(self) -> np.dtype:
        return dtypes.from_enum(self.enum)


class Checkpoint:
    """The tensors under a prefix, as they are now. What is wrong with the files shows when they are read."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.files: dict[str, Held] = {}
        with contextlib.suppress(OSError):
            self.files = {suffix: Held(path) for suffix, path in files_of(prefix).items()}

    @functools.cached_property
    def _tensors(self) -> dict[str, _Stored]:
        if not self.files:
            with about(self.prefix.parent):
                files_of(self.prefix)
            raise ModelFileError(f"{self.prefix}: {_why_missing(self.prefix)}")
        if any(suffix.startswith(".") for suffix in self.files):
            return _list_v2(functools.partial(_file, self.prefix, self.files))
        return _list_v1(self._v1_shards())

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def read(self, key: str, spec: str = "") -> np.ndarray:
        """A tensor, verified, or the slice of it that a restore op's `spec` names."""
        if key not in self._tensors:
            raise misfit(self.prefix, f"it has no tensor {key!r}{suggestion(key, self)}")
        stored = self._tensors[key]
        with about(f"tensor {key!r} of {self.prefix}"):
            shape, dtype = tensors.full_shape(stored.shape), tensors.storage_type(stored.dtype)
            expected, wanted = slices.parse_spec(spec) if spec else (shape, (WHOLE_AXIS,) * len(shape))
            if expected == shape:
                held_bytes = sum(file.size for file in self.files.values()) if len(stored.pieces) > 1 else 0
                return slices.assemble(stored.pieces, shape, dtype, wanted, held_bytes)
        raise misfit(self.prefix, f"{key!r} has the shape {list(shape)}, not {list(expected)}")

    def stored(self, key: str) -> tuple[int, tuple[int, ...]]:
        """A tensor's DataType and shape."""
        return self._tensors[key].enum, tensors.full_shape(self._tensors[key].shape)

    def unread(self, key: str) -> tuple[bytes, int]:
        """The bytes of a tensor that no array can hold, such as an iterator's state, and their checksum."""
        if (read := self._tensors[key].raw) is None:
            raise UnsupportedOpError(f"Tensor {key!r} of {self.prefix} is of a type that cannot be copied")
        return read()

    def _v1_shards(self) -> Iterator[Held]:
        if "" in self.files:
            return iter([self.files[""]])
        count = int(min(self.files)[-5:])
        return (_file(self.prefix, self.files, f"-{shard:05}-of-{count:05}") for shard in range(count))


def _file(prefix: Path, files: Mapping[str, Held], suffix: str) -> Held:
    return files.get(suffix) or Held(Path(f"{prefix}{suffix}"))


def misfit(prefix: Path, cause: str) -> ModelFileError:
    return ModelFileError(
        f"{prefix}: the checkpoint does not fit the graph: {cause}. Use the one saved with this graph"
    )


def prefix_of(path: Path) -> Path:
    """The prefix of the checkpoint that a file belongs to."""
    return path.parent / re.sub(rf"(?<=.)(?i:\.meta|{_SUFFIX})$", "", path.name)


def files_of(prefix: Path) -> dict[str, Path]:
    """A checkpoint's files, by what follows the prefix in their names."""
    pattern = re.compile(rf"{re.escape(prefix.name)}((?i:{_SUFFIX})?)")
    folder = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    matches = ((pattern.fullmatch(path.name), path) for path in folder)
    return {match[1].lower(): path for match, path in matches if match and path.is_file()}


def _why_missing(prefix: Path) -> str:
    if not prefix.parent.is_dir():
        return f"the {prefix.parent.name} folder, with the weights, is missing. Copy the whole model again"
    others = ", ".join(sorted(path.stem for path in prefix.parent.glob("*.index")))
    advice = (
        f"Name one with checkpoint= (this folder has {others})" if others else "Copy the whole model again"
    )
    return f"the checkpoint is missing ({prefix.name}.index and its data files). {advice}"


def _list_v2(file_of: Callable[[str], Held]) -> dict[str, _Stored]:
    index = file_of(".index")
    with index.opened() as file, explaining_damage(file):
        values = dict(table.items(file))
        header = protos.parse("BundleHeaderProto", values.pop(b"", b""))
        entries = {key: protos.parse("BundleEntryProto", value) for key, value in values.items()}
        spans = sorted((entry.shard_id, entry.offset, entry.size) for entry in entries.values() if entry.size)
        if any(a[0] == b[0] and a[1] + a[2] > b[1] for a, b in itertools.pairwise(spans)):
            raise ModelFileError("two of its tensors overlap")
    if header.endianness:
        raise ModelFileError(f"{index.path}: it is big-endian. Save it again on a little-endian machine")

    def read(key: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        if key not in entries:
            raise ModelFileError(f"{index.path} lacks one of its slices. {COPY_AGAIN}")
        return _read_v2(shard_of(entries[key]), entries[key], dtype, shape)

    def raw(entry: Message) -> tuple[bytes, int]:
        with shard_of(entry).opened() as file, explaining_damage(file):
            _seek(file, entry)
            return file.read(entry.size), entry.crc32c

    def shard_of(entry: Message) -> Held:
        return file_of(f".data-{entry.shard_id:05}-of-{header.num_shards:05}")

    listed = {}
    for key, entry in entries.items():
        if not key.startswith(b"\0"):  # Those are the slices of other entries.
            dtype = dtypes.from_enum(entry.dtype)
            keys = {box: slices.key(key, box) for box in map(slices.extents, entry.slices)}
            keys = keys or {(WHOLE_AXIS,) * len(entry.shape.dim): key}
            pieces = [Piece(box, functools.partial(read, key, dtype)) for box, key in keys.items()]
            stored = _Stored(entry.dtype, entry.shape, pieces, functools.partial(raw, entry))
            listed[key.decode("utf-8", "surrogateescape")] = stored
    return listed


def _seek(file: BinaryIO, entry: Message) -> None:
    end, size = entry.offset + entry.size, file.seek(0, os.SEEK_END)
    if not 0 <= entry.offset <= end <= size:
        raise ModelFileError(f"it is truncated: it has {size:,} bytes, and the tensor ends at {end:,}")
    file.seek(entry.offset)


def _read_v2(shard: Held, entry: Message, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    with shard.opened() as file, explaining_damage(file):
        _seek(file, entry)
        if dtype == dtypes.STRING:
            # The lengths are summed as uint32s; their own checksum lies between them and the strings.
            data = file.read(entry.size)
            array = tensors.split_strings(data, shape, gap=4)
            lengths = [len(string) for string in array.flat]
            found = table.checksum([np.array(lengths, "<u4").tobytes(), data[-sum(lengths) - 4 :]])
        else:
            tensors.check_size(entry.size, dtype, shape)
            raw = aligned_empty((entry.size,), np.dtype(np.uint8))
            array, found = raw.view(dtype).reshape(shape), table.checksum(_fill(raw, file, entry.offset))
        if found != entry.crc32c:
            raise ModelFileError("the tensor's bytes fail their checksum")
        return array


def _fill(target: np.ndarray, file: BinaryIO, offset: int) -> Iterator[np.ndarray]:
    """Reads the file's bytes at `offset` into `target`, and yields each block once it is there."""
    file.seek(offset)
    for start in range(0, len(target), _BLOCK):
        block = target[start : start + _BLOCK]
        require_whole(file.readinto(block), len(block))  # type: ignore[attr-defined]
        yield block


def _list_v1(shards: Iterable[Held]) -> dict[str, _Stored]:
    listed: dict[str, _Stored] = {}
    for shard in shards:
        with shard.opened() as file, explaining_damage(file):
            meta = protos.parse("SavedTensorSlices", table.lookup(file, b"")).meta
        for tensor in meta.tensor:
            stored = listed.setdefault(tensor.name, _Stored(tensor.type, tensor.shape))
            for box in map(slices.extents, tensor.slice):
                read = functools.partial(_read_v1, shard, slices.key(tensor.name.encode(), box), stored.dtype)
                stored.pieces.append(Piece(box, read))
    return listed


def _read_v1(shard: Held, key: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    with shard.opened() as file, explaining_damage(file):
        values = tensors.listed_values(
            protos.parse("SavedTensorSlices", table.lookup(file, key)).data.data, dtype
        )
        if values.size != math.prod(shape):
            raise ModelFileError(f"a tensor of shape {list(shape)} cannot have {values.size} values")
        return values.reshape(shape)
