"""DecodeCSV. Python's `csv` takes text, not bytes, and forgives what TensorFlow refuses."""

import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.text.arrays import as_bytes, items_of, map_or_refuse
from tf2xla_py.kernels.text.numbers import string_to_number
from tf2xla_py.registry import Static, register_op


class _Dialect:
    def __init__(self, delimiter: bytes, has_quotes: bool, selected: tuple[int, ...]) -> None:
        require(len(delimiter) == 1, "field_delim must be one byte")
        is_ascending = all(a < b for a, b in itertools.pairwise([-1, *selected]))
        require(is_ascending, "select_cols must be non-negative and strictly increasing")
        self.delimiter, self.selected = delimiter, selected
        end, special = re.escape(delimiter), b'\r\n"' if has_quotes else b"\r\n"
        self.special = re.compile(b"[%s]" % special)
        quoted = rb'"((?:[^"]++|"")*+)"' if has_quotes else rb"((?!))"
        self.field = re.compile(
            rb"(?:%s|(?![%s])([^%s%s]*+))(?:%s|\Z)" % (quoted, special, special, end, end)
        )

    def split(self, record: bytes) -> list[bytes]:
        fields = (
            self._scan(record) if self.special.search(record) or not record else record.split(self.delimiter)
        )
        return [fields[i] for i in self.selected if i < len(fields)] if self.selected else fields

    def _scan(self, record: bytes) -> list[bytes]:
        """Line breaks are skipped before a field. What follows the last selected column is not read."""
        fields: list[bytes] = []
        position, most = 0, self.selected[-1] + 1 if self.selected else None
        while position < len(record) and len(fields) != most:
            if record[position] in b"\r\n":
                position += 1
            elif match := self.field.match(record, position):
                fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
                position = match.end()
            elif record[position] == ord('"'):
                raise ValueError(
                    "a quoted field must double its quotes, and end before a delimiter or the end"
                )
            else:
                raise ValueError("Unquoted fields cannot have quotes/CRLFs inside")
        return fields + [b""] * record.endswith(self.delimiter)


_dialect = functools.lru_cache(256)(_Dialect)


@register_op("DecodeCSV", host=True)
def decode_csv(
    records: Static,
    record_defaults: list[Static],
    *,
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: Sequence[int],
) -> list[np.ndarray]:
    count, absent = len(record_defaults), {b"", as_bytes(na_value)}
    require(len(select_cols) in (0, count), "select_cols must have an entry for each of record_defaults")
    dialect = _dialect(as_bytes(field_delim), use_quote_delim, tuple(select_cols))
    rows = map_or_refuse(dialect.split, items_of(records))
    if set(map(len, rows)) - {count}:
        index = next(i for i, row in enumerate(rows) if len(row) != count)
        raise InvalidArgumentError(f"item {index}: Expect {count} fields but have {len(rows[index])}")
    results = []
    for fields, default in zip(list(zip(*rows)) or [()] * count, record_defaults):
        try:
            results.append(_column(fields, default, absent).reshape(records.shape))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"field {len(results)}, {error}") from None
    return results


def _column(fields: Sequence[bytes], default: np.ndarray, absent: set[bytes]) -> np.ndarray:
    require(
        default.ndim <= 1 and default.size <= 1, "the default must be a scalar, or a vector of at most one"
    )
    values = np.fromiter(fields, object, len(fields))
    gaps = [] if absent.isdisjoint(fields) else [i for i, field in enumerate(fields) if field in absent]
    if gaps:
        require(default.size, f"item {gaps[0]}: it is required but missing")
        values[gaps] = b"0"
    if not default.dtype.hasobject:
        values = string_to_number(values, out_type=default.dtype)
    if gaps:
        values[gaps] = default
    return values
