"""Depth-first order without recursion, since graphs are deeper than Python's stack."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from tf2xla_py.errors import ModelFileError

T = TypeVar("T", bound=Hashable)


def postorder(
    roots: Iterable[T],
    needs: Callable[[T], Iterable[T]],
    cycle: str | None = None,
    label: Callable[[T], str] = repr,
) -> list[T]:
    """The roots and all that they need, each after its needs. A `cycle` message makes cycles an error."""
    done: dict[T, None] = {}
    for root in roots:
        if root in done:
            continue
        path = {root: iter(needs(root))}
        while path:
            item = next(reversed(path))
            for need in path[item]:
                if need in path and cycle:
                    members = list(path)[list(path).index(need) :]
                    raise ModelFileError(f"{cycle}: {' <- '.join(map(label, [*members[:8], need]))}")
                if need not in done and need not in path:
                    path[need] = iter(needs(need))
                    break
            else:
                done[path.popitem()[0]] = None
    return list(done)
