"""Bounds on a subscript that is made from the counters of loops.

TensorFlow cuts `x[i : i + k]` short at the array's end, so only bounds on `i` can show that it has one size.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tf2xla_py.registry import MaybeStatic
from tf2xla_py.translator import Context, is_static
from tf2xla_py.translator.context import CURRENT
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.control.induction import OPERATIONS, Affine, Definition, Size, affine
from tf2xla_py.translator.origins import Step


class Subscript(NamedTuple):
    value: Any
    constant: Size
    factors: Mapping[int, int]
    """By the id of the counter."""
    span: tuple[Size, Size]
    """Its least and its greatest value."""

    @classmethod
    def of(cls, vector: MaybeStatic, index: int) -> "Subscript | None":
        ctx = CURRENT.get()
        pieces = ctx.origins.pieces(vector)
        return None if any(piece.ndim for piece in pieces) else _parse(ctx, pieces[index])

    def stays_within(self, low: Size, high: Size) -> bool:
        return at_most(low, self.span[0]) and at_most(self.span[1], high)


def span_of(ctx: Context, index: MaybeStatic) -> tuple[Size, Size] | None:
    """The least and the greatest value of a scalar, if it is made of counters and constants."""
    return subscript.span if (subscript := _parse(ctx, index)) else None


def _parse(ctx: Context, index: MaybeStatic) -> Subscript | None:
    def define(value: MaybeStatic) -> Definition:
        if is_static(value):
            return Affine(value.item(), {}) if value.size == 1 else None
        if id(value) in ctx.counters:
            return Affine.of(id(value))
        step = ctx.origins.of(value)
        return (
            (OPERATIONS[step.op], step.inputs) if isinstance(step, Step) and step.op in OPERATIONS else None
        )

    if (form := affine(index, define)) is None:
        return None
    least = most = form.constant
    for counter, factor in form.factors.items():
        low, high = ctx.counters[counter][1][:: 1 if factor > 0 else -1]
        least, most = least + factor * low, most + factor * high
    return Subscript(index.item() if is_static(index) else index, *form, (least, most))
