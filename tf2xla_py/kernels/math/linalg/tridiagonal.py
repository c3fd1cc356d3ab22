"""Tridiagonal matrices. A superdiagonal's last entry and a subdiagonal's first are never read."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.math.linalg.matrices import as_matrices
from tf2xla_py.registry import register_op


@register_op("TridiagonalMatMul", heavy=True)
def tridiagonal_mat_mul(superdiag: Array, maindiag: Array, subdiag: Array, rhs: Array) -> Array:
    as_matrices(rhs, "rhs")
    wanted = (*rhs.shape[:-2], 1, rhs.shape[-2])
    for name, x in {"superdiag": superdiag, "maindiag": maindiag, "subdiag": subdiag}.items():
        require(x.shape == wanted, f"{name} must have shape {wanted}, got {x.shape}")
    result = (maindiag.mT * rhs).at[..., :-1, :].add(superdiag.mT[..., :-1, :] * rhs[..., 1:, :])
    return result.at[..., 1:, :].add(subdiag.mT[..., 1:, :] * rhs[..., :-1, :])


@register_op(
    "TridiagonalSolve",
    limit="With perturb_singular, a singular system's huge solution is not TensorFlow's huge solution.",
    heavy=True,
)
def tridiagonal_solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
) -> Array:
    as_matrices(rhs, "rhs")
    wanted = (*rhs.shape[:-2], 3, rhs.shape[-2])
    require(diagonals.shape == wanted, f"diagonals must have shape {wanted}, got {diagonals.shape}")
    require(partial_pivoting or not perturb_singular, "perturb_singular needs partial_pivoting")
    if 0 in rhs.shape:
        return rhs
    solve = functools.partial(_solve, pivoting=partial_pivoting, perturb=perturb_singular)
    return jnp.vectorize(solve, signature="(d,n),(n,k)->(n,k)")(diagonals, rhs)


def _solve(diagonals: Array, rhs: Array, pivoting: bool, perturb: bool) -> Array:
    """Gaussian elimination. A row is three coefficients, from the column at hand on, then its right sides."""
    rows = jnp.concatenate([diagonals.at[0, -1].set(0)[::-1].T, rhs], 1)

    def advance(row: Array) -> Array:
        return jnp.concatenate([row[1:3], jnp.zeros(1, row.dtype), row[3:]])

    def eliminate(upper: Array, lower: Array) -> tuple[Array, Array]:
        swap = pivoting & (abs(upper[0]) < abs(lower[0]))
        upper, lower = jnp.where(swap, lower, upper), jnp.where(swap, upper, lower)
        return advance(lower - lower[0] / jnp.where(upper[0] == 0, 1, upper[0]) * upper), upper

    def substitute(later: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        x = (row[3:] - row[1] * later[0] - row[2] * later[1]) / row[0]
        return (x, later[0]), x

    last, rows = lax.scan(eliminate, advance(rows[0]), rows[1:])
    rows = jnp.concatenate([rows, last[None]])
    if perturb:
        info = jnp.finfo(rows.dtype)
        least = jnp.maximum(info.eps * abs(rows[:, :3]).max(), info.tiny / info.eps)
        rows = rows.at[:, 0].set(jnp.where(abs(rows[:, 0]) < info.tiny / info.eps, least, rows[:, 0]))
    solution = lax.scan(substitute, (jnp.zeros_like(rhs[0]),) * 2, rows, reverse=True)[1]
    return jnp.where((rows[:, 0] == 0).any(), np.nan, solution)
