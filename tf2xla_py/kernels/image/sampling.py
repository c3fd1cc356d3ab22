"""What the ops that resample images share."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.helpers.arguments import may_ascend
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.translator.values import fits


def require_images(name: str, shape: Sequence[int]) -> None:
    require(len(shape) == 4, f"{name} must have rank 4, got shape {list(shape)}")
    require(0 not in shape[1:3], f"{name} must have a height and a width, got shape {list(shape)}")


def require_size(name: str, size: Sequence[int]) -> None:
    is_valid = len(size) == 2 and all(may_ascend(1, n) for n in size)
    require(is_valid, f"{name} must be a positive height and width, got {list(size)}")


def along(axis: int, values: Array, like: Array) -> Array:
    """`values`, which run along `like` from `axis` on, stretched over its other axes."""
    return lax.broadcast_in_dim(values, like.shape, range(axis, axis + values.ndim))


def blend(x: Array, axis: int, indices: Array, weights: Array, mode: str = "clip") -> Array:
    """Weighted sums of slices along an axis. Both `indices` and `weights` are [taps, new size]."""

    def add(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total + take(x, tap[0], axis, mode=mode) * along(axis, tap[1], total), None

    # A loop, because XLA's CPU backend is ten times slower to sum one gather of all the taps.
    shape = (*x.shape[:axis], indices.shape[1], *x.shape[axis + 1 :])
    return lax.scan(add, lax.full(shape, 0, x.dtype), (indices, weights))[0]


def pixels(images: Array, batch: Array, y: Array, x: Array) -> Array:
    """`images[batch, y, x]` for whole floats `y` and `x`. Outside of the image it is some other pixel."""
    count, height, width, channels = images.shape
    dtype = np.int32 if fits(images.shape[:3], 2**31 - 1) else np.int64
    batch, y, x = (lax.convert_element_type(index, dtype) for index in (batch, y, x))
    flat = lax.add(lax.convert_element_type((batch * height + y) * width, dtype), x)
    return take(lax.reshape(images, (count * height * width, channels)), flat, 0)


def transpose(resample: Callable[[Array], Array], shape: Sequence[int], grads: Array) -> Array:
    """The gradient by an input of `shape`, of a function that is linear in it."""
    if grads.dtype.kind in "iu":
        return transpose(resample, shape, grads.astype(np.float64)).astype(np.int64)
    grads = widen(grads)
    return jax.vjp(resample, lax.full(shape, 0, grads.dtype))[1](grads)[0]
