"""A convolution as patch extraction and one contraction."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
    config = [(low, high, spread - 1) for (low, high), spread in zip(padding, lhs_dilation)]
    sizes = [max(n + (n - 1) * gap, 0) + low + high for n, (low, high, gap) in zip(lhs.shape[1:3], config)]
    spans = [n - (k - 1) * dilation for n, k, dilation in zip(sizes, rhs.shape, rhs_dilation)]
    shape = (len(lhs), *(max(-(-span // stride), 0) for span, stride in zip(spans, strides)), rhs.shape[3])
    if 0 in (*shape, rhs.size):
        return jnp.zeros(shape, lhs.dtype)
    padded = lax.pad(lhs, np.zeros((), lhs.dtype), [(0, 0, 0), *config, (0, 0, 0)])
    taps = []
    for tap in itertools.product(*map(range, rhs.shape[:2])):
        top, left = (index * dilation for index, dilation in zip(tap, rhs_dilation))
        taps.append(padded[:, top : top + spans[0] : strides[0], left : left + spans[1] : strides[1]])
    return lax.concatenate(taps, 3) @ rhs.reshape(-1, rhs.shape[3])
