"""Puts a dense layer's large matrix first in its product, for short sequences.

XLA copies a product's second operand into panels on each call, and reads the first where it lies.
"""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py.cpu import options

_ROWS = (64, 96, 128)
"""Other small counts fill the panels badly, and with more rows the copy is a small part of the work."""
_MIN_SIDE = 512
"""With a narrower matrix, transposing the other operand and the result costs more than is saved."""
_MAX_COPIES = 1 << 27
"""The most elements in all transposed matrices together. Nor may they outweigh the weights themselves."""


def pays(closed: ClosedJaxpr, fixed: Collection[Any]) -> bool:
    """Whether some layers gain, and the copies of their matrices stay within bounds."""
    if not options.has_avx512():  # Eigen's products, which we choose with AVX2, are slower this way round.
        return False
    jaxpr = closed.jaxpr
    matrices: list[Any] = [eqn.invars[1] for eqn in jaxpr.eqns if _gains(eqn, fixed)]
    weights = sum(var.aval.size for var in (*jaxpr.constvars, *jaxpr.invars) if var in fixed)
    return 0 < sum(w.aval.size for w in matrices) <= min(weights, _MAX_COPIES)


def replacement(eqn: JaxprEqn, fixed: Collection[Any]) -> Callable[[Array, Array], Array] | None:
    if not _gains(eqn, fixed):
        return None
    y: Any = eqn.outvars[0]
    return functools.partial(_product, eqn.params["dimension_numbers"][0], y.aval.shape)


def _gains(eqn: JaxprEqn, fixed: Collection[Any]) -> bool:
    if eqn.primitive is not lax.dot_general_p:
        return False
    atoms: list[Any] = [*eqn.invars, *eqn.outvars]
    x, w, _ = atoms
    (summed, _), (batch, _) = eqn.params["dimension_numbers"]
    depth = math.prod(x.aval.shape[axis] for axis in summed)
    if batch or depth < _MIN_SIDE or any(atom.aval.dtype != np.float32 for atom in atoms):
        return False
    return x.aval.size // depth in _ROWS and w.aval.size // depth >= _MIN_SIDE and w in fixed


def _product(summed: tuple[tuple[int, ...], ...], shape: tuple[int, ...], *operands: Array) -> Array:
    rows, columns = map(_summed_last, operands, summed)
    # Without the barrier, XLA would swap the operands back.
    swapped = lax.optimization_barrier(lax.dot_general(columns, rows, (((1,), (1,)), ((), ()))))
    return lax.reshape(swapped, shape, dimensions=(1, 0))


def _summed_last(x: Array, summed: tuple[int, ...]) -> Array:
    """As a matrix."""
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (kept, summed)]
    return lax.reshape(lax.transpose(x, [*kept, *summed]), sizes)
