"""The values that a symbolic size can take.

Here a size is an integer or the source of a `Size`, as comparing those records no guard.
"""

import ast
import functools
import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tf2xla_py.jaxprs.sizes import Size

Dim = int | str
Span = tuple[int, int]
"""The least and the greatest value."""

MAX_POINTS = 1 << 18
"""Up to so many combinations of the symbols' values are all tried."""
WIDE = 1 << 24
"""The same, for the values of a single symbol."""


def evaluate(size: Size | Dim, values: Mapping[str, Any], xp: Any = np) -> Any:
    """A size or a guard, for integers or for arrays of the namespace `xp`."""
    if not isinstance(size, Size | str):
        return size
    with np.errstate(all="ignore"):  # A guard rules out each division by zero.
        return eval(_compiled(str(size)), {"min": xp.minimum, "max": xp.maximum, "where": xp.where}, values)


@functools.lru_cache(1 << 14)
def _compiled(source: str) -> Any:
    return compile(without_not(source), "size", "eval")


def without_not(guard: str) -> str:
    """The same condition, in a form that arrays take."""
    return f"({guard.removeprefix('not ')}) ^ True" if guard.startswith("not ") else guard


def symbols_in(source: Dim) -> frozenset[str]:
    return frozenset(_compiled(str(source)).co_names) - {"min", "max", "where"}


class Bounds:
    """The span of each symbol, and the guards that their values pass."""

    def __init__(self, symbols: Mapping[str, Span], guards: Iterable[str] = ()) -> None:
        self.symbols, self.guards = dict(symbols), dict.fromkeys(guards)
        self.span = functools.cache(self._span)
        self._points = functools.cache(self.points)

    def dim(self, size: Any) -> Dim:
        """An integer if it has only one value."""
        low, high = self.span(dim := str(size) if isinstance(size, Size | str) else int(size))
        return low if low == high else dim

    def bound(self, size: Any) -> int:
        return max(self.span(self.dim(size))[1], 0)

    def shape(self, sizes: Iterable[Any]) -> tuple[int, ...]:
        """The shape with padding."""
        return tuple(map(self.bound, sizes))

    def are_equal(self, a: Dim, b: Dim) -> bool:
        return a == b or f"{a} == {b}" in self.guards or self.span(f"{a} - {b}") == (0, 0)

    def always(self, guard: str) -> bool:
        """Whether it is sure to hold."""
        if self.can_try_all(names := symbols_in(guard)):
            return bool(np.all(evaluate(guard, self._points(names))))
        test: Any = ast.parse(guard.removeprefix("not "), mode="eval").body
        low, high = self.span(f"({ast.unparse(test.left)}) - ({ast.unparse(test.comparators[0])})")
        form = ast.unparse(ast.Compare(ast.Name("difference"), test.ops, [ast.Constant(0)]))
        differences = low, high, min(max(low, 0), high)
        return all(evaluate(form, {"difference": x}) != guard.startswith("not ") for x in differences)

    def can_try_all(self, names: Collection[str]) -> bool:
        """Whether these symbols have few enough combinations of values."""
        count = math.prod(high - low + 1 for low, high in map(self.symbols.__getitem__, names))
        return count <= (MAX_POINTS if len(names) > 1 else WIDE)

    def points(self, names: frozenset[str]) -> dict[str, np.ndarray]:
        """Each combination of their values that passes the guards on them."""
        axes = [np.arange(low, high + 1) for low, high in map(self.symbols.__getitem__, sorted(names))]
        points = dict(zip(sorted(names), (x.ravel() for x in np.meshgrid(*axes, indexing="ij"))))
        for guard in self.guards:
            if names and symbols_in(guard) and symbols_in(guard) <= names:
                passes = evaluate(guard, points)
                points = points if passes.all() else {name: x[passes] for name, x in points.items()}
        return points

    def _span(self, dim: Dim) -> Span:
        """Exact if each value can be tried, else by interval arithmetic on the parts that can."""
        if isinstance(dim, int):
            return dim, dim
        if f"{dim} == 1" in self.guards:  # It may be broadcast.
            return 1, 1
        if self.can_try_all(names := symbols_in(dim)):
            values = np.asarray(evaluate(dim, self._points(names)))
            return (int(values.min()), int(values.max())) if values.size else (0, 0)
        if dim in self.symbols:
            return self.symbols[dim]
        tree: Any = ast.parse(dim, mode="eval").body
        if isinstance(tree, ast.Name):
            return self.span(tree.id)
        is_call = isinstance(tree, ast.Call)
        spans = [self.span(ast.unparse(x)) for x in (tree.args[-2:] if is_call else (tree.left, tree.right))]
        if is_call and tree.func.id == "where":
            return min(low for low, _ in spans), max(high for _, high in spans)
        a, b = ast.Name("a"), ast.Name("b")
        form = ast.unparse(ast.Call(tree.func, [a, b], []) if is_call else ast.BinOp(a, tree.op, b))
        if form == "a % b":
            return min(spans[1][0] + 1, 0), max(spans[1][1] - 1, 0)
        (low, high), is_division = spans[1], form == "a // b"
        seconds = [n for n in (low, high, -1, 1) if low <= n <= high and (n or not is_division)] or [1]
        corners = [eval(form, {"a": a, "b": b}) for a, b in itertools.product(spans[0], seconds)]
        return min(corners), max(corners)
