"""Between strings and code points."""

import itertools
import re

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.text.arrays import checked_splits, items_of, shaped_like, splits_of_rows
from tf2xla_py.kernels.text.encodings import BAD, LIMIT, encoding_named
from tf2xla_py.registry import Static, register_op

_BAD_OR_CONTROL = re.compile(f"[\0-\x1f{BAD}]")
_SURROGATE = re.compile("[\ud800-\udfff]")


@register_op("UnicodeDecode", dynamic=True, limit=LIMIT)
def unicode_decode(
    input: Static,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: np.dtype,
) -> tuple[np.ndarray, np.ndarray]:
    texts = _read(input, input_encoding, errors == "strict", replace_control_characters)
    texts = _repair(texts, errors, replacement_char)
    return splits_of_rows(texts, Tsplits), _code_points("".join(texts))


@register_op("UnicodeDecodeWithOffsets", dynamic=True, limit=LIMIT)
def unicode_decode_with_offsets(
    input: Static,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: np.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    texts = _read(input, input_encoding, errors == "strict", replace_control_characters)
    starts = np.array(encoding_named(input_encoding).starts(items_of(input)), np.int64)
    if errors == "ignore":
        starts = starts[_code_points("".join(texts)) != ord(BAD)]
    texts = _repair(texts, errors, replacement_char)
    return splits_of_rows(texts, Tsplits), _code_points("".join(texts)), starts


@register_op("UnicodeTranscode", host=True, limit=LIMIT)
def unicode_transcode(
    input: Static,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> np.ndarray:
    texts = _read(input, input_encoding, False, replace_control_characters)
    if errors == "strict":  # Unlike in decoding, this refuses control characters that are to be replaced.
        _refuse_bad(texts)
    return shaped_like(input, _write(_repair(texts, errors, replacement_char), output_encoding))


@register_op("UnicodeEncode", host=True)
def unicode_encode(
    input_values: Static, input_splits: Static, *, errors: str, output_encoding: str, replacement_char: int
) -> np.ndarray:
    require_rank(1, input_values=input_values)
    splits = checked_splits(input_splits, len(input_values), "input_splits")
    points = input_values.astype("<u4")
    points[(points > 0x10FFFF) | (points >> 11 == ord(BAD) >> 11)] = ord(BAD)
    whole = points.tobytes().decode("utf-32-le", "surrogatepass")
    texts = [whole[start:end] for start, end in itertools.pairwise(splits)]
    if errors == "strict":
        _refuse_bad(texts, "has a code point that is a surrogate, or out of range for Unicode")
    return np.array(_write(_repair(texts, errors, replacement_char), output_encoding), object)


def _read(x: np.ndarray, encoding: str, is_strict: bool, replace_control_characters: bool) -> list[str]:
    """The strings as text, with `BAD` for all that is to be replaced."""
    texts = encoding_named(encoding).read(items_of(x))
    if is_strict:
        _refuse_bad(texts)
    return [_BAD_OR_CONTROL.sub(BAD, text) for text in texts] if replace_control_characters else texts


def _refuse_bad(texts: list[str], fault: str = "has invalid formatting") -> None:
    for index, text in enumerate(texts):
        if BAD in text:
            raise InvalidArgumentError(f"item {index} {fault}")


def _repair(texts: list[str], errors: str, replacement_char: int) -> list[str]:
    require(0 <= replacement_char <= 0x10FFFF, "replacement_char must be a code point of Unicode")
    replacement = "" if errors == "ignore" else chr(replacement_char)
    return [text.replace(BAD, replacement) for text in texts]


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def _write(texts: list[str], encoding: str) -> list[bytes]:
    """The replacement may be a surrogate. ICU writes that as it is, except in UTF-8."""
    try:
        return [text.encode(encoding) for text in texts]
    except UnicodeEncodeError:
        texts = [_SURROGATE.sub("\ufffd", text) for text in texts] if encoding == "UTF-8" else texts
        return [text.encode(encoding, "surrogatepass") for text in texts]
