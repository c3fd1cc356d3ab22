"""What the quantization ops share."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.rounding import divide


def per_axis(shape: Sequence[int], axis: int, **parameters: Array) -> list[Array]:
    """Scalars if `axis` is -1, and else vectors along it, made to broadcast with an array of `shape`."""
    require_axis(shape, axis)
    for name, parameter in parameters.items():
        require_shape(name, parameter.shape, [] if axis == -1 else [shape[axis]])
    return [
        x if axis == -1 else x.reshape(x.size, *[1] * len(shape[axis + 1 :])) for x in parameters.values()
    ]


def as_scalars(low: Array, high: Array) -> tuple[Array, Array]:
    """Some kernels take any array of one element for an end of a range."""
    low, high = (x.reshape(()) if x.size == 1 else x for x in (low, high))
    return low, high


def require_axis(shape: Sequence[int], axis: int) -> None:
    require(-1 <= axis < len(shape), f"the axis must be -1 or an axis of shape {list(shape)}, got {axis}")


def largest_scale(level: Array | float, value: Array) -> Array:
    """The factor that takes `value` to `level`. If their signs differ, no factor is too large."""
    return jnp.where(level * value > 0, divide(level, value), jnp.finfo(value.dtype).max)
