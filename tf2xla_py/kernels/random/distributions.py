"""Draws from a stream. The stateless ops, the generators' ops and the old stateful ops all come here."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.random.bridge import Bridge
from tf2xla_py.kernels.random.philox import Philox
from tf2xla_py.registry import MaybeStatic
from tf2xla_py.translator import check, known

Stream = Philox | Bridge
Distribution = Callable[[Stream, Sequence[int], np.dtype], Array]


def shape_of(shape: np.ndarray) -> tuple[int, ...]:
    sizes = shape.tolist()
    require(shape.ndim == 1, f"shape must be a vector, got {sizes}")
    require(all(size >= 0 for size in sizes), f"shape must be non-negative, got {sizes}")
    return tuple(sizes)


def uniform(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Array:
    return stream.uniform(shape, _real(dtype))


def normal(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Array:
    return stream.normal(shape, _real(dtype))


def truncated_normal(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Array:
    return stream.truncated_normal(shape, _real(dtype))


def any_integer(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Array:
    is_valid = dtype.kind in "iu" and dtype.itemsize >= 4
    require(is_valid, f"dtype must be an integer type of 32 or 64 bits, got {dtypes.name(dtype)}")
    return stream.bits(shape, dtype)


def integers(stream: Stream, shape: Sequence[int], minval: Array, maxval: Array) -> Array:
    require_shape("minval", minval.shape, [])
    require_shape("maxval", maxval.shape, [])
    if 0 not in shape:
        check(minval < maxval, "minval must be less than maxval")
    unsigned = np.dtype(f"uint{8 * minval.dtype.itemsize}")
    bits = any_integer(stream, shape, minval.dtype).astype(unsigned)
    return minval + lax.rem(bits, (maxval - minval).astype(unsigned)).astype(minval.dtype)


def multinomial(stream: Stream, logits: Array, num_samples: int, dtype: np.dtype) -> Array:
    require_rank(2, logits=logits)
    require(logits.shape[1] != 0, f"logits must have a class, got shape {list(logits.shape)}")
    require(num_samples >= 0, f"num_samples must be non-negative, got {num_samples}")
    if isinstance(stream, Bridge):
        return stream.categories(lax.stop_gradient(logits), num_samples).astype(dtype)
    logits = lax.stop_gradient(logits).astype(np.float64)
    logits = jnp.where(lax.is_finite(logits), logits, -np.inf)
    top = logits.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = lax.cumsum(lax.exp(logits - top), 1)
    targets = stream.uniform((logits.shape[0], num_samples), totals.dtype) * totals[:, -1:]
    return jax.vmap(lambda row, x: jnp.searchsorted(row, x, side="right"))(totals, targets).astype(dtype)


def shuffle(stream: Philox, value: MaybeStatic) -> MaybeStatic:
    """Fisher and Yates's shuffle of the first axis."""
    if value.ndim == 0 or value.shape[0] in (0, 1):
        return value
    places = lax.iota(np.uint32, value.shape[0])
    partners = places + lax.rem(stream.bits(places.shape, places.dtype), lax.rev(places, [0]) + 1)

    def swap(state: tuple[Array, Array, Array], place: Array) -> tuple[tuple[Array, Array, Array], Array]:
        # The next step's reads follow this one's write, so that XLA can update the array in place.
        order, displaced, chosen = state
        order = order.at[partners[place]].set(displaced)
        return (order, order[place + 1], order[partners[place + 1]]), chosen

    order = lax.scan(swap, (places, places[0], partners[0]), places)[1]
    return value[known(order, "the order of strings") if value.dtype.hasobject else order]


def _real(dtype: np.dtype) -> np.dtype:
    names = ["float16", "bfloat16", "float32", "float64"]
    require(dtype.name in names, f"dtype must be one of {names}, got {dtypes.name(dtype)}")
    return dtype
