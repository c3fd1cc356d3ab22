"""Max pooling and its gradients.

Each of TensorFlow's CPU kernels has its own rules for NaN and for ties, which are followed here. In the forms
that only its XLA bridge has, a NaN is the maximum, and the first of equal values takes the gradient.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives, keep, widen
from tf2xla_py.kernels.helpers.windows import LONG_STRIDES, Window
from tf2xla_py.kernels.nn.pooling.geometry import (
    forward_window,
    lowest,
    patches,
    pick,
    places,
    pooling_window,
    put,
)
from tf2xla_py.registry import StaticInts, register_op
from tf2xla_py.translator import check


@register_op("MaxPool", heavy=True)
@register_op(
    "MaxPool3D",
    limit=f"NaN is skipped; in TensorFlow that depends on its place in the window. {LONG_STRIDES}",
    heavy=True,
)
def max_pool(input: Array, *, data_format: str, **attrs: Any) -> Array:
    if data_format == "NCHW_VECT_C":  # The channels are split between the second axis and a fifth.
        require_rank(5, input=input)
        return jax.vmap(lambda part: max_pool(part, data_format="NCHW", **attrs), 4, 4)(input)
    window = forward_window(input.shape, data_format=data_format, across_channels=input.ndim == 4, **attrs)

    @derivatives(lambda dx, y, x: _follow_maxima(dx, x, y, window, data_format))
    def pool(x: Array) -> Array:
        return _maximum(x, window, data_format)

    return pool(input)


@register_op("MaxPoolV2", heavy=True)
def max_pool_v2(input: Array, ksize: StaticInts, strides: StaticInts, **attrs: Any) -> Array:
    return max_pool(input, ksize=ksize, strides=strides, **attrs)


@register_op("MaxPoolGrad", "MaxPool3DGrad", heavy=True)
def max_pool_grad(orig_input: Array, orig_output: Array, grad: Array, **attrs: Any) -> Array:
    window = _gradient_window(orig_input, orig_output, **attrs)
    require_shape("grad", grad.shape, window.output_shape)
    if not _shares_ties(orig_input, attrs["data_format"]):
        return put(grad, _argmax(orig_input, window), orig_input.shape)
    follow = functools.partial(
        _follow_maxima, x=orig_input, y=orig_output, window=window, data_format="NDHWC"
    )
    return jax.linear_transpose(follow, jax.ShapeDtypeStruct(orig_input.shape, grad.dtype))(grad)[0]


@register_op("MaxPoolGradV2", heavy=True)
def max_pool_grad_v2(
    orig_input: Array, orig_output: Array, grad: Array, ksize: StaticInts, strides: StaticInts, **attrs: Any
) -> Array:
    return max_pool_grad(orig_input, orig_output, grad, ksize=ksize, strides=strides, **attrs)


@register_op("MaxPoolGradGrad", "MaxPool3DGradGrad", heavy=True)
def max_pool_grad_grad(orig_input: Array, orig_output: Array, grad: Array, **attrs: Any) -> Array:
    """For each window, `grad` at the first element that equals `orig_output`, or else zero."""
    window = _gradient_window(orig_input, orig_output, **attrs)
    require(
        orig_input.ndim == 4 or orig_input.size != 0, f"orig_input must not be empty, got {orig_input.shape}"
    )
    require_shape("grad", grad.shape, orig_input.shape)
    if attrs["data_format"].startswith("NC") or _crosses_channels(window):
        return pick(grad, _argmax(orig_input, window))
    candidates = patches(places(orig_input.shape), window, -1)
    matches = (candidates >= 0) & (patches(orig_input, window) == orig_output[..., None, :])
    first = jnp.min(candidates, -2, initial=np.iinfo(candidates.dtype).max, where=matches)
    return keep(matches.any(-2), pick(grad, first))


@register_op("MaxPoolGradGradV2", heavy=True)
def max_pool_grad_grad_v2(
    orig_input: Array, orig_output: Array, grad: Array, ksize: StaticInts, strides: StaticInts, **attrs: Any
) -> Array:
    return max_pool_grad_grad(orig_input, orig_output, grad, ksize=ksize, strides=strides, **attrs)


@register_op("MaxPoolWithArgmax", heavy=True)
def max_pool_with_argmax(
    input: Array, *, Targmax: np.dtype, include_batch_in_index: bool, **attrs: Any
) -> tuple[Array, Array]:
    require(input.size != 0, f"input must not be empty, got shape {list(input.shape)}")
    indices = _argmax(input, forward_window(input.shape, **attrs))
    return pick(input, indices), indices.astype(Targmax) + _batch_offsets(
        input, Targmax, include_batch_in_index
    )


@register_op("MaxPoolGradWithArgmax", heavy=True)
def max_pool_grad_with_argmax(input: Array, grad: Array, argmax: Array, **attrs: Any) -> Array:
    require_shape("grad", grad.shape, argmax.shape)
    return put(grad, _checked_places(input, argmax, **attrs), input.shape)


@register_op("MaxPoolGradGradWithArgmax", heavy=True)
def max_pool_grad_grad_with_argmax(input: Array, grad: Array, argmax: Array, **attrs: Any) -> Array:
    require_shape("grad", grad.shape, input.shape)
    return pick(grad, _checked_places(input, argmax, **attrs))


def _checked_places(input: Array, argmax: Array, *, include_batch_in_index: bool, **attrs: Any) -> Array:
    require_shape("argmax", argmax.shape, pooling_window(input.shape, **attrs).output_shape)
    indices = argmax - _batch_offsets(input, argmax.dtype, include_batch_in_index)
    size = math.prod(input.shape[1:])
    check((indices >= 0) & (indices < size), f"argmax points outside of its own image of {size} elements")
    return indices


def _batch_offsets(input: Array, dtype: np.dtype, include_batch_in_index: bool) -> Array:
    images = lax.broadcasted_iota(dtype, (input.shape[0], 1, 1, 1), 0)
    return images * (math.prod(input.shape[1:]) if include_batch_in_index else 0)


def _gradient_window(orig_input: Array, orig_output: Array, **attrs: Any) -> Window:
    window = pooling_window(orig_input.shape, across_channels=orig_input.ndim == 4, **attrs)
    require_shape("orig_output", orig_output.shape, window.output_shape)
    return window


def _maximum(x: Array, window: Window, data_format: str) -> Array:
    geometry = window.sizes, window.strides, window.padding
    if data_format.startswith("NC"):
        start = np.array(-np.inf, x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else lowest(x.dtype)
        return lax.reduce_window(x, start, lax.max, *geometry)
    if _crosses_channels(window):
        return pick(x, _argmax(x, window))
    # NaN is skipped, so a window that holds nothing else gives the value that the search starts with.
    start = lowest(x.dtype) if data_format == "NHWC" else np.array(np.nan, x.dtype)
    return lax.reduce_window(x, start, lambda a, b: lax.select((a < b) | (a != a), b, a), *geometry)


def _argmax(x: Array, window: Window) -> Array:
    """The place of each window's first maximum. A NaN counts only if the window starts with it."""

    def better(best: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
        (value, place), (new_value, new_place) = best, new
        wins = (place < 0) | (value < new_value) | ((value == new_value) & (new_place < place))
        wins &= new_place >= 0
        return lax.select(wins, new_value, value), lax.select(wins, new_place, place)

    indices = places(x.shape)
    operands, starts = (lax.stop_gradient(x), indices), (lowest(x.dtype), np.array(-1, indices.dtype))
    return lax.reduce_window(operands, starts, better, window.sizes, window.strides, window.padding)[1]


def _follow_maxima(dx: Array, x: Array, y: Array, window: Window, data_format: str) -> Array:
    """How `y`, the maxima of `x`, moves with `dx`."""
    if not _shares_ties(x, data_format):
        return pick(dx, _argmax(x, window))
    near = jnp.abs(widen(patches(x, window)) - widen(y)[..., None, :]) < 1e-5
    return jnp.sum(keep(near, patches(dx, window)), -2)


def _shares_ties(x: Array, data_format: str) -> bool:
    """The 3-D kernel, which lacks float16, gives the whole gradient to every value near the maximum."""
    return data_format == "NDHWC" and x.dtype != np.float16


def _crosses_channels(window: Window) -> bool:
    return window.sizes[-1] != 1 or window.strides[-1] != 1
