"""Picking elements and slices by index."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import as_indices, check_indices, scalar, valid_axis, with_size
from tf2xla_py.registry import MaybeStatic, Static, register_op


@register_op("Gather", "GatherV2", ignores=["validate_indices"])
def gather(params: Array, indices: MaybeStatic, axis: Static | None = None, *, batch_dims: int = 0) -> Array:
    require(params.ndim, "params must not be a scalar")
    rank = indices.ndim
    require(-rank <= batch_dims <= rank, f"batch_dims must be in [{-rank}, {rank}], got {batch_dims}")
    batch_dims += rank if batch_dims < 0 else 0
    along = valid_axis(batch_dims if axis is None else scalar(axis, "axis"), params.ndim)
    require(batch_dims <= along, f"batch_dims ({batch_dims}) must not be past the axis ({along})")
    require(
        params.shape[:batch_dims] == indices.shape[:batch_dims],
        f"params and indices must agree in their first {batch_dims} sizes",
    )
    if 0 not in with_size(params.shape, along):
        require(params.shape[along] or 0 in indices.shape, "indices must be in [0, 0): params is empty")
        check_indices(indices, params.shape[along])
    return take(params, as_indices(indices), along, batch_dims)


def take(x: Array, indices: Array, axis: int, batch_dims: int = 0, mode: str = "clip") -> Array:
    """Indexes one axis, unchecked: an index out of range gives the edge, or with mode "fill" zeros."""
    shape = with_size(x.shape, axis, *indices.shape[batch_dims:])
    if 0 in (*x.shape, *shape):
        return lax.full(shape, 0, x.dtype)
    batch = tuple(range(batch_dims))
    offsets = (*range(batch_dims, axis), *range(axis + indices.ndim - batch_dims, len(shape)))
    numbers = lax.GatherDimensionNumbers(offsets, (axis,), (axis,), batch, batch)
    sizes = [1 if a < batch_dims or a == axis else n for a, n in enumerate(x.shape)]
    return lax.gather(x, lax.expand_dims(indices, [-1]), numbers, sizes, mode=mode, fill_value=0)


@register_op("GatherNd")
def gather_nd(params: Array, indices: MaybeStatic, *, bad_indices_policy: str = "") -> Array:
    require(params.ndim and indices.ndim, "params and indices must not be scalars")
    *batch, depth = indices.shape
    require(depth <= params.ndim, f"an index has {depth} entries, but params has {params.ndim} axes")
    shape = (*batch, *params.shape[depth:])
    is_checked = checks_indices(bad_indices_policy)
    if 0 in batch:
        return lax.full(shape, 0, params.dtype)
    require(0 not in params.shape, f"params is empty, but {math.prod(batch)} of its entries are asked for")
    if not depth:
        return lax.broadcast(params, batch)
    if is_checked:
        check_indices(indices, params.shape[:depth])
    indexed = tuple(range(depth))
    numbers = lax.GatherDimensionNumbers(tuple(range(len(batch), len(shape))), indexed, indexed)
    sizes = (1,) * depth + params.shape[depth:]
    mode = "clip" if is_checked else "fill"
    return lax.gather(params, as_indices(indices), numbers, sizes, mode=mode, fill_value=0)


def checks_indices(bad_indices_policy: str) -> bool:
    policies = ("", "DEFAULT", "ERROR", "IGNORE")
    require(
        bad_indices_policy in policies,
        f"bad_indices_policy must be one of {policies}, got {bad_indices_policy!r}",
    )
    return bad_indices_policy != "IGNORE"


@register_op(
    "DynamicStitch", "ParallelDynamicStitch", limit="Rows that no index names are zeros, not left undefined."
)
def dynamic_stitch(indices: list[Static], data: list[Array]) -> Array:
    row = data[0].shape[indices[0].ndim :]
    for where, rows in zip(indices, data):
        wanted = (*where.shape, *row)
        require(rows.shape == wanted, f"data must have shape {wanted} to fit its indices, got {rows.shape}")
    targets = np.concatenate([where.ravel() for where in indices])
    require(targets.min(initial=0) >= 0, f"indices must be non-negative, got {targets.min(initial=0)}")
    sources = np.full(int(targets.max(initial=-1)) + 1, len(targets), np.int32)
    sources[targets] = np.arange(len(targets))  # The last of equal indices wins.
    pieces = [lax.reshape(rows, (where.size, *row)) for where, rows in zip(indices, data)]
    return take(lax.concatenate([*pieces, jnp.zeros((1, *row), data[0].dtype)], 0), as_indices(sources), 0)
