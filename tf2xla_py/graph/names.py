"""Unique names."""

import collections
from collections.abc import Iterable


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
