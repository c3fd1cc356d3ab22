"""Primitives that compute on the padding as on any other element."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tf2xla_py.jaxprs.padding.arrays import Padded, fit, fit_axes
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Step, has_tangent, rule
from tf2xla_py.jaxprs.primitives import ELEMENTWISE

_OTHERS = """
    acos acosh add_any asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clz complex conj copy cos
    cosh digamma eq_to erf_inv exp2 floor fma fmuladd igamma igamma_grad_a igammac imag is_finite le_to lgamma
    log2 lt_to name nextafter one_minus_square polygamma population_count random_fold_in real
    regularized_incomplete_beta rem round scale shift_left shift_right_arithmetic shift_right_logical sign sin
    sinh tan threefry2x32 xor zeta
"""
_ON_MATRICES = """
    cholesky eig eigh geqrf hessenberg householder_product lu qr schur svd triangular_solve tridiagonal_solve
"""


@rule(*ELEMENTWISE, *_OTHERS.split())
def _elementwise(step: Step, *operands: Padded, **_: Any) -> Any:
    def aligned(x: Padded) -> Array:
        array = fit(x.array, [1 if size == 1 else bound for size, bound in zip(x.shape, step.padded_out)])
        if step.masks_all and has_tangent(array) and array.shape != step.padded_out:
            return step.mask(Padded(jnp.broadcast_to(array, step.padded_out), step.out))
        return array

    return step.bind(*map(aligned, operands))


@rule("bitcast_convert_type", "gradient_gate", "optimization_barrier", "sharding_constraint", "transpose")
@rule("random_seed", "random_unwrap", "random_wrap", "squeeze", "unstack")
def _unchanged(step: Step, *operands: Padded, **_: Any) -> Any:
    return step.bind(*(x.array for x in operands))


@rule("size")
def _size(step: Step, *, size: Dim) -> Array:
    return jnp.asarray(step.value(size, step.avals[0].dtype))


@rule(*_ON_MATRICES.split())
def _on_matrices(step: Step, *operands: Padded, **_: Any) -> Any:
    """LAPACK need not end on a NaN."""
    batch = step.bounds.shape(operands[0].shape[: -1 if step.name == "tridiagonal_solve" else -2])
    if any(x.padded_axes(range(len(batch), len(x.shape))) for x in operands):
        raise step.refusal("of matrices whose size varies")
    return step.bind(*(fit_axes(step.mask(x), dict(enumerate(batch))) for x in operands))


@rule("fft")
def _fft(step: Step, x: Padded, *, fft_lengths: tuple[Dim, ...], **_: Any) -> Array:
    if any(isinstance(size, str) for size in fft_lengths):
        raise step.refusal("of a length that varies")
    return step.bind(x.array, fft_lengths=fft_lengths)
