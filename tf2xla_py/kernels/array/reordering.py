"""Reversals, rotations and permutations."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.scatter import overwrite
from tf2xla_py.kernels.helpers.arguments import check_indices, require_rank, valid_axis, vector
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import as_array, check, is_static


@register_op("Reverse")
def reverse(tensor: Array, dims: Static) -> Array:
    flags = vector(dims, "dims")
    require(len(flags) == tensor.ndim, f"dims must hold {tensor.ndim} flags, got {flags}")
    require(tensor.shape[:1] != (0,), "the first axis must not be empty")
    return lax.rev(tensor, [axis for axis, flag in enumerate(flags) if flag])


@register_op("ReverseV2")
def reverse_v2(tensor: Array, axis: Static) -> Array:
    axes = [valid_axis(each, tensor.ndim) for each in vector(axis, "axis")]
    require(len(set(axes)) == len(axes), f"axis must not repeat, got {axis.tolist()}")
    return lax.rev(tensor, axes)


@register_op("ReverseSequence")
def reverse_sequence(input: Array, seq_lengths: MaybeStatic, *, seq_dim: int, batch_dim: int) -> Array:
    axes = batch_dim, seq_dim
    require(
        seq_dim != batch_dim and all(0 <= axis < input.ndim for axis in axes),
        f"batch_dim and seq_dim must be two axes in [0, {input.ndim}), got {axes}",
    )
    batch, steps = (input.shape[axis] for axis in axes)
    require(seq_lengths.shape == (batch,), f"seq_lengths must have shape {(batch,)}, got {seq_lengths.shape}")
    check_indices(seq_lengths, steps + 1, "seq_lengths")
    step = lax.broadcasted_iota(np.int32, (batch, steps), 1)
    mirrored = as_array(seq_lengths).astype(np.int32)[:, None] - 1 - step
    sources = lax.select(mirrored >= 0, mirrored, step)
    return jnp.moveaxis(take(jnp.moveaxis(input, axes, (0, 1)), sources, 1, batch_dims=1), (0, 1), axes)


@register_op("Roll")
def roll(input: Array, shift: MaybeStatic, axis: Static) -> Array:
    require(input.ndim, "input must not be a scalar")
    require(shift.ndim <= 1 and shift.shape == axis.shape, f"shift must have one entry for each of {axis}")
    for i, given in enumerate(axis.ravel().tolist()):
        along = valid_axis(given, input.ndim)
        n = input.shape[along]
        if is_static(shift) and isinstance(n, int) and isinstance(steps := shift.item(i), int):
            moved = steps % n if n else 0
            input = lax.concatenate(lax.split(input, [n - moved, moved], along)[::-1], along)
        else:
            start = n - as_array(shift).ravel()[i] % n
            input = lax.dynamic_slice_in_dim(lax.concatenate([input, input], along), start, n, along)
    return input


@register_op("InvertPermutation")
def invert_permutation(x: MaybeStatic) -> MaybeStatic:
    require_rank(1, x=x)
    check_indices(x, len(x), "x")
    if is_static(x):
        require(len(np.unique(x)) == len(x), f"x must not repeat, got {np.array2string(x, threshold=16)}")
        return np.argsort(x).astype(x.dtype)
    inverse = overwrite(lax.full_like(x, -1), x[:, None], lax.iota(x.dtype, x.shape[0]))
    check(inverse >= 0, "x must not repeat")
    return inverse


@register_op("UnravelIndex")
def unravel_index(indices: Array, dims: Array) -> Array:
    require(indices.ndim <= 1, f"indices must be a scalar or a vector, got shape {indices.shape}")
    require(indices.size, "indices must not be empty")
    require_rank(1, dims=dims)
    check(dims > 0, "dims must be positive")
    check((indices >= 0) & (indices < dims.prod(dtype=np.int64)), "indices must lie within dims")
    return unravel(indices, list(dims))


def unravel(flat: Array, sizes: Sequence[Array | int]) -> Array:
    """The coordinates of positions in row-major order, along a new first axis."""
    coordinates = []
    for n in reversed(sizes):
        size = jnp.asarray(n, flat.dtype)
        coordinates.append(lax.rem(flat, size))
        flat = lax.div(flat, size)
    return lax.stack(coordinates[::-1]) if sizes else flat[None][:0]


@register_op("DataFormatDimMap")
def data_format_dim_map(x: Array, *, src_format: str, dst_format: str) -> Array:
    _require_formats(src_format, dst_format)
    places = jnp.array([dst_format.index(letter) for letter in src_format], x.dtype)
    return take(places, x % len(places), 0)


@register_op("DataFormatVecPermute")
def data_format_vec_permute(x: Array, *, src_format: str, dst_format: str) -> Array:
    _require_formats(src_format, dst_format)
    rank = len(src_format)
    require(
        x.ndim and x.shape[0] in (rank, rank - 2) and x.shape[1:] in ((), (2,)),
        f"x must hold {rank} or {rank - 2} sizes or pairs, got shape {x.shape}",
    )
    if len(x) < rank:
        spatial = "DHW"[-len(x) :]
        require(set(spatial) <= set(src_format), f"src_format must hold {spatial}, got {src_format!r}")
        src_format, dst_format = (
            "".join(c for c in name if c in spatial) for name in (src_format, dst_format)
        )
    return lax.stack([x[src_format.index(letter)] for letter in dst_format])


def _require_formats(source: str, target: str) -> None:
    require(
        len(source) == len(set(source)) in (4, 5) and sorted(source) == sorted(target),
        f"src_format and dst_format must order the same 4 or 5 letters, got {source!r} and {target!r}",
    )
