"""Shardings and collectives. A model is one global program, that is one replica, which XLA may partition."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.sharding import get_op_sharding_from_serialized_proto
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.registry import Static, StaticInt, Value, register_op
from tf2xla_py.translator import Context, check

_ONE_REPLICA = "A model is one replica, so groups that name others are refused."
_ONE_SHARD = "A model is one global program, so a manual sharding that splits the array is refused."


@register_op("XlaReplicaId")
def replica_id() -> np.ndarray:
    return np.array(0, np.int32)


@register_op("XlaAllReduce", ignores=["reduce_op", "mode"], limit=_ONE_REPLICA)
def all_reduce(input: Array, group_assignment: Static) -> Array:
    groups = group_assignment.tolist()
    require(group_assignment.ndim == 2, f"group_assignment must be a matrix, got {groups}")
    if group_assignment.size > 1 or group_assignment.any():
        raise UnsupportedOpError(
            f"group_assignment {groups} names other replicas, but a model is replica 0 alone"
        )
    return input


@register_op("XlaReduceScatter", ignores=["reduce_op"], limit=_ONE_REPLICA)
def reduce_scatter(input: Array, group_assignment: Static, scatter_dimension: StaticInt) -> Array:
    require(0 <= scatter_dimension < input.ndim, f"scatter_dimension {scatter_dimension} is out of range")
    return all_reduce(input, group_assignment)


@register_op("CollectiveReduceV2", limit=_ONE_REPLICA)
def collective_reduce(
    input: Array, group_size: StaticInt, group_key: Array, instance_key: Array, tokens: list[Value], **_: Any
) -> Array:
    require(group_size > 0, f"group_size must be positive, got {group_size}")
    if group_size > 1:
        raise UnsupportedOpError(f"group_size is {group_size}, but a model is one replica")
    return input


@register_op("CollectiveAssignGroupV2")
def assign_group(group_assignment: Array, device_index: Array, base_key: Array) -> tuple[np.ndarray, Array]:
    require(
        group_assignment.ndim == 2 and group_assignment.size, "group_assignment must be a non-empty matrix"
    )
    require(device_index.ndim == base_key.ndim == 0, "device_index and base_key must be scalars")
    is_member = (group_assignment == device_index).any(1)
    check(is_member.any(), "device_index is in no group of group_assignment")
    key = base_key + jnp.argmax(is_member).astype(np.int32)
    check(key != 0, "the group key 0 is reserved")
    return np.array(group_assignment.shape[1], np.int32), key


@register_op(
    "XlaSharding",
    limit="It needs a mesh, else it is the identity. Tiles may go to the devices in plain order.",
)
def annotate(ctx: Context, input: Array, *, sharding: str, unspecified_dims: Sequence[int]) -> Array:
    if (mesh := ctx.source.mesh) is None:
        return input
    proto = _parse(ctx.node.attrs.get("_XlaSharding", sharding))
    if proto.type.name not in ("REPLICATED", "OTHER"):
        return input
    grid, names = _as_axes(_devices(proto, input.ndim, mesh.size))
    free = PartitionSpec.UNCONSTRAINED
    spec = [names[axis] or (free if axis in unspecified_dims else None) for axis in range(input.ndim)]
    axes = Mesh(mesh.devices.reshape(list(grid.values())), tuple(grid), (AxisType.Auto,) * len(grid))
    return lax.with_sharding_constraint(input, NamedSharding(axes, PartitionSpec(*spec)))


@register_op(
    "XlaSpmdFullToShardShape", "XlaSpmdShardToFullShape", ignores=["unspecified_dims"], limit=_ONE_SHARD
)
def switch_partitioning(
    input: Array, *, manual_sharding: str, dim: int, full_shape: Sequence[int | None] | None = None
) -> Array:
    grid = _parse(manual_sharding).tile_assignment_dimensions[: input.ndim]
    if any(count > 1 for axis, count in enumerate(grid) if dim in (axis, -1)):
        raise UnsupportedOpError(
            f"manual_sharding makes a grid of {grid} shards, but a model sees whole arrays"
        )
    require(full_shape in (None, input.shape), f"full_shape {full_shape} must be the shape of the one shard")
    return input


def _parse(serialized: str | bytes) -> Any:
    data = serialized.encode("utf-8", "surrogateescape") if isinstance(serialized, str) else serialized
    return get_op_sharding_from_serialized_proto(data)


def _devices(sharding: Any, rank: int, count: int) -> np.ndarray:
    """The device of each tile. The axes past `rank` are for a tile's copies."""
    grid = sharding.tile_assignment_dimensions or [*[1] * rank, count]
    require(
        len(grid) >= rank and min(grid) > 0 and math.prod(grid) == count,
        f"the sharding's grid {grid} does not fit an array of rank {rank} on a mesh of {count} devices",
    )
    try:
        ordered = np.arange(count).reshape(sharding.iota_reshape_dims or count)
        return np.reshape(
            sharding.tile_assignment_devices or ordered.transpose(sharding.iota_transpose_perm or 0), grid
        )
    except ValueError:
        raise InvalidArgumentError(f"the sharding's devices do not fill its grid {grid}") from None


def _as_axes(devices: np.ndarray) -> tuple[dict[str, int], list[tuple[str, ...]]]:
    """Sizes by name for axes over the devices in order, and the names that split each axis of `devices`.

    JAX cannot say an order that is no transpose, such as a ring, and XLA's partitioner can abort on a
    transpose of unequal primes. Those get the same tiles in plain order.
    """
    factors = [_prime_factors(size) for size in devices.shape]
    fine = devices.reshape([prime for primes in factors for prime in primes])
    order = np.argsort([-fine.take(1, axis).flat[0] for axis in range(fine.ndim)])
    if len(set(fine.shape)) > 1 or not np.array_equal(fine.transpose(order).ravel(), np.arange(fine.size)):
        order = np.arange(fine.ndim)
    names = (f"tile_{axis}" for axis in range(fine.ndim))
    grid = {f"tile_{axis}": fine.shape[axis] for axis in order} or {"tile": 1}
    return grid, [tuple(next(names) for _ in primes) for primes in factors]


def _prime_factors(n: int) -> list[int]:
    least = next((divisor for divisor in range(2, n + 1) if n % divisor == 0), None)
    return [least, *_prime_factors(n // least)] if least else []
