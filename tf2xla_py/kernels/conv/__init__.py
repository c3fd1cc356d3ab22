"""Convolutions, and the helpers to write your own.

@tx.register_op("ConvRelu")
def conv_relu(input: Array, filter: Array, *, strides: tuple[int, ...], padding: str) -> Array:
    attrs = ConvOpAttrs.create(2, False, strides=strides, padding=padding)
    return jax.nn.relu(make_forward_conv(input, filter, attrs))
"""

from tf2xla_py.kernels.conv.helpers import (
    ConvOpAttrs,
    make_backprop_filter_conv,
    make_backprop_input_conv,
    make_forward_conv,
)

__all__ = ["ConvOpAttrs", "make_backprop_filter_conv", "make_backprop_input_conv", "make_forward_conv"]
