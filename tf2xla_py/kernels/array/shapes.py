"""New shapes for the same elements."""

import math
from typing import NoReturn

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError, require
from tf2xla_py.jaxprs.sizes import is_symbolic_size
from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.cwise.broadcasting import stretch
from tf2xla_py.kernels.helpers.arguments import legacy_vector, only_element, valid_axis, valid_shape, vector
from tf2xla_py.registry import Static, register_op


@register_op("Reshape")
def reshape(tensor: Array, shape: Static) -> Array:
    return lax.reshape(tensor, fit_shape(tensor.shape, legacy_vector(shape, "shape")))


def fit_shape(old: tuple[int, ...], new: list[int]) -> tuple[int, ...]:
    """`new`, with a -1 replaced by the size that keeps the number of elements."""
    require(new.count(-1) <= 1, f"only one size may be -1, got {new}")
    shape = valid_shape([1 if n == -1 else n for n in new], "shape")
    if -1 in new:
        # A zero on both sides cancels.
        total = math.prod(n for n in old if n != 0 or 0 not in new)
        rest = math.prod(n for n in shape if n != 0)
        shape = tuple(total // rest if n == -1 else n for n in new)
    count = math.prod(old)
    require(math.prod(shape) == count, f"cannot reshape {count} elements to {new}")
    return shape


@register_op("Squeeze")
def squeeze(input: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    axes = {valid_axis(axis, input.ndim, "squeeze_dims") for axis in squeeze_dims}
    for axis, n in enumerate(input.shape):
        if axis in axes:
            require(n == 1, f"cannot squeeze axis {axis}, whose size is {n}")
        elif not squeeze_dims and n == 1:
            axes.add(axis)
        elif not squeeze_dims and is_symbolic_size(n) and min_dim(n, 2) != 2:
            raise DynamicShapeError(f"the result's rank depends on whether {n} is 1")
    return lax.squeeze(input, sorted(axes))


@register_op("ExpandDims")
def expand_dims(input: Array, dim: Static) -> Array:
    return lax.expand_dims(input, [valid_axis(only_element(dim, "dim").item(), input.ndim + 1, "dim")])


@register_op("Transpose")
def transpose(x: Array, perm: Static) -> Array:
    axes = [valid_axis(axis, x.ndim, "perm") for axis in vector(perm, "perm")]
    require(sorted(axes) == list(range(x.ndim)), f"perm must name each of {x.ndim} axes once, got {axes}")
    return lax.transpose(x, axes)


@register_op("ConjugateTranspose")
def conjugate_transpose(x: Array, perm: Static) -> Array:
    return transpose(lax.conj(x) if x.dtype.kind == "c" else x, perm)


@register_op("BroadcastTo")
def broadcast_to(input: Array, shape: Static) -> Array:
    return checked_stretch(input, valid_shape(vector(shape, "shape"), "shape"))


def checked_stretch(x: Array, shape: tuple[int, ...]) -> Array:
    added = len(shape) - x.ndim
    require(
        added >= 0 and all(n in (1, wanted) for n, wanted in zip(x.shape, shape[added:])),
        f"cannot broadcast the shape {x.shape} to {shape}",
    )
    return stretch(x, shape)


@register_op("Tile")
def tile(input: Array, multiples: Static) -> Array:
    times = valid_shape(vector(multiples, "multiples"), "multiples")
    require(len(times) == input.ndim, f"multiples must hold {input.ndim} counts, got {list(times)}")
    shape = valid_shape([k * n for k, n in zip(times, input.shape)], "the result's shape")
    interleaved = [size for pair in zip(times, input.shape) for size in pair]
    return lax.reshape(lax.broadcast_in_dim(input, interleaved, range(1, 2 * input.ndim, 2)), shape)


@register_op("Bitcast")
def bitcast(input: Array, *, type: np.dtype) -> Array:
    shape, source = input.shape, input.dtype
    if dtypes.is_inexact(source) and dtypes.is_inexact(type):
        input = _without_gradient(input)
    if source.itemsize < type.itemsize:
        ratio = type.itemsize // source.itemsize
        require(shape[-1:] == (ratio,), f"the last axis must hold the {ratio} {source} of one {type}")
        shape = shape[:-1]
    elif source.itemsize > type.itemsize:
        shape = (*shape, source.itemsize // type.itemsize)
    if "c" not in (source.kind, type.kind):
        return lax.bitcast_convert_type(input, type)
    # XLA bitcasts no complex numbers, so their parts go by way of bytes.
    parts = lax.stack([input.real, input.imag], input.ndim) if source.kind == "c" else input
    raw = lax.bitcast_convert_type(parts, np.uint8)
    if type.kind != "c":
        return bitcast(raw.reshape(*shape, type.itemsize), type=type).reshape(shape)
    parts = bitcast(raw.reshape(*shape, 2, type.itemsize // 2), type=np.finfo(type).dtype)
    return lax.complex(parts[..., 0], parts[..., 1])


@jax.custom_jvp
def _without_gradient(x: Array) -> Array:
    return x


@_without_gradient.defjvp
def _refuse_gradient(*_: object) -> NoReturn:
    """JAX would answer with zeros."""
    raise UnsupportedOpError("A Bitcast from one floating type to another has no gradient")
