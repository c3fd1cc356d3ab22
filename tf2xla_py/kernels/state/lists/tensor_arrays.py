"""TF1's tensor arrays. Their `flow` tensors only order the ops."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.state.lists import access, handles
from tf2xla_py.kernels.state.lists.access import merge
from tf2xla_py.kernels.state.lists.arithmetic import add, scatter_add, zeros_of
from tf2xla_py.kernels.state.lists.growing import with_entry
from tf2xla_py.kernels.state.lists.store import INT32, Index, TensorList, as_value
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, StaticInts, Value, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, Variable, is_static
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.control.counting import at_most, if_known

FLOW = np.zeros((), np.float32)
_ONCE = "A second write, or a read of a cleared element, is refused only at an index known at compile time."


def versions(op: str) -> tuple[str, ...]:
    return op, f"{op}V2", f"{op}V3"


@dataclasses.dataclass(unsafe_hash=True)
class Rules:
    """Never changed, but not frozen, as that is slow to make and each step of a host loop makes one."""

    grows: bool = False
    clears: bool = True
    has_one_shape: bool = False
    sums_writes: bool = False
    written: Mapping[int, None] = dataclasses.field(default_factory=dict, hash=False)
    read: Mapping[int, None] = dataclasses.field(default_factory=dict, hash=False)
    """These two are sets of indices."""

    def with_indices(self, written: Mapping[int, None], read: Mapping[int, None]) -> "Rules":
        return Rules(self.grows, self.clears, self.has_one_shape, self.sums_writes, written, read)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False)
class TensorArray(forms.Composite):
    items: TensorList
    rules: Rules = dataclasses.field(metadata={"static": True})

    def join(self, other: "TensorArray") -> "TensorArray":
        a, b = self.rules, other.rules
        written, read = (dict.fromkeys(x.keys() & y) for x, y in [(a.written, b.written), (a.read, b.read)])
        rules = dataclasses.replace(a, grows=a.grows and b.grows, written=written, read=read)
        return TensorArray(forms.join(self.items, other.items), rules)

    def take(self, form: "TensorArray") -> list[Value]:
        return forms.take(self.items, form.items)


def look_up(ctx: Context, handle: Variable) -> TensorArray:
    return handles.look_up(ctx, handle, TensorArray, "tensor array")


def _to_read(ctx: Context, handle: Variable, dtype: np.dtype, indices: Sequence[Index]) -> TensorList:
    array = look_up(ctx, handle)
    access.require_dtype(array.items, dtype)
    read = array.rules.read
    for index in (index for index in indices if type(index) is int):
        if array.rules.clears and index in read:
            raise InvalidArgumentError(
                f"Could not read index {index} twice, because it was cleared; set clear_after_read=False"
            )
        read = read if index in read else with_entry(read, index, None)
    if len(read) > len(array.rules.read):
        ctx.write(handle, TensorArray(array.items, array.rules.with_indices(array.rules.written, read)))
    return array.items


def _store(ctx: Context, handle: Variable, items: TensorList, indices: Sequence[Index]) -> None:
    rules = look_up(ctx, handle).rules
    written = rules.written
    for index in (index for index in indices if type(index) is int):
        if index in rules.read or (index in written and not rules.sums_writes):
            how = "read" if index in rules.read else "written to"
            raise InvalidArgumentError(f"Could not write to index {index}, because it has already been {how}")
        written = written if index in written else with_entry(written, index, None)
    if rules.has_one_shape and not access.is_defined(items.element_shape):
        items = items.but(element_shape=merge(items.element_shape, *access.element_shapes(items)))
    ctx.write(handle, TensorArray(items, rules.with_indices(written, rules.read)))


def _check_written(ctx: Context, handle: Variable, indices: Value = None, shape: Shape = None) -> None:
    """If the elements have one shape, any write declares it."""
    array = look_up(ctx, handle)
    if array.items.element_dtype == dtypes.STRING:
        wanted = range(access.known_length(ctx, array.items)) if indices is None else _listed(indices)
        is_written = all(index in array.rules.written for index in wanted)
        require(is_written, "an element is unwritten, and strings have no zeros")
    if array.rules.has_one_shape:
        access.check_written(ctx, array.items, shape)
    else:
        access.check_written(ctx, array.items, shape, indices, each=True)


def _listed(indices: Value) -> list[int]:
    return indices.ravel().tolist() if is_static(indices) else []


@register_op(*versions("TensorArray"), ignores=["tensor_array_name"], limit=_ONCE)
def tensor_array(
    ctx: Context,
    size: StaticInt,
    *,
    dtype: np.dtype,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool = False,
) -> list[Value]:
    require(not at_most(size, -1), f"size must not be negative, got {size}")
    rules = Rules(dynamic_size, clear_after_read, identical_element_shapes)
    handle = handles.create(ctx, TensorArray(TensorList(dtype, element_shape, size), rules))
    return [handle, FLOW][: 1 + ctx.node.op.endswith("V3")]


@register_op(*versions("TensorArrayGrad"), "TensorArrayGradWithShape")
def gradient_array(
    ctx: Context, handle: Variable, flow_in: Value, shape_to_prepend: StaticInts = (), *, source: str
) -> list[Value]:
    """One for each `source`, however often it is asked for. The forward array stops growing."""
    gradient = dataclasses.replace(handle, name=f"{handle.name}{source}#gradient/")
    if gradient.key not in ctx.state:
        array = look_up(ctx, handle)
        if array.rules.grows:
            ctx.write(handle, TensorArray(array.items, dataclasses.replace(array.rules, grows=False)))
        shape = array.items.element_shape
        zeros = zeros_of(array.items.but(length=access.known_length(ctx, array.items)), shape_to_prepend)
        zeros = zeros.but(element_shape=None if shape is None else (*shape_to_prepend, *shape))
        ctx.write(
            gradient, TensorArray(zeros, Rules(has_one_shape=array.rules.has_one_shape, sums_writes=True))
        )
    return [gradient, flow_in][: len(ctx.node.output_types())]


@register_op(*versions("TensorArraySize"), shape_only=True)
def size(ctx: Context, handle: Variable, flow_in: Value) -> Value:
    return access.length(ctx, look_up(ctx, handle).items)


@register_op(*versions("TensorArrayClose"))
def close(ctx: Context, handle: Variable) -> None:
    look_up(ctx, handle)
    ctx.write(handle, None)


@register_op(*versions("TensorArrayRead"))
def read(ctx: Context, handle: Variable, index: MaybeStatic, flow_in: Value, *, dtype: np.dtype) -> Value:
    position = access.read_index(ctx, index)
    items = _to_read(ctx, handle, dtype, [position])
    access.check_index(ctx, items, position)
    _check_written(ctx, handle, index if is_static(index) else as_value(position))
    return access.unwritten(items) if (element := items.get(position)) is None else element


@register_op(*versions("TensorArrayWrite"))
def write(ctx: Context, handle: Variable, index: MaybeStatic, value: Value, flow_in: Value) -> Value:
    array, position = look_up(ctx, handle), access.read_index(ctx, index)
    access.require_element(items := array.items, value := ctx.dereference(value))
    if array.rules.grows:
        items = access.with_room_for(ctx, items, position)
    else:
        access.check_index(ctx, items, position)
    element = add(items.get(position), value) if array.rules.sums_writes else value
    _store(ctx, handle, items.set(position, element), [position])
    return flow_in


@register_op(*versions("TensorArrayGather"))
def gather(
    ctx: Context,
    handle: Variable,
    indices: MaybeStatic,
    flow_in: Value,
    *,
    dtype: np.dtype,
    element_shape: Shape,
) -> Value:
    indices = if_known(ctx, indices)
    items = _to_read(ctx, handle, dtype, _listed(indices))
    gathered = access.gather(ctx, items, indices, merge(items.element_shape, element_shape))
    _check_written(ctx, handle, indices, element_shape)
    return gathered


@register_op("TensorArrayPack")
def pack(ctx: Context, handle: Variable, flow_in: Value, *, dtype: np.dtype, element_shape: Shape) -> Value:
    indices = np.arange(access.known_length(ctx, look_up(ctx, handle).items), dtype=INT32)
    return gather(ctx, handle, indices, flow_in, dtype=dtype, element_shape=element_shape)


@register_op(*versions("TensorArrayScatter"))
def scatter(ctx: Context, handle: Variable, indices: MaybeStatic, value: Value, flow_in: Value) -> Value:
    array, value = look_up(ctx, handle), ctx.dereference(value)
    items, indices = array.items, if_known(ctx, indices)
    if array.rules.grows and indices.size:
        indices = ctx.known(indices, "indices")
        items = access.with_room_for(ctx, items, max(_listed(indices)))
    if array.rules.sums_writes:
        items = scatter_add(ctx, items, indices, value)
    else:
        items = access.scatter(ctx, items, indices, value)
    _store(ctx, handle, items, _listed(indices))
    return flow_in


@register_op("TensorArrayUnpack")
def unpack(ctx: Context, handle: Variable, value: MaybeStatic, flow_in: Value) -> Value:
    require(value.ndim > 0, "value must be at least a vector, got a scalar")
    _sized(ctx, look_up(ctx, handle), value.shape[0])
    return scatter(ctx, handle, np.arange(value.shape[0], dtype=INT32), value, flow_in)


@register_op(*versions("TensorArrayConcat"))
def concat(
    ctx: Context, handle: Variable, flow_in: Value, *, dtype: np.dtype, element_shape_except0: Shape
) -> tuple[Value, Value]:
    length = access.known_length(ctx, look_up(ctx, handle).items)
    items = _to_read(ctx, handle, dtype, range(length) if type(length) is int else ())
    _check_written(ctx, handle)
    return access.concat(
        ctx, items, None if element_shape_except0 is None else (None, *element_shape_except0)
    )


@register_op(*versions("TensorArraySplit"))
def split(ctx: Context, handle: Variable, value: MaybeStatic, lengths: Static, flow_in: Value) -> Value:
    array, elements = look_up(ctx, handle), access.split(value, lengths)
    items = _sized(ctx, array, len(elements))
    for index, element in enumerate(elements):
        access.require_element(items, element)
        items = items.set(index, add(items.get(index), element) if array.rules.sums_writes else element)
    _store(ctx, handle, items, range(len(elements)))
    return flow_in


def _sized(ctx: Context, array: TensorArray, count: int) -> TensorList:
    """For an op that writes every element."""
    length = access.known_length(ctx, array.items)
    wanted = max_dim(length, count) if array.rules.grows else length
    require(wanted == count, f"the tensor array has {length} elements, but the value has {count}")
    return array.items.but(length=length).resized(count)
