"""Lists and tensor arrays in a static program, where data decides their length or their elements' sizes."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py.errors import DynamicShapeError, require
from tf2xla_py.kernels.state.lists import access, handles, tensor_arrays, tensor_lists
from tf2xla_py.kernels.state.lists.access import merge, read_shape, require_dtype
from tf2xla_py.kernels.state.lists.store import Layout, TensorList, as_value, common_form, first_rows, is_size
from tf2xla_py.kernels.state.lists.tensor_arrays import TensorArray, look_up, versions
from tf2xla_py.registry import MaybeStatic, Value
from tf2xla_py.registry.kernel import register_bounded
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.control.counting import if_known
from tf2xla_py.translator.values import PaddedArray, is_static

_ZERO = np.zeros((), np.int32)


def _with_length(ctx: Context, items: TensorList, length: Value) -> TensorList:
    require(length.ndim == 0, f"the length must be a scalar, got shape {length.shape}")
    if is_static(length := if_known(ctx, length, from_feeds=True)):
        return items.but(length=length.item())
    if (span := ctx.span(length)) is None:
        raise DynamicShapeError("the length of the list depends on data, and has no bound")
    ctx.check(length >= 0, "the length must not be negative")
    return items.but(length=length, bound=max(span[1], 0))


def _declared(ctx: Context, element_shape: Value) -> Shape:
    """A size that data decides counts as unknown."""
    if not element_shape.ndim:
        return read_shape(ctx.known(element_shape, "element_shape"))
    parts = [ctx.op("GatherV2", element_shape, np.array(i), _ZERO) for i in range(element_shape.size)]
    sizes = [if_known(ctx, x, from_feeds=True) for x in parts]
    return read_shape(np.array([x if is_static(x) else -1 for x in sizes], np.int64))


def _of_rows(ctx: Context, items: TensorList, tensor: Value) -> TensorList:
    rows = PaddedArray.of(ctx.dereference(tensor))
    require(rows.ndim, "the tensor must be at least a vector, got a scalar")
    merge(items.element_shape, rows.shape[1:])
    whole, (length, *sizes) = items.of_rows(rows.array), rows.sizes
    if None in rows.shape[1:]:
        form = PaddedArray(whole.layout.form, tuple(None if n is None else forms.hole(n) for n in sizes))
        columns = [lax.broadcast(n, [whole.capacity]) for n in sizes if n is not None]
        whole = whole.but(layout=Layout(form), columns=(*whole.columns, *columns))
    return whole if length is None else whole.but(length=length, is_stack=True)


def _columns(ctx: Context, items: TensorList, shape: Shape) -> tuple[Value, list[Value]]:
    """The elements with their padding, and for each of their axes the vector of their sizes, or None."""
    form = forms.open_form(common_form([items]))
    form = forms.hole(access.unwritten(items, shape)) if access.shape_of(form) is None else form
    merge(shape, form.shape)
    count = items.length if is_size(items.length) else items.bound
    columns = [ctx.array(first_rows(x, count)) for x in items.packed(form).columns]
    first, *rest = (
        columns if is_size(items.length) else [PaddedArray.along(x, 0, items.length) for x in columns]
    )
    return first, [None if size is not None else rest.pop(0) for size in form.shape]


def _gather(ctx: Context, items: TensorList, shape: Shape, indices: Value = None) -> Value:
    """The elements at `indices`, or all, as one array. They must have one shape."""
    shape = merge(items.element_shape, shape)
    column, sizes = _columns(ctx, items, shape)
    if indices is not None:
        require(indices.ndim == 1, f"indices must be a vector, got shape {indices.shape}")
        column, *sizes = (x if x is None else ctx.op("GatherV2", x, indices, _ZERO) for x in (column, *sizes))

    def shared(vector: Value) -> Value:
        size = ctx.op("Maximum", ctx.op("Max", vector, _ZERO), _ZERO)
        ctx.check(ctx.op("All", ctx.op("Equal", vector, size), _ZERO), "the elements must have one shape")
        return ctx.array(size)

    rows = PaddedArray.of(column)
    whole = PaddedArray(rows.array, (rows.sizes[0], *(x if x is None else shared(x) for x in sizes)))
    for axis, declared in enumerate(shape or (), 1):
        if declared is not None and (size := whole.sizes[axis]) is not None:
            ctx.check(
                (size == declared) | (whole.size_of(0) == 0),
                f"the elements must have shape {access.show(shape)}",
            )
            whole = whole.with_size(axis, declared)
    return whole if None in whole.shape else whole.array


def _concat(ctx: Context, items: TensorList, shape: Shape) -> tuple[Value, Value]:
    column, sizes = _columns(ctx, items, shape)
    require(sizes, "scalars cannot be concatenated")
    if any(x is not None for x in sizes[1:]):
        raise DynamicShapeError("data decides the elements' sizes along more than their first axis")
    rows = PaddedArray.of(column)
    count, most = rows.array.shape[:2]
    lengths = jnp.full(count, most, np.int32) if sizes[0] is None else PaddedArray.of(sizes[0]).array
    is_live = lax.iota(np.int32, count) < ctx.array(as_value(items.length))
    is_kept = is_live[:, None] & (lax.iota(np.int32, most) < lengths[:, None])
    joined = ctx.op("GatherNd", rows.array, ctx.op("Where", is_kept))
    return joined, PaddedArray(lengths.astype(np.int64), rows.sizes[:1])


@register_bounded("TensorListReserve")
def reserve(
    ctx: Context, element_shape: MaybeStatic, num_elements: MaybeStatic, *, element_dtype: np.dtype
) -> TensorList:
    return _with_length(ctx, TensorList(element_dtype, _declared(ctx, element_shape)), num_elements)


@register_bounded("TensorListFromTensor")
def from_tensor(ctx: Context, tensor: Value, element_shape: MaybeStatic) -> TensorList:
    return _of_rows(ctx, TensorList(tensor.dtype, _declared(ctx, element_shape)), tensor)


@register_bounded("TensorListStack")
def stack(
    ctx: Context, items: TensorList, element_shape: MaybeStatic, *, element_dtype: np.dtype, num_elements: int
) -> Value:
    require_dtype(items, element_dtype)
    items = tensor_lists.with_count(ctx, items, num_elements)
    return _gather(ctx, items, _declared(ctx, element_shape))


@register_bounded("TensorListGather")
def gather(
    ctx: Context, items: TensorList, indices: Value, element_shape: MaybeStatic, *, element_dtype: np.dtype
) -> Value:
    require_dtype(items, element_dtype)
    return _gather(ctx, items, _declared(ctx, element_shape), indices)


@register_bounded("TensorListConcatV2")
def concat(
    ctx: Context,
    items: TensorList,
    element_shape: MaybeStatic,
    leading_dims: Value,
    *,
    element_dtype: np.dtype,
) -> tuple[Value, Value]:
    require_dtype(items, element_dtype)
    if leading_dims.shape != (0,):
        raise DynamicShapeError("it takes no leading_dims where data decides the sizes")
    return _concat(ctx, items, _declared(ctx, element_shape))


@register_bounded(*versions("TensorArray"))
def tensor_array(
    ctx: Context,
    size: MaybeStatic,
    *,
    dtype: np.dtype,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool = False,
) -> list[Value]:
    rules = tensor_arrays.Rules(dynamic_size, clear_after_read, identical_element_shapes)
    handle = handles.create(
        ctx, TensorArray(_with_length(ctx, TensorList(dtype, element_shape), size), rules)
    )
    return [handle, tensor_arrays.FLOW][: len(ctx.node.output_types())]


@register_bounded(*versions("TensorArrayScatter"))
def scatter_array(ctx: Context, handle: Variable, indices: Value, value: Value, flow_in: Value) -> Value:
    array, places = look_up(ctx, handle), PaddedArray.of(indices)
    if array.rules.sums_writes or array.rules.grows:
        raise DynamicShapeError("data decides how many elements a growing or summing tensor array gets")
    items, new = array.items, _of_rows(ctx, array.items, value)
    require_dtype(items, value.dtype)
    require(places.ndim == 1, f"indices must be a vector, got shape {places.shape}")
    ctx.check(
        places.size_of(0) == ctx.array(as_value(new.length)), "the value must have a row for each index"
    )
    form = forms.open_form(common_form([items, new]))
    items, new = items.packed(form), new.packed(form, places.array.size)
    is_live, targets = lax.iota(np.int32, places.array.size) < places.size_of(0), ctx.array(places.array)
    is_inside = (targets >= 0) & (targets < ctx.array(as_value(items.length)))
    ctx.check(is_inside | ~is_live, "an index is out of range")
    targets = jnp.where(is_live, targets, items.capacity)
    pairs = zip(map(ctx.array, items.columns), map(ctx.array, new.columns))
    columns = tuple(old.at[targets].set(rows[: targets.size], mode="drop") for old, rows in pairs)
    written = ctx.array(items.mask()).at[targets].set(True, mode="drop")
    ctx.write(handle, TensorArray(items.but(columns=columns, written=written), array.rules))
    return flow_in


@register_bounded(*versions("TensorArrayGather"))
def gather_array(
    ctx: Context, handle: Variable, indices: Value, flow_in: Value, *, dtype: np.dtype, element_shape: Shape
) -> Value:
    require_dtype(items := look_up(ctx, handle).items, dtype)
    return _gather(ctx, items, element_shape, indices)


@register_bounded(*versions("TensorArrayConcat"))
def concat_array(
    ctx: Context, handle: Variable, flow_in: Value, *, dtype: np.dtype, element_shape_except0: Shape
) -> tuple[Value, Value]:
    require_dtype(items := look_up(ctx, handle).items, dtype)
    return _concat(ctx, items, None if element_shape_except0 is None else (None, *element_shape_except0))
