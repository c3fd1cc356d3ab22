"""Tables from vocabulary files."""

import os
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, require
from tf2xla_py.kernels.state.tables.access import fill, initializable
from tf2xla_py.registry import Static, register_op
from tf2xla_py.translator import Context, Variable

_WHOLE_LINE, _LINE_NUMBER = -2, -1


@register_op(
    "InitializeTableFromTextFile",
    "InitializeTableFromTextFileV2",
    host=True,
    limit="It reads only from the model's own folder.",
)
def initialize_from_file(
    ctx: Context,
    table_handle: Variable,
    filename: Static,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    table = initializable(ctx, table_handle)
    require(filename.ndim == 0, f"filename should be a single string, but got {list(filename.shape)}")
    separator = delimiter.encode("utf-8", "surrogateescape")
    require(len(separator) == 1, "delimiter should be only 1 char")
    columns = [(key_index, table.key_dtype), (value_index, table.value_dtype)]
    for what, (index, dtype) in zip(("Key", "Value"), columns):
        wrong = f"got {dtypes.name(dtype)}"
        require(
            index != _LINE_NUMBER or dtype == np.int64, f"{what} index for line number needs int64, {wrong}"
        )
        require(
            index != _WHOLE_LINE or dtype.kind == "i" or dtype == dtypes.STRING,
            f"{what} index for whole line needs integers or strings, {wrong}",
        )
    if table.size:
        return
    path = os.fsdecode(filename.item())
    if (read_asset := ctx.library.graph.read_asset) is None:
        raise ModelFileError(
            f"it needs the file {path!r}, but a graph in memory has no folder to read from. "
            "Save the model with that file, and use load"
        )
    try:
        lines = _lines(read_asset(path), vocab_size)
        keys, values = (_column(ctx, lines, index, dtype, separator, offset) for index, dtype in columns)
        fill(ctx, table_handle, keys, values, "line")
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error}") from None


def _lines(data: bytes, count: int) -> list[bytes]:
    lines = data.removesuffix(b"\r").replace(b"\r\n", b"\n").split(b"\n")
    if not lines[-1]:
        lines.pop()
    lines = lines if count == -1 else lines[:count]
    if not all(lines):
        raise InvalidArgumentError(f"Invalid content: empty line found at line {lines.index(b'') + 1}")
    require(count in (-1, len(lines)), f"Invalid vocab_size: expected {count} but got {len(lines)}")
    require(lines, "it has no lines")
    return lines


def _column(
    ctx: Context, lines: list[bytes], index: int, dtype: np.dtype, separator: bytes, offset: int
) -> list[Any]:
    if index == _LINE_NUMBER:
        return list(range(offset, offset + len(lines)))
    fields = lines if index == _WHOLE_LINE else _fields(lines, index, separator)
    if dtype == dtypes.STRING:
        return fields
    require(dtype.name in ("int32", "int64", "float32", "float64"), f"Data type {dtype} not supported")
    numbers = _numbers(ctx, np.array(fields, object), dtype, first_line=1)
    # Of the numbers that it reads, TensorFlow offsets only those of this type.
    return (numbers + np.int64(offset).astype(dtype) if dtype == np.int32 else numbers).tolist()


def _fields(lines: list[bytes], index: int, separator: bytes) -> list[bytes]:
    try:
        return [line.split(separator)[index] for line in lines]
    except IndexError:
        number, line = next(item for item in enumerate(lines, 1) if item[1].count(separator) < index)
        raise InvalidArgumentError(
            f"Invalid number of columns in line {number} ({line[:200]!r}): expected at least {index + 1} "
            f"got {line.count(separator) + 1}, with the delimiter {separator!r}"
        ) from None


def _numbers(ctx: Context, fields: np.ndarray, dtype: np.dtype, first_line: int) -> np.ndarray:
    """Halves the fields until it has the first that is no number."""
    try:
        return ctx.op("StringToNumber", fields, out_type=dtype)
    except InvalidArgumentError:
        if not (half := len(fields) // 2):
            message = f"Field {fields[0][:200]!r} in line {first_line} is not a valid {dtype}"
            raise InvalidArgumentError(message) from None
    parts = (fields[:half], first_line), (fields[half:], first_line + half)
    return np.concatenate([_numbers(ctx, part, dtype, line) for part, line in parts])
