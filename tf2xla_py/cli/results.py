"""What `run` prints or writes, a few rows at a time."""

import base64
import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tf2xla_py import dtypes
from tf2xla_py.cli import terminal
from tf2xla_py.cli.arrays import STRING_FIELDS
from tf2xla_py.errors import require
from tf2xla_py.formats.files import replacing


@dataclasses.dataclass
class Result:
    shape: tuple[int, ...]
    dtype: np.dtype
    parts: Callable[[], Iterable[np.ndarray]]
    """Joined along their first axis, they are the array."""

    @classmethod
    def of(cls, value: Any) -> "Result":
        array = np.asarray(value)
        return cls(array.shape, array.dtype, lambda: [array])

    def __str__(self) -> str:
        """As NumPy prints it, which for a large one takes only its first and last rows."""
        options = np.get_printoptions()
        edge, is_large = options["edgeitems"], np.prod(self.shape) > options["threshold"]
        parts = iter(self.parts())
        shown = next(parts)
        for part in parts:
            shown = np.concatenate([shown, part])
            shown = np.delete(shown, slice(edge + 1, -edge), 0) if is_large else shown
        with np.printoptions(threshold=0 if is_large else None):
            strings: Any = {"all": terminal.quoted}
            return np.array2string(shown, formatter=strings) if self.dtype == object else str(shown)


def write(path: Path, results: Mapping[str, Result]) -> None:
    """An .npz file, unless the name asks for another. `np.savez` would take some names for its options."""
    with replacing(path) as file:
        if path.suffix.lower() == ".json":
            return _write_json(file, results)
        if path.suffix.lower() == ".npy":
            require(len(results) == 1, f"An .npy file holds one array, not {list(results)}; write an .npz")
            return _write_npy(file, *results.values())
        with zipfile.ZipFile(file, "w") as archive:
            for name, result in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_npy(member, result)


def _write_npy(file: IO[bytes], result: Result) -> None:
    """The format has no name for bfloat16 and the smaller types, whose values all fit a float32."""
    dtype = np.dtype(np.float32) if result.dtype.isbuiltin == 2 else result.dtype
    dtype = _fixed_width(result) if dtype.hasobject else dtype
    npy.write_array_header_1_0(
        file, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": result.shape}
    )
    for part in result.parts():
        items = [(string, len(string)) for string in part.flat] if dtype.names else part
        file.write(np.asarray(items, dtype).tobytes())


def _fixed_width(strings: Result) -> np.dtype:
    width, has_padding = 1, False
    for string in (string for part in strings.parts() for string in part.flat):
        width, has_padding = max(width, len(string)), has_padding or string.endswith(b"\0")
    return np.dtype(list(zip(STRING_FIELDS, [f"S{width}", "i8"])) if has_padding else f"S{width}")


def _write_json(file: IO[bytes], results: Mapping[str, Result]) -> None:
    """An object of nested lists, with a line for each row."""
    file.write(b"{")
    for position, (name, result) in enumerate(results.items()):
        file.write(b"," * bool(position) + b"\n " + _dumped(name) + b": " + b"[" * bool(result.shape))
        rows = (row for part in result.parts() for row in (_plain(part) if part.ndim else [_plain(part)]))
        for index, row in enumerate(rows):
            file.write(b"," * bool(index) + b"\n  " * bool(result.shape) + _dumped(row))
        file.write(b"\n ]" * bool(result.shape))
    file.write(b"\n}\n")


def _dumped(value: Any) -> bytes:
    return json.dumps(value, default=_text, ensure_ascii=False).encode("utf-8", "backslashreplace")


def _plain(array: np.ndarray) -> Any:
    """A complex number is a pair, and a float has the fewest digits that identify it."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if not dtypes.is_inexact(array.dtype):
        return array.tolist()
    floats = array.astype(float if array.itemsize == 8 else np.float32).astype(str).astype(float)
    items = floats.astype(object)
    items[~np.isfinite(floats)] = list(map(json.dumps, floats[~np.isfinite(floats)].tolist()))
    return items.tolist()


def _text(string: bytes) -> Any:
    try:
        return string.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(string).decode()}
