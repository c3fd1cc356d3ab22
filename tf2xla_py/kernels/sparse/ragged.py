"""Ragged tensors: flat values, and for each ragged axis a partition of them into rows."""

import math

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.array.selection import on_host
from tf2xla_py.kernels.sparse.coordinates import Sparse, require_inside, require_room, spread
from tf2xla_py.kernels.sparse.splits import nested_lengths, ranges, row_lengths, splits_of, uniform_splits
from tf2xla_py.registry import MaybeStatic, Static, register_op


@register_op("RaggedRange", dynamic=True)
def ragged_range(
    starts: Static, limits: Static, deltas: Static, *, Tsplits: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    shapes = {starts.shape, limits.shape, deltas.shape} - {()}
    require(
        list(map(len, shapes)) in ([], [1]),
        "starts, limits and deltas must be scalars, or vectors of one length",
    )
    if (0,) not in shapes:
        require(np.count_nonzero(deltas) == deltas.size, "deltas must not hold 0")
    counts = _count_steps(starts.ravel(), limits.ravel(), deltas.ravel())
    total = float(np.add.reduce(counts, dtype=float))
    if not total < 1 << 8 * Tsplits.itemsize - 1:
        raise InvalidArgumentError(f"{total:.0f} values are too many for {Tsplits} splits")
    require_room(total, "the ranges")
    lengths = counts.astype(np.int64)
    starts, deltas = (x.repeat(lengths) if x.ndim else x for x in (starts, deltas))
    return splits_of(lengths, Tsplits), starts + ranges(0, lengths).astype(starts.dtype) * deltas


def _count_steps(starts: np.ndarray, limits: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    if starts.dtype.kind != "i":
        return np.maximum(np.ceil((limits - starts) / deltas), 0)
    unsigned = f"u{starts.itemsize}"  # It holds the distance between any two.
    distances = (np.maximum(starts, limits) - np.minimum(starts, limits)).view(unsigned)
    whole, rest = np.divmod(distances, abs(deltas).view(unsigned))
    return (whole + (rest > 0)) * ((starts < limits) == (deltas > 0))


@register_op("RaggedGather", dynamic=True)
def ragged_gather(
    params_nested_splits: list[Static],
    params_dense_values: MaybeStatic,
    indices: Static,
    *,
    OUTPUT_RAGGED_RANK: int,
) -> tuple[list[np.ndarray], MaybeStatic]:
    require(params_dense_values.ndim, "params_dense_values must not be a scalar")
    rank, dtype = indices.ndim - 1 + len(params_nested_splits), params_nested_splits[0].dtype
    require(rank == OUTPUT_RAGGED_RANK, "OUTPUT_RAGGED_RANK must fit the ranks of params and indices")
    nested = uniform_splits(indices.shape, dtype) if indices.ndim > 1 else []
    counts = [*(splits.size - 1 for splits in params_nested_splits[1:]), len(params_dense_values)]
    items = indices.ravel()
    for splits, count in zip(params_nested_splits, counts):
        lengths = row_lengths(splits, from_zero=False)
        require(splits[-1] <= count, "row splits must not point past the values")
        require_inside(items, len(lengths), "indices")
        lengths = lengths[items]
        nested.append(splits_of(lengths, dtype))
        items = ranges(splits[items], lengths)
    return nested[not indices.ndim :], on_host(params_dense_values)[items]


@register_op("RaggedTensorToSparse", dynamic=True)
def ragged_to_sparse(rt_nested_splits: list[Static], rt_dense_values: MaybeStatic) -> Sparse:
    require(rt_dense_values.ndim, "rt_dense_values must not be a scalar")
    nested, inner = nested_lengths(rt_nested_splits, len(rt_dense_values)), rt_dense_values.shape[1:]
    shape = [len(nested[0]), *(lengths.max(initial=0) for lengths in nested), *inner]
    nested += [np.full(math.prod(rt_dense_values.shape[:axis]), n) for axis, n in enumerate(inner, 1)]
    columns = [np.arange(shape[0])]
    for lengths in nested:
        columns = [*(column.repeat(lengths) for column in columns), ranges(0, lengths)]
    return np.array(columns).T.copy(), rt_dense_values.ravel(), np.array(shape, np.int64)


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
    nested = _partition_lengths(row_partition_types, row_partition_tensors, len(values))
    element, found = values.shape[1:], [len(nested[0]), *(int(x.max(initial=0)) for x in nested)]
    outer = _fit(shape, found, element) if shape.ndim else found
    if default_value.ndim:
        require(
            default_value.ndim <= len(element)
            and all(n in (1, size) for n, size in zip(default_value.shape[::-1], element[::-1])),
            f"cannot broadcast default_value of shape {default_value.shape} to {element}",
        )
    require_room(math.prod(filter(None, outer)), "a ragged tensor's layout")
    is_cut = any(map(int.__lt__, outer, found))
    items = places = np.arange(min(outer[0], found[0]))
    for lengths, width in zip(nested, outer[1:]):
        if is_cut:
            starts, lengths = (lengths.cumsum() - lengths)[items], np.minimum(lengths[items], np.int64(width))
            items = ranges(starts, lengths)
        places = ranges(places * width, lengths)
    kept = on_host(values)[items if is_cut else slice(len(places))]
    return spread(kept, default_value, places, math.prod(outer)).reshape(*outer, *element)


def _fit(shape: np.ndarray, found: list[int], element: tuple[int, ...]) -> list[int]:
    """The sizes that `shape` asks of the outer axes. A -1 takes the size that was found."""
    wanted = shape.tolist() if shape.ndim == 1 else []
    fitted = [size if n == -1 else n for n, size in zip(wanted, (*found, *element))]
    if len(wanted) != len(found) + len(element) or tuple(fitted[len(found) :]) != element or min(fitted) < 0:
        raise InvalidArgumentError(f"shape must have {len(found)} sizes followed by {element}, got {shape}")
    return fitted[: len(found)]


def _partition_lengths(kinds: tuple[str, ...], partitions: list[np.ndarray], values: int) -> list[np.ndarray]:
    """For each ragged axis, a length for every item of the axis before."""
    require(len(kinds) == len(partitions), "there must be a tensor for each of row_partition_types")
    is_counted = kinds[0] == "FIRST_DIM_SIZE"
    require(partitions[0].size and kinds[is_counted:], "the row partitions must not be empty")
    require(is_counted or kinds[0] == "ROW_SPLITS", "the first row partition must give the number of rows")
    nested, count = [], partitions[0].item(0) if is_counted else partitions[0].size - 1
    for kind, partition in zip(kinds[is_counted:], partitions[is_counted:]):
        require(count >= 0, "the number of rows must be non-negative")
        require_room(count, "a ragged tensor's rows")
        if kind == "ROW_SPLITS":
            lengths = row_lengths(partition)
            require(len(lengths) <= count, "ROW_SPLITS has more rows than the axis before has items")
            nested.append(lengths if len(lengths) == count else np.pad(lengths, (0, count - len(lengths))))
            count = partition.item(-1)
        else:
            require(kind == "VALUE_ROWIDS", "a row partition must be ROW_SPLITS or VALUE_ROWIDS")
            is_sorted = partition.ndim == 1 and not np.count_nonzero(partition[1:] < partition[:-1])
            require(is_sorted, "VALUE_ROWIDS must be a sorted vector")
            require_inside(partition, count, "VALUE_ROWIDS")
            nested.append(np.bincount(partition, minlength=count))
            count = len(partition)
    if count > values:
        raise InvalidArgumentError(f"the rows need {count} values, got {values}")
    return nested
