"""Bounds on a subscript that is made from the counters of loops.

TensorFlow cuts `x[i : i + k]` short at the array's end, so only bounds on `i` can show that it has one size.
"""

import dataclasses
from typing import Any

from tf2xla_py.registry import MaybeStatic
from tf2xla_py.translator import Context, is_static
from tf2xla_py.translator.context import CURRENT
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.origins import Step


@dataclasses.dataclass
class Subscript:
    """A constant plus multiples of counters."""

    value: Any
    constant: Any
    factors: dict[int, int]
    """By the id of the counter, and never zero."""

    @classmethod
    def of(cls, vector: MaybeStatic, index: int) -> "Subscript | None":
        ctx = CURRENT.get()
        pieces = ctx.origins.pieces(vector)
        return None if any(piece.ndim for piece in pieces) else _parse(ctx, pieces[index])

    def span(self) -> tuple[Any, Any]:
        """Its least and its greatest value."""
        least = most = self.constant
        for counter, factor in self.factors.items():
            first, last = CURRENT.get().counters[counter][1]
            least += factor * (first if factor > 0 else last)
            most += factor * (last if factor > 0 else first)
        return least, most

    def stays_within(self, low: Any, high: Any) -> bool:
        least, most = self.span()
        return at_most(low, least) and at_most(most, high)


def span_of(ctx: Context, index: MaybeStatic) -> tuple[Any, Any] | None:
    """The least and the greatest value of a scalar, if it is made of counters and constants."""
    return subscript.span() if (subscript := _parse(ctx, index)) else None


def _parse(ctx: Context, value: MaybeStatic, depth: int = 6) -> Subscript | None:
    if is_static(value):
        return Subscript(value.item(), value.item(), {}) if value.size == 1 else None
    if id(value) in ctx.counters:
        return Subscript(value, 0, {id(value): 1})
    step = ctx.origins.of(value)
    if not (depth and isinstance(step, Step) and step.op in ("Add", "AddV2", "Sub", "Mul")):
        return None
    left, right = (_parse(ctx, x, depth - 1) for x in step.inputs)
    if left is None or right is None:
        return None
    if step.op != "Mul":
        return _weighted_sum(value, (1, left), (-1 if step.op == "Sub" else 1, right))
    scale, term = (right, left) if left.factors else (left, right)
    is_linear = not scale.factors and isinstance(scale.constant, int)
    return _weighted_sum(value, (scale.constant, term)) if is_linear else None


def _weighted_sum(value: MaybeStatic, *terms: tuple[int, Subscript]) -> Subscript:
    counters = {counter for _, term in terms for counter in term.factors}
    factors = {c: sum(weight * term.factors.get(c, 0) for weight, term in terms) for c in counters}
    constant = sum(weight * term.constant for weight, term in terms)
    return Subscript(value, constant, {counter: factor for counter, factor in factors.items() if factor})
