"""Moving blocks of an image to the batch or the channels, and back."""

import math
from collections.abc import Callable

import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.helpers.arguments import may_ascend, require_numbers, require_rank, valid_shape, vector
from tf2xla_py.registry import Static, register_op


@register_op("SpaceToBatchND")
def space_to_batch_nd(input: Array, block_shape: Static, paddings: Static) -> Array:
    blocks, pairs = _blocks_and_pairs(input, block_shape, paddings, "paddings")
    m = len(blocks)
    input = _pad_space(input, pairs)
    batch, space, rest = input.shape[0], input.shape[1 : 1 + m], input.shape[1 + m :]
    require(
        all(n % block == 0 for n, block in zip(space, blocks)),
        f"the padded sizes {space} must be multiples of block_shape {blocks}",
    )
    grid = [n // block for n, block in zip(space, blocks)]
    shape = valid_shape((batch * math.prod(blocks), *grid, *rest), "the result's shape")
    x = lax.reshape(input, (batch, *_interleave(grid, blocks), math.prod(rest)))
    return lax.reshape(lax.transpose(x, _blocks_first(m)), shape)


@register_op("BatchToSpaceND")
def batch_to_space_nd(input: Array, block_shape: Static, crops: Static) -> Array:
    blocks, pairs = _blocks_and_pairs(input, block_shape, crops, "crops")
    m, count = len(blocks), math.prod(blocks)
    require(input.shape[0] % count == 0, f"the batch must be a multiple of the {count} elements of a block")
    batch, grid, rest = input.shape[0] // count, input.shape[1 : 1 + m], input.shape[1 + m :]
    space = [n * block for n, block in zip(grid, blocks)]
    require(all(map(may_ascend, map(sum, pairs), space)), f"crops {pairs} take more than the sizes {space}")
    x = lax.reshape(input, (*blocks, batch, *grid, math.prod(rest)))
    x = lax.reshape(lax.transpose(x, np.argsort(_blocks_first(m)).tolist()), (batch, *space, *rest))
    # JAX wants proof that no size is negative.
    kept = [max_dim(n - low - high, 0) for n, (low, high) in zip(space, pairs)]
    return _pad_space(x, [[-low, m + low - n] for m, n, (low, _) in zip(kept, space, pairs)])


@register_op("SpaceToBatch")
def space_to_batch(input: Array, paddings: Static, *, block_size: int) -> Array:
    require_rank(4, input=input)
    return space_to_batch_nd(input, np.full(2, block_size), paddings)


@register_op("BatchToSpace")
def batch_to_space(input: Array, crops: Static, *, block_size: int) -> Array:
    require_rank(4, input=input)
    return batch_to_space_nd(input, np.full(2, block_size), crops)


def _blocks_and_pairs(
    input: Array, block_shape: np.ndarray, amounts: np.ndarray, name: str
) -> tuple[list[int], list[list[int]]]:
    require_numbers(input)
    blocks, pairs = vector(block_shape, "block_shape"), amounts.tolist()
    require(min(blocks, default=1) > 0, f"block_shape must be positive, got {blocks}")
    require(input.ndim > len(blocks), f"input needs a batch axis, and one for each of block_shape {blocks}")
    require(amounts.shape == (len(blocks), 2), f"{name} must have shape {(len(blocks), 2)}, got {pairs}")
    require(all(may_ascend(0, n) for n in amounts.flat), f"{name} must be non-negative, got {pairs}")
    return blocks, pairs


def _pad_space(x: Array, pairs: list[list[int]]) -> Array:
    config = [(low, high, 0) for low, high in [(0, 0), *pairs, *[(0, 0)] * (x.ndim - len(pairs) - 1)]]
    return lax.pad(x, np.zeros((), x.dtype), config)


def _interleave(grid: list[int], blocks: list[int]) -> list[int]:
    return [n for pair in zip(grid, blocks) for n in pair]


def _blocks_first(m: int) -> list[int]:
    """From (batch, grid 1, block 1, ..., grid m, block m, rest) to (blocks, batch, grids, rest)."""
    return [*range(2, 2 * m + 1, 2), 0, *range(1, 2 * m + 2, 2)]


@register_op("SpaceToDepth")
def space_to_depth(input: Array, *, block_size: int, data_format: str) -> Array:
    def move(x: Array) -> Array:
        (n, h, w, c), k = x.shape, block_size
        require(h % k == w % k == 0, f"the height {h} and width {w} must be multiples of block_size {k}")
        blocks = x.reshape(n, h // k, k, w // k, k, c).swapaxes(2, 3)
        return blocks.reshape(n, h // k, w // k, k * k * c)

    return _with_channels_last(move, input, data_format)


@register_op("DepthToSpace")
def depth_to_space(input: Array, *, block_size: int, data_format: str) -> Array:
    def move(x: Array) -> Array:
        (n, h, w, c), k = x.shape, block_size
        require(c % (k * k) == 0, f"the {c} channels must be a multiple of block_size squared, {k * k}")
        blocks = x.reshape(n, h, w, k, k, c // (k * k)).swapaxes(2, 3)
        return blocks.reshape(n, h * k, w * k, c // (k * k))

    return _with_channels_last(move, input, data_format)


def _with_channels_last(move: Callable[[Array], Array], x: Array, data_format: str) -> Array:
    require_rank(5 if data_format == "NCHW_VECT_C" else 4, input=x)
    if data_format == "NHWC":
        return move(x)
    if data_format == "NCHW":
        return move(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    n, groups, h, w, lanes = x.shape
    y = move(x.transpose(0, 2, 3, 1, 4).reshape(n, h, w, groups * lanes))
    channels = y.shape[3]
    require(lanes and channels % lanes == 0, f"{channels} channels do not fill vectors of {lanes}")
    return y.reshape(*y.shape[:3], channels // lanes, lanes).transpose(0, 3, 1, 2, 4)
