"""Makes a dense layer's large matrix the first operand of its matmul, for short sequences.

XLA copies a matmul's second operand into panels on each call, and reads the first where it lies.
"""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.cpu import options
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn

_ROWS = (64, 96, 128)
"""Other small counts fill the panels badly, and with more rows the copy is a small part of the work."""
_MIN_SIDE = 512
"""With a narrower matrix, transposing the other operand and the result costs more than is saved."""
_MAX_COPIES = 1 << 27
"""The most elements in all transposed matrices together. Nor may they outweigh the weights themselves."""


def swap_operands(closed: ClosedJaxpr, fixed: Collection[Any]) -> ClosedJaxpr:
    """`fixed` holds the values whose transposes will be computed once."""
    if not options.has_avx512():  # Eigen's matmuls, which we choose with AVX2, are slower in this order.
        return closed
    jaxpr = closed.jaxpr
    matrices: list[Any] = [eqn.invars[1] for eqn in jaxpr.eqns if _gains(eqn, fixed)]
    weights = sum(var.aval.size for var in (*jaxpr.constvars, *jaxpr.invars) if var in fixed)
    if not 0 < sum(w.aval.size for w in matrices) <= min(weights, _MAX_COPIES):
        return closed
    return jaxprs.substitute(closed, lambda x: functools.partial(_swapped, x) if _gains(x, fixed) else None)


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


def _swapped(matmul: JaxprEqn, *operands: Array) -> Array:
    y: Any = matmul.outvars[0]
    rows, columns = map(_summed_last, operands, matmul.params["dimension_numbers"][0])
    # Without the barrier, XLA would swap the operands back.
    swapped = lax.optimization_barrier(lax.dot_general(columns, rows, (((1,), (1,)), ((), ()))))
    return lax.reshape(swapped, y.aval.shape, dimensions=(1, 0))


def _summed_last(x: Array, summed: tuple[int, ...]) -> Array:
    """As a matrix."""
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (kept, summed)]
    return lax.reshape(lax.transpose(x, [*kept, *summed]), sizes)
