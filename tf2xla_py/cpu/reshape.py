"""Turns the convolutions that XLA is slow at into ones that it is quick at."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.cpu.window import Window, shifted

Convolve = Callable[[Array, Array, Window, int], Array]


def by_phase(convolve: Convolve, x: Array, w: Array, window: Window, groups: int) -> Array:
    """A transposed convolution with no products of zeros: each phase of the output meets only some taps."""
    size, spreads = window.output_size(x.shape[1:]), window.lhs_dilation
    counts = [-(-n // spread) for n, spread in zip(size, spreads)]
    ones = (1,) * len(size)
    phases = []
    for phase in itertools.product(*map(range, spreads)):
        first = [(low - r) % spread for r, (low, _), spread in zip(phase, window.padding, spreads)]
        taps = w[tuple(map(slice, first, window.size, spreads))]
        lows = [
            (low - r - k) // spread for r, k, (low, _), spread in zip(phase, first, window.padding, spreads)
        ]
        padding = tuple(
            (low, count + k - 1 - n - low) for low, count, k, n in zip(lows, counts, taps.shape, x.shape[1:])
        )
        if taps.size:
            phases.append(convolve(x, taps, Window(taps.shape[:-2], ones, padding, ones, ones), groups))
        else:
            phases.append(jnp.zeros((len(x), *counts, w.shape[-1]), x.dtype))
    for axis, spread in reversed(list(enumerate(spreads, 1))):
        phases = [
            _interleave(phases[start : start + spread], axis) for start in range(0, len(phases), spread)
        ]
    return phases[0][(slice(None), *map(slice, size))]


def _interleave(parts: list[Array], axis: int) -> Array:
    shape = parts[0].shape
    return jnp.stack(parts, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])


def without_depth(x: Array, window: Window) -> Array:
    """The input of the 2-D convolution that equals a 3-D one: depth joins the batch, its taps the channels."""
    joined = lax.concatenate(shifted(x, window.axes(slice(1))), x.ndim - 1)
    return joined.reshape(-1, *joined.shape[2:])


def as_2d(convolve: Convolve, x: Array, w: Array, window: Window) -> Array:
    flat = jnp.moveaxis(w, 0, 2).reshape(*w.shape[1:3], -1, w.shape[-1])
    y = convolve(without_depth(x, window), flat, window.axes(slice(1, None)), 1)
    return y.reshape(len(x), -1, *y.shape[1:])


def filter_gradient_as_2d(gradient: Convolve, x: Array, dy: Array, window: Window) -> Array:
    flat = gradient(without_depth(x, window), dy.reshape(-1, *dy.shape[2:]), window.axes(slice(1, None)), 1)
    return jnp.moveaxis(flat.reshape(*flat.shape[:2], window.size[0], -1, flat.shape[-1]), 2, 0)
