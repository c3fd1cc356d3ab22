"""Cuts an array into a grid of equal tiles, in row-major order, and joins these."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import valid_shape
from tf2xla_py.registry import register_op
from tf2xla_py.translator import Context, Variable


@register_op("XlaSplitND")
def split(input: Array, *, N: int, num_splits: Sequence[int], paddings: Sequence[int]) -> list[Array]:
    paddings = _validate(input.ndim, N, num_splits, paddings)
    valid_shape([size + amount for size, amount in zip(input.shape, paddings)], "the padded shape")
    padded = lax.pad(input, jnp.zeros((), input.dtype), [(0, amount, 0) for amount in paddings])
    require(
        all(size % count == 0 for size, count in zip(padded.shape, num_splits)),
        f"the padded shape {padded.shape} must be divisible by num_splits {num_splits}",
    )
    tiles = [padded]
    for axis, count in enumerate(num_splits):
        sizes = [padded.shape[axis] // count] * count
        tiles = list(itertools.chain.from_iterable(lax.split(tile, sizes, axis) for tile in tiles))
    return tiles


@register_op("XlaConcatND")
def concat(inputs: list[Array], *, num_concats: Sequence[int], paddings: Sequence[int]) -> Array:
    paddings = _validate(inputs[0].ndim, len(inputs), num_concats, paddings)
    require(len({x.shape for x in inputs}) == 1, "the inputs must have one shape")
    for axis, count in reversed(list(enumerate(num_concats))):
        inputs = [lax.concatenate(inputs[i : i + count], axis) for i in range(0, len(inputs), count)]
    (padded,) = inputs
    shape = [size - amount for size, amount in zip(padded.shape, paddings)]
    require(all(size >= 0 for size in shape), f"paddings {paddings} exceed the joined shape {padded.shape}")
    return lax.slice(padded, [0] * padded.ndim, shape)


@register_op("ReadVariableXlaSplitND", read_only=True)
def read_and_split(
    ctx: Context, resource: Variable, *, N: int, num_splits: Sequence[int], paddings: Sequence[int]
) -> list[Array]:
    return split(ctx.array(ctx.read(resource)), N=N, num_splits=num_splits, paddings=paddings)


@register_op("AssignVariableXlaConcatND")
def concat_and_assign(
    ctx: Context,
    resource: Variable,
    inputs: list[Array],
    *,
    num_concats: Sequence[int],
    paddings: Sequence[int],
) -> None:
    ctx.write(resource, concat(inputs, num_concats=num_concats, paddings=paddings))


def _validate(rank: int, tiles: int, grid: Sequence[int], paddings: Sequence[int]) -> Sequence[int]:
    """Returns the paddings, one for each axis."""
    require(len(grid) == rank, f"the grid {grid} must have one count for each of {rank} axes")
    require(
        min(grid, default=1) > 0 and math.prod(grid) == tiles,
        f"the grid {grid} must have positive counts that multiply to {tiles} tiles",
    )
    require(
        len(paddings) in (0, rank) and min(paddings, default=0) >= 0,
        f"paddings must be empty or {rank} non-negative sizes, got {paddings}",
    )
    return paddings or [0] * rank
