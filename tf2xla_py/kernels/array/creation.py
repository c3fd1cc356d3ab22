"""Arrays made from a shape and a few numbers."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.jaxprs.numpy_code import BYTES
from tf2xla_py.jaxprs.sizes import is_symbolic_size
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.helpers.arguments import (
    as_indices,
    legacy_scalar,
    legacy_vector,
    may_ascend,
    require_rank,
    scalar,
    valid_shape,
    vector,
)
from tf2xla_py.registry import MaybeStatic, Static, Value, register_op
from tf2xla_py.translator import Context, as_array, dtype_of


@register_op("Fill")
def fill(dims: Static, value: Array) -> Array:
    return lax.broadcast(legacy_scalar(value, "value"), valid_shape(legacy_vector(dims, "dims"), "dims"))


@register_op("Empty", ignores=["init"], limit="The result is zeros, with or without `init`.")
def empty(shape: Static, *, dtype: np.dtype) -> Array:
    return lax.full(
        valid_shape(vector(shape, "shape"), "shape"), 0, BYTES if dtype == dtypes.STRING else dtype
    )


@register_op("OnesLike", shape_only=True)
def ones_like(ctx: Context, x: Value, *, T: np.dtype) -> MaybeStatic:
    shape = ctx.dereference(x).shape
    if any(map(is_symbolic_size, shape)):
        return lax.full(shape, 1, T)
    return np.broadcast_to(np.ones((), T), shape)


@register_op("Range")
def range_(start: Static, limit: Static, delta: Static) -> Array:
    start, limit, delta = map(legacy_scalar, (start, limit, delta), ("start", "limit", "delta"))
    first, end, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta must not be 0")
    leads_there = may_ascend(first, end) if step > 0 else may_ascend(end, first)
    require(leads_there, f"steps of {step} do not lead from {first} to {end}")
    values = lax.iota(
        dtype_of(start), *valid_shape([range_length(start, limit, delta)], "the result's shape")
    )
    return values if (first, step) == (0, 1) else as_array(start) + values * as_array(delta)


def range_length(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> int:
    if not dtypes.is_inexact(delta.dtype):
        return max_dim(-((start.item() - limit.item()) // delta.item()), 0)
    with np.errstate(all="ignore"):
        steps = float(np.ceil((limit - start) / delta))
    require(np.isfinite(steps), f"steps of {delta} from {start} to {limit} cannot be counted")
    return max(int(steps), 0)


@register_op("LinSpace")
def lin_space(start: Array, stop: Array, num: Static) -> Array:
    require_rank(0, start=start, stop=stop)
    count = scalar(num, "num")
    require(may_ascend(1, count), f"num must be positive, got {count}")
    index = lax.iota(np.int32, *valid_shape([count], "num"))
    step = (stop - start) / (as_array(num) - 1).astype(start.dtype)
    values = jnp.where(index == count - 1, stop, start + step * index.astype(start.dtype))
    return lax.stop_gradient(jnp.where(index == 0, start, values))


@register_op("OneHot")
def one_hot(indices: Array, depth: Static, on_value: Array, off_value: Array, *, axis: int) -> Array:
    require_rank(0, on_value=on_value, off_value=off_value)
    require(-1 <= axis <= indices.ndim, f"axis must be in [-1, {indices.ndim}], got {axis}")
    axis %= indices.ndim + 1
    shape = (*indices.shape[:axis], *valid_shape([scalar(depth, "depth")], "depth"), *indices.shape[axis:])
    indices = as_indices(indices)
    is_hot = lax.expand_dims(indices, [axis]) == lax.broadcasted_iota(indices.dtype, shape, axis)
    on, off = (lax.broadcast(lax.stop_gradient(value), shape) for value in (on_value, off_value))
    return lax.select(is_hot, on, off)
