"""Reads and writes at run-time indices, which are clamped or dropped at the true end of each axis."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.jaxprs.padding.arrays import Padded, fit, fit_axes
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Step, rule

_CLIP, _DROP = lax.GatherScatterMode.CLIP, lax.GatherScatterMode.FILL_OR_DROP
_NO_PROMISES = {"indices_are_sorted": False, "unique_indices": False}


@rule("dynamic_slice")
def _dynamic_slice(step: Step, x: Padded, *starts: Padded, **_: Any) -> Array:
    array, places = _with_room(step, x, step.out), _clamped(step, x, starts, step.out)
    return step.bind(array, *places, slice_sizes=step.padded_out)


@rule("dynamic_update_slice")
def _dynamic_update_slice(step: Step, x: Padded, update: Padded, *starts: Padded) -> Array:
    array, places, new = (
        _with_room(step, x, update.shape),
        _clamped(step, x, starts, update.shape),
        update.array,
    )
    if partial := _partial_axes(step, x, update.shape):
        old = lax.dynamic_slice(array, places, new.shape, allow_negative_indices=False)
        new = lax.select(step.is_inside(new.shape, {axis: update.shape[axis] for axis in partial}), new, old)
    return step.bind(array, new, *places)


@rule("gather")
def _gather(step: Step, x: Padded, indices: Padded, *, slice_sizes: Sequence[Dim], **params: Any) -> Array:
    numbers, mode = params["dimension_numbers"], params["mode"]
    array, places = _operands(step, x, indices, slice_sizes, numbers, mode)
    mode = _DROP if mode == _DROP else _CLIP
    return step.bind(array, places, slice_sizes=step.bounds.shape(slice_sizes), mode=mode, **_NO_PROMISES)


@rule("scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul", "scatter-sub")
def _scatter(step: Step, x: Padded, indices: Padded, updates: Padded, **params: Any) -> Array:
    """An update in the padding gets an index that is out of range."""
    numbers = window_dims, inserted, _, batched, _ = params["dimension_numbers"]
    lengths = (updates.shape[axis] for axis in window_dims)
    window = [1 if axis in (*inserted, *batched) else next(lengths) for axis in range(len(x.shape))]
    array, places = _operands(step, x, indices, window, numbers, params["mode"])
    outer = [axis for axis in range(len(updates.shape)) if axis not in window_dims]
    new = Padded(fit_axes(updates.array, dict(zip(outer, places.shape))), updates.shape)
    # JAX differentiates a product only if the indices are unique, which those that are dropped leave true.
    changes = {"mode": _DROP, "indices_are_sorted": False}
    if not _partial_axes(step, x, window) and indices.shape[-1]:
        return step.bind(array, step.mask(indices._replace(array=places), fill=-1), new.array, **changes)
    # Padding in a window would land on other elements, so each element goes by itself.
    flat = lax.iota(np.int32, array.size).reshape(array.shape)
    sizes, reads = step.bounds.shape(window), lax.GatherDimensionNumbers(*numbers)
    targets = lax.gather(flat, places, reads, sizes, mode=_DROP, fill_value=-1)
    targets = step.mask(Padded(targets, updates.shape), fill=-1).reshape(math.prod(targets.shape), 1)
    changes["dimension_numbers"] = lax.ScatterDimensionNumbers((), (0,), (0,))
    return step.bind(array.ravel(), targets, new.array.ravel(), **changes).reshape(array.shape)


def _operands(
    step: Step, x: Padded, indices: Padded, window: Sequence[Dim], numbers: Any, mode: Any
) -> tuple[Array, Array]:
    """Of a gather or a scatter: the array, and indices that are in its true range or else negative."""
    _, _, indexed, batched, sources = numbers
    array = fit_axes(
        _with_room(step, x, window), {i: indices.array.shape[j] for i, j in zip(batched, sources)}
    )
    places = _signed(indices.array)
    if not indexed:
        return array, places
    lasts = jnp.stack([step.value(f"({x.shape[axis]} - {window[axis]})", places.dtype) for axis in indexed])
    return array, jnp.where(places > lasts, -1, places) if mode == _DROP else jnp.minimum(places, lasts).clip(
        0
    )


def _clamped(step: Step, x: Padded, starts: Sequence[Padded], window: Sequence[Dim]) -> list[Array]:
    places = [_signed(start.array) for start in starts]
    lasts = [step.value(f"({size} - {n})", places[0].dtype) for size, n in zip(x.shape, window)]
    is_static = [isinstance(size, int) and isinstance(n, int) for size, n in zip(x.shape, window)]
    return [i if static else lax.min(i, last) for i, last, static in zip(places, lasts, is_static)]


def _signed(indices: Array) -> Array:
    if indices.dtype == np.uint64:
        indices = jnp.minimum(indices, np.uint64(np.iinfo(np.int64).max))
    return indices if indices.dtype == np.int32 else indices.astype(np.int64)


def _with_room(step: Step, x: Padded, window: Sequence[Dim]) -> Array:
    """So long that XLA does not move a window back to fit its padding in."""
    lasts = step.bounds.shape(
        0 if step.bounds.are_equal(a, b) else f"({a} - {b})" for a, b in zip(x.shape, window)
    )
    needed = [last + n for last, n in zip(lasts, step.bounds.shape(window))]
    return fit(x.array, list(map(max, x.array.shape, needed)))


def _partial_axes(step: Step, x: Padded, window: Sequence[Dim]) -> list[int]:
    """Those along which a window's padding may lie on elements of `x`."""
    return [
        i for i, n in enumerate(window) if isinstance(n, str) and not step.bounds.are_equal(n, x.shape[i])
    ]


@rule("call_hi_primitive")
def _search(step: Step, *operands: Padded, _prim: Any) -> list[Array]:
    """Newer JAX keeps `searchsorted` as one equation."""
    if type(_prim).__name__ != "SearchSorted" or operands[0].padded_axes([_prim.dimension]):
        raise step.refusal(f"of {_prim}")
    return [_prim.expand(*(x.array for x in operands))]
