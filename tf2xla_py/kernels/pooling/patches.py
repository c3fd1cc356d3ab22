"""Collecting what a window covers. Values are only moved, so every type comes through exactly."""

from typing import Any

from jax import Array, lax

from tf2xla_py.kernels.pooling.geometry import patches, pooling_window
from tf2xla_py.registry import register_op


@register_op("ExtractImagePatches")
def extract_image_patches(images: Array, *, ksizes: tuple[int, ...], **attrs: Any) -> Array:
    window = pooling_window(images.shape, ksize=ksizes, **attrs)
    window.require_fit(attrs["padding"])
    return lax.collapse(patches(images, window), -2)


@register_op("ExtractVolumePatches")
def extract_volume_patches(input: Array, **attrs: Any) -> Array:
    return extract_image_patches(input, data_format="NDHWC", **attrs)
