"""Average pooling. Padding does not count toward an average."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.helpers.windows import LONG_STRIDES, Window
from tf2xla_py.kernels.nn.pooling.geometry import forward_window, pooling_window
from tf2xla_py.registry import StaticInts, register_op


@register_op("AvgPool", heavy=True)
@register_op("AvgPool3D", limit=LONG_STRIDES, heavy=True)
def avg_pool(value: Array, **attrs: Any) -> Array:
    return _average(value, forward_window(value.shape, **attrs))


@register_op("AvgPoolGrad", "AvgPool3DGrad", heavy=True)
def avg_pool_grad(orig_input_shape: StaticInts, grad: Array, **attrs: Any) -> Array:
    window = pooling_window(orig_input_shape, **attrs)
    require_shape("grad", grad.shape, window.output_shape)
    if grad.size == 0:
        return jnp.zeros(window.shape, grad.dtype)
    spec = jax.ShapeDtypeStruct(window.shape, grad.dtype)
    return jax.linear_transpose(lambda x: _average(x, window), spec)(grad)[0]


def _average(value: Array, window: Window) -> Array:
    x = widen(value)
    total = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window.sizes, window.strides, window.padding)
    count: Any = 1
    for axis, (n, size, stride, (low, high)) in enumerate(
        zip(x.shape, window.sizes, window.strides, window.padding)
    ):
        if isinstance(low + high, int) and low == high == 0:
            count *= size
        else:
            shape = [m if a == axis else 1 for a, m in enumerate(total.shape)]
            start = lax.broadcasted_iota(np.int32, shape, axis) * stride - low
            count *= jnp.minimum(start + size, jnp.asarray(n, np.int32)) - jnp.maximum(start, 0)
    return (total / jnp.asarray(count, x.dtype)).astype(value.dtype)
