"""Variables: TF2's resources and TF1's references."""

import numpy as np
from jax import Array

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import variable_name
from tf2xla_py.kernels.helpers.arguments import require_numbers
from tf2xla_py.registry import MaybeStatic, Opaque, StaticInt, Value, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, Variable, check, dtype_of, static_ints
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.state import Kind

_PLACEMENT = ["container", "shared_name", "debug_name", "allowed_devices"]


@register_op("VarHandleOp", ignores=_PLACEMENT, read_only=True)
def var_handle(ctx: Context) -> Variable:
    return Variable(variable_name(ctx.node))


@register_op("VariableV2", "Variable", ignores=_PLACEMENT, read_only=True)
def reference(ctx: Context, *, dtype: np.dtype) -> Variable:
    return Variable(variable_name(ctx.node), dtype)


@register_op("ReadVariableOp", read_only=True)
def read_variable(ctx: Context, resource: Variable, *, dtype: np.dtype) -> Value:
    value = ctx.read(resource)
    if (held := dtype_of(value)) != dtype:
        raise InvalidArgumentError(
            f"variable {resource.name!r} holds {dtypes.name(held)}, not {dtypes.name(dtype)}"
        )
    return value


def read_like(ctx: Context, variable: Variable, other: MaybeStatic) -> Array:
    """The value of a variable that is to be combined with `other`, element by element."""
    require_numbers(other)
    value = read_variable(ctx, variable, dtype=dtype_of(other))
    message = f"variable {variable.name!r} has shape {value.shape}, but its update has shape {other.shape}"
    require(value.shape == other.shape, message)
    return ctx.array(value)


def updated(variable: Variable) -> Variable | None:
    """What an op that updates a variable returns: a reference goes on, a resource does not."""
    return None if variable.dtype == dtypes.RESOURCE else variable


@register_op("AssignVariableOp", "Assign")
def assign(ctx: Context, variable: Variable, value: Value, *, validate_shape: bool) -> Variable | None:
    value = ctx.dereference(value)
    if variable.key in ctx.state:
        old = read_variable(ctx, variable, dtype=dtype_of(value))
        if validate_shape and not isinstance(value, Opaque):
            message = f"variable {variable.name!r} has shape {old.shape}, but the value has {value.shape}"
            require(old.shape == value.shape, message)
    ctx.write(variable, value)
    return updated(variable)


@register_op("AssignAddVariableOp", "AssignAdd")
def assign_add(ctx: Context, variable: Variable, value: MaybeStatic) -> Variable | None:
    ctx.write(variable, ctx.op("AddV2", read_like(ctx, variable, value), value))
    return updated(variable)


@register_op("AssignSubVariableOp", "AssignSub")
def assign_sub(ctx: Context, variable: Variable, value: MaybeStatic) -> Variable | None:
    ctx.write(variable, ctx.op("Sub", read_like(ctx, variable, value), value))
    return updated(variable)


@register_op("VarIsInitializedOp", "IsVariableInitialized", read_only=True)
def is_initialized(ctx: Context, variable: Variable) -> np.ndarray:
    return np.array(variable.key in ctx.state)


@register_op("VariableShape", read_only=True, shape_only=True)
def variable_shape(ctx: Context, input: Variable, *, out_type: np.dtype) -> np.ndarray:
    return static_ints(ctx.read(input).shape, out_type)


@register_op("RefSelect", read_only=True)
def ref_select(index: StaticInt, inputs: list[Variable]) -> Variable:
    require(0 <= index < len(inputs), f"index must be in [0, {len(inputs)}), got {index}")
    return inputs[index]


@register_op("DisableCopyOnRead")
def disable_copy_on_read(resource: Variable) -> None:
    """Arrays never change here, so no read is a copy."""


@register_op("DestroyResourceOp", limit="A variable is gone for the rest of the call, not for later calls.")
def destroy_resource(ctx: Context, resource: Variable, *, ignore_lookup_error: bool) -> None:
    if not ignore_lookup_error:
        ctx.read(resource)
    ctx.state.pop(resource.key, None)


@register_op("CountUpTo", "ResourceCountUpTo")
def count_up_to(ctx: Context, variable: Variable, *, limit: int, T: np.dtype) -> Array:
    count = ctx.array(read_variable(ctx, variable, dtype=T))
    require(count.ndim == 0, f"variable {variable.name!r} must be a scalar, got shape {count.shape}")
    check(count < np.int64(limit), f"Reached limit of {limit}")
    ctx.write(variable, count + 1)
    return count


@register_op("TemporaryVariable")
def temporary_variable(ctx: Context, *, shape: Shape, dtype: np.dtype, var_name: str) -> Variable:
    variable = Variable(f"{var_name or ctx.node.name}#temporary/", dtype, Kind.TEMPORARY)
    if shape is not None and None not in shape:
        ctx.write(variable, forms.zeros(shape, dtype))
    return variable


@register_op("DestroyTemporaryVariable", ignores=["var_name"])
def destroy_temporary_variable(ctx: Context, ref: Variable) -> Value:
    value = ctx.read(ref)
    del ctx.state[ref.key]
    return value
