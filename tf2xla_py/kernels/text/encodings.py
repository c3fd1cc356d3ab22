"""Reads bytes as characters, with the tables and the error recovery of ICU, which TensorFlow uses."""

import codecs
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError

BAD = "\ud800"
"""Stands for a malformed sequence. No encoding can hold a lone surrogate."""

LIMIT = (
    "Reads UTF-8, UTF-16, UTF-32, ASCII, Shift-JIS, EUC-KR, KOI8-R, "
    "and the common encodings of the ISO 8859 and Windows-125x families."
)


@dataclasses.dataclass(frozen=True)
class Encoding:
    codec: str
    pattern: bytes = rb"."
    """Matches one character, or as much as ICU skips where there is none."""
    differences: Mapping[bytes, str] = dataclasses.field(default_factory=dict)
    """Where ICU's table is not Python's."""

    @functools.cached_property
    def sequences(self) -> re.Pattern[bytes]:
        return re.compile(self.pattern, re.DOTALL)

    def decode(self, item: bytes) -> str:
        if not self.differences:
            try:
                return item.decode(self.codec)
            except UnicodeDecodeError:
                pass
        return "".join(map(self._character, self.sequences.findall(item)))

    def _character(self, sequence: bytes) -> str:
        try:
            return self.differences.get(sequence) or sequence.decode(self.codec)
        except UnicodeDecodeError:
            return BAD

    def read(self, items: Sequence[bytes]) -> list[str]:
        return list(map(self.decode, items))

    def starts(self, items: Sequence[bytes]) -> list[int]:
        """For each character of each item, the offset of its first byte."""
        return [match.start() for item in items for match in self.sequences.finditer(item)]


class MarkedEncoding(NamedTuple):
    """One whose byte order a leading mark may give."""

    big: Encoding
    little: Encoding

    def read(self, items: Sequence[bytes]) -> list[str]:
        return [text for text, _, _ in self._walk(items)]

    def starts(self, items: Sequence[bytes]) -> list[int]:
        """The mark counts as part of the first character."""
        found = []
        for item, (text, encoding, skipped) in zip(items, self._walk(items)):
            found += [0][: len(text)] + [skipped + start for start in encoding.starts([item[skipped:]])[1:]]
        return found

    def _walk(self, items: Sequence[bytes]) -> Iterator[tuple[str, Encoding, int]]:
        """TensorFlow has one converter for the batch. That keeps an order until ICU happens to reset it."""
        marks = {"\ufeff".encode(encoding.codec): encoding for encoding in self}
        size, kept = len(next(iter(marks))), None
        for item in items:
            encoding = kept or marks.get(item[:size], self.big)
            skipped = size if not kept and item[:size] in marks else 0
            text = encoding.decode(item[skipped:]) or "\uffff" * bool(skipped)
            yield text, encoding, skipped
            is_one_unit = len(text) <= 1 and text <= "\uffff"
            kept = None if text.endswith(BAD) or (is_one_unit and not kept) else encoding


_UTF8 = Encoding(
    "utf-8",
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{0,2}|.",
)
_UTF16 = MarkedEncoding(
    Encoding("utf-16-be", rb"[\xd8-\xdb].(?:[\xdc-\xdf].|.\Z)|..?"),
    Encoding("utf-16-le", rb".[\xd8-\xdb](?:.[\xdc-\xdf]|.\Z)|..?"),
)
_UTF32 = MarkedEncoding(Encoding("utf-32-be", rb".{1,4}"), Encoding("utf-32-le", rb".{1,4}"))
_SHIFT_JIS = Encoding(
    "cp932",
    rb"[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]|.",
    {b"\x1a": "\x1c", b"\x1c": "\x7f", b"\x7f": "\x1a"} | {bytes([x]): BAD for x in b"\x80\xa0\xfd\xfe\xff"},
)
_PRIVATE_ROWS = {0xC9: 0xE000, 0xFE: 0xE05E}
_EUC_KR = Encoding(
    "euc-kr",
    rb"[\xa1-\xfe][\xa0-\xff]|.",
    {bytes([x]): chr(x) for x in range(0x80, 0xA0) if x not in (0x8E, 0x8F)}
    | {bytes([row, 0xA1 + i]): chr(first + i) for row, first in _PRIVATE_ROWS.items() for i in range(94)}
    | {b"\xa2\xe6": BAD, b"\xa2\xe7": BAD, b"\xa4\xd4": "\u3164"},
)


def _windows(number: int) -> Encoding:
    """ICU reads the gaps of a code page as control characters."""
    codec = f"cp{number}"
    gaps = {bytes([x]): chr(x) for x in range(0x80, 0xA0) if not bytes([x]).decode(codec, "ignore")}
    return Encoding(codec, differences=gaps | ({b"\xaa": "\xaa"} if number == 1253 else {}))


_BY_NAME: dict[str, Encoding | MarkedEncoding] = {
    "utf8": _UTF8,
    **dict(zip(["utf16", "utf16be", "utf16le"], [_UTF16, *_UTF16])),
    **dict(zip(["utf32", "utf32be", "utf32le"], [_UTF32, *_UTF32])),
    **dict.fromkeys(["ascii", "usascii"], Encoding("ascii")),
    **dict.fromkeys(["shiftjis", "sjis", "cp932", "windows31j"], _SHIFT_JIS),
    "euckr": _EUC_KR,
    "koi8r": Encoding("koi8-r"),
    "latin1": Encoding("latin-1"),
    **{f"iso8859{part}": Encoding(f"iso8859-{part}") for part in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13, 14, 15)},
}


@functools.lru_cache(64)
def encoding_named(name: str) -> Encoding | MarkedEncoding:
    key = re.sub("[^a-z0-9]", "", name.lower())
    if key in _BY_NAME:
        return _BY_NAME[key]
    if page := re.fullmatch("(?:windows|cp)(125[0-8])", key):
        return _windows(int(page[1]))
    with contextlib.suppress(LookupError, ValueError):
        codecs.lookup(name)
        raise UnsupportedOpError(f"input_encoding={name!r} is not implemented")
    raise InvalidArgumentError(f"could not create a converter for input_encoding {name!r}")
