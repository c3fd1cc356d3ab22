"""What an --input stands for: NumPy's files, JSON, or images."""

import base64
import contextlib
import dataclasses
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.cli import arrays, images
from tf2xla_py.cli.images import Images
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import TensorSpec
from tf2xla_py.registry.arguments import natural_dtype

UNNAMED = ""
"""Stands for the model's only input."""
NOT_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
"""JSON has no such numbers, so they are these strings, as in protobuf's JSON."""

_LOOKS_LIKE_JSON = re.compile(
    r"""\s*([\[{"']|[-+.,\d\s]+([eE][-+]?\d+)?$|(true|false|null|nan|-?inf(inity)?)\s*$)""", re.I
)


@dataclasses.dataclass
class Json:
    value: Any

    def as_array(self, name: str, spec: TensorSpec) -> np.ndarray:
        what = f"Input {name!r}"
        try:
            value = _with_floats(self.value) if dtypes.is_inexact(spec.dtype) else self.value
            return dtypes.convert(
                value, natural_dtype(value) if spec.dtype == dtypes.UNKNOWN else spec.dtype, what
            )
        except (ValueError, OverflowError, RecursionError) as error:
            raise InvalidArgumentError(f"{what} is not an array: {error}") from None


def read(arguments: Sequence[str], files: contextlib.ExitStack) -> list[tuple[str, Any]]:
    """Names with their values. The images for one name are joined. Arrays are read while `files` is open."""
    found: list[tuple[str, Any]] = []
    batches: dict[str, Images] = {}
    for name, value in (pair for argument in arguments for pair in _read(argument, files)):
        if isinstance(value, Images) and batches.setdefault(name, value) is not value:
            batches[name].paths += value.paths
        else:
            found.append((name, value))
    return found


def _read(argument: str, files: contextlib.ExitStack) -> Iterator[tuple[str, Any]]:
    name, equals, text = argument.partition("=")
    if not equals or os.path.exists(argument) or argument.lstrip()[:1] in ("[", "{"):
        name, text = UNNAMED, argument
    require(text, f"--input {argument} has no value")
    value = _value(text, files)
    if not isinstance(value, dict):
        yield name, value
    elif name:
        require(name in value or len(value) == 1, f"{text!r} has no {name!r}, but {[*value]}")
        yield name, value[name] if name in value else next(iter(value.values()))
    else:
        require(value, f"{text!r} holds no array")
        yield from [(UNNAMED, value["arr_0"])] if value.keys() == {"arr_0"} else value.items()


def _value(text: str, files: contextlib.ExitStack) -> Any:
    """One value, or a dict of several. A shell leaves the "~" in NAME=~/file alone."""
    path = Path(os.path.expanduser(text))
    if not os.path.exists(path) and _LOOKS_LIKE_JSON.match(text):
        return _json(text, repr(text[:80]))
    if os.path.isdir(path):
        return images.in_folder(path)
    file = _seekable(path, files)
    start = file.read(64)
    file.seek(0)
    if start.startswith(b"PK"):
        return arrays.read_npz(file, text)
    if images.is_image(start) and path.is_file():
        file.close()
        return Images([path])
    if path.suffix.lower() == ".json" or start.lstrip()[:1] in (b"[", b"{"):
        return _json(file.read(), repr(text))
    return arrays.read_npy(file, text)


def _seekable(path: Path, files: contextlib.ExitStack) -> BinaryIO:
    try:
        file = files.enter_context(path.open("rb"))
        return file if file.seekable() else io.BytesIO(file.read())
    except OSError as error:
        advice = (
            "" if path.suffix else ". If it is a string, use --text, or write it as JSON, in double quotes"
        )
        raise InvalidArgumentError(f"Cannot read {str(path)!r}: {error.strerror or error}{advice}") from None


def _json(text: str | bytes, what: str) -> Json | dict[str, Json]:
    try:
        value = json.loads(text, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(
            f'{what} is not JSON such as [[1, 2.5]], true or "text": {error}'
        ) from None
    return {name: Json(x) for name, x in value.items()} if isinstance(value, dict) else Json(value)


def _object(pairs: list[tuple[str, Any]]) -> Any:
    """Bytes are spelled as for TensorFlow Serving."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it has a key twice")
    is_bytes = fields.keys() == {"b64"} and isinstance(fields["b64"], str)
    return base64.b64decode(fields["b64"], validate=True) if is_bytes else fields


def _with_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return NOT_FINITE.get(value, value) if isinstance(value, str) else value
