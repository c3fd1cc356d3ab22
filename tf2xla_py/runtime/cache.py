"""A cache of bounded size, which threads may share."""

import random
import threading
from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")

_LOCK = threading.Lock()
_CHANCE = random.Random(0)


class Cache(dict[Hashable, T]):
    """Evicts at random. Evicting the oldest would miss every time on a cycle that is one entry too long."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def put(self, key: Hashable, entry: T) -> T:
        """Returns the entry that is kept, which is another thread's if that came first."""
        with _LOCK:
            if len(self) >= self.capacity and key not in self:
                del self[_CHANCE.choice(list(self))]
            return self.setdefault(key, entry)
