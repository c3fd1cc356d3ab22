"""The rule that picks a convolution's form by its shape and type. docs/performance.md explains the forms."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.cpu import depthwise, im2col, reshape, winograd
from tf2xla_py.cpu.window import Window, direct, direct_filter_gradient

MAX_TERMS = 128
"""The most shifted slices in one sum, which bounds the size of the HLO and the time to compile it."""
MAX_SCRATCH = 1 << 22
"""The most elements of patches or tiles at a time. More would leave the cache."""
_MANY_POSITIONS = 128
"""With fewer output positions, reading or transforming the filter is most of the work."""


def convolve(x: Array, w: Array, window: Window, groups: int) -> Array:
    """`x` is [batch, *space, channels], and `w` is [*taps, channels of a group, outputs]."""
    if _is_dense(window) and 1 < math.prod(window.lhs_dilation) <= 16:
        return reshape.by_phase(convolve, x, w, window, groups, copies=_is_depthwise(x, window, groups))
    if _is_depthwise(x, window, groups):
        return depthwise.convolve(x, w, window, groups)
    if _is_depthwise(x, window.axes(slice(1, None)), groups):
        return reshape.row_by_row(depthwise.convolve, x, w, window, groups)
    if 1 < groups <= 8:
        parts = zip(jnp.split(x, groups, -1), jnp.split(w, groups, -1))
        return jnp.concatenate([convolve(*part, window, 1) for part in parts], -1)
    if math.prod(window.size) == 1 or _has_few_positions(x, w, window, groups):
        return im2col.convolve(x, w, window, groups)
    if _has_few_outputs(w, window, groups):
        by_taps = functools.partial(reshape.product_for_each_tap, w=w, window=window)
        scratch = math.prod(x.shape[1:-1]) * w.size // x.shape[-1]
        return reshape.map_chunks(by_taps, x, most=MAX_SCRATCH // (4 * scratch))
    if window.size == (1, 3) and _is_dense(window) and min(w.shape[-2:]) >= 128:
        return reshape.each_row(convolve, x, w, window, groups)  # TensorFlow's 1-D, which strips may suit.
    tile = _winograd_tile(x, w.shape[-1], window, groups, least_channels=128)
    if tile and _tiles_size(x, w, tile) <= MAX_SCRATCH:
        return winograd.convolve_tiles(x, w, window, tile)
    if _strips_pay(x, w.shape[-1], window, groups):
        other_axes = im2col.convolve if math.prod(window.size) == 3 else direct
        return winograd.convolve_strips(other_axes, x, w, window)
    if _is_shallow_3d(window, groups):
        return reshape.as_2d(convolve, x, w, window)
    return direct(x, w, window, groups)


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    """The gradient by `w` of `convolve`, given the gradient `dy` by its result."""
    taps, scratch = math.prod(window.size), math.prod(dy.shape[1:-1]) * x.shape[-1]
    if _is_depthwise(x, window, groups):
        by_taps = functools.partial(depthwise.filter_gradient, window=window, groups=groups)
        return reshape.sum_chunks(by_taps, x, dy, most=MAX_SCRATCH // (4 * math.prod(x.shape[1:])))
    if taps == 1:
        return im2col.filter_gradient(x, dy, window, groups)
    if len(window.size) == 3 and _strips_pay(x, dy.shape[-1], window, groups):
        return winograd.filter_gradient_strips(filter_gradient, x, dy, window)
    if _is_shallow_3d(window, groups):
        return reshape.filter_gradient_as_2d(filter_gradient, x, dy, window)
    if tile := _winograd_tile(x, dy.shape[-1], window, groups, least_channels=32):
        by_tiles = functools.partial(winograd.filter_gradient_tiles, window=window, m=tile)
        return reshape.sum_chunks(by_tiles, x, dy, most=MAX_SCRATCH // (10 * scratch))
    if x.ndim == 4 and taps <= MAX_TERMS and taps * scratch <= MAX_SCRATCH:
        by_patches = functools.partial(im2col.filter_gradient, window=window, groups=groups)
        return reshape.sum_chunks(by_patches, x, dy, most=MAX_SCRATCH // (2 * taps * scratch))
    return direct_filter_gradient(x, dy, window, groups)


def _is_dense(window: Window) -> bool:
    return {*window.strides, *window.rhs_dilation} == {1}


def _is_depthwise(x: Array, window: Window, groups: int) -> bool:
    members = x.shape[-1] // groups
    return groups > 1 and members <= 4 and math.prod(window.size) * members <= MAX_TERMS


def _has_few_outputs(w: Array, window: Window, groups: int) -> bool:
    *taps, inputs, outputs = w.shape
    fits = groups == 1 and set(window.strides) == {1} and math.prod(taps) <= MAX_TERMS
    return fits and outputs <= 4 and math.prod(taps) * outputs <= 2 * inputs


def _has_few_positions(x: Array, w: Array, window: Window, groups: int) -> bool:
    """A product reads a large filter faster than a convolution does."""
    fits = groups == 1 and math.prod(window.size) <= 27
    return fits and w.size >= 1 << 17 and _positions(x, window) < _MANY_POSITIONS


def _positions(x: Array, window: Window) -> int:
    return len(x) * math.prod(window.output_size(x.shape[1:]))


def _is_shallow_3d(window: Window, groups: int) -> bool:
    return groups == 1 and len(window.size) == 3 and window.size[0] <= 7


def _suits_winograd(x: Array, window: Window, groups: int) -> bool:
    """Many outputs must share the filter's transform, and few lie on the border."""
    fits = window.size[0] == 3 and groups == 1 and _is_dense(window) and x.dtype == np.float32
    sides = [n for n, taps in zip(window.output_size(x.shape[1:]), window.size) if taps > 1]
    return fits and min(sides) >= 6 and _positions(x, window) >= _MANY_POSITIONS


def _strips_pay(x: Array, outputs: int, window: Window, groups: int) -> bool:
    """Many products must share each transformed value, and be worth a dozen more steps."""
    taps = math.prod(window.size[1:])
    pays = taps * min(x.shape[-1], outputs) >= 128 and x.size * taps * outputs >= 1 << 24
    return pays and _suits_winograd(x, window, groups)


def _winograd_tile(x: Array, outputs: int, window: Window, groups: int, least_channels: int) -> int | None:
    fits = window.size == (3, 3) and _suits_winograd(x, window, groups)
    if not fits or min(x.shape[-1], outputs) < least_channels:
        return None
    return 4 if min(window.output_size(x.shape[1:])) >= 20 else 2


def _tiles_size(x: Array, w: Array, m: int) -> int:
    """About how many elements the transforms of the input, the filter and the output hold."""
    inputs, outputs = w.shape[-2:]
    return (m + 2) ** 2 * (x.size // (inputs * m * m) * (inputs + outputs) + inputs * outputs)
