"""Joining arrays, and taking them apart."""

import itertools
from collections.abc import Sequence

import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import (
    legacy_scalar,
    only_element,
    scalar,
    valid_axis,
    valid_shape,
    vector,
    with_size,
)
from tf2xla_py.registry import Static, register_op
from tf2xla_py.translator import static_ints


@register_op("Pack")
def pack(values: list[Array], *, axis: int) -> Array:
    first = values[0].shape
    for x in values:
        require(x.shape == first, f"values must have one shape, got {first} and {x.shape}")
    axis = valid_axis(axis, len(first) + 1)
    if len({x.shape for x in values}) > 1:  # Equal sizes under different symbols, which `lax.stack` refuses.
        return lax.concatenate([lax.expand_dims(x, [axis]) for x in values], axis)
    return lax.stack(values, axis)


@register_op("Unpack")
def unpack(value: Array, *, num: int, axis: int) -> Sequence[Array]:
    axis = valid_axis(axis, value.ndim)
    require(value.shape[axis] == num, f"num is {num}, but axis {axis} has size {value.shape[axis]}")
    return lax.unstack(value, axis) if num else []


@register_op("ConcatV2")
def concat_v2(values: list[Array], axis: Static) -> Array:
    return lax.concatenate(values, _joining_axis([x.shape for x in values], legacy_scalar(axis, "axis")))


@register_op("Concat")
def concat(concat_dim: Static, values: list[Array]) -> Array:
    return concat_v2(values, concat_dim)


@register_op("ConcatOffset")
def concat_offset(concat_dim: Static, shape: list[Static], *, shape_type: np.dtype) -> list[np.ndarray]:
    shapes = [vector(sizes, "shape") for sizes in shape]
    axis = _joining_axis(shapes, concat_dim)
    starts = itertools.accumulate((sizes[axis] for sizes in shapes[:-1]), initial=0)
    return [static_ints(with_size([0] * len(shapes[0]), axis, start), shape_type) for start in starts]


def _joining_axis(shapes: Sequence[Sequence[int]], given: np.ndarray) -> int:
    first = shapes[0]
    require(len(first), "scalars cannot be concatenated")
    axis = valid_axis(scalar(given, "axis"), len(first))
    for shape in shapes:
        require(
            len(shape) == len(first) and with_size(shape, axis) == with_size(first, axis),
            f"shapes may differ only in axis {axis}, got {first} and {shape}",
        )
    return axis


@register_op("Split")
def split(split_dim: Static, value: Array, *, num_split: int) -> Sequence[Array]:
    axis = valid_axis(scalar(split_dim, "split_dim"), value.ndim, "split_dim")
    n = value.shape[axis]
    require(n % num_split == 0, f"a size of {n} does not split into {num_split} equal parts")
    return lax.split(value, [n // num_split] * num_split, axis)


@register_op("SplitV")
def split_v(value: Array, size_splits: Static, split_dim: Static, *, num_split: int) -> Sequence[Array]:
    axis = valid_axis(only_element(split_dim, "split_dim").item(), value.ndim, "split_dim")
    n, given = value.shape[axis], vector(size_splits, "size_splits")
    require(len(given) == num_split, f"size_splits must hold {num_split} sizes, got {given}")
    require(given.count(-1) <= 1, f"only one of size_splits may be -1, got {given}")
    require(given != [-1], "a single size in size_splits must not be -1")
    sizes = [n - sum(given) - 1 if size == -1 else size for size in given]
    require(sum(sizes) == n, f"size_splits must add up to {n}, got {given}")
    return lax.split(value, [valid_shape([size], "size_splits")[0] for size in sizes], axis)
