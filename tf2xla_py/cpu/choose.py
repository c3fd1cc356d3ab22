"""The rule that picks a convolution's form by its shape and type. docs/performance.md explains the forms."""

import functools
import math

import jax.numpy as jnp
from jax import Array

from tf2xla_py.cpu import depthwise, im2col, reshape
from tf2xla_py.cpu.window import Window, native, native_filter_gradient

MAX_TERMS = 128
"""The most shifted slices in one sum, which bounds the size of the HLO and the time to compile it."""
MAX_SCRATCH = 1 << 22
"""The most elements of patches at a time. More would leave the cache."""
_MANY_POSITIONS = 128
"""With fewer output positions, reading the filter is most of the work."""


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
        by_taps = functools.partial(reshape.matmul_for_all_taps, w=w, window=window)
        scratch = math.prod(x.shape[1:-1]) * w.size // x.shape[-1]
        return reshape.map_chunks(by_taps, x, most=MAX_SCRATCH // (4 * scratch))
    if _is_shallow_3d(window, groups):
        return reshape.as_2d(convolve, x, w, window)
    return native(x, w, window, groups)


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    """The gradient by `w` of `convolve`, given the gradient `dy` by its result."""
    taps, scratch = math.prod(window.size), math.prod(dy.shape[1:-1]) * x.shape[-1]
    if _is_depthwise(x, window, groups):
        by_taps = functools.partial(depthwise.filter_gradient, window=window, groups=groups)
        return reshape.sum_chunks(by_taps, x, dy, most=MAX_SCRATCH // (4 * math.prod(x.shape[1:])))
    if taps == 1:
        return im2col.filter_gradient(x, dy, window, groups)
    if _is_shallow_3d(window, groups):
        return reshape.filter_gradient_as_2d(filter_gradient, x, dy, window)
    if x.ndim == 4 and taps <= MAX_TERMS and taps * scratch <= MAX_SCRATCH:
        by_patches = functools.partial(im2col.filter_gradient, window=window, groups=groups)
        return reshape.sum_chunks(by_patches, x, dy, most=MAX_SCRATCH // (2 * taps * scratch))
    return native_filter_gradient(x, dy, window, groups)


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
    """A matmul reads a large filter faster than a convolution does."""
    fits = groups == 1 and math.prod(window.size) <= 27
    positions = len(x) * math.prod(window.output_size(x.shape[1:]))
    return fits and w.size >= 1 << 17 and positions < _MANY_POSITIONS


def _is_shallow_3d(window: Window, groups: int) -> bool:
    return groups == 1 and len(window.size) == 3 and window.size[0] <= 7
