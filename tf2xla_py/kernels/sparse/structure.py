"""Ops that give a sparse tensor's values new coordinates."""

import itertools

import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.reordering import unravel
from tf2xla_py.kernels.array.selection import on_host
from tf2xla_py.kernels.array.shapes import fit_shape
from tf2xla_py.kernels.helpers.arguments import (
    require_rank,
    require_shape,
    scalar,
    valid_axis,
    vector,
    with_size,
)
from tf2xla_py.kernels.sparse.coordinates import (
    Sparse,
    find_rows,
    joined,
    ravel,
    require_inside,
    require_parts,
    row_major_order,
    rows_or_zero,
    shape_of,
)
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import dtype_of, static_ints


@register_op("SparseReshape")
def sparse_reshape(input_indices: Array, input_shape: Static, new_shape: Static) -> tuple[Array, np.ndarray]:
    old = shape_of(input_indices, None, input_shape)
    wanted = vector(new_shape, "new_shape")
    require(-1 not in wanted or 0 not in wanted, f"new_shape cannot have both a 0 and a -1, got {wanted}")
    new = fit_shape(old, wanted)
    indices = input_indices if new == old else unravel(ravel(input_indices, old), new).T
    return indices, static_ints(new, dtype_of(new_shape))


@register_op("SparseReorder")
def sparse_reorder(input_indices: Array, input_values: Array, input_shape: Array) -> tuple[Array, Array]:
    require_parts(input_indices, input_values, input_shape)
    columns = lax.unstack(input_indices, 1) if input_shape.size else ()
    *_, order = lax.sort([*columns, lax.iota(np.int32, input_values.size)], num_keys=max(len(columns), 1))
    return take(input_indices, order, 0), take(input_values, order, 0)


@register_op("SparseConcat", dynamic=True)
def sparse_concat(
    indices: list[Static], values: list[MaybeStatic], shapes: list[Static], *, concat_dim: int
) -> Sparse:
    found = list(map(shape_of, indices, values, shapes))
    axis = valid_axis(concat_dim, len(found[0]), "concat_dim")
    require(
        len({(len(shape), with_size(shape, axis)) for shape in found}) == 1,
        f"the shapes must agree in all but axis {axis}, got {found}",
    )
    *starts, total = itertools.accumulate((shape[axis] for shape in found), initial=0)
    require(total < 1 << 63, f"the shapes {found} are too large to concatenate")
    moved = np.concatenate(indices)
    moved[:, axis] += np.repeat(starts, list(map(len, indices)))
    order = row_major_order(moved)
    return moved[order], joined(values)[order], np.array(with_size(found[0], axis, total), np.int64)


@register_op("SparseSlice", dynamic=True)
def sparse_slice(indices: Static, values: MaybeStatic, shape: Static, start: Static, size: Static) -> Sparse:
    shape_of(indices, values, shape, least_rank=0)
    require_shape("start", start.shape, shape.shape)
    require_shape("size", size.shape, shape.shape)
    sizes = np.where(start < shape, np.minimum(size, shape - start), 0)
    moved = indices - start
    kept = np.flatnonzero(((moved >= 0) & (moved < size)).all(1))
    return moved[kept], on_host(values)[kept], sizes


@register_op("SparseSliceGrad", dynamic=True)
def sparse_slice_grad(
    backprop_val_grad: MaybeStatic, input_indices: Static, input_start: Static, output_indices: Static
) -> MaybeStatic:
    require_rank(1, input_start=input_start)
    require_parts(input_indices, None, input_start)
    require_parts(output_indices, backprop_val_grad, input_start)
    sources = find_rows(input_indices, output_indices + input_start)
    require(
        np.count_nonzero(sources >= 0) == len(output_indices), "output_indices must be a slice of the input's"
    )
    return rows_or_zero(backprop_val_grad, sources)


@register_op("SparseSplit", dynamic=True)
def sparse_split(
    split_dim: Static, indices: Static, values: MaybeStatic, shape: Static, *, num_split: int
) -> list[tuple[MaybeStatic, ...]]:
    sizes = shape_of(indices, values, shape)
    axis = valid_axis(scalar(split_dim, "split_dim"), len(sizes), "split_dim")
    require(1 <= num_split <= sizes[axis], f"num_split must be in [1, {sizes[axis]}], got {num_split}")
    require_inside(along := indices[:, axis], sizes[axis], f"the indices along axis {axis}")
    least, longer = divmod(sizes[axis], num_split)
    parts = []
    for start, stop in itertools.pairwise(i * least + min(i, longer) for i in range(num_split + 1)):
        kept = np.flatnonzero((along >= start) & (along < stop))
        moved = indices[kept]
        moved[:, axis] -= start
        parts.append((moved, on_host(values)[kept], np.array(with_size(sizes, axis, stop - start), np.int64)))
    return list(zip(*parts))
