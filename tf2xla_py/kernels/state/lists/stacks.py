"""TF1's stacks, on which a loop leaves values for its gradient."""

import numpy as np

from tf2xla_py.kernels.state.lists import access, handles
from tf2xla_py.kernels.state.lists.store import TensorList
from tf2xla_py.registry import StaticInt, Value, register_op
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.control.frames import read_reference


@register_op("Stack", "StackV2", ignores=["stack_name"])
def stack(ctx: Context, max_size: StaticInt = -1, *, elem_type: np.dtype) -> Variable:
    return handles.create(ctx, TensorList(elem_type, None, max_length=max_size))


@register_op("StackPush", "StackPushV2", ignores=["swap_memory"])
def push(ctx: Context, handle: Variable, elem: Value) -> Value:
    elem = read_reference(ctx, elem)
    ctx.write(handle, access.push(ctx, handles.look_up(ctx, handle, TensorList, "stack"), elem))
    return elem


@register_op("StackPop", "StackPopV2")
def pop(ctx: Context, handle: Variable, *, elem_type: np.dtype) -> Value:
    items = handles.look_up(ctx, handle, TensorList, "stack")
    access.require_dtype(items, elem_type)
    items, element = access.pop(ctx, items, None)
    ctx.write(handle, items)
    return element


@register_op("StackClose", "StackCloseV2")
def close(ctx: Context, handle: Variable) -> None:
    handles.look_up(ctx, handle, TensorList, "stack")
    ctx.write(handle, None)
