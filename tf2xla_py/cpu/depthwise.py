"""Convolutions with few channels in each group, as sums of shifted slices. XLA vectorizes over channels."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Window, shifted, strided_taps

_LARGE = 1 << 21


def convolve(x: Array, w: Array, window: Window, groups: int) -> Array:
    taps = _all_taps(x, window, groups, w.shape[-1])
    rows = jnp.unstack(w.reshape(len(taps), -1))
    terms = [lax.mul(tap, lax.broadcast_in_dim(row, tap.shape, [x.ndim - 1])) for tap, row in zip(taps, rows)]
    return functools.reduce(lax.add, terms)


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    products = [lax.mul(tap, dy) for tap in _all_taps(x, window, groups, dy.shape[-1])]
    # One reduction with many results reads the tensors once; one for each tap is ten times slower.
    zeros = [np.zeros((), x.dtype)] * len(products)
    rows = lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), [x.ndim - 2])
    return jnp.stack(rows).reshape(*window.size, x.shape[-1] // groups, -1, dy.shape[-1]).sum(-2)


def _all_taps(x: Array, window: Window, groups: int, outputs: int) -> list[Array]:
    """What each row of the flattened filter multiplies."""
    members = [_taps(member, window) for member in _members(x, groups, outputs)]
    return [tap for taps in zip(*members) for tap in taps]


def _taps(x: Array, window: Window) -> list[Array]:
    if min(window.strides) > 1 and max(window.lhs_dilation) == 1 and x.size > _LARGE:
        return strided_taps(lax.optimization_barrier(x), window)
    return shifted(x, window)


def _members(x: Array, groups: int, outputs: int) -> list[Array]:
    """For each member of a group, that input channel of every output channel."""
    members = (
        [x] if x.shape[-1] == groups else list(jnp.unstack(x.reshape(*x.shape[:-1], groups, -1), axis=-1))
    )
    return members if outputs == groups else [jnp.repeat(member, outputs // groups, -1) for member in members]
