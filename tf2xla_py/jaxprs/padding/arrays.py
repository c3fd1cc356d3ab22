"""Padded arrays, and what all rules do with them: mask, resize and shift."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.jaxprs.padding.bounds import WIDE, Bounds, Dim, evaluate, symbols_in


class Padded(NamedTuple):
    array: Array
    shape: tuple[Dim, ...]
    """Without the padding."""

    def padded_axes(self, axes: Iterable[int] | None = None) -> list[int]:
        chosen = range(len(self.shape)) if axes is None else axes
        return [axis for axis in chosen if self.shape[axis] != self.array.shape[axis]]


def fit(x: Array, shape: Sequence[int], fill: Any = 0) -> Array:
    """Cut short or extended, at the end of each axis."""
    if any(old > new for old, new in zip(x.shape, shape)):
        x = lax.slice(x, [0] * x.ndim, list(map(min, x.shape, shape)))
    if x.shape == tuple(shape):
        return x
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, new - old, 0) for old, new in zip(x.shape, shape)])


def fit_axes(x: Array, sizes: Mapping[int, int], fill: Any = 0) -> Array:
    return fit(x, [sizes.get(axis, size) for axis, size in enumerate(x.shape)], fill)


def spread_out(x: Array, gaps: Sequence[int], fill: Any) -> Array:
    """With so much `fill` between the elements along each axis."""
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, gap) for gap in gaps]) if any(gaps) else x


def extreme(dtype: Any, is_greatest: bool) -> Any:
    if jnp.issubdtype(dtype, np.inexact):
        return np.inf if is_greatest else -np.inf
    return (
        is_greatest
        if dtype == np.bool_
        else np.array(getattr(jnp.iinfo(dtype), "max" if is_greatest else "min"))
    )


def identity(operation: str, dtype: Any) -> Any:
    """The element that a reduction ignores."""
    if operation in ("max", "min", "logsumexp"):
        return extreme(dtype, operation == "min")
    return ~np.zeros((), dtype) if operation == "and" else int(operation == "prod")


class Sizes:
    """The symbols' values in one trace of a static program."""

    def __init__(self, bounds: Bounds, values: Mapping[str, Any]) -> None:
        self.bounds, self.values = bounds, values

    def value(self, size: Any, dtype: Any = np.int32) -> Any:
        if isinstance(dim := self.bounds.dim(size), int):
            return np.array(dim).astype(dtype)
        if dim in self.values:
            return jnp.asarray(self.values[dim]).astype(dtype)
        names = sorted(symbols_in(dim))
        numbers = [*map(int, re.findall(r"\b\d+", dim)), *(n for x in names for n in self.bounds.symbols[x])]
        exact = np.int32 if "*" not in dim and max(map(abs, numbers)) < WIDE else np.int64
        return evaluate(dim, {x: jnp.asarray(self.values[x]).astype(exact) for x in names}, jnp).astype(dtype)

    def is_inside(self, shape: Sequence[int], sizes: Mapping[int, Dim]) -> Array:
        """Which elements of an array of this `shape` come before the `sizes`, which are by axis."""
        lines = {axis: lax.iota(np.int32, shape[axis]) < self.value(size) for axis, size in sizes.items()}
        masks = [lax.broadcast_in_dim(line, shape, [axis]) for axis, line in lines.items()]
        return functools.reduce(lax.bitwise_and, masks) if masks else jnp.ones(shape, bool)

    def mask(self, x: Padded, axes: Iterable[int] | None = None, fill: Any = 0) -> Array:
        """With `fill` as the padding along these axes, or along all."""
        if not (sizes := {axis: x.shape[axis] for axis in x.padded_axes(axes)}):
            return x.array
        filler = lax.broadcast(jnp.asarray(fill, x.array.dtype), x.array.shape)
        return lax.select(self.is_inside(x.array.shape, sizes), x.array, filler)

    def window(self, x: Array, starts: Sequence[Dim], shape: Sequence[int], fill: Any = 0) -> Array:
        """The part of this `shape` from `starts` on. What lies outside of `x`, on either side, is `fill`."""
        dims = list(map(self.bounds.dim, starts))
        spans = list(map(self.bounds.span, dims))
        edges = [(-low, high + new - old, 0) for (low, high), new, old in zip(spans, shape, x.shape)]
        grown = [(max(before, 0), max(after, 0), 0) for before, after, _ in edges]
        if any(map(any, grown)):
            x = lax.pad(x, jnp.asarray(fill, x.dtype), grown)
        offsets = [self.value(dim) + np.int32(before) for dim, (before, _, _) in zip(dims, grown)]
        if any(isinstance(dim, str) for dim in dims):
            return lax.dynamic_slice(x, offsets, shape, allow_negative_indices=False)
        first = list(map(int, offsets))
        return x if x.shape == tuple(shape) else lax.slice(x, first, [a + n for a, n in zip(first, shape)])
