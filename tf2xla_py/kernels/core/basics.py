"""Constants, identities and shapes: the ops that hold a graph together."""

import math

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import may_ascend, require_numbers
from tf2xla_py.registry import Value, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, static_ints


@register_op("Const", "HostConst")
def const(*, value: np.ndarray) -> np.ndarray:
    return value


@register_op("Placeholder", "PlaceholderV2", ignores=["shape"])
def placeholder() -> None:
    raise InvalidArgumentError("a placeholder must be fed")


@register_op("NoOp", "ControlTrigger")
def no_op() -> None:
    pass


@register_op("Identity", "RefIdentity", "PlaceholderWithDefault", ignores=["shape"], read_only=True)
def identity(input: Value) -> Value:
    return input


@register_op("DeepCopy", "GuaranteeConst")
def copy(ctx: Context, input: Value) -> Value:
    return ctx.dereference(input)


@register_op("Snapshot")
def snapshot(ctx: Context, input: Value) -> Value:
    require_numbers(input)
    return copy(ctx, input)


@register_op("EnsureShape")
def ensure_shape(ctx: Context, input: Value, *, shape: Shape) -> Value:
    value = ctx.dereference(input)
    if shape is not None:
        fits = len(shape) == len(value.shape) and all(n in (None, got) for n, got in zip(shape, value.shape))
        require(fits, f"input must have shape {shape}, got {value.shape}")
    return value


@register_op("Shape", shape_only=True)
def shape(ctx: Context, input: Value, *, out_type: np.dtype) -> np.ndarray:
    return _sizes(ctx.dereference(input).shape, out_type)


@register_op("ShapeN", shape_only=True)
def shape_n(ctx: Context, input: list[Value], *, out_type: np.dtype) -> list[np.ndarray]:
    return [shape(ctx, x, out_type=out_type) for x in input]


@register_op("Size", shape_only=True)
def size(ctx: Context, input: Value, *, out_type: np.dtype) -> np.ndarray:
    return _sizes(math.prod(ctx.dereference(input).shape), out_type)


@register_op("Rank", shape_only=True)
def rank(ctx: Context, input: Value) -> np.ndarray:
    return np.array(len(ctx.dereference(input).shape), np.int32)


def _sizes(sizes: int | tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    for n in sizes if isinstance(sizes, tuple) else [sizes]:
        require(may_ascend(n, np.iinfo(dtype).max), f"the size {n} does not fit in {dtype}")
    return static_ints(sizes, dtype)
