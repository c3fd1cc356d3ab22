"""Resizing, one axis at a time."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.helpers.rounding import divide, multiply
from tf2xla_py.kernels.image.sampling import along, blend, require_images, require_size, transpose
from tf2xla_py.registry import StaticInts, register_op

_CUBIC_STEPS = 1024
"""TensorFlow tabulates the cubic weights at this many points between two pixels."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """Where the new pixels of one axis lie among the old ones."""

    axis: int
    old: int
    new: int
    align_corners: bool
    half_pixel_centers: bool = False

    @property
    def extents(self) -> tuple[int, int]:
        """An old length, and the new one that it becomes."""
        if self.align_corners and 1 not in (self.old, self.new):
            return self.old - 1, max_dim(self.new - 1, 1)
        return self.old, self.new

    @property
    def scale(self) -> Array:
        return divide(*(jnp.asarray(n).astype(np.float32) for n in self.extents))

    def scaled(self, offset: float) -> Array:
        return multiply(lax.iota(np.float32, self.new) + offset, self.scale)

    def centers(self) -> Array:
        return self.scaled(0.5) - 0.5 if self.half_pixel_centers else self.scaled(0)


Method = Callable[[Array, Grid], Array]


@register_op("ResizeNearestNeighbor", heavy=True)
def resize_nearest_neighbor(images: Array, size: StaticInts, **grid: bool) -> Array:
    return _resize(_nearest, images, size, **grid)


@register_op("ResizeBilinear", heavy=True)
def resize_bilinear(images: Array, size: StaticInts, **grid: bool) -> Array:
    resized = _resize(_linear, images := images.astype(np.float32), size, **grid)
    return images if resized.shape == images.shape else resized


@register_op("ResizeBicubic", heavy=True)
def resize_bicubic(images: Array, size: StaticInts, **grid: bool) -> Array:
    return _resize(_cubic, images.astype(np.float32), size, **grid)


@register_op("ResizeArea", heavy=True)
def resize_area(images: Array, size: StaticInts, **grid: bool) -> Array:
    return _resize(_area, images.astype(np.float32), size, **grid)


@register_op("ResizeNearestNeighborGrad", heavy=True)
def resize_nearest_neighbor_grad(grads: Array, size: StaticInts, **grid: bool) -> Array:
    require_size("size", size)
    return _resize_grad(_nearest, grads, size, **grid).astype(grads.dtype)


@register_op("ResizeBilinearGrad", heavy=True)
def resize_bilinear_grad(grads: Array, original_image: Array, **grid: bool) -> Array:
    require_images("original_image", original_image.shape)
    grads = lax.stop_gradient(grads)  # TensorFlow declares the op not differentiable.
    return _resize_grad(_linear, grads, original_image.shape[1:3], **grid).astype(original_image.dtype)


@register_op("ResizeBicubicGrad", heavy=True)
def resize_bicubic_grad(grads: Array, original_image: Array, **grid: bool) -> Array:
    require_images("original_image", original_image.shape)
    return _resize_grad(_cubic, grads, original_image.shape[1:3], **grid).astype(original_image.dtype)


def _resize(method: Method, images: Array, size: Sequence[int], **grid: bool) -> Array:
    require_images("images", images.shape)
    require(images.shape[3] != 0, f"images must have a channel, got shape {list(images.shape)}")
    require_size("size", size)
    count = images.shape[0] * size[0] * size[1] * images.shape[3]
    require(not isinstance(count, int) or count < 2**60, f"size {list(size)} is too large for any array")
    require(sum(grid.values()) < 2, "align_corners and half_pixel_centers cannot both be set")
    rows, columns = (Grid(axis, images.shape[axis], size[axis - 1], **grid) for axis in (1, 2))
    # Rows are contiguous, so they are cheap; the columns go where there are fewer rows.
    shrinks = isinstance(rows.old - rows.new, int) and rows.new < rows.old
    first, second = (rows, columns) if shrinks else (columns, rows)
    return method(method(images, first), second)


def _resize_grad(method: Method, grads: Array, size: Sequence[int], **grid: bool) -> Array:
    require_rank(4, grads=grads)
    shape = (grads.shape[0], *size, grads.shape[3])
    if grads.size == 0:
        return jnp.zeros(shape, grads.dtype)
    return transpose(lambda images: _resize(method, images, grads.shape[1:3], **grid), shape, grads)


def _nearest(images: Array, grid: Grid) -> Array:
    positions = grid.scaled(0.5 if grid.half_pixel_centers else 0)
    return take(
        images, (lax.round(positions) if grid.align_corners else positions).astype(np.int32), grid.axis
    )


def neighbors(images: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """The old pixels on both sides of each new one, and how far it is from the first."""
    centers = grid.centers()
    below, above = lax.floor(centers), lax.ceil(centers)
    low, high = (take(images, index.astype(np.int32), grid.axis) for index in (below, above))
    return low, high, along(grid.axis, lax.sub(centers, below), low)


def _linear(images: Array, grid: Grid) -> Array:
    low, high, fraction = neighbors(images, grid)
    return lax.add(low, lax.mul(lax.sub(high, low), fraction))


def _cubic(images: Array, grid: Grid) -> Array:
    centers = grid.centers()
    below = lax.floor(centers)
    taps = np.arange(-1, 3, dtype=np.float32)[:, None]
    x = abs(jnp.rint((centers - below) * _CUBIC_STEPS) / _CUBIC_STEPS - taps)
    a = -0.5 if grid.half_pixel_centers else -0.75
    weights = jnp.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    indices = (below + taps).astype(np.int32)
    if grid.half_pixel_centers:  # The edge is not repeated.
        weights = jnp.where((indices >= 0) & (indices < grid.old), weights, 0)
        weights /= weights.sum(0)
    return blend(images, grid.axis, indices, weights)


def _area(images: Array, grid: Grid) -> Array:
    old, new = grid.extents
    start, stop = grid.scaled(0), grid.scaled(1)
    count = (old + new - 1) // new + (old % new != 0)
    edges = lax.floor(start) + lax.iota(np.float32, count)[:, None]
    overlaps = (jnp.minimum(edges + 1, stop) - jnp.maximum(edges, start)).clip(0)
    # A pixel that is not covered reads as zero, as it may be infinite.
    indices = jnp.where(overlaps > 0, edges.astype(np.int32).clip(0, grid.old - 1), -1)
    return blend(images, grid.axis, indices, overlaps / grid.scale, "fill")
