"""Convolutions with few channels in each group, as sums of shifted slices. XLA vectorizes over channels."""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Window, shifted, strided_taps

_LARGE = 1 << 21


def convolve(x: Array, w: Array, window: Window, groups: int) -> Array:
    weights = w.reshape(-1, *w.shape[-2:])
    terms = [
        tap
        * lax.broadcast_to_rank(
            lax.index_in_dim(lax.index_in_dim(weights, index, 0, False), member, 0, False), x.ndim
        )
        for member, source in enumerate(_members(x, groups, w.shape[-1]))
        for index, tap in enumerate(_taps(source, window))
    ]
    return functools.reduce(operator.add, terms)


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    members = [_taps(source, window) for source in _members(x, groups, dy.shape[-1])]
    products = [tap * dy for taps in zip(*members) for tap in taps]
    # One reduction with many results reads the tensors once; one for each tap is ten times slower.
    zeros = [np.zeros((), x.dtype)] * len(products)
    rows = lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), [x.ndim - 2])
    return jnp.stack(rows).reshape(*window.size, len(members), -1, dy.shape[-1]).sum(-2)


def _taps(x: Array, window: Window) -> list[Array]:
    if min(window.strides) > 1 and max(window.lhs_dilation) == 1 and x.size > _LARGE:
        return strided_taps(lax.optimization_barrier(x), window)
    return shifted(x, window)


def _members(x: Array, groups: int, outputs: int) -> list[Array]:
    """For each member of a group, that input channel of every output channel."""
    grouped = x.reshape(*x.shape[:-1], groups, -1)
    members = [lax.index_in_dim(grouped, member, x.ndim, False) for member in range(grouped.shape[-1])]
    return members if outputs == groups else [jnp.repeat(member, outputs // groups, -1) for member in members]
