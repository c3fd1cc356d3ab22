"""Projective transforms: rotation, shear, translation and perspective."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives
from tf2xla_py.kernels.helpers.rounding import divide, multiply
from tf2xla_py.kernels.image.sampling import pixels, require_size, transpose
from tf2xla_py.registry import StaticInts, register_op


def _reflect(x: Array, size: Array) -> Array:
    folded = lax.rem(x, 2 * size)
    below = jnp.where(folded < -size, folded + 2 * size, -folded - 1)
    return jnp.where(x < 0, below, jnp.where(folded >= size, 2 * size - folded - 1, folded))


def _wrap(x: Array, size: Array) -> Array:
    # TensorFlow counts the turns in steps of `size - 1`.
    turns = jnp.trunc(divide(x, jnp.maximum(size - 1, 1)))
    return jnp.where(x < 0, x + size * (1 - turns), jnp.where(x > size - 1, x - size * turns, x))


_FOLDS: dict[str, Callable[[Array, Array], Array]] = {
    "REFLECT": _reflect,
    "WRAP": _wrap,
    "NEAREST": lambda x, _: x,
}


@register_op("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", heavy=True)
def image_projective_transform(
    images: Array,
    transforms: Array,
    output_shape: StaticInts,
    fill_value: Array | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Array:
    fill_value = jnp.zeros(()) if fill_value is None else lax.stop_gradient(fill_value)
    require_rank(4, images=images)
    require_size("output_shape", output_shape)
    require_shape("fill_value", fill_value.shape, [])
    require(
        transforms.shape in [(1, 8), (images.shape[0], 8)],
        f"transforms must have shape [1, 8] or [{images.shape[0]}, 8], got {list(transforms.shape)}",
    )
    require(
        interpolation in ("NEAREST", "BILINEAR"),
        f"interpolation must be NEAREST or BILINEAR, got {interpolation!r}",
    )
    modes = ["CONSTANT", *_FOLDS]
    require(fill_mode in modes, f"fill_mode must be one of {modes}, got {fill_mode!r}")
    warp = functools.partial(_warp, interpolation=interpolation, fill_mode=fill_mode)

    # TensorFlow's gradient is the inverse warp, so the tangent is the transpose of that.
    def tangent(t: Array, result: Array, images: Array, transforms: Array, _: Array) -> Array:
        unwarp = functools.partial(warp, images.shape[1:3], transforms=_invert(transforms), fill=None)
        return transpose(unwarp, result.shape, t).astype(t.dtype)

    forward = derivatives(tangent)(lambda *inputs: warp(output_shape, *inputs))
    return forward(images, lax.stop_gradient(transforms), fill_value.astype(images.dtype))


def _warp(
    size: Sequence[int],
    images: Array,
    transforms: Array,
    fill: Array | None,
    interpolation: str,
    fill_mode: str,
) -> Array:
    def filled(is_inside: Array, values: Array) -> Array:
        return jnp.where(is_inside[..., None], values, 0 if fill is None else fill)

    def read(y: Array, x: Array) -> Array:
        batch = lax.broadcasted_iota(np.int32, (images.shape[0], 1, 1), 0)
        return filled((y >= 0) & (y < height) & (x >= 0) & (x < width), pixels(images, batch, y, x))

    def lerp(position: Array, sample: Callable[[Array], Array]) -> Array:
        low, high = lax.floor(position), lax.floor(position) + 1
        below, above = (sample(index).astype(np.float32) for index in (low, high))
        return multiply((high - position)[..., None], below) + multiply((position - low)[..., None], above)

    if images.size == 0:
        return jnp.full((images.shape[0], *size, images.shape[3]), 0 if fill is None else fill, images.dtype)
    height, width = (jnp.asarray(n).astype(np.float32) for n in images.shape[1:3])
    rows, columns = (lax.broadcasted_iota(np.float32, (1, *size), axis) for axis in (1, 2))
    a0, a1, a2, b0, b1, b2, c0, c1 = lax.split(transforms[..., None], [1] * 8, 1)
    depth = multiply(c0, columns) + multiply(c1, rows) + 1
    x = divide(multiply(a0, columns) + multiply(a1, rows) + a2, jnp.where(depth == 0, 1, depth))
    y = divide(multiply(b0, columns) + multiply(b1, rows) + b2, jnp.where(depth == 0, 1, depth))
    if fold := _FOLDS.get(fill_mode):
        y, x = fold(y, height).clip(0, height - 1), fold(x, width).clip(0, width - 1)
    if interpolation == "NEAREST":
        return filled(depth != 0, read(lax.round(y), lax.round(x)))
    return filled(depth != 0, lerp(y, lambda row: lerp(x, functools.partial(read, row))).astype(images.dtype))


def _invert(transforms: Array) -> Array:
    """A transform is a 3x3 matrix that ends in 1. Its scale is free, so the adjugate is its inverse."""
    matrices = jnp.pad(transforms, [(0, 0), (0, 1)], constant_values=1).reshape(-1, 3, 3)
    adjugates = jnp.cross(jnp.roll(matrices, -1, 1), jnp.roll(matrices, -2, 1)).mT.reshape(-1, 9)
    return adjugates[:, :8] / adjugates[:, 8:]
