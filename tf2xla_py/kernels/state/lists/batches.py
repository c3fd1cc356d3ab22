"""Tensors of lists."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.state.lists import access
from tf2xla_py.kernels.state.lists.store import TensorList, row
from tf2xla_py.registry import MaybeStatic, Value, register_op
from tf2xla_py.registry.kernel import register_for_variants
from tf2xla_py.translator import Context
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.values import describe


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Batch(forms.Composite):
    """Its rows are lists, or batches in turn."""

    rows: tuple[Value, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.rows[0].shape

    def join(self, other: "Batch") -> "Batch":
        require(self.shape == other.shape, f"a tensor of lists has shape {self.shape} or {other.shape}")
        return Batch(tuple(map(forms.join, self.rows, other.rows)))

    def take(self, form: "Batch") -> list[Value]:
        return forms.take_each(self.rows, form.rows)


@register_for_variants("Pack")
def pack(values: list[Value], *, axis: int) -> Batch:
    _require_first(axis)
    shapes = [x.shape for x in values]
    require(len(set(shapes)) == 1, f"the values must have one shape, got {shapes}")
    return Batch(tuple(values))


@register_for_variants("Unpack")
def unpack(value: Batch, *, num: int, axis: int) -> list[Value]:
    _require_first(axis)
    require(num == len(value.rows), f"num is {num}, but the value has shape {value.shape}")
    return list(value.rows)


def _require_first(axis: int) -> None:
    if axis != 0:
        raise UnsupportedOpError(f"lists are packed along axis 0 only, got axis={axis}")


@register_op("TensorListPushBackBatch")
def push_back_batch(ctx: Context, input_handles: Batch, tensor: MaybeStatic) -> Batch:
    shape = input_handles.shape
    require(shape == tensor.shape[:1], f"lists of shape {shape} cannot take the rows of {describe(tensor)}")
    return Batch(tuple(access.push(ctx, x, row(tensor, i)) for i, x in enumerate(input_handles.rows)))


@register_op("TensorListConcatLists")
def concat_lists(ctx: Context, input_a: Value, input_b: Value, *, element_dtype: np.dtype) -> Value:
    def concat(first: TensorList, second: TensorList) -> TensorList:
        access.require_dtype(first, element_dtype)
        access.require_dtype(second, element_dtype)
        shapes = [access.show(x.element_shape) for x in (first, second)]
        require(first.element_shape == second.element_shape, f"the lists' element shapes differ: {shapes}")
        start, count = access.known_length(ctx, first), access.known_length(ctx, second)
        both = first.but(length=start).resized(start + count)
        added = {start + index: x for index in range(count) if (x := second.get(index)) is not None}
        return both.but(loose={**both.loose, **added})

    require(input_a.shape == input_b.shape, f"the lists' shapes differ: {input_a.shape} and {input_b.shape}")
    return _pairwise(concat, input_a, input_b)


def _pairwise(function: Callable[[TensorList, TensorList], Value], a: Value, b: Value) -> Value:
    if isinstance(a, Batch):
        return Batch(tuple(_pairwise(function, x, y) for x, y in zip(a.rows, b.rows)))
    require(
        isinstance(a, TensorList) and isinstance(b, TensorList),
        f"{describe(a)} and {describe(b)} must be lists",
    )
    return function(a, b)
