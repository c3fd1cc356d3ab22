"""Triangular factorizations, and the determinants that follow from one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.math.linalg.matrices import (
    adjoint_of,
    as_matrices,
    check_pivots,
    diagonal,
    identity,
    matmul,
    mirror_lower,
)
from tf2xla_py.kernels.math.linalg.spectra import Pair, pseudoinverse, singular_triplets
from tf2xla_py.registry import register_op


@register_op("Cholesky", "BatchCholesky", heavy=True)
def cholesky(input: Array) -> Array:
    a = _read_lower(as_matrices(input, square=True))
    return lax.linalg.cholesky(a, symmetrize_input=False).astype(input.dtype)


# Only the lower triangle is read, yet TensorFlow's gradient is symmetric.
_read_lower = jax.custom_jvp(mirror_lower)
_read_lower.defjvps(lambda tangent, *_: (tangent + adjoint_of(tangent)) / 2)


@register_op("CholeskyGrad", "BatchCholeskyGrad", heavy=True)
def cholesky_grad(factor: Array, grad: Array) -> Array:
    require(
        factor.shape == grad.shape, f"l and grad must have one shape, got {factor.shape} and {grad.shape}"
    )
    lower = jnp.tril(as_matrices(factor, "l", square=True))
    result = mirror_lower(matmul(lower.mT, jnp.tril(grad))) / 2
    result = lax.linalg.triangular_solve(lower, result, left_side=True, lower=True, transpose_a=True)
    return lax.linalg.triangular_solve(lower, result, lower=True).astype(grad.dtype)


@register_op("Qr", heavy=True)
def qr(input: Array, *, full_matrices: bool) -> tuple[Array, Array]:
    a = as_matrices(input)
    rows, columns = a.shape[-2:]
    if 0 in a.shape:
        size = rows if full_matrices else min(rows, columns)
        q, r = identity(a.shape[:-2], rows, size, a.dtype), a[..., :size, :]
    elif rows < columns:  # JAX differentiates only the square part.
        q, r = lax.linalg.qr(a[..., :rows], full_matrices=False)
        r = jnp.concatenate([r, matmul(adjoint_of(q), a[..., rows:])], -1)
    else:
        q, r = lax.linalg.qr(a, full_matrices=full_matrices and rows > columns)
    return q.astype(input.dtype), r.astype(input.dtype)


@register_op("Lu", heavy=True)
def lu(input: Array, *, output_idx_type: np.dtype) -> tuple[Array, Array]:
    a = as_matrices(input, square=True)
    if a.dtype.kind == "c" and a.size:
        factors, permutation = jnp.vectorize(_lu_by_modulus, signature="(n,n)->(n,n),(n)")(a)
    else:
        factors, _, permutation = lax.linalg.lu(a)
    check_pivots(factors)
    return factors.astype(input.dtype), permutation.astype(output_idx_type)


def _lu_by_modulus(a: Array) -> tuple[Array, Array]:
    """TensorFlow's pivot has the largest modulus. LAPACK's has the largest |real| + |imaginary|."""
    index = lax.iota(np.int32, a.shape[0])

    def eliminate(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        best = index[jnp.argmax(jnp.where(index >= k, abs(state[0][:, k]), -1))]
        a, permutation = (x[index.at[k].set(best).at[best].set(k)] for x in state)
        multiples = jnp.where(index > k, a[:, k] / a[k, k], 0)
        a -= jnp.outer(multiples, jnp.where(index > k, a[k], 0))
        return (a.at[:, k].set(jnp.where(index > k, multiples, a[:, k])), permutation), None

    return lax.scan(eliminate, (a, index), index)[0]


@register_op("MatrixDeterminant", "BatchMatrixDeterminant", heavy=True)
def matrix_determinant(input: Array) -> Array:
    return _determinant(as_matrices(input, square=True)).astype(input.dtype)


@register_op("LogMatrixDeterminant", heavy=True)
def log_matrix_determinant(input: Array) -> tuple[Array, Array]:
    sign, log = _log_determinant(as_matrices(input, square=True))
    return sign.astype(input.dtype), log.astype(input.dtype)


@jax.custom_jvp
def _log_determinant(a: Array) -> tuple[Array, Array]:
    factors, swaps, _ = lax.linalg.lu(a)
    swapped = swaps != lax.broadcasted_iota(swaps.dtype, swaps.shape, swaps.ndim - 1)
    pivots = jnp.where(swapped, -diagonal(factors), diagonal(factors))
    return lax.sign(pivots).prod(-1), jnp.log(abs(pivots)).sum(-1)


@_log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (a,), (da,) = primals, tangents
    sign, log = _log_determinant(a)
    trace = (pseudoinverse(a).mT * da).sum((-2, -1))
    return (sign, log), (sign * (trace - trace.conj()) / 2, trace.real)


@jax.custom_jvp
def _determinant(a: Array) -> Array:
    sign, log = _log_determinant(a)
    return sign * jnp.exp(log)  # A product of the pivots could overflow on its way.


@_determinant.defjvp
def _determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Takes the adjugate from the singular values, so that it holds for a singular matrix too."""
    (a,), (da,) = primals, tangents
    s, u, v = singular_triplets(a, False)
    others = jnp.where(jnp.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    adjugate = matmul(v * others[..., None, :], adjoint_of(u))
    phase = _log_determinant(u)[0] * _log_determinant(v)[0].conj()
    return _determinant(a), phase * (adjugate.mT * da).sum((-2, -1))
