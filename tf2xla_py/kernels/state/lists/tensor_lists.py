"""TF2's lists, which are values."""

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.state.lists import access
from tf2xla_py.kernels.state.lists.access import merge, read_index, read_shape, require_dtype
from tf2xla_py.kernels.state.lists.store import TensorList, as_value
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, StaticInts, Value, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, dtype_of, is_static, static_ints
from tf2xla_py.translator.control.counting import at_most, if_known
from tf2xla_py.translator.control.forms import Hole


@register_op("EmptyTensorList")
def empty(
    ctx: Context, element_shape: Static, max_num_elements: StaticInt, *, element_dtype: np.dtype
) -> TensorList:
    return TensorList(element_dtype, read_shape(element_shape), max_length=max_num_elements)


@register_op("TensorListReserve")
def reserve(
    ctx: Context, element_shape: Static, num_elements: StaticInt, *, element_dtype: np.dtype
) -> TensorList:
    require(not at_most(num_elements, -1), f"num_elements must not be negative, got {num_elements}")
    return TensorList(element_dtype, read_shape(element_shape), num_elements)


@register_op("TensorListFromTensor")
def from_tensor(ctx: Context, tensor: Value, element_shape: Static) -> TensorList:
    require((tensor := ctx.dereference(tensor)).shape, "tensor must be at least a vector, got a scalar")
    items = TensorList(dtype_of(tensor), read_shape(element_shape))
    access.require_element(items, Hole(tensor.shape[1:], dtype_of(tensor)))
    return items.of_rows(tensor)


@register_op("TensorListSplit")
def split(ctx: Context, tensor: MaybeStatic, element_shape: Static, lengths: Static) -> TensorList:
    elements, shape = access.split(tensor, lengths), read_shape(element_shape)
    require(shape != (), "element_shape must be at least of rank 1")
    merge(shape and (None, *shape[1:]), (None, *tensor.shape[1:]))
    return TensorList(dtype_of(tensor), shape, len(elements), loose=dict(enumerate(elements)))


@register_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    ctx: Context, tensor: Value, indices: Static, element_shape: Static, num_elements: StaticInt = -1
) -> TensorList:
    tensor = ctx.dereference(tensor)
    require(not at_most(num_elements, -2), f"num_elements must be at least -1, got {num_elements}")
    length = int(indices.max(initial=-1)) + 1 if num_elements == -1 else num_elements
    return access.scatter(
        ctx, TensorList(dtype_of(tensor), read_shape(element_shape), length), indices, tensor
    )


@register_op("TensorListScatterIntoExistingList")
def scatter_into(ctx: Context, items: TensorList, tensor: Value, indices: Static) -> TensorList:
    require_dtype(items, dtype_of(tensor := ctx.dereference(tensor)))
    length = max_dim(access.known_length(ctx, items), int(indices.max(initial=-1)) + 1)
    return access.scatter(ctx, resize(ctx, items, length), indices, tensor)


@register_op("TensorListResize")
def resize(ctx: Context, items: TensorList, size: StaticInt) -> TensorList:
    require(not at_most(size, -1), f"size must not be negative, got {size}")
    return items.but(length=access.known_length(ctx, items)).resized(size)


@register_op("TensorListLength", shape_only=True)
def length(ctx: Context, items: TensorList) -> Value:
    return access.length(ctx, items)


@register_op("TensorListElementShape", shape_only=True)
def element_shape(items: TensorList, *, shape_type: np.dtype) -> np.ndarray:
    shape = items.element_shape
    return static_ints(-1 if shape is None else [-1 if size is None else size for size in shape], shape_type)


@register_op("TensorListGetItem")
def get_item(
    ctx: Context,
    items: TensorList,
    index: MaybeStatic,
    element_shape: MaybeStatic,
    *,
    element_dtype: np.dtype,
) -> Value:
    require_dtype(items, element_dtype)
    access.check_index(ctx, items, position := read_index(ctx, index))
    element = items.get(position)
    if element is not None and ((type(position) is int and position in items.loose) or items.is_full()):
        return element
    # A shape that is computed at run time is taken to be a whole one.
    declared = ctx.known(element_shape, "element_shape") if element is None else if_known(ctx, element_shape)
    shape = merge(
        items.element_shape, read_shape(declared) if is_static(declared) else access.shape_of(element)
    )
    access.check_written(ctx, items, shape)
    if element is not None:
        return element
    return access.unwritten(items, shape, *[] if access.is_defined(shape) else access.element_shapes(items))


@register_op("TensorListSetItem")
def set_item(
    ctx: Context, items: TensorList, index: MaybeStatic, item: Value, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    access.require_element(items, item := ctx.dereference(item))
    position = read_index(ctx, index)
    if resize_if_index_out_of_bounds:
        items = access.with_room_for(ctx, items, position)
    else:
        access.check_index(ctx, items, position)
    return items.set(position, item)


@register_op("TensorListPushBack")
def push_back(ctx: Context, items: TensorList, tensor: Value) -> TensorList:
    return access.push(ctx, items, ctx.dereference(tensor))


@register_op("TensorListPopBack")
def pop_back(
    ctx: Context, items: TensorList, element_shape: Static, *, element_dtype: np.dtype
) -> tuple[TensorList, Value]:
    require_dtype(items, element_dtype)
    return access.pop(ctx, items, read_shape(element_shape))


@register_op("TensorListStack")
def stack(
    ctx: Context, items: TensorList, element_shape: Static, *, element_dtype: np.dtype, num_elements: int
) -> Value:
    require_dtype(items, element_dtype)
    items = with_count(ctx, items, num_elements)
    shape = merge(items.element_shape, read_shape(element_shape))
    access.check_written(ctx, items, shape)
    return access.stack(ctx, items, shape)


def with_count(ctx: Context, items: TensorList, count: int) -> TensorList:
    """The list, checked to have `count` elements unless that is -1."""
    if count == -1:
        return items
    message = f"the list must have {count} elements"
    if isinstance(items.length, int):
        require(items.length == count, f"{message}, but has {items.length}")
        return items
    ctx.check(ctx.array(as_value(items.length)) == count, message)
    return items.but(length=count)


@register_op("TensorListGather")
def gather(
    ctx: Context, items: TensorList, indices: MaybeStatic, element_shape: Static, *, element_dtype: np.dtype
) -> Value:
    require_dtype(items, element_dtype)
    shape = merge(items.element_shape, read_shape(element_shape))
    if indices.shape == (0,):
        items = TensorList(element_dtype, shape)
    gathered = access.gather(ctx, items, indices := if_known(ctx, indices), shape)
    access.check_written(ctx, items, shape, indices)
    return gathered


@register_op("TensorListConcat")
def concat(
    ctx: Context, items: TensorList, *, element_dtype: np.dtype, element_shape: Shape
) -> tuple[Value, Value]:
    require_dtype(items, element_dtype)
    # This version takes an unwritten element's length from the written ones alone.
    is_declared = access.is_defined(items.element_shape)
    access.check_written(ctx, items.but(element_shape=None), None, each=is_declared)
    return access.concat(ctx, items, element_shape and (None, *element_shape[1:]))


@register_op("TensorListConcatV2")
def concat_v2(
    ctx: Context,
    items: TensorList,
    element_shape: Static,
    leading_dims: StaticInts,
    *,
    element_dtype: np.dtype,
) -> tuple[Value, Value]:
    require_dtype(items, element_dtype)
    shape = merge(items.element_shape, read_shape(element_shape))
    has_lengths = at_most(access.known_length(ctx, items), len(leading_dims))
    if not (has_lengths and shape and access.is_defined(shape[1:])):
        access.check_written(ctx, items, shape)
    return access.concat(ctx, items, shape, leading_dims)
