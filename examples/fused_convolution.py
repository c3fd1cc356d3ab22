"""A custom op that convolves, adds a bias and applies swish, on the helpers that the built-in ones use."""

import jax
import numpy as np

import tf2xla_py as tx
from tf2xla_py.kernels.conv import ConvOpAttrs, make_forward_conv


@tx.register_op("ConvBiasSwish")
def conv_bias_swish(x: jax.Array, filter: jax.Array, bias: jax.Array, **attrs) -> jax.Array:
    conv = ConvOpAttrs.create(num_spatial_dims=2, depthwise=False, **attrs)
    return jax.nn.swish(make_forward_conv(x, filter, conv) + bias)


g = tx.Graph()
x = g.placeholder("x", (1, 4, 4, 2), "float32")
y = g.op("ConvBiasSwish", x, np.ones((3, 3, 2, 1), np.float32), [-8.0], strides=[1, 2, 2, 1], padding="SAME")
model = tx.translate(g, outputs={"y": y})
print(model(np.ones((1, 4, 4, 2)))["y"][0, :, :, 0])
print(model.hlo().count(" convolution("), "convolution")
