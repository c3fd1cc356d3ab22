"""The primitives that NumPy has no single call for. Generated code has this module in scope."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

Shape = tuple[int, ...]

_ONE_THREAD = 1 << 18
"""Past so many multiplications OpenBLAS wakes its threads, which then spin on the cores that XLA needs."""


def broadcast(x: np.ndarray, shape: Shape) -> np.ndarray:
    """A view takes no memory, but a small copy less time."""
    if math.prod(shape) > 4096:
        return np.broadcast_to(x, shape)
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def saturate(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """XLA's cast from a float to an integer, which takes NaN to zero."""
    info = np.iinfo(dtype)
    is_inside = (x > info.min) & (x < info.max)
    if np.count_nonzero(is_inside) == x.size:
        return x.astype(dtype)
    inside = np.where(is_inside, x, 0).astype(dtype)
    return np.where(x >= info.max, dtype.type(info.max), np.where(x <= info.min, info.min, inside))


def window(shape: Shape, starts: Sequence[Any], sizes: Shape) -> tuple[Any, ...]:
    clamped = [min(max(int(start), 0), n - size) for start, n, size in zip(starts, shape, sizes)]
    return (*[slice(start, start + size) for start, size in zip(clamped, sizes)], ...)


def update_slice(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.astype(np.result_type(x, update))
    result[window(x.shape, starts, update.shape)] = update
    return result


def pad(x: np.ndarray, value: np.ndarray, config: Sequence[tuple[int, int, int]]) -> np.ndarray:
    sizes, inside, crop = [], [], []
    for n, (low, high, gap) in zip(x.shape, config):
        start, length = max(low, 0), n + max(n - 1, 0) * gap
        sizes.append(start + length + max(high, 0))
        inside.append(slice(start, start + length, gap + 1))
        crop.append(slice(start - low, start + length + high))
    result: Any = np.full(sizes, value, np.result_type(x, value))
    result[(*inside, ...)] = x
    return result[(*crop, ...)]


def gather(
    x: np.ndarray, indices: np.ndarray, numbers: Any, sizes: Shape, mode: Any, fill: Any
) -> np.ndarray:
    offset_dims, collapsed, indexed, batched, batch_sources = numbers
    batch = indices.shape[:-1]
    starts: list[Any] = [np.zeros(batch, int)] * x.ndim
    valid = np.ones(batch, bool)
    for place, axis in enumerate(indexed):
        start = indices[..., place].astype(np.int64)
        starts[axis] = np.minimum(np.maximum(start, 0), x.shape[axis] - sizes[axis])
        valid &= starts[axis] == start
    for axis, source in zip(batched, batch_sources):
        starts[axis] = np.indices(batch)[source]
    kept = [size for axis, size in enumerate(sizes) if axis not in (*collapsed, *batched)]
    if 0 in (*batch, *sizes) or not x.ndim:
        result = np.full((*batch, *kept), 0 if x.ndim else x, x.dtype)
    else:
        is_single = math.prod(sizes) == 1
        windows = x[..., None] if is_single else np.lib.stride_tricks.sliding_window_view(x, sizes)
        result = windows[tuple(starts)].reshape((*batch, *kept))
    if mode == lax.GatherScatterMode.FILL_OR_DROP and not valid.all():
        filler = np.array(fill or b"" if x.dtype.hasobject else fill, x.dtype)
        result = np.where(valid.reshape((*batch, *[1] * len(kept))), result, filler)
    return np.moveaxis(result, range(len(batch), result.ndim), offset_dims)


def gather_slices(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Each row of `indices` picks along the first axes."""
    depth = indices.shape[-1]
    places = np.ravel_multi_index(indices.T, x.shape[:depth], "clip").T
    if depth == x.ndim:
        return x.take(places)
    return x.reshape((math.prod(x.shape[:depth]), *x.shape[depth:])).take(places, 0)


def scatter(
    combine: Any, x: np.ndarray, indices: np.ndarray, updates: np.ndarray, numbers: Any, mode: Any
) -> np.ndarray:
    """An update goes where the matching gather would read it. What is dropped goes to a spare element."""
    window_dims, inserted, _, batched, _ = numbers
    lengths = (updates.shape[axis] for axis in window_dims)
    sizes = tuple(1 if axis in (*inserted, *batched) else next(lengths) for axis in range(x.ndim))
    if not x.size:
        return x
    places = gather(np.arange(x.size).reshape(x.shape), indices, numbers, sizes, mode, x.size).ravel()
    result = np.concatenate([x.ravel(), x.ravel()[:1]])
    if combine:
        combine.at(result, places, updates.ravel())
    else:
        result[places] = updates.ravel()
    return result[:-1].reshape(x.shape)


def scatter_slices(combine: Any, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """A scatter of whole slices, at indices into the first axes. Those out of range are dropped."""
    if not (x.size and updates.size):
        return x
    depth, result = indices.shape[-1], x.copy()
    outer, coordinates, flat = x.shape[:depth], indices.reshape(-1, depth).T, result.ravel()
    width, updates = x.size // math.prod(outer), updates.ravel()
    try:
        places = np.ravel_multi_index([coordinates[axis] for axis in range(depth)], outer)
    except ValueError:
        is_inside = ((coordinates >= 0) & (coordinates < np.array(outer)[:, None])).all(0)
        places = np.ravel_multi_index(tuple(coordinates[:, is_inside]), outer)
        updates = updates[is_inside.repeat(width)]
    if width != 1:
        places = (places[:, None] * width + np.arange(width)).ravel()
    if combine:
        combine.at(flat, places, updates)
    else:
        flat[places] = updates
    return result


def dot(x: np.ndarray, y: np.ndarray, numbers: Any) -> np.ndarray:
    (summed_x, summed_y), (batch_x, batch_y) = numbers
    if numbers == (((x.ndim - 1,), (0,)), ((), ())) and y.ndim == 2:
        step = _ONE_THREAD // (y.size or 1)
        if x.ndim == 2 and step < len(x) <= 32 * step:
            return np.concatenate([x[start : start + step] @ y for start in range(0, len(x), step)])
        return x @ y
    left = list(range(x.ndim))
    shared = dict(zip((*summed_y, *batch_y), (*summed_x, *batch_x)))
    right = [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    kept = [axis for axis in left + right if axis not in shared.values()]
    return np.einsum(x, left, y, right, [*batch_x, *kept])


def top_k(x: np.ndarray, k: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(~total_order(x), axis, "stable")
    indices = order[(slice(None),) * (axis % x.ndim) + (slice(k),)]
    return x[indices] if x.ndim == 1 else np.take_along_axis(x, indices, axis), indices


def total_order(x: np.ndarray) -> np.ndarray:
    """Integers in the order that XLA gives the floats: -NaN, -inf, -0, 0, inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    return bits ^ (bits >> 8 * x.itemsize - 1 & (1 << 8 * x.itemsize - 1) - 1)


def sort(operands: Sequence[np.ndarray], axis: int, keys: int) -> list[np.ndarray]:
    order = np.lexsort(operands[:keys][::-1], axis)
    return [np.take_along_axis(x, order, axis) for x in operands]


def round_away(x: np.ndarray) -> np.ndarray:
    return np.where(abs(x - np.trunc(x)) == 0.5, x + np.sign(x) / 2, np.rint(x))
