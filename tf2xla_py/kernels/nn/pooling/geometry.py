"""What the pooling ops share: their window, and two ways to reach the elements under it."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers import windows
from tf2xla_py.kernels.helpers.arguments import require_sizes
from tf2xla_py.kernels.helpers.windows import Window


def pooling_window(
    shape: Sequence[int],
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    rates: Sequence[int] = (),
    across_channels: bool = False,
) -> Window:
    """Validates a pooling op's attributes against the `shape` of its input."""
    rank = len(data_format)
    require_sizes("the input's shape", shape, rank)
    spatial = windows.spatial_axes(data_format, rank)
    axes = range(1, rank) if across_channels else spatial
    windows.require_steps(rank, axes, ksize=ksize, strides=strides, rates=rates or (1,) * rank)
    windows.require_padding(rank, spatial, padding, explicit_paddings)
    require(
        all(amount < ksize[i // 2] for i, amount in enumerate(explicit_paddings)),
        f"explicit_paddings {list(explicit_paddings)} must be smaller than ksize {list(ksize)}",
    )
    return Window.over(shape, ksize, strides, padding, explicit_paddings, rates)


def forward_window(shape: Sequence[int], *, padding: str, data_format: str = "NHWC", **attrs: Any) -> Window:
    """`pooling_window` for an op that is not a gradient."""
    window = pooling_window(shape, padding=padding, data_format=data_format, **attrs)
    window.require_fit(padding, data_format)
    return window


def patches(x: Array, window: Window, fill: object = 0) -> Array:
    """What each window covers of a channels-last array, as [batch, *positions, taps, channels]."""
    spatial = range(1, x.ndim - 1)
    shape = (*window.output_shape[:-1], math.prod(window.sizes), x.shape[-1])
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    x = lax.pad(x, np.asarray(fill, x.dtype), [(*pads, 0) for pads in window.padding])
    for axis in reversed(spatial):
        starts = lax.iota(np.int32, window.output_shape[axis]) * window.strides[axis]
        taps = lax.iota(np.int32, window.sizes[axis]) * window.dilations[axis]
        x = jnp.take(x, starts[:, None] + taps, axis, mode="clip")
    positions, offsets = [2 * axis - 1 for axis in spatial], [2 * axis for axis in spatial]
    return lax.reshape(x, shape, (0, *positions, *offsets, x.ndim - 1))


def places(shape: Sequence[int]) -> Array:
    """Each element's flat index within its own item of the batch."""
    return lax.broadcast(lax.iota(place_type(shape), math.prod(shape[1:])).reshape(shape[1:]), shape[:1])


def place_type(shape: Sequence[int]) -> type[np.integer]:
    size = math.prod(shape[1:])
    return np.int64 if isinstance(size, int) and size >= 2**31 else np.int32


def pick(x: Array, indices: Array) -> Array:
    """The elements of `x` at these `places`."""
    if x.size == 0:
        return jnp.zeros(indices.shape, x.dtype)
    return jnp.take_along_axis(lax.collapse(x, 1), lax.collapse(indices, 1), 1, mode="clip").reshape(
        indices.shape
    )


def put(values: Array, indices: Array, shape: Sequence[int]) -> Array:
    """The transpose of `pick`: adds `values` at these `places` of an array of zeros."""
    zeros = jnp.zeros((shape[0], math.prod(shape[1:])), values.dtype)
    if zeros.size != 0:
        rows = lax.iota(indices.dtype, shape[0])[:, None]
        zeros = zeros.at[rows, lax.collapse(indices, 1)].add(
            lax.collapse(values, 1), wrap_negative_indices=False
        )
    return zeros.reshape(shape)


def lowest(dtype: np.dtype) -> np.ndarray:
    """The least finite value, where TensorFlow starts its search for a maximum."""
    return np.asarray((jnp.finfo if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo)(dtype).min, dtype)
