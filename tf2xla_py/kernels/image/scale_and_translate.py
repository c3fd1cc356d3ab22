"""Resampling through a filter, which can also antialias."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.rounding import multiply
from tf2xla_py.kernels.image.sampling import blend, require_images, require_size, transpose
from tf2xla_py.registry import Static, StaticInts, register_op


class Filter(NamedTuple):
    radius: float
    weight: Callable[[Array], Array]
    """Of a distance, which is less than the radius."""


def _lanczos(radius: int) -> Filter:
    return Filter(radius, lambda x: jnp.where(x <= 1e-3, 1, jnp.sinc(x) * jnp.sinc(x / radius)))


def _cubic(b: float, c: float) -> Filter:
    """Mitchell and Netravali's family."""

    def weight(x: Array) -> Array:
        near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)
        far = (((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c)
        return jnp.where(x < 1, near, far) / 6

    return Filter(2, weight)


_FILTERS = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": Filter(1.5, lambda x: jnp.exp(-2 * x * x)),
    "box": Filter(1, lambda x: (jnp.sign(0.5 - x) + 1) / 2),
    "triangle": Filter(1, lambda x: 1 - x),
    "keyscubic": _cubic(0, 1 / 2),
    "mitchellcubic": _cubic(1 / 3, 1 / 3),
}


@register_op(
    "ScaleAndTranslate",
    limit="`scale` sets the filter's width, so each new value is a new compile.",
    heavy=True,
)
def scale_and_translate(
    images: Array, size: StaticInts, scale: Static, translation: Array, *, kernel_type: str, antialias: bool
) -> Array:
    require_images("images", images.shape)
    require(images.shape[3] != 0, f"images must have a channel, got shape {list(images.shape)}")
    require_size("size", size)
    require_shape("scale", scale.shape, [2])
    require_shape("translation", translation.shape, [2])
    require(np.all(scale > 0), f"scale must be positive, got {scale.tolist()}")
    require(
        kernel_type.lower() in _FILTERS, f"kernel_type must be one of {list(_FILTERS)}, got {kernel_type!r}"
    )
    images, filter = images.astype(np.float32), _FILTERS[kernel_type.lower()]
    for axis, new, factor, shift in zip((1, 2), size, scale, lax.stop_gradient(translation)):
        step = 1 / factor
        centers = multiply(lax.iota(np.float32, new) + 0.5, step) - multiply(shift, step)
        stretch = np.maximum(step, 1) if antialias else np.float32(1)
        images = blend(images, axis, *_taps(filter, stretch, centers, images.shape[axis]), "fill")
    return images


@register_op("ScaleAndTranslateGrad", heavy=True)
def scale_and_translate_grad(
    grads: Array,
    original_image: Array,
    scale: Static,
    translation: Array,
    *,
    kernel_type: str,
    antialias: bool,
) -> Array:
    require_images("grads", grads.shape)
    require_images("original_image", original_image.shape)
    forward = functools.partial(scale_and_translate, kernel_type=kernel_type, antialias=antialias)
    shape = (grads.shape[0], *original_image.shape[1:3], grads.shape[3])
    return transpose(lambda images: forward(images, grads.shape[1:3], scale, translation), shape, grads)


def _taps(filter: Filter, stretch: np.float32, centers: Array, size: int) -> tuple[Array, Array]:
    """The indices and weights of the old pixels around each center."""
    reach = filter.radius * stretch
    count = min_dim(2 * math.ceil(min(float(reach), 2**30)) + 1, size)
    first = lax.ceil(centers - (reach + 0.5)).astype(np.int32).clip(0, size - 1)
    indices = first + lax.iota(np.int32, count)[:, None]
    distances = abs(multiply((2 * indices + 1).astype(np.float32) / 2 - centers, 1 / stretch))
    is_inside = (indices < size) & (centers >= 0) & (centers <= jnp.asarray(size).astype(np.float32))
    weights = jnp.where(is_inside & (distances < filter.radius), filter.weight(distances), 0)
    total = weights.sum(0)
    return indices, jnp.where(abs(total) >= 1000 * np.finfo(np.float32).tiny, weights / total, 0)
