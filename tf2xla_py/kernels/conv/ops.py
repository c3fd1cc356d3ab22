"""TensorFlow's convolution ops and their gradient ops."""

import math
from typing import Any

from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.kernels import windows
from tf2xla_py.kernels.conv.helpers import (
    ConvOpAttrs,
    make_backprop_filter_conv,
    make_backprop_input_conv,
    make_forward_conv,
)
from tf2xla_py.registry import StaticInts, register_op


@register_op("Conv2D")
def conv_2d(input: Array, filter: Array, **attrs: Any) -> Array:
    return make_forward_conv(input, filter, ConvOpAttrs.create(2, False, **attrs))


@register_op("Conv2DBackpropInput")
def conv_2d_backprop_input(
    input_sizes: StaticInts, filter: Array, out_backprop: Array, **attrs: Any
) -> Array:
    conv = ConvOpAttrs.create(2, False, **attrs)
    sizes = list(input_sizes)
    if len(sizes) == 2 and filter.ndim == out_backprop.ndim == 4:  # Only the height and the width.
        sizes.insert(0, out_backprop.shape[0])
        sizes.insert(windows.channel_axis(conv.data_format, 4), filter.shape[2])
    return make_backprop_input_conv(sizes, filter, out_backprop, conv)


@register_op("Conv2DBackpropInputV2")
def conv_2d_backprop_input_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    return make_backprop_input_conv(input.shape, filter, out_backprop, ConvOpAttrs.create(2, False, **attrs))


@register_op("Conv2DBackpropFilter")
def conv_2d_backprop_filter(
    input: Array, filter_sizes: StaticInts, out_backprop: Array, **attrs: Any
) -> Array:
    return make_backprop_filter_conv(input, filter_sizes, out_backprop, ConvOpAttrs.create(2, False, **attrs))


@register_op("Conv2DBackpropFilterV2")
def conv_2d_backprop_filter_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    return conv_2d_backprop_filter(input, filter.shape, out_backprop, **attrs)


@register_op("Conv3D", limit=windows.LONG_STRIDES)
def conv_3d(input: Array, filter: Array, **attrs: Any) -> Array:
    require(filter.size != 0, f"filter must not be empty, got {list(filter.shape)}")
    return make_forward_conv(input, filter, ConvOpAttrs.create(3, False, **attrs))


@register_op("Conv3DBackpropInputV2")
def conv_3d_backprop_input(
    input_sizes: StaticInts, filter: Array, out_backprop: Array, **attrs: Any
) -> Array:
    return make_backprop_input_conv(input_sizes, filter, out_backprop, ConvOpAttrs.create(3, False, **attrs))


@register_op("Conv3DBackpropInput")
def conv_3d_backprop_input_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    return conv_3d_backprop_input(input.shape, filter, out_backprop, **attrs)


@register_op("Conv3DBackpropFilterV2")
def conv_3d_backprop_filter(
    input: Array, filter_sizes: StaticInts, out_backprop: Array, **attrs: Any
) -> Array:
    return make_backprop_filter_conv(input, filter_sizes, out_backprop, ConvOpAttrs.create(3, False, **attrs))


@register_op("Conv3DBackpropFilter")
def conv_3d_backprop_filter_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
    return conv_3d_backprop_filter(input, filter.shape, out_backprop, **attrs)


@register_op("DepthwiseConv2dNative")
def depthwise_conv(input: Array, filter: Array, **attrs: Any) -> Array:
    return make_forward_conv(input, filter, ConvOpAttrs.create(2, True, **attrs))


@register_op("DepthwiseConv2dNativeBackpropInput")
def depthwise_backprop_input(
    input_sizes: StaticInts, filter: Array, out_backprop: Array, **attrs: Any
) -> Array:
    return make_backprop_input_conv(input_sizes, filter, out_backprop, ConvOpAttrs.create(2, True, **attrs))


@register_op("DepthwiseConv2dNativeBackpropFilter")
def depthwise_backprop_filter(
    input: Array, filter_sizes: StaticInts, out_backprop: Array, **attrs: Any
) -> Array:
    return make_backprop_filter_conv(input, filter_sizes, out_backprop, ConvOpAttrs.create(2, True, **attrs))


@register_op("Conv")
def conv(input: Array, filter: Array, *, batch_dims: int, groups: int, **attrs: Any) -> Array:
    require(batch_dims >= 0, f"batch_dims must be non-negative, got {batch_dims}")
    require(filter.size != 0, f"filter must not be empty, got {list(filter.shape)}")
    batch, image = input.shape[:batch_dims], input.shape[batch_dims:]
    require(len(image) in (3, 4), f"an input with {batch_dims} batch axes must have 2 or 3 spatial ones")
    input = input.reshape(math.prod(batch), *image)
    output = make_forward_conv(input, filter, ConvOpAttrs.create(len(image) - 1, False, **attrs))
    # The filter's shape sets the number of groups, and the attribute can only agree.
    depth = input.shape[windows.channel_axis(attrs["data_format"], input.ndim)]
    require(
        groups > 0 and depth % groups == filter.shape[-1] % groups == 0,
        f"groups must divide the {depth} input and {filter.shape[-1]} output channels, got {groups}",
    )
    return output.reshape(*batch, *output.shape[1:])
