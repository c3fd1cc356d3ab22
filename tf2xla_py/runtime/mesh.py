"""Spreads a program over devices.

Kernels know nothing of sharding, so XLA must be left to propagate it. Inside a program every mesh axis is
therefore automatic, also on a mesh whose axes are explicit for the caller.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from tf2xla_py.errors import require


def automatic(mesh: Mesh) -> Mesh:
    require(isinstance(mesh, Mesh) and mesh.axis_names, f"mesh must be a jax.sharding.Mesh, got {mesh!r}")
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def outside_meshes() -> Any:
    """A scope for tracing, so that a program does not depend on the mesh that its first caller had set."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def split_batch(x: Any, mesh: Mesh) -> Any:
    """XLA takes an uneven split. Padding the batch here would be wrong for a model that sums over it."""
    spec = PartitionSpec(mesh.axis_names[0], *[PartitionSpec.UNCONSTRAINED] * (x.ndim - 1))
    return lax.with_sharding_constraint(x, NamedSharding(mesh, spec)) if x.ndim else x


def is_in_use(args: Sequence[Any]) -> bool:
    """Whether the caller has set a mesh, or has put an argument on one."""
    return bool(jax.sharding.get_abstract_mesh().axis_names) or any(map(_is_on_mesh, args))


def _is_on_mesh(x: Any) -> bool:
    return type(getattr(x, "sharding", None)) is NamedSharding


def explicit_mesh(args: Sequence[Any]) -> AbstractMesh | None:
    """The mesh with explicit axes that the caller has set, or has put an argument on."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in args)]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def batch_spec(shape: Sequence[int], mesh: AbstractMesh) -> PartitionSpec:
    """An explicit axis must divide the batch."""
    axis = mesh.axis_names[0]
    divides = axis in mesh.explicit_axes and shape and not shape[0] % mesh.shape[axis]
    return PartitionSpec(axis) if divides else PartitionSpec()


def call_automatically(
    function: Callable[[Sequence[Any]], list[Any]],
    args: Sequence[Any],
    mesh: AbstractMesh,
    specs: list[PartitionSpec],
) -> list[Any]:
    """Calls `function` with the mesh's explicit axes made automatic, and shards its results by `specs`."""
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=specs)(list(args))


class Replicas:
    """Copies of weights on every device of a mesh, made once for each value."""

    def __init__(self, mesh: Mesh) -> None:
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._latest: dict[int, tuple[Any, jax.Array]] = {}

    def of(self, weights: Sequence[Any]) -> list[jax.Array]:
        """What the caller has sharded stays as it is."""
        known = self._latest
        self._latest = latest = {
            id(x): known.get(id(x)) or (x, x if _is_on_mesh(x) else jax.device_put(x, self._everywhere))
            for x in weights
        }
        return [latest[id(x)][1] for x in weights]
