"""A convolution as patch extraction and one contraction."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Window, shifted
from tf2xla_py.errors import require


def im2col_conv2d(
    lhs: Array,
    rhs: Array,
    *,
    strides: Sequence[int] = (1, 1),
    padding: Sequence[tuple[int, int]] = ((0, 0), (0, 0)),
    lhs_dilation: Sequence[int] = (1, 1),
    rhs_dilation: Sequence[int] = (1, 1),
) -> Array:
    """Convolves an NHWC `lhs` with an HWIO `rhs`. `padding` is ((top, bottom), (left, right))."""
    require(
        lhs.ndim == rhs.ndim == 4, f"lhs and rhs must have rank 4, got shapes {lhs.shape} and {rhs.shape}"
    )
    require(lhs.shape[3] == rhs.shape[2], f"lhs has {lhs.shape[3]} channels, but rhs takes {rhs.shape[2]}")
    require(lhs.dtype == rhs.dtype, f"lhs is {lhs.dtype}, but rhs is {rhs.dtype}")
    for name, steps in {
        "strides": strides,
        "lhs_dilation": lhs_dilation,
        "rhs_dilation": rhs_dilation,
    }.items():
        require(len(steps) == 2 and min(steps) > 0, f"{name} must be two positive integers, got {steps}")
    require(np.shape(padding) == (2, 2), f"padding must be ((top, bottom), (left, right)), got {padding}")
    pairs = tuple((low, high) for low, high in padding)
    window = Window(rhs.shape[:2], tuple(strides), pairs, tuple(lhs_dilation), tuple(rhs_dilation))
    shape = (len(lhs), *window.output_size(lhs.shape[1:]), rhs.shape[3])
    return jnp.zeros(shape, lhs.dtype) if 0 in (*shape, rhs.size) else convolve(lhs, rhs, window)


def patches(x: Array, window: Window, groups: int) -> Array:
    """[output positions, groups, taps × channels of a group]"""
    if x.ndim == 4 and groups == 1 and x.shape[-1] < 8 and min(window.size) > 1:
        # Short runs are slow to copy, so one row of taps joins the channels first.
        (height, width), (down, across) = window.size, window.strides
        x = lax.concatenate(shifted(x, window._replace(size=(1, width), strides=(1, across))), 3)
        window = Window((height, 1), (down, 1), ((0, 0), (0, 0)), (1, 1), window.rhs_dilation)
    taps = [tap.reshape(*tap.shape[:-1], groups, -1) for tap in shifted(x, window)]
    joined = lax.concatenate(taps, x.ndim)
    return joined.reshape(-1, *joined.shape[-2:])


def convolve(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    columns = patches(x, window, groups)
    if groups == 1:
        y = lax.dot(lax.squeeze(columns, [1]), w.reshape(-1, w.shape[-1]))
    else:
        y = jnp.einsum("pgk,kgo->pgo", columns, w.reshape(columns.shape[2], groups, -1))
    return y.reshape(len(x), *window.output_size(x.shape[1:]), w.shape[-1])


def filter_gradient(x: Array, dy: Array, window: Window, groups: int = 1) -> Array:
    columns = patches(x, window, groups)
    if groups == 1:
        dw = _sum_over_rows(lax.squeeze(columns, [1]), dy.reshape(-1, dy.shape[-1]))
    else:
        dw = jnp.einsum("pgk,pgo->kgo", columns, dy.reshape(len(columns), groups, -1))
    return dw.reshape(*window.size, -1, dy.shape[-1])


def _sum_over_rows(a: Array, b: Array) -> Array:
    """aᵀb. A much narrower operand is best first, unless the other is huge: XLA may copy the second."""
    is_huge = max(a.size, b.size) > 1 << 23
    swaps = a.size < b.size if is_huge else a.size > 3 * b.size
    if swaps:
        return lax.optimization_barrier(_sum_over_rows(b, a)).T
    return lax.dot_general(a, b, (((0,), (0,)), ((), ())))
