"""The rule that picks a convolution's form by its shape and type. docs/performance.md has the timings."""

import math

import jax
import numpy as np
from jax import Array

from tf2xla_py.cpu import depthwise, im2col, reshape, winograd
from tf2xla_py.cpu.window import Window, direct

MAX_TERMS = 128
"""The most shifted slices in one sum, which bounds the size of the HLO and the time to compile it."""


def convolve(x: Array, w: Array, window: Window, groups: int) -> Array:
    """`x` is [batch, *space, channels], and `w` is [*taps, channels of a group, outputs]."""
    taps, (inputs, outputs) = math.prod(window.size), w.shape[-2:]
    is_dense = {*window.strides, *window.rhs_dilation} == {1}
    if is_dense and 1 < math.prod(window.lhs_dilation) <= 16:
        return reshape.by_phase(convolve, x, w, window, groups)
    if groups > 1 and inputs <= 4 and taps * inputs <= MAX_TERMS:
        return depthwise.convolve(x, w, window, groups)
    if taps == 1:
        return im2col.convolve(x, w, window, groups)
    if groups == 1 and x.ndim == 5 and window.size[0] <= 7:
        return reshape.as_2d(convolve, x, w, window)
    if (
        groups == 1
        and is_dense
        and window.size == (3, 3)
        and x.dtype == np.float32
        and min(inputs, outputs) >= 128
    ):
        return winograd.convolve(x, w, window)
    return direct(x, w, window, groups)


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    """The gradient by `w` of `convolve`, given the gradient `dy` by its result."""
    taps, inputs = math.prod(window.size), x.shape[-1] // groups
    if groups > 1 and inputs <= 4 and taps * inputs <= MAX_TERMS:
        return depthwise.filter_gradient(x, dy, window, groups)
    if taps == 1:
        return im2col.filter_gradient(x, dy, window, groups)
    if groups == 1 and x.ndim == 5 and window.size[0] <= 7:
        return reshape.filter_gradient_as_2d(filter_gradient, x, dy, window)
    w = jax.ShapeDtypeStruct((*window.size, inputs, dy.shape[-1]), x.dtype)
    return jax.linear_transpose(lambda w: direct(x, w, window, groups), w)(dy)[0]
