"""Winograd's F(2×2, 3×3): a 3×3 convolution with 16 products for four outputs, in place of 36."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.cpu.window import Window, shifted

Transform = Callable[..., list[Array]]


def convolve(x: Array, w: Array, window: Window) -> Array:
    height, width = window.output_size(x.shape[1:])
    padding = tuple((low, high + n % 2) for (low, high), n in zip(window.padding, (height, width)))
    tiles = shifted(x, window._replace(size=(4, 4), strides=(2, 2), padding=padding))
    data = _on_both_axes(lambda a, b, c, d: [a - c, b + c, c - b, b - d], tiles, 4)
    taps = [w[i, j] for i, j in window.taps()]
    filters = _on_both_axes(lambda a, b, c: [a, (a + b + c) / 2, (a - b + c) / 2, c], taps, 3)
    products = [lax.dot_general(d, f, (((3,), (0,)), ((), ()))) for d, f in zip(data, filters)]
    a, b, c, d = _on_both_axes(lambda a, b, c, d: [a + b + c, b - c - d], products, 4)
    y = jnp.stack([jnp.stack([a, b], 3), jnp.stack([c, d], 3)], 2)
    return y.reshape(len(x), 2 * a.shape[1], 2 * a.shape[2], -1)[:, :height, :width]


def _on_both_axes(transform: Transform, grid: Sequence[Array], side: int) -> list[Array]:
    """Transforms the columns of a square, given row by row, and then its rows."""
    columns = [transform(*grid[column::side]) for column in range(side)]
    return [item for row in zip(*columns) for item in transform(*row)]
