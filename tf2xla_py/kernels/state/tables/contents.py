"""What a table holds. It never changes: an update makes another table, which shares most with the first."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.registry import Opaque


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Table(Opaque):
    """Keys and values are Python's scalars. A vector is a tuple as a key, and an array as a value."""

    key_dtype: np.dtype
    value_dtype: np.dtype
    is_static: bool = False
    """Whether it is filled only once."""
    key_shape: tuple[int, ...] = ()
    value_shape: tuple[int, ...] = ()
    reserved: Mapping[Hashable, str] = dataclasses.field(default_factory=dict)
    """The keys with which a dense table marks its free buckets, and what each is called."""
    base: Mapping[Hashable, Any] = dataclasses.field(default_factory=dict)
    recent: Mapping[Hashable, Any] = dataclasses.field(default_factory=dict)
    """What has changed since `base`, with None for a removed key. An update copies only this."""
    size: int = 0

    dtype = dtypes.RESOURCE

    @functools.cached_property
    def is_searchable(self) -> bool:
        """Whether XLA can look a key up in `sorted_arrays`."""
        return (
            dtypes.is_numeric(self.key_dtype) and dtypes.is_numeric(self.value_dtype) and not self.key_shape
        )

    def keys_in(self, keys: np.ndarray) -> list[Hashable]:
        if self.key_shape:
            return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))
        return keys.ravel().tolist()

    def values_in(self, values: np.ndarray) -> list[Any]:
        if not self.value_shape:
            return values.ravel().tolist()
        return list(values.reshape(math.prod(values.shape[:-1]), *self.value_shape).copy())

    def find(self, keys: list[Hashable], defaults: Iterable[Any]) -> Iterator[Any]:
        if not self.recent:
            return map(self.base.get, keys, defaults)
        found = map(self.recent.get, keys, map(self.base.get, keys))
        return (default if x is None else x for x, default in zip(found, defaults))

    def filled(self, entries: Mapping[Hashable, Any]) -> "Table":
        return dataclasses.replace(self, base=entries, recent={}, size=len(entries))

    def updated(self, changes: Mapping[Hashable, Any]) -> "Table":
        """The changes are merged once they outnumber the root of the size, which costs least on average."""
        old = list(self.find(list(changes), itertools.repeat(None)))
        size = self.size + sum(x is None for x in old) - sum(x is None for x in changes.values())
        table = dataclasses.replace(self, recent={**self.recent, **changes}, size=size)
        return table.filled(table.entries) if len(table.recent) ** 2 > len(self.base) else table

    @functools.cached_property
    def entries(self) -> Mapping[Hashable, Any]:
        if not self.recent:
            return self.base
        merged = {**self.base, **self.recent}
        for key, value in self.recent.items():
            if value is None:
                del merged[key]
        return merged

    def as_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        keys, values = list(self.entries), list(self.entries.values())
        return (
            as_array(keys, self.key_dtype, (self.size, *self.key_shape)),
            as_array(values, self.value_dtype, (self.size, *self.value_shape)),
        )

    @functools.cached_property
    def sorted_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        keys, values = self.as_arrays()
        order = np.argsort(keys)
        return keys[order], values[order]


def as_array(items: list[Any], dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(items, dtype if dtypes.is_numeric(dtype) else object).reshape(shape)


class Entries(Mapping[Any, Any]):
    """A table as `Model.tables` shows it. Its strings are `bytes`, but a `str` will do to look one up."""

    def __init__(self, table: Table | None) -> None:
        self._table = table or Table(dtypes.UNKNOWN, dtypes.UNKNOWN)

    def __getitem__(self, key: Any) -> Any:
        wanted = key.encode("utf-8", "surrogateescape") if isinstance(key, str) else key
        if (value := next(self._table.find([wanted], [None]))) is None:
            raise KeyError(key)
        return value.copy() if isinstance(value, np.ndarray) else value

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table.entries)

    def __len__(self) -> int:
        return self._table.size

    def __repr__(self) -> str:
        first = [f"{key!r}: {self[key]!r}" for key in itertools.islice(self, 3)]
        return f"<Table of {len(self):,} {{{', '.join(first + ['...'] * (len(self) > 3))}}}>"
