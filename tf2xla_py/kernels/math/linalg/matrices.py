"""What the linear algebra kernels share."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.translator import check


def as_matrices(x: Array, name: str = "input", square: bool = False) -> Array:
    """`x` in a type that LAPACK has: half precision is widened."""
    require(x.ndim >= 2, f"{name} must have rank 2 or more, got shape {x.shape}")
    require(not square or x.shape[-2] == x.shape[-1], f"{name} must be square, got shape {x.shape}")
    require(jnp.issubdtype(x.dtype, jnp.inexact), f"{name} must be floating or complex, got {x.dtype}")
    return x.astype(jnp.promote_types(x.dtype, np.float32))


def adjoint_of(x: Array) -> Array:
    return x.mT.conj()


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def diagonal(x: Array) -> Array:
    return jnp.diagonal(x, 0, -2, -1)


def identity(batch: tuple[int, ...], rows: int, columns: int, dtype: np.dtype) -> Array:
    return jnp.broadcast_to(jnp.eye(rows, columns, dtype=dtype), (*batch, rows, columns))


def mirror_lower(x: Array) -> Array:
    """The self-adjoint matrix that has the lower triangle of `x`."""
    below = jnp.tril(x, -1)
    return below + adjoint_of(below) + jnp.tril(jnp.triu(x.real)).astype(x.dtype)


def check_pivots(factors: Array) -> None:
    """As in TensorFlow, a NaN is refused only in the first place; further on it spreads."""
    pivots = diagonal(factors)
    check((pivots != 0) & ~jnp.isnan(pivots[..., :1]), "the matrix is not invertible")
