"""Ragged tensors: flat values, and for each ragged axis a partition of them into rows."""

import math

import numpy as np

from tf2xla_py import bounds
from tf2xla_py.errors import require
from tf2xla_py.kernels.array.creation import range_length
from tf2xla_py.kernels.array.selection import rows_or_default
from tf2xla_py.kernels.helpers.arguments import require_rank, valid_shape
from tf2xla_py.registry import MaybeStatic, Static, register_op


@register_op("RaggedRange", dynamic=True)
def ragged_range(
    starts: Static, limits: Static, deltas: Static, *, Tsplits: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    shapes = {x.shape for x in (starts, limits, deltas)} - {()}
    require(
        [len(shape) for shape in shapes] in ([], [1]),
        "starts, limits and deltas must be scalars, or vectors of one length",
    )
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    require(deltas.all(), "deltas must not hold 0")
    lengths = list(map(range_length, starts, limits, deltas))
    require(sum(lengths) <= np.iinfo(Tsplits).max, f"{sum(lengths)} values are too many for {Tsplits} splits")
    splits = np.cumsum([0, *lengths], dtype=Tsplits)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return splits, starts[rows] + (np.arange(len(rows)) - splits[rows]).astype(starts.dtype) * deltas[rows]


@register_op("RaggedTensorToTensor", dynamic=True)
def ragged_to_tensor(
    shape: Static,
    values: MaybeStatic,
    default_value: MaybeStatic,
    row_partition_tensors: list[Static],
    *,
    row_partition_types: tuple[str, ...],
) -> MaybeStatic:
    require(values.ndim, "values must not be a scalar")
    sizes, coordinates = _layout(row_partition_types, row_partition_tensors)
    require(len(coordinates[0]) <= len(values), f"the rows need {len(coordinates[0])} values")
    element = values.shape[1:]
    wanted = shape.tolist() if shape.ndim else [-1] * (len(sizes) + len(element))
    fitted = [found if n == -1 else n for n, found in zip(wanted, (*sizes, *element))]
    require(
        len(wanted) == len(sizes) + len(element) and tuple(fitted[len(sizes) :]) == element,
        f"shape must have {len(sizes)} sizes followed by {element}, got {wanted}",
    )
    require(
        default_value.ndim <= len(element)
        and all(n in (1, size) for n, size in zip(default_value.shape[::-1], element[::-1])),
        f"cannot broadcast default_value of shape {default_value.shape} to {element}",
    )
    outer = valid_shape(fitted, "shape")[: len(sizes)]
    bounds.limits.enforce("max_bytes", 8 * math.prod(outer), "The size in bytes of a ragged tensor's layout")
    kept = np.flatnonzero(np.all([(place >= 0) & (place < n) for place, n in zip(coordinates, outer)], 0))
    sources = np.full(outer, -1)
    sources[tuple(place[kept] for place in coordinates)] = kept
    return rows_or_default(values, default_value, sources)


def _layout(kinds: tuple[str, ...], partitions: list[np.ndarray]) -> tuple[list[int], list[np.ndarray]]:
    """The size of each outer axis, and each value's place along it."""
    require(len(kinds) == len(partitions), f"there must be a tensor for each of row_partition_types {kinds}")
    is_counted = kinds[0] == "FIRST_DIM_SIZE"
    require(partitions[0].size and kinds[is_counted:], "the row partitions must not be empty")
    require(is_counted or kinds[0] == "ROW_SPLITS", f"the first of {kinds} must give the number of rows")
    sizes = [int(partitions[0].flat[0]) if is_counted else partitions[0].size - 1]
    coordinates = [np.arange(sizes[0])]
    for kind, partition in zip(kinds[is_counted:], partitions[is_counted:]):
        rows = _row_of_each_item(kind, partition)
        require(rows.max(initial=-1) < len(coordinates[0]), f"{kind} has over {len(coordinates[0])} rows")
        place = np.arange(len(rows)) - np.searchsorted(rows, rows)
        sizes.append(int(place.max(initial=-1)) + 1)
        coordinates = [*(outer[rows] for outer in coordinates), place]
    return sizes, coordinates


def _row_of_each_item(kind: str, partition: np.ndarray) -> np.ndarray:
    require(
        kind in ("ROW_SPLITS", "VALUE_ROWIDS"), f"a partition is ROW_SPLITS or VALUE_ROWIDS, got {kind!r}"
    )
    require_rank(1, **{kind: partition})
    steps = np.diff(partition, prepend=0)
    require((steps >= 0).all(), f"{kind} must be non-negative and sorted")
    if kind == "VALUE_ROWIDS":
        return partition
    require(not steps[:1].any(), f"ROW_SPLITS must start with 0, got {partition[:1].tolist()}")
    return np.repeat(np.arange(len(steps[1:])), steps[1:])
