"""What every file that the command reads or writes goes through, other than the model's."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tf2xla_py.errors import InvalidArgumentError, require

_SUFFIXES = {"run": (".json", ".npz", ".npy"), "report": (".html", ".htm")}
_NOT_TEXT = re.compile(r"\.(csv|gz|html|jax|json|mlirbc|np[yz]|onnx|pb|pdf|png|svg|zip)")


@contextlib.contextmanager
def reading(path: str | Path) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {str(path)!r}: {error.strerror or error}") from None


def read_strings(kind: str, argument: str) -> list[bytes]:
    """What a --text, a --bytes or a --lines stands for."""
    if kind == "text":
        return [os.fsencode(argument)]
    with reading(argument) as file:
        return [file.read()] if kind == "bytes" else [x.removesuffix(b"\n").removesuffix(b"\r") for x in file]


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
