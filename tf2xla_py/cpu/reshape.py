"""Turns the convolutions that XLA is slow at into ones that it is quick at."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Convolve, Window, at_tap, largest_divisor, padded, shifted


def by_phase(convolve: Convolve, x: Array, w: Array, window: Window, groups: int, copies: bool) -> Array:
    """A transposed convolution that multiplies no inserted zeros: each output phase meets only some taps.

    If `convolve` `copies` its input to pad it, the phases share one copy.
    """
    size, spreads = window.output_size(x.shape[1:]), window.lhs_dilation
    counts = [-(-n // spread) for n, spread in zip(size, spreads)]
    ones = (1,) * len(size)
    parts = []
    for phase in itertools.product(*map(range, spreads)):
        first = [(low - r) % spread for r, (low, _), spread in zip(phase, window.padding, spreads)]
        taps = w[tuple(map(slice, first, window.size, spreads))]
        lows = [
            (low - r - k) // spread for r, k, (low, _), spread in zip(phase, first, window.padding, spreads)
        ]
        padding = tuple(
            (low, count + k - 1 - n - low) for low, count, k, n in zip(lows, counts, taps.shape, x.shape[1:])
        )
        parts.append((taps, Window(taps.shape[:-2], ones, padding, ones, ones)))
    if copies:
        x, parts = _padded_once(x, parts)
    zeros = jnp.zeros((len(x), *counts, w.shape[-1]), x.dtype)
    phases = [convolve(x, taps, part, groups) if taps.size else zeros for taps, part in parts]
    for axis, spread in reversed(list(enumerate(spreads, 1))):
        phases = [
            _interleave(phases[start : start + spread], axis) for start in range(0, len(phases), spread)
        ]
    return phases[0][(slice(None), *map(slice, size))]


def _padded_once(x: Array, parts: list[tuple[Array, Window]]) -> tuple[Array, list[tuple[Array, Window]]]:
    """`x` with the most padding that any part needs, and the parts, which now only crop."""
    most = np.max([part.padding for _, part in parts], 0)

    def with_padding(part: Window, amounts: np.ndarray) -> Window:
        return part._replace(padding=tuple(map(tuple, amounts.tolist())))

    x = lax.optimization_barrier(padded(x, with_padding(parts[0][1], most)))
    return x, [(taps, with_padding(part, np.subtract(part.padding, most))) for taps, part in parts]


def _interleave(parts: list[Array], axis: int) -> Array:
    shape = parts[0].shape
    return jnp.stack(parts, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])


def row_by_row(convolve: Convolve, x: Array, w: Array, window: Window, groups: int) -> Array:
    """A loop over the rows of a filter that has too many taps to unroll."""
    x, size, rank = padded(x, window), window.output_size(x.shape[1:]), len(window.size)
    row = window._replace(size=(1, *window.size[1:]), padding=((0, 0),) * rank, lhs_dilation=(1,) * rank)
    reach = (size[0] - 1) * window.strides[0] + 1

    def add_row(total: Array, taps_at: tuple[Array, Array]) -> tuple[Array, None]:
        taps, start = taps_at
        return total + convolve(lax.dynamic_slice_in_dim(x, start, reach, 1), taps, row, groups), None

    starts = lax.iota(np.int32, len(w)) * window.rhs_dilation[0]
    return lax.scan(add_row, jnp.zeros((len(x), *size, w.shape[-1]), x.dtype), (w[:, None], starts))[0]


def without_depth(x: Array, window: Window) -> Array:
    """A 3-D convolution's input for the equal 2-D one: depth joins the batch, its taps the channels."""
    joined = lax.concatenate(shifted(x, window.axes(slice(1))), x.ndim - 1)
    return joined.reshape(-1, *joined.shape[2:])


def as_2d(convolve: Convolve, x: Array, w: Array, window: Window) -> Array:
    """The depth taps join the outputs' channels if that copies less than joining the inputs' would."""
    depth, plane = window.axes(slice(1)), window.axes(slice(1, None))
    if w.shape[-1] <= w.shape[-2] and depth.strides == (1,):
        y = convolve(lax.collapse(x, 0, 2), lax.collapse(jnp.moveaxis(w, 0, 3), 3), plane, 1)
        return sum_of_taps(y.reshape(*x.shape[:2], *y.shape[1:]), depth)
    y = convolve(without_depth(x, window), lax.collapse(jnp.moveaxis(w, 0, 2), 2, 4), plane, 1)
    return y.reshape(len(x), -1, *y.shape[1:])


def matmul_for_all_taps(x: Array, w: Array, window: Window) -> Array:
    """With few outputs a convolution wastes most of each vector, but all the taps' outputs fill them."""
    y = lax.dot(lax.collapse(x, 0, -1), lax.collapse(jnp.moveaxis(w, -2, 0), 1))
    return sum_of_taps(y.reshape(*x.shape[:-1], -1), window)


def sum_of_taps(y: Array, window: Window) -> Array:
    """Adds up a result whose channels hold each tap's share in turn, at the place that the tap read."""
    parts = lax.split(y, [y.shape[-1] // math.prod(window.size)] * math.prod(window.size), y.ndim - 1)
    return functools.reduce(lax.add, (at_tap(part, window, tap) for part, tap in zip(parts, window.taps())))


def filter_gradient_as_2d(gradient: Convolve, x: Array, dy: Array, window: Window) -> Array:
    flat = gradient(without_depth(x, window), dy.reshape(-1, *dy.shape[2:]), window.axes(slice(1, None)), 1)
    return jnp.moveaxis(flat.reshape(*flat.shape[:2], window.size[0], -1, flat.shape[-1]), 2, 0)


def map_chunks(function: Callable[[Array], Array], x: Array, most: int) -> Array:
    """Applies a function to parts of the batch, of at most `most` images or else of one."""
    size = largest_divisor(len(x), most)
    if size == len(x):
        return function(x)
    starts = lax.iota(np.int32, len(x) // size) * size
    return lax.collapse(lax.map(lambda at: function(lax.dynamic_slice_in_dim(x, at, size)), starts), 0, 2)


def sum_chunks(gradient: Callable[[Array, Array], Array], x: Array, dy: Array, most: int) -> Array:
    """Sums a filter gradient over parts of the batch, of at most `most` images or else of one."""
    size = largest_divisor(len(x), most)
    if size == len(x):
        return gradient(x, dy)

    def add_chunk(total: Array, start: Array) -> tuple[Array, None]:
        return total + gradient(*(lax.dynamic_slice_in_dim(array, start, size) for array in (x, dy))), None

    zeros = jnp.zeros_like(jax.eval_shape(gradient, x, dy))
    return lax.scan(add_chunk, zeros, lax.iota(np.int32, len(x) // size) * size)[0]
