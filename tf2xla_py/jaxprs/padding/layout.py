"""Primitives that make or rearrange arrays. They move the elements so that the padding is last again."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.jaxprs.padding.arrays import Padded, fit, fit_axes, spread_out
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Step, rule


@rule("iota")
def _iota(step: Step, **_: Any) -> Array:
    return step.bind(shape=step.padded_out)


@rule("broadcast_in_dim")
def _broadcast(step: Step, x: Padded, *, broadcast_dimensions: Sequence[int], **_: Any) -> Array:
    shape = [1 if size == 1 else step.padded_out[axis] for size, axis in zip(x.shape, broadcast_dimensions)]
    return step.bind(fit(x.array, shape), shape=step.padded_out)


@rule("stack")
def _stack(step: Step, *parts: Padded, axis: int) -> Array:
    return step.bind(*(fit(x.array, step.padded_out[:axis] + step.padded_out[axis + 1 :]) for x in parts))


@rule("concatenate")
def _concatenate(step: Step, *parts: Padded, dimension: int) -> Array:
    others = {axis: size for axis, size in enumerate(step.padded_out) if axis != dimension}
    arrays = [fit_axes(x.array, others) for x in parts]
    result, start = step.bind(*arrays), np.int32(0)
    has_gap = False
    for x, array in zip(parts, arrays):  # Each part covers the padding of the one before it.
        if has_gap:
            result = lax.dynamic_update_slice_in_dim(
                result, array, start, dimension, allow_negative_indices=False
            )
        start, has_gap = start + step.value(x.shape[dimension]), has_gap or bool(x.padded_axes([dimension]))
    return result


@rule("split")
def _split(step: Step, x: Padded, *, sizes: Sequence[Dim], axis: int) -> list[Array]:
    def part(index: int) -> Array:
        starts = [_joined("+", [0, *sizes[:index]]) if i == axis else 0 for i in range(len(x.shape))]
        return step.window(x.array, starts, step.bounds.shape(step.avals[index].shape))

    return list(map(part, range(len(sizes))))


@rule("slice")
def _slice(step: Step, x: Padded, *, start_indices: Sequence[Dim], strides: Any, **_: Any) -> Array:
    if any(isinstance(stride, str) for stride in strides or ()):
        raise step.refusal("with a stride that varies")
    shape = [(n - 1) * stride + 1 for n, stride in zip(step.padded_out, strides or [1] * len(x.shape))]
    window = step.window(x.array, start_indices, shape)
    return window if window.shape == step.padded_out else lax.slice(window, [0] * len(shape), shape, strides)


@rule("pad")
def _pad(step: Step, x: Padded, fill: Padded, *, padding_config: Sequence[tuple[Dim, Dim, Any]]) -> Array:
    lows, highs, gaps = zip(*padding_config)
    if any(isinstance(gap, str) for gap in gaps):
        raise step.refusal("with gaps that vary")
    exposed = [axis for axis, high in enumerate(highs) if step.bounds.bound(high)]
    array = spread_out(step.mask(x, exposed, fill.array), gaps, fill.array)
    return step.window(array, [f"(0 - {low})" for low in lows], step.padded_out, fill.array)


@rule("rev")
def _reverse(step: Step, x: Padded, *, dimensions: Sequence[int]) -> Array:
    starts = [f"({n} - {x.shape[i]})" if i in dimensions else 0 for i, n in enumerate(x.array.shape)]
    return step.window(step.bind(x.array), starts, x.array.shape)


@rule("tile")
def _tile(step: Step, x: Padded, *, reps: Sequence[Dim]) -> Array:
    array = x.array
    for axis, (size, count) in enumerate(zip(x.shape, reps)):
        if count != 1:
            places = lax.iota(np.int32, step.padded_out[axis]) % jnp.maximum(step.value(size), 1)
            array = jnp.take(array, places, axis, mode="clip")
    return array


@rule("reshape")
def _reshape(step: Step, x: Padded, *, dimensions: Sequence[int] | None, **_: Any) -> Array:
    if dimensions is not None:
        x = Padded(lax.transpose(x.array, dimensions), tuple(x.shape[axis] for axis in dimensions))
    return reshape(step, x, step.out)


@rule("random_bits", "random_split")
def _draw(step: Step, keys: Padded, *, shape: Sequence[Dim], **_: Any) -> Any:
    """Threefry's numbers depend on their place in row-major order, and not on how many there are."""
    flat = step.bind(keys.array, shape=(step.bounds.bound(size := _joined("*", shape)),))
    return jax.tree.map(
        lambda x: reshape(step, Padded(x, (*keys.shape, step.bounds.dim(size))), step.out), flat
    )


def reshape(step: Step, x: Padded, shape: Sequence[Dim]) -> Array:
    """The axes that both shapes start or end with stay as they are. Those between may need a gather."""
    old, new = ([size for size in sizes if size != 1] for sizes in (x.shape, shape))
    bounds, head, tail = step.bounds, list[int](), list[int]()
    array = x.array.reshape([n for n, size in zip(x.array.shape, x.shape) if size != 1])
    while old and new and bounds.are_equal(old[0], new[0]):
        head.append(min(bounds.shape([old.pop(0), new.pop(0)])))
    while old and new and bounds.are_equal(old[-1], new[-1]):
        tail.insert(0, min(bounds.shape([old.pop(), new.pop()])))
    sources, targets = bounds.shape(old), bounds.shape(new)
    array = fit(array, [*head, *sources, *tail])
    if any(isinstance(size, str) for size in (*old[1:], *new[1:])) and array.size:
        (old, old_run), (new, new_run) = _without_run(old), _without_run(new)
        run = math.gcd(old_run, new_run)  # So many neighbors move together.
        rows = array.reshape(*head, math.prod(sources) // run, run, *tail)
        places = _places(step, [*old, old_run // run], [*new, new_run // run])
        array = jnp.take(rows, places, len(head), mode="clip")
    elif math.prod(sources) != math.prod(targets):
        array = fit(array.reshape(*head, math.prod(sources), *tail), [*head, math.prod(targets), *tail])
    sizes = iter([*head, *targets, *tail])
    return array.reshape([1 if size == 1 else next(sizes) for size in shape])


def _without_run(shape: Sequence[Dim]) -> tuple[list[Dim], int]:
    """The axes up to the last padded one, and the number of elements in the others."""
    rest, run = list(shape), 1
    while rest and isinstance(size := rest[-1], int):
        rest, run = rest[:-1], run * size
    return rest, run


def _places(step: Step, old: Sequence[Dim], new: Sequence[Dim]) -> Array:
    """For each element of the `new` shape, where it is in the `old` one. Both are flat, and have padding."""
    shape = step.bounds.shape(new)
    rank = functools.reduce(
        lambda rank, axis: rank * step.value(new[axis]) + lax.broadcasted_iota(np.int32, shape, axis),
        range(len(new)),
        jnp.zeros(shape, np.int32),
    ).ravel()
    places, stride = jnp.zeros_like(rank), 1
    for size in reversed(old[1:]):
        divisor = jnp.maximum(step.value(size), 1)
        places, rank = places + lax.rem(rank, divisor) * stride, lax.div(rank, divisor)
        stride *= step.bounds.bound(size)
    return places + rank * stride


def _joined(operator: str, sizes: Sequence[Dim]) -> str:
    return f"({f' {operator} '.join(map(str, sizes)) or 1})"
