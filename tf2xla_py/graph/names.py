"""Unique names, and the endings that people type for them."""

import collections
import difflib
from collections.abc import Collection, Iterable

from tf2xla_py.errors import InvalidArgumentError

_MAX_CANDIDATES = 8


class NoSuchNameError(InvalidArgumentError, KeyError):
    """Also a KeyError, so that `in` and `get` work on a mapping that raises it."""

    __str__ = Exception.__str__


class Names:
    """Hands out each name once: a repeat gets a number after it, as in TensorFlow."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: collections.Counter[str] = collections.Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def ending_in(ending: str, names: Collection[str]) -> list[str]:
    """The name itself, or else those that end in these whole parts."""
    return [ending] if ending in names else [name for name in names if name.endswith(f"/{ending}")]


def full_name(ending: str, names: Collection[str], refusal: str = "The graph has no node") -> str:
    """The one name that `ending` stands for."""
    if len(found := ending_in(ending, names)) == 1:
        return found[0]
    if found:
        raise NoSuchNameError(f"{ending!r} ends {len(found)} names. Say more of one: {_listed(found)}")
    similar = _similar(ending, names)
    raise NoSuchNameError(
        f"{refusal} {ending!r}" + (f" (did you mean {_listed(similar)}?)" if similar else "")
    )


def _similar(wanted: str, names: Collection[str]) -> list[str]:
    """Those in a scope of that name, such as a layer's, or else those that end nearly so."""
    if inside := [name for name in names if f"/{wanted}/" in f"/{name}"]:
        return inside[::-1]  # A layer's result comes last.
    endings = collections.defaultdict(list)
    for name in names:
        endings["/".join(name.split("/")[-1 - wanted.count("/") :]).lower()].append(name)
    nearest = difflib.get_close_matches(wanted.lower(), endings, n=3)
    return [name for ending in nearest for name in endings[ending]]


def _listed(names: list[str]) -> str:
    more = len(names) - _MAX_CANDIDATES
    return " or ".join(map(repr, names[:_MAX_CANDIDATES])) + f" or {more:,} more" * (more > 0)
