"""Checked reads and writes, which tensor lists, tensor arrays and stacks share."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.buffers import empty
from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.core import variants
from tf2xla_py.kernels.helpers.arguments import counts_up
from tf2xla_py.kernels.state.lists.store import (
    INT32,
    Index,
    TensorList,
    as_index,
    as_value,
    common_form,
    first_rows,
    is_size,
    row,
)
from tf2xla_py.registry import Value
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, as_array, dtype_of, is_static
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.control.induction import Size
from tf2xla_py.translator.control.subscripts import span_of
from tf2xla_py.translator.values import SMALL, is_symbolic, is_traced

# Shapes and types.


def read_shape(value: np.ndarray) -> Shape:
    """An `element_shape` input, in which -1 is an unknown size or, as a scalar, an unknown rank."""
    sizes = value.tolist()
    is_valid = sizes == -1 or (value.ndim == 1 and not any(at_most(size, -2) for size in sizes))
    if not is_valid:
        raise InvalidArgumentError(f"element_shape must be -1 or a vector of sizes, got {sizes}")
    return tuple([None if size == -1 else size for size in sizes]) if value.ndim else None


def merge(*shapes: Shape) -> Shape:
    """The one shape that all of these describe."""
    merged = None
    for shape in shapes:
        if merged is None:
            merged = shape
        elif shape is not None and shape != merged:
            if len(merged) != len(shape) or not all(None in (x, y) or x == y for x, y in zip(merged, shape)):
                raise InvalidArgumentError(
                    f"the element shapes {show(merged)} and {show(shape)} are incompatible"
                )
            merged = tuple([y if x is None else x for x, y in zip(merged, shape)])
    return merged


def show(shape: Shape) -> str:
    return "<unknown>" if shape is None else f"[{','.join('?' if n is None else str(n) for n in shape)}]"


def is_defined(shape: Shape) -> bool:
    return shape is not None and None not in shape


def shape_of(element: Value) -> Shape:
    return None if element is None or isinstance(element, forms.Unused) else getattr(element, "shape", ())


def element_shapes(items: TensorList) -> list[Shape]:
    packed = [] if items.capacity == 0 else [items.layout.form]
    return list(dict.fromkeys(map(shape_of, [*packed, *items.loose.values()])))


def require_dtype(items: TensorList, dtype: np.dtype) -> None:
    if dtype != items.element_dtype:
        held = dtypes.name(items.element_dtype)
        raise InvalidArgumentError(f"the elements are {held}, not {dtypes.name(dtype)}")


def require_element(items: TensorList, element: Value) -> None:
    if element.dtype is not items.element_dtype:
        require_dtype(items, dtype_of(element))
    if items.element_shape is not None:
        merge(items.element_shape, shape_of(element))


def unwritten(items: TensorList, *shapes: Shape) -> Value:
    """What an element that was never written reads as."""
    shape = merge(items.element_shape, *shapes)
    require(
        is_defined(shape), f"there is no written element to take the rest of the shape {show(shape)} from"
    )
    if items.element_dtype == dtypes.VARIANT:
        blanks = np.full(cast(tuple[int, ...], shape), variants.Blank())
        return variants.tensor_of(blanks.flat, blanks.shape)
    if not _holds_arrays(items):
        raise UnsupportedOpError(f"an unwritten {dtypes.name(items.element_dtype)} element cannot be read")
    return forms.zeros(shape or (), items.element_dtype)


def check_written(
    ctx: Context, items: TensorList, shape: Shape, indices: Value = None, each: bool = False
) -> None:
    """Unless the shape is declared, TensorFlow reads only if one, or `each`, of these elements is written."""
    if is_defined(shape := merge(items.element_shape, shape)):
        return
    if indices is None:
        is_sure = not each and bool(items.loose)
    else:
        is_sure = is_plain(indices) and all(map(items.loose.__contains__, indices.ravel().tolist()))
    if is_sure or items.is_full():
        return
    mask = items.mask()
    if indices is None:
        found = first_rows(mask, known_length(ctx, items)) if each else mask
    elif is_plain(indices) and not is_traced(mask):
        found = np.take(np.asarray(mask), indices, mode="clip")
    else:
        found = jnp.take(as_array(mask), as_array(indices), mode="clip")
    cause = "an element is unwritten, and nothing gives" if each else "there is no written element to give"
    ctx.check(found.all() if each else found.any(), f"{cause} the rest of the shape {show(shape)}")


def _holds_arrays(items: TensorList) -> bool:
    return dtypes.is_numeric(items.element_dtype) or items.element_dtype == dtypes.STRING


def _require_arrays(items: TensorList) -> None:
    if any(shape and any(size is None for size in shape) for shape in element_shapes(items)):
        raise DynamicShapeError("the sizes of the elements depend on data")
    if not _holds_arrays(items):
        raise UnsupportedOpError(
            f"tensors of {dtypes.name(items.element_dtype)} elements are not implemented"
        )


# Indices.


def read_index(ctx: Context, index: Value) -> Index:
    if type(index) is np.ndarray and not index.ndim:
        return index.item()
    if (index := ctx.dereference(index)).ndim:
        raise InvalidArgumentError(f"index must be a scalar, got shape {index.shape}")
    return as_index(index)


def length(ctx: Context, items: TensorList) -> Value:
    ctx.promise(value := as_value(items.length), 0, items.bound)
    return value


def known_length(ctx: Context, items: TensorList) -> Size:
    return ctx.known(as_value(items.length), "the length of the list").item()


def check_index(ctx: Context, items: TensorList, index: Index) -> None:
    if type(index) is type(items.length) is int and 0 <= index < items.length:
        return
    span = span_of(ctx, as_value(index))
    if span and is_size(items.length) and at_most(0, span[0]) and at_most(span[1] + 1, items.length):
        return
    what, count = index if is_size(index) else "an index", items.length if is_size(items.length) else "fewer"
    message = f"{'index ' * is_size(index)}{what} is out of range for a list of {count} elements"
    is_outside = is_size(index) and (at_most(index, -1) or at_most(items.bound, index))
    require(not is_outside and items.bound != 0, message)
    index, length = ctx.array(as_value(index)), ctx.array(as_value(items.length))
    ctx.check((index >= 0) & (index < length), message)


def with_room_for(ctx: Context, items: TensorList, index: Index) -> TensorList:
    """The list, made longer if `index` is past its end."""
    if (span := (index, index) if type(index) is int else span_of(ctx, as_value(index))) is None:
        raise forms.UnsizedError("a list grows to hold an index that depends on data")
    if not at_most(0, span[0]):
        is_valid = index >= 0 if type(index) is int else ctx.array(as_value(index)) >= 0
        ctx.check(is_valid, f"an index must not be negative, but goes down to {span[0]}")
    if is_size(items.length) and at_most(span[1] + 1, items.length):
        return items
    if is_size(items.length) and is_size(index):
        return items.resized(max_dim(items.length, index + 1))
    if items.is_stack or is_size(items.length):
        items = items.resized(known_length(ctx, items))
    if items.layout.form is not None:  # Spare rows are about to fall within the length.
        items = items.packed().but(written=items.mask())
    length = lax.max(ctx.array(as_value(items.length)), ctx.array(as_value(index + 1)))
    return items.but(length=length, bound=max_dim(items.bound, span[1] + 1))


# One element.


def push(ctx: Context, items: TensorList, element: Value) -> TensorList:
    require_element(items, element)
    if not at_most(items.max_length, -1) and not at_most(items.bound + 1, items.max_length):
        ctx.check(
            _is_less(items.length, items.max_length), f"the list is full, at {items.max_length} elements"
        )
    return items.push(element)


def pop(ctx: Context, items: TensorList, shape: Shape) -> tuple[TensorList, Value]:
    ctx.check(items.bound != 0 and _is_less(0, items.length), "there is no element to pop: the list is empty")
    check_written(ctx, items, shape, as_value(items.length - 1), each=True)
    shorter, element = items.pop()
    return shorter, unwritten(items, shape) if element is None else element


def _is_less(a: Index, b: Index) -> Any:
    if is_size(a) and is_size(b) and (at_most(a + 1, b) or at_most(b, a)):
        return at_most(a + 1, b)
    return as_array(as_value(a)) < as_array(as_value(b))


# Many elements.


def stack(ctx: Context, items: TensorList, shape: Shape) -> Value:
    length = items.length if type(items.length) is int else known_length(ctx, items)
    if type(length) is int and (items.loose or not length or not dtypes.is_numeric(items.element_dtype)):
        limits.enforce("max_bytes", length * 8, "The size in bytes of a list's index")
        if (stacked := _stack_on_host(items, range(length), shape)) is not None:
            return stacked
        return gather(ctx, items.but(length=length), np.arange(length, dtype=INT32), shape)
    return first_rows(_column(items, shape), length)


def gather(ctx: Context, items: TensorList, indices: Value, shape: Shape) -> Value:
    require(indices.ndim == 1, f"indices must be a vector, got shape {indices.shape}")
    if items.element_dtype == dtypes.VARIANT:
        return _gather_variants(ctx, items, ctx.known(indices, "indices"), shape)
    if is_plain(indices) and (stacked := _stack_on_host(items, indices.tolist(), shape)) is not None:
        return stacked
    _require_arrays(items)
    if indices.shape == (0,):
        return forms.zeros(
            (0, *unwritten(items, shape, *element_shapes(items)[:1]).shape), items.element_dtype
        )
    _check_indices(ctx, items, indices)
    if not is_plain(indices) or type(items.capacity) is not int:
        return jnp.take(as_array(_column(items, shape)), ctx.array(indices), axis=0, mode="clip")
    wanted = indices.tolist()
    loose = {index: items.loose[index] for index in wanted if index in items.loose}
    if all(index in loose or index >= items.capacity for index in wanted):
        items = TensorList(items.element_dtype, items.element_shape, items.length, items.bound)
    items = items.but(loose=loose)
    shape = merge(shape, *element_shapes(items))
    is_sparse = len(wanted) > len(loose) + SMALL
    if (items.capacity or is_sparse) and any(map(is_traced, jax.tree.leaves(items))):
        column = as_array(_column(items, shape))
        return first_rows(column, len(wanted)) if counts_up(indices) else column[indices]
    if not loose and counts_up(indices) and len(wanted) <= items.capacity and items.columns:
        return first_rows(items.columns[0], len(wanted))
    blank = unwritten(items, shape)
    if not loose and not items.capacity:
        return forms.zeros((len(wanted), *blank.shape), items.element_dtype)
    return joined("stack", [blank if (x := items.get(index)) is None else x for index in wanted])


def _stack_on_host(items: TensorList, indices: Sequence[int], shape: Shape) -> np.ndarray | None:
    """None unless each element is loose, and a plain array."""
    elements: list[Any] = list(map(items.loose.get, indices))
    if set(map(type, elements)) != {np.ndarray} or any(map(is_symbolic, elements)):
        return None
    merge(shape, *dict.fromkeys([x.shape for x in elements]))
    stacked = empty((len(elements), *elements[0].shape), elements[0].dtype)
    np.concatenate(elements, None, stacked.ravel())
    return stacked


def _gather_variants(ctx: Context, items: TensorList, indices: np.ndarray, shape: Shape) -> Value:
    if indices.size:
        _check_indices(ctx, items, indices)
    blank = unwritten(items, shape, *element_shapes(items)[:1])
    return variants.stack([items.get(index) or blank for index in indices.tolist()], blank.shape)


def check_scatter(ctx: Context, items: TensorList, indices: Value, tensor: Value) -> None:
    require(indices.ndim == 1, f"indices must be a vector, got shape {indices.shape}")
    require(
        tensor.shape[:1] == indices.shape,
        f"the tensor must have a row for each of the {indices.shape[0]} indices, got shape {tensor.shape}",
    )
    require_element(items, forms.Hole(tensor.shape[1:], dtype_of(tensor)))
    if indices.shape != (0,):
        _check_indices(ctx, items, indices)


def scatter(ctx: Context, items: TensorList, indices: Value, tensor: Value) -> TensorList:
    """The caller has made the list long enough, if it may grow."""
    check_scatter(ctx, items, indices, tensor)
    if indices.shape == (0,):
        return items
    if is_plain(indices) and is_size(items.length) and len(indices) == items.length and counts_up(indices):
        return items.of_rows(tensor)
    if is_plain(indices) and (len(indices) <= SMALL or not is_traced(tensor)):
        rows = {index: row(tensor, position) for position, index in enumerate(indices.tolist())}
        return items.but(loose={**items.loose, **rows})
    items = items.packed(common_form([items, items.of_rows(tensor)]))
    return items.with_rows(indices, as_array(items.columns[0]).at[ctx.array(indices)].set(ctx.array(tensor)))


def concat(ctx: Context, items: TensorList, shape: Shape, leading: Sequence[int] = ()) -> tuple[Value, Value]:
    """The elements one after the other, and their lengths. `leading` has those of the unwritten ones."""
    _require_arrays(items)
    length, shapes = known_length(ctx, items), element_shapes(items)
    known = [x for x in (shape, items.element_shape, *shapes) if x is not None]
    require(all(known), "scalars cannot be concatenated")
    rest = merge(*(x[1:] for x in known))
    require(is_defined(rest), f"there is no written element to take the rest of the shape {show(rest)} from")
    assert rest is not None
    firsts = {x[0] for x in known if x[0] is not None}
    if length == 0:
        return forms.zeros((0, *rest), items.element_dtype), np.zeros(0, np.int64)
    first = firsts.pop() if len(firsts) == 1 else None
    if first is not None and (items.is_full() or all(size == first for size in leading)):
        stacked = stack(ctx, items, (first, *rest))
        lengths = (
            np.full(length, first, np.int64)
            if type(length * first) is int
            else jnp.full(length, first, np.int64)
        )
        return (stacked if is_traced(stacked) else np.asarray(stacked)).reshape(
            length * first, *rest
        ), lengths
    mask = items.mask()
    mask = ctx.known(mask, "which elements are written") if is_traced(mask) else np.asarray(mask)
    elements = [items.get(index) if mask[index] else None for index in range(length)]
    for index, element in enumerate(elements):
        if element is None:
            size = leading[index] if index < len(leading) else first
            require(
                size is not None and size >= 0, f"element {index} is unwritten, and nothing gives its length"
            )
            elements[index] = forms.zeros((size, *rest), items.element_dtype)
    return joined("concatenate", elements), np.array([len(x) for x in elements], np.int64)  # type: ignore[arg-type]


def split(tensor: Value, lengths: np.ndarray) -> list[Value]:
    require(tensor.ndim > 0, "a scalar cannot be split")
    sizes = lengths.tolist()
    if lengths.ndim != 1 or min(sizes, default=0) < 0 or sum(sizes) != tensor.shape[0]:
        raise InvalidArgumentError(f"lengths must be sizes that add up to {tensor.shape[0]}, got {sizes}")
    tensor = tensor if is_traced(tensor) else np.asarray(tensor)
    return [tensor[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]


def joined(how: str, arrays: Sequence[Value]) -> Value:
    if any(is_traced(x) or is_symbolic(x) for x in arrays):
        return getattr(jnp, how)(list(map(as_array, arrays)))
    return getattr(np, how)(list(map(np.asarray, arrays)))


def _column(items: TensorList, shape: Shape) -> Value:
    """All the elements as the first rows of one array."""
    _require_arrays(items)
    form = forms.open_form(common_form([items]))
    if shape_of(form) is None:
        form = forms.hole(unwritten(items, shape))
    merge(shape, form.shape)
    return items.packed(form).columns[0]


def _check_indices(ctx: Context, items: TensorList, indices: Value) -> None:
    if is_plain(indices):
        for index in {min(listed := indices.ravel().tolist()), max(listed)}:
            check_index(ctx, items, index)
    else:
        indices, count = ctx.array(indices), items.length if is_size(items.length) else "fewer"
        is_inside = items.bound != 0 and (indices >= 0) & (indices < ctx.array(as_value(items.length)))
        ctx.check(is_inside, f"an index is out of range for a list of {count} elements")


def is_plain(indices: Value) -> bool:
    return is_static(indices) and not is_symbolic(indices)
