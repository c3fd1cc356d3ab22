"""Ops of a sparse tensor and a dense one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.array.scatter import add, overwrite
from tf2xla_py.kernels.helpers.arguments import as_indices, check_indices, require_rank, valid_shape
from tf2xla_py.kernels.sparse.coordinates import ravel, require_parts, require_room, shape_of
from tf2xla_py.registry import KERNELS, MaybeStatic, Static, register_op
from tf2xla_py.registry.kernel import register_vectorized
from tf2xla_py.translator import Context, check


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
    shape = valid_shape(shape_of(indices, values, output_shape), "output_shape")
    check_indices(indices, shape, "sparse_indices")
    if validate_indices and count != 0:
        flat = ravel(indices, shape)
        is_ordered = lax.slice(flat, [0], [count - 1]) < lax.slice(flat, [1], [count])
        check(is_ordered, "sparse_indices must be in row-major order, with no repeats")
        if count == math.prod(shape):  # As for a feature with one value in each example.
            return lax.reshape(values, shape)
    return overwrite(lax.broadcast(default_value, shape), as_indices(indices), values)


@register_vectorized("SparseToDense", "sparse_indices", "sparse_values")
def _each_to_dense(
    ctx: Context,
    attrs: Any,
    indices: Sequence[Static],
    shape: Static,
    values: Sequence[Static],
    default: Static,
) -> list[list[np.ndarray]]:
    require((counts := list(map(len, indices))) == list(map(len, values)), "each index must have a value")
    require_room(len(counts) * math.prod(shape.tolist()), "the dense tensors")
    joined = np.column_stack(
        [np.arange(len(counts), dtype=shape.dtype).repeat(counts), np.concatenate(indices)]
    )
    inputs = joined, np.insert(shape, 0, len(counts)), np.concatenate(values), default
    return [list(ctx.op("SparseToDense", *inputs, validate_indices=attrs["validate_indices"]))]


@register_op("SparseTensorDenseAdd")
def sparse_dense_add(a_indices: MaybeStatic, a_values: Array, a_shape: Static, b: Array) -> Array:
    shape = shape_of(a_indices, a_values, a_shape)
    require(shape == b.shape, f"a_shape must be b's shape {b.shape}, got {shape}")
    check_indices(a_indices, shape, "a_indices")
    return add(b, as_indices(a_indices), a_values)


@register_op("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    a_indices: MaybeStatic, a_values: Array, a_shape: Static, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    shape = valid_shape(shape_of(a_indices, a_values, a_shape), "a_shape")
    require(len(shape) == b.ndim == 2, f"a and b must be matrices, got shapes {shape} and {b.shape}")
    check_indices(a_indices, shape, "a_indices")
    row, col = lax.unstack(as_indices(a_indices), 1)
    if adjoint_a:
        row, col, shape, a_values = col, row, shape[::-1], a_values.conj()
    b = b.T.conj() if adjoint_b else b
    require(shape[1] == b.shape[0], f"the inner sizes must be equal, got {shape[1]} and {b.shape[0]}")
    wide = jnp.promote_types(b.dtype, np.float32) if b.dtype.itemsize == 2 else b.dtype
    terms = lax.expand_dims(a_values.astype(wide), [1]) * take(b, col, 0).astype(wide)
    return add(jnp.zeros((shape[0], b.shape[1]), wide), lax.expand_dims(row, [1]), terms).astype(b.dtype)


def _elementwise(op: str) -> Callable[..., Array]:
    def kernel(sp_indices: Array, sp_values: Array, sp_shape: Array, dense: Array) -> Array:
        require_parts(sp_indices, sp_values, sp_shape)
        require(sp_shape.size, "the sparse tensor must have at least rank 1")
        message = f"dense, of shape {dense.shape}, must broadcast to sp_shape"
        require(dense.ndim <= sp_shape.size, message)
        dense = lax.expand_dims(dense, range(sp_shape.size - dense.ndim))
        sizes = jnp.array(dense.shape, np.int64)
        check((sizes == 1) | (sizes == sp_shape), message)
        check((sp_indices >= 0) & (sp_indices < sp_shape), "sp_indices must be within sp_shape")
        found = take(dense.ravel(), ravel(sp_indices * (sizes != 1), dense.shape), 0)
        return KERNELS[op].function(sp_values, found)

    return kernel


register_op("SparseDenseCwiseAdd")(_elementwise("AddV2"))
register_op("SparseDenseCwiseMul")(_elementwise("Mul"))
register_op("SparseDenseCwiseDiv")(_elementwise("Div"))
