"""The largest values of a row, and places in a sorted one."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import (
    check_indices,
    may_ascend,
    require_rank,
    scalar,
    valid_axis,
)
from tf2xla_py.kernels.helpers.calculus import derivatives, keep
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import as_array, is_static
from tf2xla_py.translator.values import SMALL

_ORDER = "The result is always sorted. NaN ranks lowest, where TensorFlow's order for it is undefined."


@register_op("TopK", ignores=["sorted"], limit=_ORDER)
def top_k(input: Array, *, k: int) -> tuple[Array, Array]:
    require(input.ndim >= 1, "input must have rank 1 or more, got a scalar")
    require(may_ascend(0, k, input.shape[-1]), f"k must be in [0, {input.shape[-1]}], got {k}")
    if not dtypes.is_inexact(input.dtype):
        return lax.top_k(input, k)
    # XLA ranks by bits, which puts 0 before -0 and most NaNs first.
    key = lax.stop_gradient(input)
    _, indices = lax.top_k(keep(key != 0, jnp.fmax(key, -np.inf)), k)
    return _take(input, indices), indices


@register_op("TopKV2", ignores=["sorted"], limit=_ORDER)
def top_k_v2(input: Array, k: Static, *, index_type: np.dtype) -> tuple[Array, Array]:
    values, indices = top_k(input, k=scalar(k, "k"))
    size = input.shape[-1]
    require(may_ascend(size - 1, np.iinfo(index_type).max), f"{index_type} cannot index a row of {size}")
    return values, indices.astype(index_type)


@register_op("ApproxTopK")
def approx_top_k(
    input: Array, *, k: int, reduction_dimension: int, is_max_k: bool, **options: Any
) -> tuple[Array, Array]:
    if is_max_k and reduction_dimension == -1:  # The one form that plain TensorFlow has, where it is exact.
        return top_k(input, k=k)
    axis = valid_axis(reduction_dimension, input.ndim, "reduction_dimension")
    size, recall, whole = (
        input.shape[axis],
        options["recall_target"],
        options["reduction_input_size_override"],
    )
    require(may_ascend(1, k, size), f"k must be in [1, {size}], got {k}")
    require(whole < 0 or may_ascend(size, whole), f"reduction_input_size_override {whole} is below {size}")
    require(0 < recall <= 1, f"recall_target must be in (0, 1], got {recall}")
    return (lax.approx_max_k if is_max_k else lax.approx_min_k)(input, k, axis, **options)


@register_op("NthElement")
def nth_element(input: Array, n: MaybeStatic, *, reverse: bool) -> Array:
    require_rank(0, n=n)
    require(input.ndim >= 1 and input.shape[-1] != 0, f"input must have rows to sort, got {input.shape}")
    check_indices(n, input.shape[-1], "n")
    return _nth(input, input.shape[-1] - 1 - as_array(n) if reverse else as_array(n))


def _mean_of_ties(dx: Array, y: Array, x: Array, n: Array) -> Array:
    ties = x == y[..., None]
    return keep(ties, dx).sum(-1) / ties.sum(-1, x.dtype)


@derivatives(_mean_of_ties)
def _nth(x: Array, n: Array) -> Array:
    return lax.dynamic_index_in_dim(lax.sort(x, is_stable=False), n, x.ndim - 1, keepdims=False)


@register_op("InTopK")
def in_top_k(predictions: Array, targets: Array, *, k: int | Array) -> Array:
    require_rank(2, predictions=predictions)
    rows, classes = predictions.shape
    require(targets.shape == (rows,), f"targets must have shape {(rows,)}, got {targets.shape}")
    is_target = jnp.arange(classes, dtype=targets.dtype) == targets[:, None]
    score = keep(is_target, predictions).sum(1, keepdims=True)
    rank = (predictions > score).sum(1, np.int32)
    return (rank < k) & is_target.any(1) & lax.is_finite(predictions).all(1)


@register_op("InTopKV2")
def in_top_k_v2(predictions: Array, targets: Array, k: Array) -> Array:
    require_rank(0, k=k)
    return in_top_k(predictions, targets, k=k)


@register_op("LowerBound")
def lower_bound(sorted_inputs: MaybeStatic, values: Array, *, out_type: np.dtype) -> Array:
    return _bisect(sorted_inputs, values, lambda entry, value: entry < value).astype(out_type)


@register_op("UpperBound")
def upper_bound(sorted_inputs: MaybeStatic, values: Array, *, out_type: np.dtype) -> Array:
    return _bisect(sorted_inputs, values, lambda entry, value: ~(value < entry)).astype(out_type)


@register_op("Bucketize")
def bucketize(input: Array, *, boundaries: tuple[float, ...]) -> Array:
    require(list(boundaries) == sorted(boundaries), f"boundaries must be sorted, got {list(boundaries)}")
    dtype = np.float64 if input.dtype == np.float64 else np.float32
    edges, values = np.array([boundaries], dtype), input.astype(dtype).reshape(1, input.size)
    return upper_bound(edges, values, out_type=np.dtype(np.int32)).reshape(input.shape)


def _bisect(rows: MaybeStatic, values: Array, comes_before: Callable[[Array, Array], Array]) -> Array:
    """How many entries of its row come before each value. `jnp.searchsorted` has other rules for NaN."""
    require_rank(2, sorted_inputs=rows, values=values)
    require(rows.shape[0] == values.shape[0], "sorted_inputs and values must have the same number of rows")
    require(rows.dtype.kind != "c", f"{rows.dtype} values have no order")
    size = rows.shape[1]
    is_short = is_static(rows) and rows.dtype.kind in "iuf" and size <= SMALL
    is_short_and_sorted, rows = is_short and (rows[:, :-1] <= rows[:, 1:]).all(), as_array(rows)
    if is_short_and_sorted:
        return comes_before(rows[:, :, None], values[:, None, :]).sum(1, np.int32)

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + ((high - low) >> 1)
        go_up = (low < high) & comes_before(_take(rows, middle), values)
        return lax.select(go_up, middle + 1, low), lax.select(go_up, high, middle)

    start = jnp.zeros(values.shape, np.int32)
    steps = size.bit_length() if isinstance(size, int) else 31
    return lax.fori_loop(0, steps, halve, (start, start + size))[0] if steps else start


def _take(rows: Array, indices: Array) -> Array:
    return jnp.take_along_axis(rows, indices, -1, mode="clip")
