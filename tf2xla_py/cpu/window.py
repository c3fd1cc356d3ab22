"""The geometry of a convolution whose channels come last, and the slices that its taps read."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Ints = tuple[int, ...]


class Window(NamedTuple):
    """Each field has one entry for each spatial axis."""

    size: Ints
    strides: Ints
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Ints
    rhs_dilation: Ints

    def output_size(self, input_size: Sequence[int]) -> Ints:
        return tuple(
            max((max((n - 1) * spread + 1, 0) + low + high - (k - 1) * dilation - 1) // stride + 1, 0)
            for n, k, stride, (low, high), spread, dilation in zip(input_size, *self)
        )

    def taps(self) -> Iterator[Ints]:
        return itertools.product(*map(range, self.size))

    def axes(self, kept: slice) -> "Window":
        return Window._make(field[kept] for field in self)


Convolve = Callable[[Array, Array, Window, int], Array]
"""A convolution or its filter gradient, given the two operands, the window and the number of groups."""


def padded(x: Array, window: Window) -> Array:
    """`x` with the window's padding and input dilation."""
    config = [(low, high, spread - 1) for (low, high), spread in zip(window.padding, window.lhs_dilation)]
    config = [(0, 0, 0), *config, *[(0, 0, 0)] * (x.ndim - 1 - len(config))]
    return lax.pad(x, np.zeros((), x.dtype), config) if any(map(any, config)) else x


def shifted(x: Array, window: Window) -> list[Array]:
    """For each tap, the elements of `x` that it meets, in the shape of the output."""
    grown = tuple((max(low, 0), max(high, 0)) for low, high in window.padding)
    cropped = tuple((min(low, 0), min(high, 0)) for low, high in window.padding)
    # Without the barrier, XLA may compute whatever made `x` again for each tap.
    source = lax.optimization_barrier(padded(x, window._replace(padding=grown)))
    source = padded(source, window._replace(padding=cropped, lhs_dilation=(1,) * len(cropped)))
    return [_slice(source, window, tap) for tap in window.taps()]


def at_tap(x: Array, window: Window, tap: Ints) -> Array:
    """One of `shifted`, padded on its own, which XLA fuses. It is for an `x` that only this tap reads."""
    return _slice(padded(x, window), window, tap)


def _slice(source: Array, window: Window, tap: Ints) -> Array:
    start, stop, strides = [0] * source.ndim, list(source.shape), [1] * source.ndim
    for axis, (index, k, stride, dilation) in enumerate(
        zip(tap, window.size, window.strides, window.rhs_dilation), 1
    ):
        start[axis], strides[axis] = index * dilation, stride
        stop[axis] -= (k - 1 - index) * dilation
    return lax.slice(source, start, stop, strides)


def strided_taps(x: Array, window: Window) -> list[Array]:
    """As `shifted`, with no padded copy of `x`. Strides make that copy the larger part of the work."""
    size, slices = window.output_size(x.shape[1:]), []
    for tap in window.taps():
        start, stop, margins = [0] * x.ndim, list(x.shape), [(0, 0, 0)] * x.ndim
        for axis, (index, n, _, stride, (low, _), _, dilation) in enumerate(zip(tap, size, *window), 1):
            inside = [at for at in range(index * dilation - low, x.shape[axis], stride)[:n] if at >= 0]
            before = min(max(-((index * dilation - low) // stride), 0), n)
            start[axis], stop[axis] = (inside[0], inside[-1] + 1) if inside else (0, 0)
            margins[axis] = (before, n - before - len(inside), 0)
        slices.append(
            lax.pad(lax.slice(x, start, stop, [1, *window.strides, 1]), np.zeros((), x.dtype), margins)
        )
    return slices


def largest_divisor(n: int, most: int) -> int:
    """1 if `most` is less."""
    return max((k for k in range(1, min(most, n) + 1) if n % k == 0), default=1)


def native(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    """XLA's own convolution."""
    last = x.ndim - 1
    data = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(data, (last, last - 1, *range(last - 1)), data)
    return lax.conv_general_dilated(x, w, *window[1:], numbers, groups)


def native_filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    """`dy` slides over `x`. We move the channels, as in a loop XLA does not, and is 100× slower."""
    images = jnp.moveaxis(x.reshape(*x.shape[:-1], groups, -1), (0, -1), (-1, 0))
    sliding = Window(dy.shape[1:-1], window.rhs_dilation, window.padding, window.lhs_dilation, window.strides)
    dw = native(lax.collapse(images, x.ndim - 1), jnp.moveaxis(dy, 0, -2), sliding, groups)
    return jnp.moveaxis(dw[(slice(None), *map(slice, window.size))], 0, -2)
