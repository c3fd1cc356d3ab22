"""Eigenvalues and singular values.

The derivatives are our own because JAX's are NaN where two values coincide, and TensorFlow's are not.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.math.linalg.matrices import (
    adjoint_of,
    as_matrices,
    diagonal,
    identity,
    matmul,
    mirror_lower,
)
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check

SIGNS = "A vector's sign, or phase, is not unique, and may differ from TensorFlow's."
_NOT_A_NUMBER = "the eigendecomposition failed, as the matrix holds a NaN"

Pair = tuple[Array, Array]
Triplet = tuple[Array, Array, Array]


@register_op("SelfAdjointEigV2", "BatchSelfAdjointEigV2", limit=SIGNS, heavy=True)
def self_adjoint_eig(input: Array, *, compute_v: bool = True) -> Pair:
    a = mirror_lower(as_matrices(input, square=True))
    if a.shape[-1] != 1:
        check(~jnp.isnan(a), _NOT_A_NUMBER)
    e, v = _self_adjoint_pairs(a)
    return e.astype(input.dtype), v.astype(input.dtype) if compute_v else jnp.zeros((), input.dtype)


@register_op("SelfAdjointEig", "BatchSelfAdjointEig", limit=SIGNS, heavy=True)
def self_adjoint_eig_v1(input: Array) -> Array:
    e, v = self_adjoint_eig(input)
    return jnp.concatenate([e[..., None, :], v], -2)


@register_op(
    "Eig",
    limit="The order of a real matrix's eigenvalues, and each vector's phase, may differ. Not on TPU.",
    heavy=True,
)
def eig(input: Array, *, compute_v: bool, Tout: np.dtype) -> Pair:
    a = as_matrices(input, square=True)
    require(jnp.finfo(a.dtype).bits == jnp.finfo(Tout).bits, f"Tout must match {a.dtype}, got {Tout}")
    if a.shape[-1] != 1:
        check(~jnp.isnan(a), _NOT_A_NUMBER)
    e, v = _general_pairs(a)
    return e, v if compute_v else jnp.zeros((), Tout)


@register_op("Svd", "BatchSvd", limit=SIGNS, heavy=True)
def svd(input: Array, *, compute_uv: bool, full_matrices: bool) -> Triplet:
    a = as_matrices(input)
    finite = jnp.isfinite(a).all((-2, -1))  # LAPACK may never return from an infinity.
    a = jnp.where(finite[..., None, None], a, 0)
    results = singular_triplets(a, full_matrices) if compute_uv else [_singular_values(a)]
    s, *vectors = (
        jnp.where(lax.expand_dims(finite, range(finite.ndim, x.ndim)), x, np.nan).astype(input.dtype)
        for x in results
    )
    u, v = vectors or [jnp.zeros((), input.dtype)] * 2
    return s, u, v


def pseudoinverse(a: Array) -> Array:
    """Takes for zero the singular values that rounding alone could account for."""
    s, u, v = singular_triplets(a, False)
    kept = s > s[..., :1] * (jnp.finfo(s.dtype).eps * s.shape[-1])
    return matmul(v * (kept / jnp.where(kept, s, 1))[..., None, :], adjoint_of(u))


@jax.custom_jvp
def _self_adjoint_pairs(a: Array) -> Pair:
    v, e = lax.linalg.eigh(a, symmetrize_input=False)
    if a.shape[-1] != 2:
        return e, v * phases_of(v)
    # TensorFlow's answer is one plane rotation, whose cosine has the sign of a[0, 0] - a[1, 1].
    descends = (a[..., :1, :1].real >= a[..., 1:, 1:].real) & (a[..., 1:, :1] != 0)
    cosines = diagonal(jnp.where(descends, v[..., ::-1, :], -v))[..., None, :]
    return e, v * jnp.where(a[..., 1:, :1] == 0, phases_of(v), lax.sign(cosines).conj())


@_self_adjoint_pairs.defjvp
def _self_adjoint_pairs_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    e, v = _self_adjoint_pairs(*primals)
    turned = matmul(adjoint_of(v), matmul(*tangents, v))
    return (e, v), (diagonal(turned).real, matmul(v, _inverse_gaps(e) * turned))


@jax.custom_jvp
def _general_pairs(a: Array) -> Pair:
    e, v = lax.linalg.eig(a, compute_left_eigenvectors=False)
    if a.dtype.kind != "c":
        return e, v
    order = jnp.argsort(abs(e))  # TensorFlow sorts those of a complex matrix only.
    return jnp.take_along_axis(e, order, -1), jnp.take_along_axis(v, order[..., None, :], -1)


@_general_pairs.defjvp
def _general_pairs_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    e, v = _general_pairs(*primals)
    turned = jnp.linalg.solve(v, matmul(tangents[0].astype(v.dtype), v))
    dv = matmul(v, _inverse_gaps(e) * turned)
    stretch = (v.conj() * dv).real.sum(-2, keepdims=True)
    return (e, v), (diagonal(turned), dv - v * stretch)


@jax.custom_jvp
def _singular_values(a: Array) -> Array:
    return singular_triplets(a, False)[0] if 0 in a.shape else lax.linalg.svd(a, compute_uv=False)


@_singular_values.defjvp
def _singular_values_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    s, u, v = singular_triplets(*primals, False)
    return s, (u.conj() * matmul(*tangents, v)).real.sum(-2)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def singular_triplets(a: Array, full: bool) -> Triplet:
    """`s`, `u` and `v`, for which `a` is `u s v*`."""
    batch, (rows, columns) = a.shape[:-2], a.shape[-2:]
    size = min(rows, columns)
    if 0 in a.shape:
        u, v = (identity(batch, n, n if full else size, a.dtype) for n in (rows, columns))
        return jnp.zeros((*batch, size), a.real.dtype), u, v
    u, s, vh = lax.linalg.svd(a, full_matrices=full)
    v = adjoint_of(vh)
    if rows < columns:
        return s, u, v
    phases = phases_of(v)
    return s, u.at[..., :size].set(u[..., :size] * phases), v * phases


@singular_triplets.defjvp
def _singular_triplets_jvp(
    full: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Triplet, Triplet]:
    (a,), (da,) = primals, tangents
    rows, columns = a.shape[-2:]
    if full and abs(rows - columns) > 1:
        raise UnsupportedOpError(f"The full singular vectors of a {rows}×{columns} matrix have no gradient")
    s, u, v = singular_triplets(a, full)
    if rows <= columns:
        return (s, u, v), _wide_tangents(s, u, v, da)
    ds, dv, du = _wide_tangents(s, v, u, adjoint_of(da))
    return (s, u, v), (ds, du, dv)


def _wide_tangents(s: Array, u: Array, v: Array, da: Array) -> Triplet:
    v, spare = v[..., : s.shape[-1]], v[..., s.shape[-1] :]
    # Factored, as a fused multiply-add would leave a remainder of a square minus itself.
    gaps = _reciprocal((s[..., None, :] - s[..., None]) * (s[..., None, :] + s[..., None]))
    inverse = _reciprocal(s)[..., None, :]
    pulled = matmul(adjoint_of(da), u)
    turned = matmul(adjoint_of(pulled), v)
    left, right = turned * s[..., None, :], s[..., None] * turned
    du = matmul(u, gaps * (left + adjoint_of(left)))
    spin = diagonal(turned.conj() - turned)[..., None, :] / 2
    dv = matmul(v, gaps * (right + adjoint_of(right))) + v * spin * inverse
    if v.shape[-2] != v.shape[-1]:
        dv += (pulled - matmul(v, adjoint_of(turned))) * inverse
        dv = jnp.concatenate([dv, -matmul(v * inverse, matmul(adjoint_of(pulled), spare))], -1)
    return diagonal(turned).real, du, dv


def phases_of(v: Array) -> Array:
    """What makes each column's largest entry positive, so that every platform gives the same vectors."""
    if 0 in v.shape:
        return v
    return lax.sign(jnp.take_along_axis(v, abs(v).argmax(-2, keepdims=True), -2)).conj()


def _inverse_gaps(values: Array) -> Array:
    return _reciprocal(values[..., None, :] - values[..., None])


def _reciprocal(x: Array) -> Array:
    """Zero at zero, with TensorFlow's constant."""
    return x / (x * x + 1e-20)
