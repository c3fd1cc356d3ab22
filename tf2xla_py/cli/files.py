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


def read_array(path: str) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            array = npy.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path!r}: {error.strerror or error}") from None
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise InvalidArgumentError(f"{path!r} is not an .npy file of numbers: {error}") from None
    require(array.dtype.kind not in "VMm", f"{path!r} is not an .npy file of numbers: it holds {array.dtype}")
    return array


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
    is_foreign = array.dtype.isbuiltin == 2
    npy.write_array(file, np.asarray(array, np.float32 if is_foreign else None), allow_pickle=False)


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
