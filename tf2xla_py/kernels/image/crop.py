"""Cutting boxes out of images, and resizing them."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape, require_sizes
from tf2xla_py.kernels.helpers.calculus import derivatives
from tf2xla_py.kernels.helpers.rounding import divide, multiply
from tf2xla_py.kernels.image.sampling import pixels, require_images, require_size, transpose
from tf2xla_py.registry import StaticInts, register_op
from tf2xla_py.translator import check


@register_op("CropAndResize", heavy=True)
def crop_and_resize(
    image: Array,
    boxes: Array,
    box_ind: Array,
    crop_size: StaticInts,
    *,
    method: str,
    extrapolation_value: float,
) -> Array:
    require_size("crop_size", crop_size)
    _check_boxes(image.shape, boxes, box_ind)
    return _crop(image, boxes, box_ind, crop_size, method, extrapolation_value)


@register_op("CropAndResizeGradImage")
def crop_and_resize_grad_image(
    grads: Array, boxes: Array, box_ind: Array, image_size: StaticInts, *, method: str, T: np.dtype
) -> Array:
    require_sizes("image_size", image_size, 4)
    _check_boxes(image_size, boxes, box_ind, grads)
    crop = functools.partial(_crop, boxes=boxes, box_ind=box_ind, size=grads.shape[1:3], method=method)
    return transpose(crop, image_size, grads).astype(T)


@register_op("CropAndResizeGradBoxes")
def crop_and_resize_grad_boxes(grads: Array, image: Array, boxes: Array, box_ind: Array) -> Array:
    _check_boxes(image.shape, boxes, box_ind, grads)
    crop = functools.partial(_crop, image, box_ind=box_ind, size=grads.shape[1:3], method="bilinear")
    return jax.vjp(crop, boxes)[1](grads)[0]


def _check_boxes(shape: Sequence[int], boxes: Array, box_ind: Array, grads: Array | None = None) -> None:
    require_images("image", shape)
    require(boxes.shape[1:] == (4,), f"boxes must have shape [count, 4], got {list(boxes.shape)}")
    require_shape("box_ind", box_ind.shape, boxes.shape[:1])
    if grads is not None:
        require_images("grads", grads.shape)
        require_shape("grads", grads.shape, [box_ind.size, *grads.shape[1:3], shape[3]])
    check(lax.is_finite(boxes), "boxes must be finite")
    check((box_ind >= 0) & (box_ind < shape[0]), f"box_ind must be in [0, {shape[0]})")


def _crop(
    image: Array, boxes: Array, box_ind: Array, size: Sequence[int], method: str, outside: float = 0
) -> Array:
    if box_ind.size == 0 or image.size == 0:
        return jnp.zeros((box_ind.size, *size, image.shape[3]), np.float32)
    top, left, bottom, right = lax.split(boxes, [1] * 4, 1)
    y, has_row = _positions(top, bottom, image.shape[1], size[0])
    x, has_column = _positions(left, right, image.shape[2], size[1])
    sample = _bilinear if method == "bilinear" else _nearest
    crops = sample(lax.expand_dims(y, [2]), lax.expand_dims(x, [1]), image, lax.expand_dims(box_ind, [1, 2]))
    return jnp.where(lax.expand_dims(has_row, [2, 3]) & lax.expand_dims(has_column, [1, 3]), crops, outside)


def _positions(start: Array, stop: Array, old: int, new: int) -> tuple[Array, Array]:
    """Where each box samples one axis, and whether that is in the image."""
    last, steps = (jnp.asarray(n - 1).astype(np.float32) for n in (old, new))
    if new == 1:
        positions = multiply(0.5 * (start + stop), last)
    else:
        step = divide(multiply(stop - start, last), steps)
        positions = multiply(start, last) + multiply(step, lax.iota(np.float32, new))
    return positions, (positions >= 0) & (positions <= last)


def _bilinear(y: Array, x: Array, image: Array, batch: Array) -> Array:
    def lerp(position: Array, low: Array, high: Array) -> Array:
        fraction = lax.expand_dims(lax.sub(position, lax.floor(position)), [3])
        return lax.add(low, lax.mul(lax.sub(high, low), fraction))

    def row(y: Array) -> Array:
        return lerp(x, *(pixels(image, batch, y, at(x)).astype(np.float32) for at in (lax.floor, lax.ceil)))

    return lerp(y, row(lax.floor(y)), row(lax.ceil(y)))


# TensorFlow gives the boxes the gradient of bilinear sampling, whatever the method.
@derivatives(
    lambda t, _, y, x, *rest: jax.jvp(lambda y: _bilinear(y, x, *rest), [y], [t])[1],
    lambda t, _, y, x, *rest: jax.jvp(lambda x: _bilinear(y, x, *rest), [x], [t])[1],
    lambda t, _, y, x, image, batch: _rounded_pixels(y, x, t, batch),
)
def _nearest(y: Array, x: Array, image: Array, batch: Array) -> Array:
    return _rounded_pixels(y, x, image, batch)


def _rounded_pixels(y: Array, x: Array, image: Array, batch: Array) -> Array:
    return pixels(image, batch, lax.round(y), lax.round(x)).astype(np.float32)
