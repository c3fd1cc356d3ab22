"""Checkpoints: V2 (an index and raw data shards) and V1 (tables of TensorProtos)."""

import dataclasses
import functools
import itertools
import math
import os
import re
from pathlib import Path

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import ModelFileError, suggestion
from tf2xla_py.formats import protos, slices, table, tensors
from tf2xla_py.formats.files import COPY_AGAIN, about, explaining_damage, opened
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.slices import WHOLE_AXIS, Piece


@dataclasses.dataclass
class _Stored:
    dtype: np.dtype
    shape: Message
    pieces: list[Piece] = dataclasses.field(default_factory=list)


class Checkpoint:
    """The tensors under a prefix. Opening reads only their list."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        with about(prefix.parent):
            self._files = files_of(prefix)
        index = Path(f"{prefix}.index")
        if not self._files:
            raise ModelFileError(f"{prefix}: {_why_missing(prefix)}")
        if index in self._files or any(".data-" in path.suffix for path in self._files):
            self._tensors = _list_v2(index)
        else:
            self._tensors = _list_v1(prefix, self._files)

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def read(self, key: str, spec: str = "") -> np.ndarray:
        """A tensor, verified, or the slice of it that a restore op's `spec` names."""
        if key not in self._tensors:
            raise misfit(self.prefix, f"it has no tensor {key!r}{suggestion(key, self._tensors)}")
        stored = self._tensors[key]
        with about(f"tensor {key!r} of {self.prefix}"):
            shape, dtype = tensors.full_shape(stored.shape), tensors.storage_type(stored.dtype)
            expected, wanted = slices.parse_spec(spec) if spec else (shape, (WHOLE_AXIS,) * len(shape))
            if expected == shape:
                held_bytes = sum(path.stat().st_size for path in self._files) if len(stored.pieces) > 1 else 0
                return slices.assemble(stored.pieces, shape, dtype, wanted, held_bytes)
        raise misfit(self.prefix, f"{key!r} has the shape {list(shape)}, not {list(expected)}")


def misfit(prefix: Path, cause: str) -> ModelFileError:
    return ModelFileError(
        f"{prefix}: the checkpoint does not fit the graph: {cause}. Use the one saved with this graph"
    )


def prefix_of(path: Path) -> Path:
    """The prefix of the checkpoint that a file belongs to."""
    return path.parent / re.sub(r"(?i)(?<=.)(\.meta|\.index|(\.data)?-\d{5}-of-\d{5})$", "", path.name)


def files_of(prefix: Path) -> list[Path]:
    pattern = re.compile(re.escape(prefix.name) + r"(\.index|(\.data)?-\d{5}-of-\d{5})?")
    folder = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    return sorted(path for path in folder if pattern.fullmatch(path.name) and path.is_file())


def _why_missing(prefix: Path) -> str:
    if not prefix.parent.is_dir():
        return f"the {prefix.parent.name} folder, with the weights, is missing. Copy the whole model again"
    others = sorted(path.stem for path in prefix.parent.glob("*.index"))
    return (
        f"there is no checkpoint ({prefix.name}.index and its data files). Copy the whole model again, "
        f"or name another with checkpoint={f'; this folder has {others}' if others else ''}"
    )


def _list_v2(index: Path) -> dict[str, _Stored]:
    with opened(index) as file, explaining_damage(file):
        values = dict(table.items(file))
        header = protos.parse("BundleHeaderProto", values.pop(b"", b""))
        entries = {key: protos.parse("BundleEntryProto", value) for key, value in values.items()}
        spans = sorted((entry.shard_id, entry.offset, entry.size) for entry in entries.values() if entry.size)
        if any(a[0] == b[0] and a[1] + a[2] > b[1] for a, b in itertools.pairwise(spans)):
            raise ModelFileError("two of its tensors overlap")
    if header.endianness:
        raise ModelFileError(f"{index}: it is big-endian. Save it again on a little-endian machine")

    def read(key: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        if key not in entries:
            raise ModelFileError(f"{index} lacks one of its slices. {COPY_AGAIN}")
        shard = index.with_suffix(f".data-{entries[key].shard_id:05}-of-{header.num_shards:05}")
        return _read_v2(shard, entries[key], dtype, shape)

    listed = {}
    for key, entry in entries.items():
        if not key.startswith(b"\0"):  # Those are the slices of other entries.
            dtype = dtypes.from_enum(entry.dtype)
            keys = {box: slices.key(key, box) for box in map(slices.extents, entry.slices)}
            keys = keys or {(WHOLE_AXIS,) * len(entry.shape.dim): key}
            pieces = [Piece(box, functools.partial(read, key, dtype)) for box, key in keys.items()]
            listed[key.decode("utf-8", "surrogateescape")] = _Stored(dtype, entry.shape, pieces)
    return listed


def _read_v2(shard: Path, entry: Message, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    with opened(shard) as file, explaining_damage(file):
        end, size = entry.offset + entry.size, file.seek(0, os.SEEK_END)
        if not 0 <= entry.offset <= end <= size:
            raise ModelFileError(f"it is truncated: it has {size:,} bytes, and the tensor ends at {end:,}")
        file.seek(entry.offset)
        if dtype == dtypes.STRING:
            # The lengths are summed as uint32s; their own checksum lies between them and the strings.
            data = file.read(entry.size)
            array = tensors.split_strings(data, shape, gap=4)
            lengths = [len(string) for string in array.flat]
            found = table.checksum(np.array(lengths, "<u4").tobytes(), data[-sum(lengths) - 4 :])
        else:
            tensors.check_size(entry.size, dtype, shape)
            raw = slices.aligned_empty((entry.size,), np.dtype(np.uint8))
            file.readinto(raw)  # type: ignore[attr-defined]
            array, found = raw.view(dtype).reshape(shape), table.checksum(raw)
        if found != entry.crc32c:
            raise ModelFileError("the tensor's bytes fail their checksum")
        return array


def _list_v1(prefix: Path, files: list[Path]) -> dict[str, _Stored]:
    if prefix not in files:
        count = int(files[0].name[-5:])
        files = [Path(f"{prefix}-{shard:05}-of-{count:05}") for shard in range(count)]
    listed: dict[str, _Stored] = {}
    for path in [prefix] if prefix in files else files:
        with opened(path) as file, explaining_damage(file):
            meta = protos.parse("SavedTensorSlices", table.lookup(file, b"")).meta
        for tensor in meta.tensor:
            stored = listed.setdefault(tensor.name, _Stored(dtypes.from_enum(tensor.type), tensor.shape))
            for box in map(slices.extents, tensor.slice):
                read = functools.partial(_read_v1, path, slices.key(tensor.name.encode(), box), stored.dtype)
                stored.pieces.append(Piece(box, read))
    return listed


def _read_v1(path: Path, key: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    with opened(path) as file, explaining_damage(file):
        values = tensors.listed_values(
            protos.parse("SavedTensorSlices", table.lookup(file, key)).data.data, dtype
        )
        if values.size != math.prod(shape):
            raise ModelFileError(f"a tensor of shape {list(shape)} cannot have {values.size} values")
        return values.reshape(shape)
