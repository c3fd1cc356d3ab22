"""Segments with sorted ids, the last of which decides how many there are.

That makes the result's shape depend on data, so these ops run in NumPy unless the data is being traced.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.math.segments.unsorted import segment_max, segment_min, segment_prod, segment_sum
from tf2xla_py.native import native
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator.values import is_traced

_SHORT = 256
"""A longer segment needs NumPy's pairwise sum, to keep its precision."""
_TRACED: dict[np.ufunc, Any] = {
    np.add: segment_sum,
    np.multiply: segment_prod,
    np.maximum: functools.partial(segment_max, finite=False),
    np.minimum: functools.partial(segment_min, finite=False),
}


def reduce_sorted(ufunc: np.ufunc, data: MaybeStatic, segment_ids: Static) -> MaybeStatic:
    """An empty segment is 1 in a product, and otherwise 0."""
    sizes, empty = _sizes(data, segment_ids), int(ufunc is np.multiply)
    if is_traced(data):
        reduced = _TRACED[ufunc](data, jnp.asarray(segment_ids), len(sizes))
        return jnp.where(per_row(sizes > 0, data), reduced, empty)
    rows, [used] = widen(np.asarray(data)), sizes.nonzero()
    if ufunc is np.add and (total := sum_rows(rows, np.arange(len(rows)), segment_ids, 0)) is not None:
        return total.astype(data.dtype, copy=False)
    with np.errstate(all="ignore"):
        reduced = ufunc.reduceat(rows, segment_ids.searchsorted(used), dtype=rows.dtype)
        reduced = reduced.astype(data.dtype, copy=False)
    if len(reduced) == len(sizes):
        return reduced
    result = np.full((len(sizes), *data.shape[1:]), empty, data.dtype)
    result[used] = reduced
    return result


def sum_rows(data: MaybeStatic, indices: MaybeStatic, segment_ids: Static, power: float) -> np.ndarray | None:
    """In one pass: each segment's `data[indices]`, summed and divided by their number to a power.

    None unless all are plain arrays, of float32 or float64, with valid indices and short, sorted segments.
    """
    if not (type(data) is type(indices) is np.ndarray and data.dtype.char in "fd" and segment_ids.size):
        return None
    count, width = segment_ids.item(-1) + 1, math.prod(data.shape[1:])
    if count == len(indices) == 1 and 0 <= (index := indices.item()) < len(data):
        return data[index : index + 1]  # As for one example with one value.
    if not 0 < count * width * data.itemsize <= limits.max_bytes:
        return None
    total, sizes = np.zeros((count, width), data.dtype), np.empty((count, 1), data.dtype)
    try:
        _add_rows(data.reshape(len(data), width), indices, segment_ids, total, sizes)
    except (IndexError, OverflowError):
        return None
    if power:
        total /= sizes if power == 1 else sizes**power
    return total.reshape(count, *data.shape[1:])


@native
def _add_rows(
    data: np.ndarray, indices: np.ndarray, segment_ids: np.ndarray, total: np.ndarray, sizes: np.ndarray
) -> None:
    previous, size = -1, 0
    for segment in range(len(sizes)):
        sizes[segment, 0] = 1
    for at in range(len(indices)):
        row, segment = indices[at], segment_ids[at]
        if segment < previous:
            raise IndexError(at)
        size = 1 + size * (segment == previous)
        if size > _SHORT:
            raise OverflowError(segment)
        previous, sizes[segment, 0] = segment, size
        for column in range(total.shape[1]):
            total[segment, column] += data[row, column]


def _register(name: str, ufunc: np.ufunc) -> None:
    @register_op(name, dynamic=True)
    def kernel(data: MaybeStatic, segment_ids: Static) -> MaybeStatic:
        return reduce_sorted(ufunc, data, segment_ids)


_register("SegmentSum", np.add)
_register("SegmentProd", np.multiply)
_register("SegmentMax", np.maximum)
_register("SegmentMin", np.minimum)


@register_op("SegmentMean", dynamic=True)
def segment_mean(data: MaybeStatic, segment_ids: Static) -> MaybeStatic:
    total = reduce_sorted(np.add, widen(data), segment_ids)
    sizes = per_row(np.bincount(segment_ids).clip(1), total)
    if data.dtype.kind not in "iu":
        return (total / sizes.astype(total.real.dtype)).astype(data.dtype)
    sizes = sizes.astype(f"{data.dtype.kind}8")
    return (total // sizes + ((total < 0) & (total % sizes != 0))).astype(data.dtype)  # Toward zero.


def per_row(values: Any, rows: MaybeStatic) -> Any:
    """A vector, shaped to scale the rows of an array."""
    return values.reshape(values.shape + (1,) * (rows.ndim - 1))


def _sizes(data: MaybeStatic, segment_ids: np.ndarray) -> np.ndarray:
    require_rank(1, segment_ids=segment_ids)
    if data.shape[:1] != segment_ids.shape:
        raise InvalidArgumentError(
            f"data must have a row for each of the {len(segment_ids)} segment_ids, got shape {data.shape}"
        )
    first, last = (segment_ids.item(0), segment_ids.item(-1)) if segment_ids.size else (0, 0)
    if first < 0 or np.count_nonzero(segment_ids[1:] < segment_ids[:-1]):
        misplaced = segment_ids[segment_ids < np.maximum.accumulate(segment_ids.clip(0))][:4].tolist()
        raise InvalidArgumentError(f"segment_ids must be sorted and non-negative, unlike {misplaced}")
    size = last * max(math.prod(data.shape[1:]), 1) * data.dtype.itemsize
    limits.enforce("max_bytes", size, "The size in bytes of the segments")
    return np.bincount(segment_ids)
