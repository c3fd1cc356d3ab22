"""Ops whose results are as long as the data makes them. They run on the host."""

import math
import secrets
from collections.abc import Hashable

import jax.numpy as jnp
import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import check_indices, require_rank, valid_axis, vector
from tf2xla_py.native import native
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context
from tf2xla_py.translator.values import is_traced

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)
_SEED = secrets.randbits(63)
"""So that no one can choose labels that collide."""


@register_op("Where", dynamic=True)
def where(input: Static) -> np.ndarray:
    require(input.ndim, "input must not be a scalar")
    places = (input if input.dtype == bool else input != 0).nonzero()
    return places[0][:, None] if input.ndim == 1 else np.array(places, np.int64).T


@register_op("UniqueWithCounts", "UniqueWithCountsV2", dynamic=True, sized_by=lambda _: {"x": -1})
def unique_with_counts(
    ctx: Context, x: MaybeStatic, axis: Static | None = None, *, out_idx: np.dtype
) -> tuple[MaybeStatic, np.ndarray, np.ndarray]:
    along = unique_axis(x, axis)
    labels = _labels(ctx.known(x, "x", from_feeds=False).swapaxes(along, 0))
    first, inverse = _first_appearances(labels, out_idx)
    kept = on_host(x)[(slice(None),) * along + (first,)]
    return kept, inverse, np.bincount(inverse).astype(out_idx)


def unique_axis(x: MaybeStatic, axis: np.ndarray | None) -> int:
    axes = [] if axis is None else vector(axis, "axis")
    require(len(axes) <= 1, f"axis must hold at most one axis, got {axes}")
    if not axes:
        require_rank(1, x=x)
    return valid_axis(axes[0], x.ndim) if axes else 0


def _first_appearances(labels: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct label first is, in order, and for each label its place among those."""
    if labels.dtype.kind not in "iu":
        labels = np.unique(labels, return_inverse=True, equal_nan=False)[1]
    first, inverse = np.empty(len(labels), np.intp), np.empty(len(labels), dtype)
    return first[: _number(labels, np.zeros(2 << len(labels).bit_length(), np.intp), first, inverse)], inverse


@native
def _number(labels: np.ndarray, table: np.ndarray, first: np.ndarray, inverse: np.ndarray) -> int:
    """The hash `table`, whose size is a power of 2, holds numbers from 1."""
    count = 0
    for index in range(len(labels)):
        label = labels[index]
        mixed = (label ^ _SEED) * _GOLDEN_RATIO
        slot = (mixed ^ mixed >> 32) * _GOLDEN_RATIO >> 32 & len(table) - 1
        while table[slot] and labels[first[table[slot] - 1]] != label:
            slot = slot + 1 & len(table) - 1
        if not table[slot]:
            first[count], table[slot], count = index, count + 1, count + 1
        inverse[index] = table[slot] - 1
    return count


@register_op("Unique", "UniqueV2", dynamic=True, sized_by=lambda _: {"x": -1})
def unique(
    ctx: Context, x: MaybeStatic, axis: Static | None = None, *, out_idx: np.dtype
) -> tuple[MaybeStatic, np.ndarray]:
    if axis is None and type(x) is np.ndarray and x.ndim == 1:
        if len(x) < 2:
            return x, np.zeros(len(x), out_idx)
        first, inverse = _first_appearances(_labels(x), out_idx)
        return x.take(first), inverse
    return unique_with_counts(ctx, x, axis, out_idx=out_idx)[:2]


def _labels(items: np.ndarray) -> np.ndarray:
    """A number for each item along the first axis, shared by equal items. A NaN equals nothing."""
    if items.ndim == 1 and items.dtype.kind in "iubf":
        return items
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    if items.dtype.hasobject:
        keys = items.tolist() if items.ndim == 1 else map(tuple, rows.tolist())
    else:
        rows = rows + np.zeros((), items.dtype)  # No -0.
        keys = [i if has_nan else rows[i].tobytes() for i, has_nan in enumerate((rows != rows).any(1))]
    seen: dict[Hashable, int] = {}
    return np.fromiter(map(seen.setdefault, keys, range(len(items))), int, len(items))


@register_op("ListDiff", dynamic=True, sized_by=lambda _: {"x": -1})
def list_diff(
    ctx: Context, x: MaybeStatic, y: Static, *, out_idx: np.dtype
) -> tuple[MaybeStatic, np.ndarray]:
    require_rank(1, x=x, y=y)
    labels = _labels(np.concatenate([ctx.known(x, "x", from_feeds=False), y]))
    kept = np.flatnonzero(~np.isin(labels[: len(x)], labels[len(x) :]))
    return on_host(x)[kept], kept.astype(out_idx)


@register_op("DynamicPartition", dynamic=True)
def dynamic_partition(data: MaybeStatic, partitions: Static, *, num_partitions: int) -> list[MaybeStatic]:
    require_partitions(data, partitions, num_partitions)
    rows = on_host(data).reshape(partitions.size, *data.shape[partitions.ndim :])
    return [rows[np.flatnonzero(partitions == i)] for i in range(num_partitions)]


def require_partitions(data: MaybeStatic, partitions: MaybeStatic, count: int) -> None:
    start = partitions.shape
    require(data.shape[: len(start)] == start, f"the shape of data must start with {start}")
    check_indices(partitions, count, "partitions")


def on_host(x: MaybeStatic) -> MaybeStatic:
    """`x` in NumPy, where a new size costs no compile, unless JAX is tracing or differentiating it."""
    return x if is_traced(x) else np.asarray(x)


def rows_or_default(rows: MaybeStatic, default: MaybeStatic, sources: np.ndarray) -> MaybeStatic:
    """`rows[sources]`, with `default` where a source is -1."""
    rows, default = on_host(rows), on_host(default)
    xp = jnp if is_traced(rows) or is_traced(default) else np
    return xp.concatenate([rows, xp.broadcast_to(default, (1, *rows.shape[1:]))])[sources]
