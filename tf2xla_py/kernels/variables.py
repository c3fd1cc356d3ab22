"""Variables: TF2's resources and TF1's references."""

import numpy as np

from tf2xla_py.graph import variable_name
from tf2xla_py.registry import MaybeStatic, Value, register_op
from tf2xla_py.translator import Context, Variable

_PLACEMENT = ["container", "shared_name", "debug_name", "allowed_devices"]


@register_op("VarHandleOp", ignores=_PLACEMENT)
def var_handle(ctx: Context) -> Variable:
    return Variable(variable_name(ctx.node))


@register_op("VariableV2", "Variable", ignores=_PLACEMENT)
def reference(ctx: Context, *, dtype: np.dtype) -> Variable:
    return Variable(variable_name(ctx.node), dtype)


@register_op("ReadVariableOp")
def read_variable(ctx: Context, resource: Variable) -> Value:
    return ctx.read(resource)


@register_op("AssignVariableOp")
def assign_variable(ctx: Context, resource: Variable, value: MaybeStatic) -> None:
    ctx.write(resource, value)
