"""Adding one value to each channel."""

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.windows import channel_axis
from tf2xla_py.registry import register_op


@register_op("BiasAdd", "BiasAddV1")
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    axis = _channel_axis(value, data_format)
    require_shape("bias", bias.shape, [value.shape[axis]])
    return lax.add(value, lax.broadcast_in_dim(bias, value.shape, [axis]))


@register_op("BiasAddGrad")
def bias_add_grad(out_backprop: Array, *, data_format: str) -> Array:
    axis = _channel_axis(out_backprop, data_format)
    others = [a for a in range(out_backprop.ndim) if a != axis]
    return jnp.sum(out_backprop, others).astype(out_backprop.dtype)


def _channel_axis(x: Array, data_format: str) -> int:
    require(x.ndim >= 2, f"the input must have at least rank 2, got shape {list(x.shape)}")
    return channel_axis(data_format, x.ndim)
