"""Sparse tensors: a matrix of coordinates, a value for each of its rows, and the dense shape."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.reordering import unravel
from tf2xla_py.kernels.array.scatter import add, overwrite
from tf2xla_py.kernels.array.selection import rows_or_default
from tf2xla_py.kernels.array.shapes import fit_shape
from tf2xla_py.kernels.helpers.arguments import as_indices, check_indices, require_rank, valid_shape, vector
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import check, static_ints


@register_op("SparseToDense")
def sparse_to_dense(
    sparse_indices: MaybeStatic,
    output_shape: Static,
    sparse_values: Array,
    default_value: Array,
    *,
    validate_indices: bool,
) -> Array:
    require(sparse_indices.ndim <= 2, f"sparse_indices must have at most 2 axes, got {sparse_indices.ndim}")
    require_rank(0, default_value=default_value)
    count, depth = (*sparse_indices.shape, 1, 1)[:2]
    indices = sparse_indices.reshape(count, depth)
    values = sparse_values if sparse_values.ndim else lax.broadcast(sparse_values, [count])
    shape = _dense_shape(indices, values, output_shape)
    check_indices(indices, shape, "sparse_indices")
    if validate_indices:
        flat = _ravel(indices, shape)
        check(flat[:-1] < flat[1:], "sparse_indices must be in row-major order, with no repeats")
    return overwrite(lax.broadcast(default_value, shape), as_indices(indices), values)


@register_op("SparseTensorDenseAdd")
def sparse_dense_add(a_indices: MaybeStatic, a_values: Array, a_shape: Static, b: Array) -> Array:
    shape = _dense_shape(a_indices, a_values, a_shape)
    require(shape == b.shape, f"a_shape must be b's shape {b.shape}, got {shape}")
    check_indices(a_indices, shape, "a_indices")
    return add(b, as_indices(a_indices), a_values)


@register_op("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    a_indices: MaybeStatic, a_values: Array, a_shape: Static, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    shape = _dense_shape(a_indices, a_values, a_shape)
    require(len(shape) == b.ndim == 2, f"a and b must be matrices, got shapes {shape} and {b.shape}")
    check_indices(a_indices, shape, "a_indices")
    row, col = lax.unstack(as_indices(a_indices), 1)
    if adjoint_a:
        row, col, shape, a_values = col, row, shape[::-1], a_values.conj()
    b = b.T.conj() if adjoint_b else b
    require(shape[1] == b.shape[0], f"the inner sizes must be equal, got {shape[1]} and {b.shape[0]}")
    wide = jnp.promote_types(b.dtype, np.float32) if b.dtype.itemsize == 2 else b.dtype
    terms = a_values.astype(wide)[:, None] * take(b, col, 0).astype(wide)
    return add(jnp.zeros((shape[0], b.shape[1]), wide), row[:, None], terms).astype(b.dtype)


@register_op("SparseReshape")
def sparse_reshape(input_indices: Array, input_shape: Static, new_shape: Static) -> tuple[Array, np.ndarray]:
    old = _dense_shape(input_indices, None, input_shape)
    wanted = vector(new_shape, "new_shape")
    require(-1 not in wanted or 0 not in wanted, f"new_shape cannot have both a 0 and a -1, got {wanted}")
    new = fit_shape(old, wanted)
    return unravel(_ravel(input_indices, old), new).T, static_ints(new, new_shape.dtype)


@register_op("SparseReorder")
def sparse_reorder(input_indices: Array, input_values: Array, input_shape: Static) -> tuple[Array, Array]:
    _dense_shape(input_indices, input_values, input_shape)
    order = jnp.lexsort(input_indices.T[::-1])
    return take(input_indices, order, 0), take(input_values, order, 0)


@register_op("SparseFillEmptyRows", dynamic=True)
def sparse_fill_empty_rows(
    indices: Static, values: MaybeStatic, dense_shape: Static, default_value: MaybeStatic
) -> tuple[np.ndarray, MaybeStatic, np.ndarray, np.ndarray]:
    row_count, *_ = _dense_shape(indices, values, dense_shape)
    require_rank(0, default_value=default_value)
    check_indices(indices[:, 0], row_count, "the rows in indices")
    is_empty = np.bincount(indices[:, 0], minlength=row_count) == 0
    added = np.pad(np.flatnonzero(is_empty)[:, None], [(0, 0), (0, indices.shape[1] - 1)])
    filled = np.concatenate([indices, added])
    order = np.argsort(filled[:, 0], kind="stable")
    filled_values = rows_or_default(values, default_value, np.where(order < len(indices), order, -1))
    return filled[order], filled_values, is_empty, np.argsort(order)[: len(indices)]


@register_op("SparseFillEmptyRowsGrad")
def sparse_fill_empty_rows_grad(reverse_index_map: Array, grad_values: Array) -> tuple[Array, Array]:
    require_rank(1, reverse_index_map=reverse_index_map, grad_values=grad_values)
    check_indices(reverse_index_map, grad_values.shape[0], "reverse_index_map")
    d_values = take(grad_values, reverse_index_map, 0)
    of_default = overwrite(grad_values, reverse_index_map[:, None], jnp.zeros_like(d_values))
    return d_values, of_default.sum(dtype=grad_values.dtype)


def _dense_shape(indices: MaybeStatic, values: MaybeStatic | None, sizes: np.ndarray) -> tuple[int, ...]:
    """Also checks that the parts of the sparse tensor fit together."""
    shape = tuple(vector(sizes, "the dense shape"))
    require(shape, "a sparse tensor must have at least one axis")
    require(
        indices.ndim == 2 and indices.shape[1] == len(shape),
        f"indices into {shape} must be a matrix of {len(shape)} columns, got shape {indices.shape}",
    )
    if values is not None:
        count = indices.shape[0]
        require(values.shape == (count,), f"values must have shape {(count,)}, got {values.shape}")
    return valid_shape(shape, "the dense shape")


def _ravel(indices: MaybeStatic, shape: tuple[int, ...]) -> Array:
    """The positions of coordinates in row-major order."""
    strides = jnp.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    return (as_indices(indices) * strides).sum(1)
