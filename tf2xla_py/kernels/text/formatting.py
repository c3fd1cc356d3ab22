"""Numbers and whole tensors as text."""

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import require
from tf2xla_py.jaxprs.denormals import keeping_denormals
from tf2xla_py.kernels.text.arrays import as_bytes, map_items
from tf2xla_py.registry import Static, register_op

_MAX_WIDTH = 1_000_000
_NEEDS_ESCAPE = re.compile(rb"""[\0-\x1f\x7f"'\\]""")
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}


@register_op("AsString", host=True, limit="No variants.")
def as_string(
    input: Static, *, T: np.dtype, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> np.ndarray:
    write = _writer(T, precision, scientific, shortest, width, fill)
    limits.enforce("max_bytes", input.size * max(width, precision), "The size in bytes of padded strings")
    if input.dtype.kind == "i" and input.size > 32 and (top := input.view(f"u{input.itemsize}").max()) < 32:
        return map_items(write, np.arange(top + 1))[input]  # As for a classifier's labels.
    with keeping_denormals() if input.dtype.kind in "fcV" else contextlib.nullcontext():
        return map_items(write, input)


@functools.lru_cache(256)
def _writer(
    dtype: np.dtype, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Callable[[Any], bytes]:
    """As C's `printf`. In spite of its name, `fill` is a flag of that."""
    if dtype != dtypes.STRING and not dtypes.is_inexact(dtype):
        require(not (scientific or shortest), f"scientific and shortest are not for {dtypes.name(dtype)}")
        require(precision < 0, f"precision is not for {dtypes.name(dtype)}")
    require(fill in ("", " ", "+", "-", "0", "#"), f"fill must be empty or one of ' +-0#', got {fill!r}")
    require(not (scientific and shortest), "scientific and shortest exclude each other")
    require(width <= _MAX_WIDTH, f"width must be at most {_MAX_WIDTH}, got {width}")
    if dtype == np.bool_:
        return (b"false", b"true").__getitem__
    flag = "" if dtype.kind == "u" and fill in " +" else fill
    size = str(width) if width > 0 else ""
    start = f"%{flag}{size}.{precision}" if precision >= 0 else f"%{flag}{size}"
    if dtype == dtypes.STRING:
        return f"{start}s".encode().__mod__ if size else bytes
    if not dtypes.is_inexact(dtype):
        return f"{start}d".encode().__mod__
    finite = (start + ("g" if shortest else "e" if scientific else "f")).encode()
    padded = f"%{'-' * (flag == '-')}{size}s".encode()

    def write(x: float) -> bytes:
        """Python drops the sign of a NaN, and pads with zeros what is no number."""
        if math.isfinite(x):
            return finite % x
        sign = "-" if math.copysign(1, x) < 0 else flag if flag in " +" else ""
        return padded % f"{sign}{abs(x)}".encode()

    return (lambda z: b"(%s,%s)" % (write(z.real), write(z.imag))) if dtype.kind == "c" else write


@register_op("StringFormat", host=True)
def string_format(inputs: list[Static], *, template: str, placeholder: str, summarize: int) -> np.ndarray:
    text = as_bytes(template)
    pieces = text.split(as_bytes(placeholder)) if placeholder else [bytes([x]) for x in text] or [b""]
    require(
        len(pieces) == len(inputs) + 1,
        f"the template has {len(pieces) - 1} placeholders for {len(inputs)} inputs",
    )
    with keeping_denormals():
        shown = [_summary(x, min(summarize, x.size) if summarize >= 0 else x.size) for x in inputs]
    return np.array(b"".join(map(bytes.__add__, pieces, [*shown, b""])), object)


def _summary(x: np.ndarray, count: int) -> bytes:
    """The first and the last `count` entries along each axis, in nested brackets."""
    if x.dtype.kind == "c":
        marks = b" ".join([b"?"] * count) + b"..." * (count < x.size)
        return b"[%s]" % marks if x.ndim else marks
    if x.dtype == np.bool_ and not count:
        return b""
    return _nested(x, count, 1) if x.ndim or count else b"..."


def _nested(x: np.ndarray, count: int, depth: int) -> bytes:
    if not x.ndim:
        return _element(x)
    size, spacing = len(x), b"\n" * (x.ndim - 1) + b" " * (depth if x.ndim > 1 else 1)
    ends = range(min(count, size)), range(max(count, size - count), size)
    first, last = ([_nested(x[index, ...], count, depth + 1) for index in end] for end in ends)
    return b"[%s]" % spacing.join([spacing.join(first), *[b"..."] * (size > 2 * count), *last])


def _element(x: np.ndarray) -> bytes:
    value = x.item()
    if isinstance(value, bytes):
        return b'"%s"' % _NEEDS_ESCAPE.sub(lambda m: _ESCAPES.get(m[0]) or b"\\%03o" % ord(m[0]), value)
    if not dtypes.is_inexact(x.dtype):
        return b"%d" % value
    # The fewer digits, if they read back as the same number.
    dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
    digits = (15, 17) if dtype == np.float64 else (6, 9)
    short, long = (_writer(dtype, count, False, True, -1, "")(value) for count in digits)
    return short if dtype.type(short) == value else long
