"""Regular expressions, by RE2: it has TensorFlow's syntax, and no pattern makes it backtrack."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.helpers.arguments import scalar
from tf2xla_py.kernels.text.arrays import as_bytes, map_items
from tf2xla_py.registry import Static, register_op

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_ASCII_CLASS = re.compile(rb"\[(?!\^)([ -Z^-~]|\[(?!:)|\\[ -/:-@\[-`{-~]|(?<!-)\[:[a-z]+:\])+\]")
"""A set of characters that is sure to match one byte at a time."""


@register_op("RegexFullMatch", host=True)
def regex_full_match(input: Static, pattern: Static) -> np.ndarray:
    return map_items(_compile(scalar(pattern, "pattern")).matches, input, bool)


@register_op("StaticRegexFullMatch", host=True)
def static_regex_full_match(input: Static, *, pattern: str) -> np.ndarray:
    return map_items(_compile(as_bytes(pattern)).matches, input, bool)


@register_op("RegexReplace", host=True)
def regex_replace(input: Static, pattern: Static, rewrite: Static, *, replace_global: bool) -> np.ndarray:
    return map_items(_replacer(scalar(pattern, "pattern"), scalar(rewrite, "rewrite"), replace_global), input)


@register_op("StaticRegexReplace", host=True)
def static_regex_replace(input: Static, *, pattern: str, rewrite: str, replace_global: bool) -> np.ndarray:
    return map_items(_replacer(as_bytes(pattern), as_bytes(rewrite), replace_global), input)


class _Pattern:
    """Calls the binding of RE2 itself. The layer over it that imitates `re` triples the time of a match."""

    def __init__(self, pattern: bytes) -> None:
        from re2._re2 import RE2

        options = RE2.Options()
        options.log_errors = False
        self._compiled = compiled = RE2(pattern, options)
        if not compiled.ok():
            reason = compiled.error().decode(errors="replace")
            raise InvalidArgumentError(f"invalid pattern {pattern!r}: {reason}")
        self.group_count = compiled.NumberOfCapturingGroups()
        self.search = functools.partial(compiled.Match, RE2.Anchor.UNANCHORED)
        """From a string, a start and an end to the span of each group, which is (-1, -1) if it has none."""
        self._match_whole = functools.partial(compiled.Match, RE2.Anchor.ANCHOR_BOTH)

    def matches(self, item: bytes) -> bool:
        return self._match_whole(item, 0, len(item))[0][0] == 0


_compile = functools.lru_cache(128)(_Pattern)


@functools.lru_cache(128)
def _replacer(pattern: bytes, rewrite: bytes, is_global: bool) -> Callable[[bytes], bytes]:
    compiled = _compile(pattern)
    parts, is_whole = _parse_rewrite(rewrite)
    last_group = max((int(x) for x in _ESCAPE.findall(rewrite) if x.isdigit()), default=0)
    if last_group > compiled.group_count or not (is_whole or is_global):
        return bytes  # RE2 reports a failure, which TensorFlow takes for no match.
    if is_global and parts == [] and _ASCII_CLASS.fullmatch(pattern):  # As Keras strips punctuation.
        dropped = bytes(byte for byte in range(128) if compiled.matches(bytes([byte])))
        return operator.methodcaller("translate", None, dropped)
    search = compiled.search

    def replace(item: bytes) -> bytes:
        pieces: list[bytes] = []
        copied, position, size = 0, 0, len(item)
        while position <= size and (spans := search(item, position, size))[0][0] >= 0:
            start, end = spans[0]
            if pieces and end == copied:  # An empty match cannot follow another match at once.
                position += _character_length(item, position)
                continue
            pieces.append(item[copied:start])
            for part in parts:
                pieces.append(part if isinstance(part, bytes) else item[spans[part][0] : spans[part][1]])
            copied = position = end
            if not is_global:
                break
        return b"".join(pieces) + item[copied:] if pieces else item

    return replace


def _parse_rewrite(rewrite: bytes) -> tuple[list[Any], bool]:
    """Literal text and the numbers of groups, up to the first bad escape, and whether there is none."""
    parts: list[Any] = []
    for index, piece in enumerate(_ESCAPE.split(rewrite)):
        is_escape = index % 2
        if is_escape and not piece.isdigit() and piece != b"\\":
            return parts, False
        if piece:
            parts.append(int(piece) if is_escape and piece.isdigit() else piece)
    return parts, True


def _character_length(item: bytes, position: int) -> int:
    """A byte that starts no valid character counts as one. To RE2, surrogates are valid."""
    lead = item[position] if position < len(item) else 0
    length = 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)
    try:
        item[position : position + length].decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return 1
    return length
