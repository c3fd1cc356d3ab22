"""Convolutions with few channels in each group, as sums of shifted slices. XLA vectorizes over channels."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Window, largest_divisor, shifted, strided_taps

_LARGE = 1 << 21
_PASS = 1 << 12
"""About the most weights in one pass over the result. With their inputs, more would leave the L1 cache."""


def convolve(x: Array, w: Array, window: Window, groups: int) -> Array:
    taps = _all_taps(x, window, groups, w.shape[-1])
    rows = jnp.unstack(w.reshape(len(taps), -1))
    terms = [lax.mul(tap, lax.broadcast_in_dim(row, tap.shape, [x.ndim - 1])) for tap, row in zip(taps, rows)]
    step = max(_PASS // w.shape[-1], 9)
    total = functools.reduce(lax.add, terms[:step])
    for start in range(step, len(terms), step):
        total = functools.reduce(lax.add, terms[start : start + step], lax.optimization_barrier(total))
    return total


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    terms = [lax.mul(tap, dy) for tap in _all_taps(x, window, groups, dy.shape[-1])]
    # Taps that share a pass read the tensors once, but XLA vectorizes only a few.
    step = largest_divisor(len(terms), 7)
    rows = [row for at in range(0, len(terms), step) for row in _by_channel(terms[at : at + step])]
    return jnp.stack(rows).reshape(*window.size, x.shape[-1] // groups, dy.shape[-1])


def _by_channel(terms: list[Array]) -> list[Array]:
    """Sums in one pass. XLA vectorizes over the channels only if the sum is short, so it takes two steps."""
    *outer, width, channels = terms[0].shape
    run = run if (run := largest_divisor(width, 14)) >= 4 else width
    runs = [lax.reshape(x, (*outer, width // run, run, channels)) for x in terms]
    zeros = [np.zeros((), x.dtype) for x in terms]
    partial = lax.reduce(runs, zeros, lambda a, b: list(map(lax.add, a, b)), [len(outer) + 1])
    return [lax.reduce_sum(lax.collapse(x, 0, -1), [0]) for x in partial]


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
