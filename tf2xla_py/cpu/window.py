"""The geometry of a convolution whose channels come last, and the slices that its taps read."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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


def padded(x: Array, window: Window) -> Array:
    """`x` with the window's padding and input dilation."""
    config = [(low, high, spread - 1) for (low, high), spread in zip(window.padding, window.lhs_dilation)]
    config = [(0, 0, 0), *config, *[(0, 0, 0)] * (x.ndim - 1 - len(config))]
    return lax.pad(x, np.zeros((), x.dtype), config) if any(map(any, config)) else x


def shifted(x: Array, window: Window) -> list[Array]:
    """For each tap, the elements of `x` that it meets, in the shape of the output."""
    size, rest = window.output_size(x.shape[1:]), x.shape[1 + len(window.size) :]
    # Without the barrier, XLA may compute whatever made `x` again for each tap.
    source = lax.optimization_barrier(padded(x, window))
    slices = []
    for tap in window.taps():
        start = [index * dilation for index, dilation in zip(tap, window.rhs_dilation)]
        stop = [first + (n - 1) * stride + 1 for first, n, stride in zip(start, size, window.strides)]
        ones = [1] * len(rest)
        slices.append(
            lax.slice(
                source, [0, *start, *[0] * len(rest)], [len(x), *stop, *rest], [1, *window.strides, *ones]
            )
        )
    return slices


def direct(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    """XLA's own convolution."""
    last = x.ndim - 1
    data = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(data, (last, last - 1, *range(last - 1)), data)
    return lax.conv_general_dilated(x, w, *window[1:], numbers, groups)
