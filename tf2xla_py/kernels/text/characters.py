"""The length, the case and the margins of strings."""

from collections.abc import Callable

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.text.arrays import map_items
from tf2xla_py.registry import Static, register_op

_TRAIL_BYTES = bytes(range(0x80, 0xC0))
_CASE_LIMIT = "In UTF-8, the case of a letter is that of Python's version of Unicode."


@register_op("StringLength", host=True)
def string_length(input: Static, *, unit: str) -> np.ndarray:
    return map_items(len if unit == "BYTE" else _count_characters, input, np.int32)


def _count_characters(item: bytes) -> int:
    return len(item.translate(None, _TRAIL_BYTES))


@register_op("StringStrip", host=True)
def string_strip(input: Static) -> np.ndarray:
    return map_items(bytes.strip, input)


@register_op("StringLower", host=True, limit=_CASE_LIMIT)
def string_lower(input: Static, *, encoding: str) -> np.ndarray:
    return _change_case(input, str.lower) if _is_unicode(encoding) else map_items(bytes.lower, input)


@register_op("StringUpper", host=True, limit=_CASE_LIMIT)
def string_upper(input: Static, *, encoding: str) -> np.ndarray:
    return _change_case(input, str.upper) if _is_unicode(encoding) else map_items(bytes.upper, input)


def _is_unicode(encoding: str) -> bool:
    require(encoding in ("", "utf-8"), f"encoding must be 'utf-8', or empty for ASCII, got {encoding!r}")
    return bool(encoding)


def _change_case(x: np.ndarray, change: Callable[[str], str]) -> np.ndarray:
    """TensorFlow hands ICU a C string, which ends at a NUL."""
    return map_items(lambda item: change(item.partition(b"\0")[0].decode(errors="replace")).encode(), x)
