"""The files that the command reads and writes, other than the model's."""

import contextlib
import io
import os
import re
import secrets
import shutil
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tf2xla_py.errors import InvalidArgumentError, require

_SUFFIXES = {"run": (".npz", ".npy"), "report": (".html", ".htm")}
_NOT_TEXT = re.compile(r"\.(csv|gz|html|jax|json|mlirbc|np[yz]|onnx|pb|pdf|png|svg|zip)")
_STRING_FIELDS = "bytes", "length"
"""NumPy drops the NULs that end a string. An array that has any is saved as records of these."""


def read_array(path: str) -> np.ndarray:
    refusal = f"{path!r} is not an .npy file of numbers or strings"
    with _reading(path) as file:
        try:
            array = npy.read_array(file, allow_pickle=False)
        except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise InvalidArgumentError(f"{refusal}: {error}") from None
    if array.dtype.names == _STRING_FIELDS and [array.dtype[i].kind for i in (0, 1)] == ["S", "i"]:
        strings, lengths = (array[field] for field in _STRING_FIELDS)
        fits = (np.char.str_len(strings) <= lengths) & (lengths <= strings.itemsize)
        require(fits.all(), f"{refusal}: its lengths are not those of its strings")
        padded = [string.ljust(length, b"\0") for string, length in array.ravel().tolist()]
        return np.array(padded, object).reshape(array.shape)
    require(array.dtype.kind not in "VMm", f"{refusal}: it holds {array.dtype}")
    return array


def read_strings(kind: str, argument: str) -> list[bytes]:
    """What a --text, a --bytes or a --lines stands for."""
    if kind == "text":
        return [os.fsencode(argument)]
    with _reading(argument) as file:
        return [file.read()] if kind == "bytes" else [x.removesuffix(b"\n").removesuffix(b"\r") for x in file]


@contextlib.contextmanager
def _reading(path: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path!r}: {error.strerror or error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An .npz file, or an .npy if the name asks for it. `np.savez` would take some names for its options."""
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            require(len(arrays) == 1, f"An .npy file holds one array, not {list(arrays)}; write an .npz")
            return _write_array(file, *arrays.values())
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, array)


def _write_array(file: IO[bytes], array: Any) -> None:
    """The format has no name for bfloat16 and the smaller types, whose values all fit a float32."""
    if array.dtype == object:
        array = _fixed_width(array)
    is_foreign = array.dtype.isbuiltin == 2
    npy.write_array(file, np.asarray(array, np.float32 if is_foreign else None), allow_pickle=False)


def _fixed_width(strings: np.ndarray) -> np.ndarray:
    padded = strings.astype(bytes)
    if not any(string.endswith(b"\0") for string in strings.flat):
        return padded
    lengths = np.array(list(map(len, strings.flat)), np.int64).reshape(strings.shape)
    return np.rec.fromarrays([padded, lengths], list(zip(_STRING_FIELDS, [padded.dtype, lengths.dtype])))


def check_format(path: Path, command: str) -> None:
    """Refuses a name that promises another format. One with no suffix, such as a pipe's, promises none."""
    suffix = path.suffix.lower()
    if command in _SUFFIXES:
        advice = f"the name must end in {' or '.join(_SUFFIXES[command])}"
        require(suffix in ("", *_SUFFIXES[command]), f"Cannot write {str(path)!r}: {advice}")
    elif command != "export":  # Its flag has checked the name.
        require(
            not _NOT_TEXT.fullmatch(suffix),
            f"Cannot write {str(path)!r}: {command} writes plain text, as for a .txt",
        )


def check_writable(path: Path) -> None:
    """Refuses before the work what would fail after it."""
    target = Path(os.path.realpath(path))
    require(not path.is_dir(), f"Cannot write {str(path)!r}: it is a folder")
    if not path.exists():
        require(
            target.parent.is_dir(), f"Cannot write {str(path)!r}: there is no folder {str(target.parent)!r}"
        )
    is_allowed = os.access(path if path.exists() else target.parent, os.W_OK)
    require(is_allowed, f"Cannot write {str(path)!r}: permission denied")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. A device or a pipe gets the bytes then."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tf2xla-{secrets.token_hex(8)}")
    try:
        if path.exists() and not path.is_file():
            yield (buffer := io.BytesIO())
            path.write_bytes(buffer.getbuffer())
            return
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot write {str(path)!r}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
