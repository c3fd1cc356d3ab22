"""Updating elements and slices by index."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.array.gather import checks_indices
from tf2xla_py.kernels.helpers.arguments import (
    as_indices,
    check_indices,
    require_numbers,
    require_rank,
    valid_shape,
    vector,
)
from tf2xla_py.registry import MaybeStatic, Static, register_op

Update = Callable[[Array, Array, Array], Array]
"""Takes an array, indices whose last axis points into its first axes, and a slice for each index.
An index out of range is skipped.
"""

DUPLICATES = "Of equal indices the last wins. On a TPU, and in an export on a GPU, any may."


def _scatter(primitive: Callable[..., Array], x: Array, indices: Array, updates: Array) -> Array:
    if 0 in (*x.shape, *updates.shape):
        return x
    indexed = tuple(range(indices.shape[-1]))
    numbers = lax.ScatterDimensionNumbers(tuple(range(indices.ndim - 1, updates.ndim)), indexed, indexed)
    return primitive(x, indices, updates, numbers, mode="drop")


@jax.custom_jvp
def overwrite(x: Array, indices: Array, updates: Array) -> Array:
    return _scatter(lax.scatter, x, indices, updates)


@overwrite.defjvp
def _overwrite_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Any]:
    """TensorFlow gives a gradient to every update, even to one that a later one overwrote."""
    (x, indices, updates), (dx, _, dupdates) = primals, tangents
    if dtypes.is_inexact(x.dtype):
        is_kept = overwrite(jnp.ones(x.shape, bool), indices, jnp.zeros(updates.shape, bool))
        dx = add(jnp.where(is_kept, dx, 0), indices, dupdates)
    return overwrite(x, indices, updates), dx


def add(x: Array, indices: Array, updates: Array) -> Array:
    return _scatter(lax.scatter_max if x.dtype == bool else lax.scatter_add, x, indices, updates)


def subtract(x: Array, indices: Array, updates: Array) -> Array:
    if x.dtype == bool:
        raise UnsupportedOpError("subtracting booleans is not implemented")
    return _scatter(lax.scatter_sub, x, indices, updates)


def multiply(x: Array, indices: Array, updates: Array) -> Array:
    return _scatter(lax.scatter_mul, x, indices, updates)


def _extreme(
    primitive: Callable[..., Array], loser: float, x: Array, indices: Array, updates: Array
) -> Array:
    require(x.dtype.kind != "c", "complex numbers have no order")
    if dtypes.is_inexact(x.dtype):  # A NaN in the array stays, but one among the updates never wins.
        updates = jnp.where(updates == updates, updates, loser)
    return _scatter(primitive, x, indices, updates)


UPDATES: dict[str, Update] = {
    "Update": overwrite,
    "Add": add,
    "Sub": subtract,
    "Min": functools.partial(_extreme, lax.scatter_min, jnp.inf),
    "Max": functools.partial(_extreme, lax.scatter_max, -jnp.inf),
}


def update_slices(update: Update, x: Array, indices: MaybeStatic, updates: Array, policy: str) -> Array:
    """What the ScatterNd ops share."""
    require(x.ndim, "the array to update must not be a scalar")
    is_checked = checks_indices(policy)
    if indices.ndim and 0 in indices.shape and 0 in updates.shape:
        return x
    require(indices.ndim >= 2, f"indices must have at least 2 axes, got shape {indices.shape}")
    *batch, depth = indices.shape
    require(1 <= depth <= x.ndim, f"an index into {x.shape} must have 1 to {x.ndim} entries, got {depth}")
    wanted = (*batch, *x.shape[depth:])
    require(updates.shape == wanted, f"updates must have shape {wanted}, got {updates.shape}")
    require(0 not in x.shape, f"there are indices into the empty shape {x.shape}")
    if is_checked:
        check_indices(indices, x.shape[:depth])
    return update(x, as_indices(indices), updates)


@register_op("ScatterNd")
def scatter_nd(indices: MaybeStatic, updates: Array, shape: Static, *, bad_indices_policy: str) -> Array:
    zeros = lax.full(valid_shape(vector(shape, "shape"), "shape"), 0, updates.dtype)
    return update_slices(add, zeros, indices, updates, bad_indices_policy)


def _tensor_scatter(update: Update) -> Callable[..., Array]:
    def kernel(tensor: Array, indices: MaybeStatic, updates: Array, *, bad_indices_policy: str) -> Array:
        if update is not overwrite:
            require_numbers(tensor)
        return update_slices(update, tensor, indices, updates, bad_indices_policy)

    return kernel


def _inplace(update: Update) -> Callable[..., Array]:
    def kernel(x: Array, i: Array, v: Array) -> Array:
        if update is not overwrite:
            require_numbers(x)
        require_rank(1, i=i)
        wanted = (*i.shape, *x.shape[1:])
        require(x.ndim and v.shape == wanted, f"v must hold a row of x for each of i, got shape {v.shape}")
        return update(x, (i % x.shape[0])[:, None], v)

    return kernel


register_op("ScatterNdNonAliasingAdd")(_tensor_scatter(add))
for _name, _update in UPDATES.items():
    register_op(f"TensorScatter{_name}", limit=DUPLICATES * (_update is overwrite))(_tensor_scatter(_update))
for _name in ("Update", "Add", "Sub"):
    register_op(f"Inplace{_name}", limit="x itself does not change; use the result.")(
        _inplace(UPDATES[_name])
    )
