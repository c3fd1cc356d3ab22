"""Bilinear resizing of decoded pictures. Each has a size of its own, which XLA would pad and compile for."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py import buffers, cores
from tf2xla_py.errors import require
from tf2xla_py.kernels.image.resize import Grid
from tf2xla_py.native import native
from tf2xla_py.registry.kernel import register_on_host, register_vectorized
from tf2xla_py.translator import Context

_MAX_SIDE = 1 << 14
_WORTH_A_THREAD = 1 << 15
"""The pixels of a result."""


@register_on_host("ResizeBilinear")
def resize_bilinear(images: np.ndarray, size: np.ndarray, **grid: bool) -> np.ndarray | None:
    if images.ndim != 4 or not images.size or size.shape != (2,) or all(grid.values()):
        return None
    (batch, rows, columns, depth), (height, width) = images.shape, size.tolist()
    if not (0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE):
        return None
    pixels = images if images.dtype == np.uint8 else images.astype(np.float32, copy=False)
    if (rows, columns) == (height, width):
        return pixels.astype(np.float32, copy=False)
    resized = buffers.empty((batch, height, width, depth), np.dtype(np.float32))
    down, across = _neighbors(rows, height, 1, **grid), _neighbors(columns, width, depth, **grid)
    for old, new in zip(pixels.reshape(batch, rows, -1), resized.reshape(batch, height, -1)):
        _interpolate(old, *down, *across, new)
    return resized


@register_vectorized("ResizeBilinear", "images")
def _on_threads(ctx: Context, attrs: Any, images: Sequence[np.ndarray], size: np.ndarray) -> list[Any]:
    grid = {name: attrs[name] for name in ("align_corners", "half_pixel_centers")}
    one = functools.partial(resize_bilinear, size=size, **grid)
    results = cores.spread(one, images) if size.prod() >= _WORTH_A_THREAD else list(map(one, images))
    require(all(x is not None for x in results), "some picture needs the kernel")
    return [results]


@functools.lru_cache(256)
def _neighbors(old: int, new: int, depth: int, **options: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new element of a line of pixels, the old ones on both sides, and how far the first is."""
    grid = Grid(0, old, new, **options)
    offset, scale = 0.5 * grid.half_pixel_centers, np.divide(*np.array(grid.extents, np.float32))
    centers = (np.arange(new, dtype=np.float32) + offset) * scale - offset
    sides = np.array([np.floor(centers), np.ceil(centers)], np.int64).clip(0, old - 1)
    first, second = (sides[..., None] * depth + np.arange(depth)).reshape(2, -1)
    return first, second, (centers - np.floor(centers)).repeat(depth)


@native
def _interpolate(
    old: np.ndarray,
    tops: np.ndarray,
    bottoms: np.ndarray,
    down: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    across: np.ndarray,
    new: np.ndarray,
) -> None:
    for y in range(len(new)):
        top, bottom, drop = tops[y], bottoms[y], down[y]
        for x in range(new.shape[1]):
            left, right, shift = lefts[x], rights[x], across[x]
            upper = _between(old[top, left], old[top, right], shift)
            new[y, x] = _between(upper, _between(old[bottom, left], old[bottom, right], shift), drop)


def _between(first: Any, second: Any, fraction: Any) -> Any:
    return first + (second - first) * fraction
