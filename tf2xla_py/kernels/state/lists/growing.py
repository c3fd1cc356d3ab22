"""Mappings that never change, yet grow in constant time, so that a host loop fills a list in linear time."""

from collections.abc import Iterator, Mapping
from typing import Any

_QUICK_TO_COPY = 64


class _Prefix(Mapping[int, Any]):
    """The first entries of a log, which it shares with the mappings that were made from it."""

    __slots__ = ("count", "log", "places")

    def __init__(self, log: list[tuple[int, Any]], places: dict[int, int], count: int) -> None:
        self.log, self.places, self.count = log, places, count

    def __contains__(self, key: Any) -> bool:
        return self.places.get(key, self.count) < self.count

    def __getitem__(self, key: int) -> Any:
        if key not in self:
            raise KeyError(key)
        return self.log[self.places[key]][1]

    def get(self, key: int, default: Any = None) -> Any:
        return self.log[place][1] if (place := self.places.get(key, self.count)) < self.count else default

    def __iter__(self) -> Iterator[int]:
        return (key for key, _ in self.log[: self.count])

    def __len__(self) -> int:
        return self.count


def with_entry(entries: Mapping[int, Any], key: int, value: Any) -> Mapping[int, Any]:
    """`{**entries, key: value}`."""
    if type(entries) is _Prefix and len(entries.log) == entries.count and key not in entries.places:
        entries.log.append(entry := (key, value))
        if entries.log[entries.count] is entry:  # Another thread may have come first.
            entries.places[key] = entries.count
            return _Prefix(entries.log, entries.places, entries.count + 1)
    copy = {**entries, key: value}
    if len(copy) < _QUICK_TO_COPY or key in entries:
        return copy
    return _Prefix(list(copy.items()), dict(zip(copy, range(len(copy)))), len(copy))
