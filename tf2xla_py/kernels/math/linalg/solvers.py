"""Dense linear systems."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_solve

from tf2xla_py.errors import require
from tf2xla_py.kernels.math.linalg.matrices import (
    adjoint_of,
    as_matrices,
    check_pivots,
    diagonal,
    identity,
    matmul,
)
from tf2xla_py.kernels.math.linalg.spectra import pseudoinverse
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check


@register_op("MatrixInverse", "BatchMatrixInverse", heavy=True)
def matrix_inverse(input: Array, *, adjoint: bool) -> Array:
    as_matrices(input, square=True)
    size = input.shape[-1]
    return matrix_solve(input, identity(input.shape[:-2], size, size, input.dtype), adjoint=adjoint)


@register_op("MatrixSolve", "BatchMatrixSolve", heavy=True)
def matrix_solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    a, b = _system(matrix, rhs, square=True)
    if 0 in b.shape:
        return rhs
    a = adjoint_of(a) if adjoint else a
    factors, swaps, _ = lax.linalg.lu(lax.stop_gradient(a))
    check_pivots(factors)
    solution = lax.custom_linear_solve(
        functools.partial(matmul, a),
        b,
        solve=lambda _, b: lu_solve((factors, swaps), b),
        transpose_solve=lambda _, b: lu_solve((factors, swaps), b, trans=1),
    )
    return solution.astype(rhs.dtype)


@register_op("MatrixTriangularSolve", "BatchMatrixTriangularSolve", heavy=True)
def matrix_triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    a, b = as_matrices(matrix, "matrix", square=True), as_matrices(rhs, "rhs")
    require(
        a.shape[-2] == b.shape[-2]
        and all(m == n or 1 in (m, n) for m, n in zip(a.shape[-3::-1], b.shape[-3::-1])),
        f"matrix and rhs must have as many rows, and batches that broadcast, got {a.shape} and {b.shape}",
    )
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return _substitute(a, b, lower, adjoint).astype(rhs.dtype)


@register_op("MatrixSolveLs", "BatchMatrixSolveLs", heavy=True)
def matrix_solve_ls(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool) -> Array:
    a, b = _system(matrix, rhs, square=False)
    require(l2_regularizer.ndim == 0, f"l2_regularizer must be a scalar, got shape {l2_regularizer.shape}")
    check(l2_regularizer >= 0, "l2_regularizer must be non-negative")
    if not fast or 0 in (*a.shape, *b.shape):
        return matmul(pseudoinverse(a), b).astype(rhs.dtype)

    def solve_normal(gramian: Array, b: Array) -> Array:
        ridge = l2_regularizer.astype(a.dtype) * jnp.eye(gramian.shape[-1], dtype=a.dtype)
        factor = lax.linalg.cholesky(gramian + ridge)
        check(
            ~jnp.isnan(diagonal(factor)) | jnp.isnan(diagonal(gramian)).any(-1, keepdims=True),
            "the matrix is rank deficient or ill-conditioned; try fast=False or a larger l2_regularizer",
        )
        return _substitute(factor, _substitute(factor, b, True, False), True, True)

    if a.shape[-2] >= a.shape[-1]:
        return solve_normal(matmul(adjoint_of(a), a), matmul(adjoint_of(a), b)).astype(rhs.dtype)
    return matmul(adjoint_of(a), solve_normal(matmul(a, adjoint_of(a)), b)).astype(rhs.dtype)


def _system(matrix: Array, rhs: Array, square: bool) -> tuple[Array, Array]:
    a, b = as_matrices(matrix, "matrix", square), as_matrices(rhs, "rhs")
    require(
        a.shape[:-1] == b.shape[:-1],
        f"matrix and rhs must have the same batch shape and number of rows, got {a.shape} and {b.shape}",
    )
    return a, b


def _substitute(a: Array, b: Array, lower: bool, adjoint: bool) -> Array:
    return lax.linalg.triangular_solve(
        a, b, left_side=True, lower=lower, transpose_a=adjoint, conjugate_a=adjoint
    )
