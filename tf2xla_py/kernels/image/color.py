"""Color spaces, and adjustments of contrast, hue and saturation."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.calculus import in_float32
from tf2xla_py.registry import register_op


@register_op("RGBToHSV")
@in_float32
def rgb_to_hsv(images: Array) -> Array:
    _require_colors(images, 1)
    hue, low, value = _hue_and_range(images)
    # TensorFlow's gradient leaves out what is not positive.
    saturation = _ratio(value - jnp.where(low > 0, low, lax.stop_gradient(low)), value)
    hue = jnp.where(value > 0, hue, lax.stop_gradient(hue))
    return jnp.stack([hue, saturation, value], -1)


@register_op("HSVToRGB", limit="Its gradient is zero, as TensorFlow declares the op not differentiable.")
@in_float32
def hsv_to_rgb(images: Array) -> Array:
    _require_colors(images, 1)
    hue, saturation, value = jnp.unstack(lax.stop_gradient(images), axis=-1)
    return jnp.stack([(1 - saturation + saturation * share) * value for share in _pure_color(hue)], -1)


@register_op("AdjustHue")
@in_float32
def adjust_hue(images: Array, delta: Array) -> Array:
    _require_colors(images, 3)
    require_shape("delta", delta.shape, [])
    hue, low, high = _hue_and_range(images)
    return jnp.stack([low + (high - low) * share for share in _pure_color((hue + delta) % 1)], -1)


@register_op("AdjustSaturation")
@in_float32
def adjust_saturation(images: Array, scale: Array) -> Array:
    _require_colors(images, 3)
    require_shape("scale", scale.shape, [])
    _, low, high = (x[..., None] for x in _hue_and_range(images))
    saturation = (_ratio(high - low, high) * scale).clip(0, 1)
    return high - high * saturation * _ratio(high - images, high - low)


@register_op("AdjustContrastv2")
@in_float32
def adjust_contrast_v2(images: Array, contrast_factor: Array) -> Array:
    require(images.ndim >= 3, f"images must have rank 3 or more, got shape {list(images.shape)}")
    require_shape("contrast_factor", contrast_factor.shape, [])
    mean = images.mean((-3, -2), keepdims=True)
    return (images - mean) * contrast_factor + mean


@register_op("AdjustContrast")
def adjust_contrast(images: Array, contrast_factor: Array, min_value: Array, max_value: Array) -> Array:
    require_shape("min_value", min_value.shape, [])
    require_shape("max_value", max_value.shape, [])
    adjusted = adjust_contrast_v2(images.astype(np.float32), contrast_factor)
    return jnp.maximum(jnp.minimum(adjusted, max_value), min_value)


def _require_colors(images: Array, rank: int) -> None:
    require(
        images.ndim >= rank and images.shape[-1] == 3,
        f"images must have rank {rank} or more and 3 channels, got shape {list(images.shape)}",
    )


def _hue_and_range(images: Array) -> tuple[Array, Array, Array]:
    """The hue in [0, 1], and the weakest and strongest channel: of tied ones, the last and the first."""
    red, green, blue = jnp.unstack(images, axis=-1)

    def by_strongest(if_red: Array | int, if_green: Array | int, if_blue: Array | int) -> Array:
        return jnp.where((red >= green) & (red >= blue), if_red, jnp.where(green >= blue, if_green, if_blue))

    high = by_strongest(red, green, blue)
    low = jnp.where((blue <= red) & (blue <= green), blue, jnp.where(green <= red, green, red))
    hue = (
        by_strongest(0, 2, 4) + _ratio(by_strongest(green - blue, blue - red, red - green), high - low)
    ) / 6
    return jnp.where(hue < 0, hue + 1, hue), low, high


def _pure_color(hue: Array) -> list[Array]:
    """The red, green and blue of a hue at full saturation and value."""
    return [share.clip(0, 1) for share in (abs(6 * hue - 3) - 1, 2 - abs(6 * hue - 2), 2 - abs(6 * hue - 4))]


def _ratio(x: Array, y: Array) -> Array:
    """Zero, with a zero gradient, unless `y` is positive."""
    return jnp.where(y > 0, x / jnp.where(y > 0, y, 1), 0)
