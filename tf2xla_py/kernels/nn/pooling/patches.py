"""Collecting what a window covers. Values are only moved, so every type comes through exactly."""

import dataclasses
from typing import Any

from jax import Array, lax

from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.nn.pooling.geometry import forward_window, patches
from tf2xla_py.registry import register_op


@register_op("ExtractImagePatches", heavy=True)
def extract_image_patches(images: Array, *, ksizes: tuple[int, ...], **attrs: Any) -> Array:
    return lax.collapse(patches(images, forward_window(images.shape, ksize=ksizes, **attrs)), -2)


@register_op("ExtractVolumePatches", heavy=True)
def extract_volume_patches(input: Array, *, ksizes: tuple[int, ...], **attrs: Any) -> Array:
    window = forward_window(input.shape, ksize=ksizes, data_format="NDHWC", **attrs)
    if attrs["padding"] == "SAME":  # This op splits what long strides leave over between both ends.
        spare = [max_dim(-window.overhang(axis), 0) for axis in range(5)]
        padding = tuple((low - n // 2, high) for n, (low, high) in zip(spare, window.padding))
        window = dataclasses.replace(window, padding=padding)
    return lax.collapse(patches(input, window), -2)
