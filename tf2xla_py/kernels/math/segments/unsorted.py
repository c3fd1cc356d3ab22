"""Segments whose number is given. Each is one scatter, which drops the ids that are out of range."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import as_indices, scalar, valid_shape
from tf2xla_py.kernels.helpers.calculus import derivatives, keep, widen
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import check
from tf2xla_py.translator.values import is_symbolic


def segment_sum(data: Array, ids: Array, count: int) -> Array:
    wide = widen(data)
    return _scatter(lax.scatter_add, wide, ids, _filled(0, wide, ids, count)).astype(data.dtype)


def segment_prod(data: Array, ids: Array, count: int) -> Array:
    wide = widen(data)
    return _prod(wide, ids, _filled(1, wide, ids, count)).astype(data.dtype)


def segment_max(data: Array, ids: Array, count: int, finite: bool = True) -> Array:
    lowest, _ = _range(data.dtype, finite)
    return _max(data, ids, _filled(lowest, data, ids, count))


def segment_min(data: Array, ids: Array, count: int, finite: bool = True) -> Array:
    _, highest = _range(data.dtype, finite)
    return _min(data, ids, _filled(highest, data, ids, count))


def valid_count(count: np.ndarray, name: str) -> int:
    return valid_shape([scalar(count, name)], name)[0]


def _register(name: str, reduce: Callable[[Array, Array, int], Array]) -> None:
    @register_op(f"Segment{name}V2", limit="As in the XLA bridge, ids out of range are dropped, not refused.")
    def unchecked(data: Array, segment_ids: MaybeStatic, num_segments: Static) -> Array:
        require(
            data.shape[: segment_ids.ndim] == segment_ids.shape,
            f"the shape of data {data.shape} must start with that of segment_ids {segment_ids.shape}",
        )
        return reduce(data, as_indices(segment_ids), valid_count(num_segments, "num_segments"))

    @register_op(f"UnsortedSegment{name}")
    def checked(data: Array, segment_ids: MaybeStatic, num_segments: Static) -> Array:
        result = unchecked(data, segment_ids, num_segments)
        if 0 not in data.shape:
            count = result.shape[0]
            symbolic = is_symbolic(segment_ids) or is_symbolic(num_segments)
            ids = as_indices(segment_ids) if symbolic else segment_ids
            check(ids < count, f"segment_ids must be below num_segments, which is {count}")
        return result


def _range(dtype: np.dtype, finite: bool) -> tuple[Any, Any]:
    if not dtypes.is_inexact(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (jnp.finfo(dtype).min, jnp.finfo(dtype).max) if finite else (-np.inf, np.inf)


def _filled(value: Any, data: Array, ids: Array, count: int) -> Array:
    return jnp.full((count, *data.shape[ids.ndim :]), value, data.dtype)


def _scatter(scatter: Callable[..., Array], data: Array, ids: Array, start: Array) -> Array:
    if 0 in (*data.shape, *start.shape):
        return start
    numbers = lax.ScatterDimensionNumbers(tuple(range(ids.ndim, data.ndim)), (0,), (0,))
    return scatter(start, ids[..., None], data, numbers, mode="drop")


def spread(segments: Array, ids: Array) -> Array:
    """For each id, its row of `segments`."""
    if segments.shape[0] == 0:
        return jnp.zeros(ids.shape + segments.shape[1:], segments.dtype)
    return jnp.take(segments, ids, 0, mode="clip")


def _mean_of_ties(dx: Array, y: Array, x: Array, ids: Array, start: Array) -> Array:
    ties = x == spread(y, ids)
    counts = segment_sum(ties.astype(x.dtype), ids, y.shape[0])
    return segment_sum(keep(ties, dx), ids, y.shape[0]) / jnp.maximum(counts, 1)


def _times_the_others(dx: Array, y: Array, x: Array, ids: Array, start: Array) -> Array:
    """Each element's derivative is the product of the rest of its segment, which may hold zeros."""
    is_zero = (x == 0).astype(np.int32)
    other_zeros = spread(segment_sum(is_zero, ids, y.shape[0]), ids) - is_zero
    nonzero = jnp.where(is_zero, 1, x)
    others = keep(other_zeros == 0, spread(_prod(nonzero, ids, start), ids) / nonzero)
    return segment_sum(dx * others, ids, y.shape[0])


_prod = derivatives(_times_the_others)(functools.partial(_scatter, lax.scatter_mul))
_max = derivatives(_mean_of_ties)(functools.partial(_scatter, lax.scatter_max))
_min = derivatives(_mean_of_ties)(functools.partial(_scatter, lax.scatter_min))

_register("Sum", segment_sum)
_register("Prod", segment_prod)
_register("Max", segment_max)
_register("Min", segment_min)
