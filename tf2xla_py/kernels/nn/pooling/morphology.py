"""Grayscale dilation: the largest sum of the input and a filter under each window."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives
from tf2xla_py.kernels.helpers.windows import Window
from tf2xla_py.kernels.nn.pooling.geometry import lowest, pick, place_type, pooling_window, put
from tf2xla_py.registry import register_op


@register_op("Dilation2D", heavy=True)
def dilation(input: Array, filter: Array, **attrs: Any) -> Array:
    window = _window(input, filter, **attrs)
    window.require_fit(attrs["padding"])

    @derivatives(
        lambda dx, y, x, w: pick(dx, _search(x, w, window)[1]),
        lambda dw, y, x, w: pick(dw[None], _search(x, w, window)[2][None])[0],
    )
    def dilate(x: Array, w: Array) -> Array:
        return _search(x, w, window)[0]

    return dilate(input, filter)


@register_op("Dilation2DBackpropInput", heavy=True)
def dilation_backprop_input(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    window = _window(input, filter, **attrs)
    require_shape("out_backprop", out_backprop.shape, window.output_shape)
    return put(out_backprop, _search(input, filter, window)[1], input.shape)


@register_op("Dilation2DBackpropFilter", heavy=True)
def dilation_backprop_filter(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    window = _window(input, filter, **attrs)
    require_shape("out_backprop", out_backprop.shape, window.output_shape)
    return put(out_backprop[None], _search(input, filter, window)[2][None], (1, *filter.shape))[0]


def _window(input: Array, filter: Array, **attrs: Any) -> Window:
    require_rank(3, filter=filter)
    window = pooling_window(input.shape, ksize=(1, *filter.shape[:2], 1), **attrs)
    depth = input.shape[3]
    require(depth == filter.shape[2], f"the input has {depth} channels, but the filter {filter.shape[2]}")
    return window


def _search(input: Array, filter: Array, window: Window) -> tuple[Array, Array, Array]:
    """Each window's first largest sum, and the places in the input and in the filter of its two terms.

    A loop over the filter's taps needs memory for one image, where their patches would need one for each tap.
    """
    shape = window.output_shape
    if 0 in (*shape, *input.shape):
        return jnp.zeros(shape, input.dtype), jnp.zeros(shape, np.int32), jnp.zeros(shape, np.int32)
    input, filter = lax.stop_gradient((input, filter))
    row, column, channel = (lax.broadcasted_iota(place_type(input.shape), shape, axis) for axis in (1, 2, 3))
    top = row * window.strides[1] - window.padding[1][0]
    left = column * window.strides[2] - window.padding[2][0]
    _, height, width, depth = input.shape

    def place(y: Array, x: Array) -> Array:
        return (jnp.maximum(y, 0) * width + jnp.maximum(x, 0)) * depth + channel

    def visit(tap: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, j = jnp.divmod(tap, filter.shape[1])
        y, x = top + i * window.dilations[1], left + j * window.dilations[2]
        total = pick(input, place(y, x)) + filter[i, j]
        wins = (y >= 0) & (y < height) & (x >= 0) & (x < width) & (total > best[0])
        return jax.tree.map(
            lambda *pair: lax.select(wins, *pair), (total, place(y, x), tap * depth + channel), best
        )

    start = lax.full(shape, lowest(input.dtype)), place(top, left), channel
    return lax.fori_loop(np.int32(0), np.int32(math.prod(window.sizes)), visit, start)
