"""Tensors of variants, such as lists or the rows of a ragged tensor. A scalar is the variant itself."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, require
from tf2xla_py.graph import Node
from tf2xla_py.registry import Value
from tf2xla_py.registry.kernel import register_for_variants
from tf2xla_py.translator import Context
from tf2xla_py.translator.control import forms

_MOVES = """BroadcastTo ExpandDims Fill Gather GatherNd GatherV2 Pack Reshape ReverseV2 Slice Split
    SplitV Squeeze StridedSlice StridedSliceGrad Tile Transpose Unpack"""
_PLACE = np.dtype(np.int32)


class HostVariant(forms.Composite):
    """One whose size varies, so that a compiled loop or branch cannot carry it."""

    def join(self, other: Self) -> Self:
        raise DynamicShapeError("ragged and serialized tensors stay on the host")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Blank(HostVariant):
    """A variant that nothing has been put in. A gradient takes it for zeros."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ragged(HostVariant):
    splits: tuple[np.ndarray, ...]
    values: Value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Batch(forms.Composite):
    items: tuple[Value, ...]
    """In row-major order."""
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes

    def row(self, index: int) -> Value:
        size = len(self.items) // self.sizes[0]
        return tensor_of(self.items[index * size : (index + 1) * size], self.sizes[1:])

    def join(self, other: "Batch") -> "Batch":
        if self.shape != other.shape:
            raise DynamicShapeError(f"a tensor of variants has shape {self.shape} or {other.shape}")
        return Batch(tuple(map(forms.join, self.items, other.items)), self.sizes)

    def take(self, form: "Batch") -> list[Value]:
        return forms.take_each(self.items, form.items)


def items_of(tensor: Value) -> tuple[Value, ...]:
    return tensor.items if isinstance(tensor, Batch) else (tensor,)


def tensor_of(items: Iterable[Value], shape: tuple[int, ...]) -> Value:
    return Batch(tuple(items), shape) if shape else next(iter(items))


def stack(rows: list[Value], shape: tuple[int, ...]) -> Batch:
    require(all(row.shape == shape for row in rows), f"the variants must all have shape {shape}")
    return Batch(tuple(item for row in rows for item in items_of(row)), (len(rows), *shape))


def _move(
    ctx: Context, a: Value, b: Value = None, c: Value = None, d: Value = None, e: Value = None, **_: Any
) -> list[Value]:
    """Runs the op on the variants' places in a table. Where it fills in a zero, that is a blank."""
    table: list[Value] = [Blank()]

    def places(x: Value) -> np.ndarray:
        start = len(table)
        table.extend(items_of(x))
        return np.arange(start, len(table), dtype=_PLACE).reshape(x.shape)

    attrs = {
        name: _PLACE if x is dtypes.VARIANT else x for name, x in ctx.node.attrs.items() if name[0] != "_"
    }
    inputs = [places(x) if x.dtype == dtypes.VARIANT else x for x in map(ctx.dereference, ctx.inputs)]
    moved = [
        ctx.known(x, "where variants go")
        for x in ctx.run(Node(ctx.node.name, ctx.node.op, attrs=attrs), inputs)
    ]
    return [tensor_of(map(table.__getitem__, x.ravel().tolist()), x.shape) for x in moved]


for _op in _MOVES.split():
    register_for_variants(_op)(_move)
