"""The ops of `selection` as part of a static program. Each result is as long as it could be, and counted."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.selection import require_partitions, unique_axis
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.registry import Static
from tf2xla_py.registry.kernel import register_bounded
from tf2xla_py.translator.values import PaddedArray


def compact(is_kept: Array) -> tuple[Array, Array]:
    """The places of a vector's true elements, followed by zeros, and how many they are."""
    places = lax.iota(np.int32, is_kept.size)
    targets = lax.select(is_kept, lax.cumsum(is_kept.astype(np.int32)) - 1, lax.full_like(places, -1))
    return _scatter(places, targets), is_kept.sum(dtype=np.int32)


def _scatter(values: Array, targets: Array) -> Array:
    """Each target gets the sum of its values. A negative one is dropped."""
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lax.scatter_add(
        lax.full_like(values, 0), lax.expand_dims(targets, [1]), values, numbers, mode="drop"
    )


def _kept(x: Array, places: Array, count: Array, axis: int = 0) -> PaddedArray:
    return PaddedArray.along(take(x, places, axis), axis, count)


@register_bounded("Where")
def where(input: Array) -> PaddedArray:
    require(input.ndim, "input must not be a scalar")
    places, count = compact((input if input.dtype == bool else input != 0).ravel())
    columns = []
    for size in reversed(input.shape[1:]):
        places, column = jnp.divmod(places, jnp.maximum(jnp.asarray(size, np.int32), 1))
        columns.append(column)
    return PaddedArray.along(lax.stack([places, *reversed(columns)], 1).astype(np.int64), 0, count)


@register_bounded("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(
    x: Array, axis: Static | None = None, *, out_idx: np.dtype
) -> tuple[PaddedArray, Array, PaddedArray]:
    along = unique_axis(x, axis)
    origins = _first_appearances(jnp.moveaxis(x, along, 0))
    is_first = origins == lax.iota(np.int32, origins.size)
    first, count = compact(is_first)
    inverse = take(lax.cumsum(is_first.astype(np.int32)) - 1, origins, 0)
    counts = _scatter(lax.full_like(inverse, 1, out_idx), inverse)
    return _kept(x, first, count, along), inverse.astype(out_idx), PaddedArray.along(counts, 0, count)


@register_bounded("Unique", "UniqueV2")
def unique(x: Array, axis: Static | None = None, *, out_idx: np.dtype) -> tuple[PaddedArray, Array]:
    return unique_with_counts(x, axis, out_idx=out_idx)[:2]


def _first_appearances(items: Array) -> Array:
    """For each item along the first axis, where the first equal one is. A NaN equals nothing."""
    rows = lax.stop_gradient(items).reshape(items.shape[0], math.prod(items.shape[1:]))
    rows = jnp.concatenate([rows.real, rows.imag], 1) if rows.dtype.kind == "c" else rows
    places = lax.iota(np.int32, rows.shape[0])

    def refine(labels: Array, column: Array) -> tuple[Array, None]:
        """Items keep one label only if they agree in this column too."""
        labels, column, order = lax.sort((labels, column, places), num_keys=2)
        before = jnp.maximum(places - 1, 0)
        is_new = (labels != take(labels, before, 0)) | (column != take(column, before, 0))
        return _scatter(take(order, lax.cummax(jnp.where(is_new, places, 0)), 0), order), None

    return lax.scan(refine, lax.full_like(places, 0), rows.T)[0]


@register_bounded("ListDiff")
def list_diff(x: Array, y: Array, *, out_idx: np.dtype) -> tuple[PaddedArray, PaddedArray]:
    require_rank(1, x=x, y=y)
    origins = _first_appearances(lax.concatenate([y, x], 0))
    places, count = compact(lax.slice_in_dim(origins, y.size, origins.size) >= y.size)
    return _kept(x, places, count), PaddedArray.along(places.astype(out_idx), 0, count)


@register_bounded("DynamicPartition")
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[PaddedArray]:
    require_partitions(data, partitions, num_partitions)
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    return [_kept(rows, *compact(partitions.ravel() == i)) for i in range(num_partitions)]
