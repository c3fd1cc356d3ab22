"""What XLA refuses on a GPU, or leaves to chance there, in forms that give the CPU's results."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn


def legalize(closed: ClosedJaxpr) -> ClosedJaxpr:
    return jaxprs.substitute(closed, _replacement)


def _replacement(eqn: JaxprEqn) -> Callable[..., Array] | None:
    if eqn.primitive is lax.conv_general_dilated_p:
        y: Any = eqn.outvars[0].aval
        return functools.partial(_tap_by_tap, y, **eqn.params) if y.dtype.kind in "iu" else None
    if eqn.primitive is lax.scatter_p and _may_race(eqn):
        return functools.partial(_last_wins, **eqn.params)
    return None


def _tap_by_tap(
    result: Any,
    x: Array,
    w: Array,
    *,
    window_strides: tuple[int, ...],
    padding: tuple[tuple[int, int], ...],
    lhs_dilation: tuple[int, ...],
    rhs_dilation: tuple[int, ...],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Array:
    """cuDNN has no convolution that sums in integers."""
    x_axes, w_axes, y_axes = dimension_numbers
    x, w = x.transpose(x_axes).astype(result.dtype), w.transpose(w_axes).astype(result.dtype)
    (batch, channels, *sizes), (depth, *taps) = (result.shape[axis] for axis in y_axes), w.shape[1:]
    gaps = [(low, high, n - 1) for (low, high), n in zip(padding, lhs_dilation)]
    x = lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), (0, 0, 0), *gaps])
    # Both become [batch, group, output, input, *spatial].
    groups, extent = feature_group_count * batch_group_count, x.shape[2:]
    x = x.reshape(batch_group_count, batch, feature_group_count, depth, *extent).swapaxes(0, 1)
    x = x.reshape(batch, groups, 1, depth, *extent)
    w = w.reshape(1, groups, channels // groups, depth, *taps)
    spans = [(n - 1) * stride + 1 for n, stride in zip(sizes, window_strides)]

    def add(index: Array, total: Array) -> Array:
        tap = jnp.unravel_index(index, taps)
        starts = [*[jnp.zeros_like(index)] * 4, *tap]
        weights = lax.dynamic_slice(w, starts, [*w.shape[:4], *[1] * len(taps)])
        starts[4:] = [n * step for n, step in zip(tap, rhs_dilation)]
        window = lax.dynamic_slice(x, starts, [*x.shape[:4], *spans])
        window = lax.slice(window, [0] * window.ndim, window.shape, [1, 1, 1, 1, *window_strides])
        return total + (window * weights).sum(3, total.dtype).reshape(total.shape)

    y = lax.fori_loop(0, math.prod(taps), add, jnp.zeros((batch, channels, *sizes), result.dtype))
    return y.transpose(np.argsort(y_axes))


def _may_race(scatter: JaxprEqn) -> bool:
    """Whether it is of the kernels' form, and has several indices that are not known to differ."""
    numbers, indices = scatter.params["dimension_numbers"], getattr(scatter.invars[1], "aval")  # noqa: B009
    return (
        not scatter.params["unique_indices"]
        and scatter.params["mode"] is lax.GatherScatterMode.FILL_OR_DROP
        and set(numbers.scatter_dims_to_operand_dims) <= set(numbers.inserted_window_dims)
        and math.prod(indices.shape[:-1]) != 1
    )


def _last_wins(x: Array, indices: Array, updates: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    """Of equal indices, all but the last are moved out of range."""
    windows, inserted, indexed, *batching = numbers = dimension_numbers
    places = lax.iota(np.int32, math.prod(indices.shape[:-1])).reshape(indices.shape[:-1])
    shape = [n if axis in (*inserted, *batching[0]) else 1 for axis, n in enumerate(x.shape)]
    last = lax.scatter_max(
        jnp.zeros(shape, np.int32), indices, lax.expand_dims(places, windows), numbers, mode="drop"
    )
    reading = lax.GatherDimensionNumbers(windows, inserted, indexed, *batching)
    wins = lax.gather(last, indices, reading, [1] * x.ndim, mode="clip").reshape(places.shape) == places
    kept = jnp.where(wins[..., None], indices, ~np.zeros((), indices.dtype))
    return lax.scatter(x, kept, updates, numbers, mode="drop")
