"""Reading and updating parts of variables."""

from collections.abc import Callable

import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.array.scatter import DUPLICATES, UPDATES, Update, multiply, overwrite
from tf2xla_py.kernels.helpers.arguments import as_indices, check_indices
from tf2xla_py.kernels.state.variables import read_variable, updated
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context, Variable, check, dtype_of, is_static


@register_op("ResourceGather", ignores=["validate_indices"], read_only=True)
def resource_gather(
    ctx: Context, resource: Variable, indices: MaybeStatic, *, batch_dims: int, dtype: np.dtype
) -> Array:
    params = read_variable(ctx, resource, dtype=dtype)
    if not batch_dims:
        return ctx.op("Gather", params, indices)
    axis = batch_dims + indices.ndim * (batch_dims < 0)
    return ctx.op("GatherV2", params, indices, np.array(axis), batch_dims=batch_dims)


@register_op("ResourceGatherNd", read_only=True)
def resource_gather_nd(ctx: Context, resource: Variable, indices: MaybeStatic, *, dtype: np.dtype) -> Array:
    return ctx.op("GatherNd", read_variable(ctx, resource, dtype=dtype), indices)


@register_op("StridedSliceAssign", "ResourceStridedSliceAssign")
def strided_slice_assign(
    ctx: Context,
    ref: Variable,
    begin: MaybeStatic,
    end: MaybeStatic,
    strides: Static,
    value: MaybeStatic,
    **masks: int,
) -> Variable | None:
    old = read_variable(ctx, ref, dtype=dtype_of(value))
    ctx.write(ref, ctx.op("TensorStridedSliceUpdate", old, begin, end, strides, value, **masks))
    return updated(ref)


def _scatter_rows(update: Update) -> Callable[..., Variable | None]:
    def kernel(ctx: Context, ref: Variable, indices: MaybeStatic, updates: Array) -> Variable | None:
        old = ctx.array(read_variable(ctx, ref, dtype=dtype_of(updates)))
        is_resource = ref.dtype == dtypes.RESOURCE
        # TensorFlow lets a scalar update a scalar resource, as if that were one row.
        require(old.ndim or (is_resource and not updates.ndim), f"variable {ref.name!r} has no rows")
        x = old if old.ndim else old[None]
        wanted = (*indices.shape, *x.shape[1:])
        require(updates.shape in ((), wanted), f"updates must have shape {wanted} or (), got {updates.shape}")
        check_indices(indices, x.shape[0])
        if update is _divide_rows and (is_resource or not dtypes.is_inexact(x.dtype)):
            check(updates != 0, "updates must not hold 0")
        if is_static(x):  # Strings, which only the host can update.
            texts = np.broadcast_to(updates, wanted).reshape(indices.size, *x.shape[1:])
            new = ctx.op("TensorScatterUpdate", x, ctx.known(indices, "indices").reshape(-1, 1), texts)
        else:
            rows = updates if updates.ndim else lax.broadcast(updates, wanted)
            new = update(x, lax.expand_dims(as_indices(indices), [-1]), rows)
        ctx.write(ref, new.reshape(old.shape))
        return updated(ref)

    return kernel


def _scatter_slices(op: str) -> Callable[..., Variable | None]:
    def kernel(
        ctx: Context, ref: Variable, indices: MaybeStatic, updates: MaybeStatic, *, bad_indices_policy: str
    ) -> Variable | None:
        old = read_variable(ctx, ref, dtype=dtype_of(updates))
        ctx.write(ref, ctx.op(op, old, indices, updates, bad_indices_policy=bad_indices_policy))
        return updated(ref)

    return kernel


def _divide_rows(x: Array, indices: Array, updates: Array) -> Array:
    """One row at a time, since the product of a repeated row's divisors could overflow."""
    if 0 in (*x.shape, *updates.shape):
        return x

    def divide(x: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        index, divisor = row
        return x.at[index].set(lax.div(x[index], divisor)), None

    return lax.scan(divide, x, (indices.ravel(), updates.reshape(-1, *x.shape[1:])))[0]


for _name, _update in (UPDATES | {"Mul": multiply, "Div": _divide_rows}).items():
    _limit = DUPLICATES if _update is overwrite else ""
    register_op(f"Scatter{_name}", f"ResourceScatter{_name}", limit=_limit)(_scatter_rows(_update))
    if _name in UPDATES:
        register_op(f"ScatterNd{_name}", f"ResourceScatterNd{_name}", limit=_limit)(
            _scatter_slices(f"TensorScatter{_name}")
        )
