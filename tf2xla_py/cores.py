"""The cores that this process may use. In a container these are often a few of the machine's."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any


def count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map` on a thread for each, for a function that releases the GIL."""
    return list(_pool(os.getpid()).map(function, items))


@functools.cache
def _pool(process: int) -> concurrent.futures.Executor:
    """A fork leaves the threads behind."""
    return concurrent.futures.ThreadPoolExecutor(count())
