"""Bilinear resizing in fixed point."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.rounding import multiply
from tf2xla_py.kernels.image.resize import Grid, neighbors
from tf2xla_py.kernels.image.sampling import require_images, require_size
from tf2xla_py.kernels.quantization.tensors import Quantized, through_float32
from tf2xla_py.registry import StaticInts, register_op


@register_op("QuantizedResizeBilinear")
def quantized_resize_bilinear(
    images: Array, size: StaticInts, min: Array, max: Array, **grid: bool
) -> Quantized:
    x = Quantized.of("images", images, min, max, [np.uint8, np.int32, np.float32])
    require_images("images", images.shape)
    require(images.shape[3] != 0, f"images must have a channel, got shape {list(images.shape)}")
    require_size("size", size)
    if images.shape[1:3] == size:
        return x
    rows, columns = (Grid(axis, images.shape[axis], size[axis - 1], **grid) for axis in (1, 2))
    interpolate = _in_floats if images.dtype == np.float32 else _in_fixed_point
    return x.with_levels(interpolate(images, rows, columns))


def _in_floats(images: Array, rows: Grid, columns: Grid) -> Array:
    for grid in (columns, rows):
        before, after, fraction = neighbors(images, grid)
        images = before + multiply(after - before, fraction)
    return images


def _in_fixed_point(images: Array, rows: Grid, columns: Grid) -> Array:
    """Every division rounds toward zero."""
    wide, bits = (np.int32, 7) if images.dtype == np.uint8 else (np.int64, 30)
    one = jnp.array(1 << bits, wide)
    left, right, across = neighbors(through_float32(images, wide), columns)
    top, bottom, down = neighbors(left * one + (right - left) * (across * 2.0**bits).astype(wide), rows)
    return lax.div(top + lax.div(bottom - top, one) * (down * 2.0**bits).astype(wide) + one // 2, one)
