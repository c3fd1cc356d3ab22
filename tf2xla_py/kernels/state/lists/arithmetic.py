"""AddN and ZerosLike. Gradient graphs apply them to variants too."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.core.optionals import Optional
from tf2xla_py.kernels.core.variants import Batch, Blank, Ragged
from tf2xla_py.kernels.cwise.arithmetic import accumulate_n
from tf2xla_py.kernels.state.lists import access
from tf2xla_py.kernels.state.lists.store import Layout, TensorList, common_form, map_rows, row
from tf2xla_py.registry import Opaque, Value, register_op
from tf2xla_py.registry.kernel import register_for_variants
from tf2xla_py.translator import Context, as_array, dtype_of, is_static
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.values import describe, is_symbolic, is_traced

register_op("AddN")(accumulate_n)


@register_for_variants("AddN")
def add_n(inputs: list[Value]) -> Value:
    return functools.reduce(add, inputs)


def add(a: Value, b: Value) -> Value:
    """The sum of two arrays or variants. An unwritten element adds nothing."""
    if a is None or isinstance(a, Blank):
        return a if b is None else b
    if b is None or isinstance(b, Blank):
        return a
    if isinstance(a, Ragged) and isinstance(b, Ragged):
        return Ragged(a.splits, add(a.values, b.values))
    if isinstance(a, TensorList) and isinstance(b, TensorList):
        return _add_lists(a, b)
    if isinstance(a, Optional) and isinstance(b, Optional):
        is_known = is_static(a.has_value) and is_static(b.has_value)
        require(not is_known or a.has_value == b.has_value, "only one of two optionals has a value to add")
        values = tuple(map(add, a.values, b.values)) or a.values or b.values
        return Optional(a.has_value, values)
    is_addable = forms.is_array(a) and forms.is_array(b) and describe(a) == describe(b)
    require(is_addable, f"{describe(a)} and {describe(b)} cannot be added")
    if any(is_traced(x) or is_symbolic(x) for x in (a, b)):
        return as_array(a) + as_array(b)
    return np.asarray(np.add(np.asarray(a), np.asarray(b)))


def scatter_add(ctx: Context, items: TensorList, indices: Value, tensor: Value) -> TensorList:
    """Like `access.scatter`, but adds to what is there."""
    access.check_scatter(ctx, items, indices, tensor)
    if access.is_plain(indices) and (items.loose or not is_traced(tensor) or not len(indices)):
        for position, index in enumerate(indices.tolist()):
            items = items.set(index, add(items.get(index), row(tensor, position)))
        return items
    items = items.packed(common_form([items, items.of_rows(tensor)]))
    return items.with_rows(indices, as_array(items.columns[0]).at[ctx.array(indices)].add(ctx.array(tensor)))


def _add_lists(a: TensorList, b: TensorList) -> TensorList:
    require(a.element_dtype == b.element_dtype, "lists of different types cannot be added")
    a = a.but(element_shape=access.merge(a.element_shape, b.element_shape))
    if type(a.length) is int and type(b.length) is int:
        require(a.length == b.length, f"lists of {a.length} and {b.length} elements cannot be added")
        if a.capacity == 0 or b.capacity == 0:
            packed, other = (a, b) if b.capacity == 0 else (b, a)
            sums = {index: add(packed.get(index), x) for index, x in other.loose.items()}
            return packed.but(element_shape=a.element_shape, loose={**packed.loose, **sums})
        if not any(map(is_traced, jax.tree.leaves((a, b)))):
            sums = {index: add(a.get(index), b.get(index)) for index in range(a.length)}
            loose = {index: x for index, x in sums.items() if x is not None}
            return TensorList(a.element_dtype, a.element_shape, a.length, loose=loose)
    if (form := common_form([a, b])) is None:
        return a
    capacity = a.join(b).capacity
    written = None if a.is_full() or b.is_full() else a.mask(capacity) | b.mask(capacity)
    return _map_packed(add, a.packed(form, capacity), b.packed(form, capacity)).but(written=written)


@register_op("ZerosLike", shape_only=True)
def zeros_like(ctx: Context, x: Value) -> Value:
    return zeros_of(ctx.dereference(x))


def zeros_of(x: Value, prefix: tuple[int, ...] = ()) -> Value:
    """Zeros for each array in `x`, with the `prefix` before its shape."""
    if isinstance(x, Blank):
        return x
    if isinstance(x, Batch):
        return Batch(tuple(map(zeros_of, x.items)), x.shape)
    if isinstance(x, Ragged):
        return Ragged(x.splits, zeros_of(x.values))
    if isinstance(x, Optional):
        return Optional(x.has_value, tuple(map(zeros_of, x.values)))
    if isinstance(x, TensorList):
        x = x.but(loose={index: zeros_of(element, prefix) for index, element in x.loose.items()})
        if (form := x.layout.form) is None:
            return x
        if isinstance(form, Opaque):
            return _map_packed(zeros_of, x)
        zeros = forms.zeros((x.capacity, *prefix, *form.shape), x.element_dtype)
        return x.but(layout=Layout(forms.Hole(zeros.shape[1:], x.element_dtype)), columns=(zeros,))
    if isinstance(x, Opaque):
        raise UnsupportedOpError(f"there are no zeros like {describe(x)}")
    return forms.zeros((*prefix, *x.shape), dtype_of(x))


def _map_packed(function: Callable[..., Value], *lists: TensorList) -> TensorList:
    layouts = []

    def apply(*elements: Value) -> list[Value]:
        result = function(*elements)
        layouts.append(Layout(forms.form_of(result)))
        return forms.take(result, layouts[0].form)

    columns = tuple(map_rows(apply, *lists))
    return lists[0].but(layout=layouts[0], columns=columns)
