"""Induction variables: the integers of a loop that are a constant plus multiples of its counters.

They are wanted before the body is traced, while it is and afterwards, so nodes, traced values and jaxprs
each give `affine` a view of themselves.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

Size = Any
"""An int, or a symbolic dimension."""

OPERATIONS = {"Add": "add", "AddV2": "add", "Sub": "sub", "Mul": "mul"}
"""The primitive for each op."""
_MAX_DEPTH = 100


class Counter(NamedTuple):
    start: Size
    stride: int

    def span(self, steps: Size) -> tuple[Size, Size]:
        """The least and the greatest value that the body sees."""
        last = self.start + (steps - 1) * self.stride
        return (self.start, last) if self.stride >= 0 else (last, self.start)


class Affine(NamedTuple):
    constant: Size
    factors: Mapping[Any, int]
    """By variable, and never zero."""

    @classmethod
    def of(cls, variable: Hashable) -> "Affine":
        return cls(0, {variable: 1})

    def plus(self, weight: int, other: "Affine") -> "Affine":
        sums = {**self.factors, **{x: self.factors.get(x, 0) + weight * n for x, n in other.factors.items()}}
        return Affine(self.constant + weight * other.constant, {x: n for x, n in sums.items() if n})

    def stride(self, variable: Hashable) -> Size | None:
        """What it adds to the variable, if it does nothing else."""
        return self.constant if self.factors == {variable: 1} else None


Definition = Affine | tuple[str, Sequence[Any]] | None
"""A constant or a variable, a primitive's name and its operands, or None for anything else."""


def affine(value: Any, define: Callable[[Any], Definition]) -> Affine | None:
    found: dict[int, Affine | None] = {}

    def visit(value: Any, depth: int) -> Affine | None:
        if id(value) not in found:
            how = define(value) if depth else None
            if not (how is None or isinstance(how, Affine)):
                how = _combine(how[0], *(visit(operand, depth - 1) for operand in how[1]))
            found[id(value)] = how
        return found[id(value)]

    return visit(value, _MAX_DEPTH)


def _combine(operation: str, left: Affine | None, right: Affine | None) -> Affine | None:
    if left is None or right is None:
        return None
    if operation != "mul":
        return left.plus(-1 if operation == "sub" else 1, right)
    scale, term = (right, left) if left.factors else (left, right)
    is_linear = not scale.factors and isinstance(scale.constant, int)
    return Affine(0, {}).plus(scale.constant, term) if is_linear else None
