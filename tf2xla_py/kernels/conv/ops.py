"""TensorFlow's convolution ops and their gradient ops."""

import functools
import math
from typing import Any

from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.kernels.conv.helpers import (
    ConvOpAttrs,
    make_backprop_filter_conv,
    make_backprop_input_conv,
    make_forward_conv,
)
from tf2xla_py.kernels.helpers import windows
from tf2xla_py.registry import StaticInts, register_op


@register_op("Conv2D", heavy=True)
def conv_2d(input: Array, filter: Array, **attrs: Any) -> Array:
    return make_forward_conv(input, filter, ConvOpAttrs.create(2, False, **attrs))


@register_op("Conv3D", limit=windows.LONG_STRIDES, heavy=True)
def conv_3d(input: Array, filter: Array, **attrs: Any) -> Array:
    require(filter.size != 0, f"filter must not be empty, got {list(filter.shape)}")
    return make_forward_conv(input, filter, ConvOpAttrs.create(3, False, **attrs))


@register_op("DepthwiseConv2dNative", heavy=True)
def depthwise_conv(input: Array, filter: Array, **attrs: Any) -> Array:
    return make_forward_conv(input, filter, ConvOpAttrs.create(2, True, **attrs))


@register_op("Conv", heavy=True)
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


def _register_backprops(
    name: str, num_spatial_dims: int, depthwise: bool, *, by_sizes: str, by_array: str | None = None
) -> None:
    """A convolution's gradient ops. Their names end one way if they take sizes, another if an array."""
    create = functools.partial(ConvOpAttrs.create, num_spatial_dims, depthwise)

    @register_op(f"{name}BackpropInput{by_sizes}", heavy=True)
    def backprop_input(input_sizes: StaticInts, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
        sizes = list(input_sizes)
        if name == "Conv2D" and len(sizes) == 2 and filter.ndim == out_backprop.ndim == 4:
            # Only the height and the width are given.
            sizes.insert(0, out_backprop.shape[0])
            sizes.insert(windows.channel_axis(attrs["data_format"], 4), filter.shape[2])
        return make_backprop_input_conv(sizes, filter, out_backprop, create(**attrs))

    @register_op(f"{name}BackpropFilter{by_sizes}", heavy=True)
    def backprop_filter(input: Array, filter_sizes: StaticInts, out_backprop: Array, **attrs: Any) -> Array:
        return make_backprop_filter_conv(input, filter_sizes, out_backprop, create(**attrs))

    def backprop_input_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
        return make_backprop_input_conv(input.shape, filter, out_backprop, create(**attrs))

    def backprop_filter_like(input: Array, filter: Array, out_backprop: Array, **attrs: Any) -> Array:
        return backprop_filter(input, filter.shape, out_backprop, **attrs)

    if by_array is not None:
        register_op(f"{name}BackpropInput{by_array}", heavy=True)(backprop_input_like)
        register_op(f"{name}BackpropFilter{by_array}", heavy=True)(backprop_filter_like)


_register_backprops("Conv2D", 2, False, by_sizes="", by_array="V2")
_register_backprops("Conv3D", 3, False, by_sizes="V2", by_array="")
_register_backprops("DepthwiseConv2dNative", 2, True, by_sizes="")
