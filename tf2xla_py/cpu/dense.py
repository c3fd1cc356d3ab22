"""Puts a dense layer's large matrix first in its product, for short sequences.

XLA copies a product's second operand into panels on each call, and reads the first where it lies.
"""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py.cpu import options
from tf2xla_py.translator import jaxprs

_ROWS = (64, 96, 128)
"""Other small counts fill the panels badly, and with more rows the copy is a small part of the work."""
_MIN_SIDE = 512
"""With a narrower matrix, transposing the other operand and the result costs more than is saved."""
_MAX_COPIES = 1 << 27
"""The most elements in all transposed matrices together. Nor may they outweigh the weights themselves."""


def matrices_first(closed: ClosedJaxpr, fixed: Collection[Any]) -> ClosedJaxpr:
    """`fixed` holds the values whose transposes the caller will compute once."""
    if not options.has_avx512():  # Eigen's products, which we choose with AVX2, are slower this way round.
        return closed
    eqns = closed.jaxpr.eqns
    layers: list[Any] = [eqn for eqn in eqns if eqn.primitive is lax.dot_general_p and _gains(eqn, fixed)]
    weights = sum(var.aval.size for var in (*closed.jaxpr.constvars, *closed.jaxpr.invars) if var in fixed)
    if not 0 < sum(eqn.invars[1].aval.size for eqn in layers) <= min(weights, _MAX_COPIES):
        return closed
    changes = {}
    for eqn in layers:
        body = _trace(eqn.params["dimension_numbers"][0], *(var.aval for var in (*eqn.invars, *eqn.outvars)))
        changes[id(eqn)] = jaxprs.stand_in(body, eqn.invars, eqn.outvars, eqn)
    return jaxprs.rebuild(closed, [changes.get(id(eqn), eqn) for eqn in eqns])


def _gains(eqn: JaxprEqn, fixed: Collection[Any]) -> bool:
    atoms: list[Any] = [*eqn.invars, *eqn.outvars]
    x, w, _ = atoms
    (summed, _), (batch, _) = eqn.params["dimension_numbers"]
    depth = math.prod(x.aval.shape[axis] for axis in summed)
    if batch or depth < _MIN_SIDE or any(atom.aval.dtype != np.float32 for atom in atoms):
        return False
    return x.aval.size // depth in _ROWS and w.aval.size // depth >= _MIN_SIDE and w in fixed


@functools.lru_cache(64)  # A network repeats its layers.
def _trace(summed: tuple[tuple[int, ...], ...], x: Any, w: Any, y: Any) -> ClosedJaxpr:
    def product(*operands: Array) -> Array:
        rows, columns = map(_summed_last, operands, summed)
        # Without the barrier, XLA would swap the operands back.
        swapped = lax.optimization_barrier(lax.dot_general(columns, rows, (((1,), (1,)), ((), ()))))
        return lax.reshape(swapped, y.shape, dimensions=(1, 0))

    return jaxprs.trace(product, [x, w])


def _summed_last(x: Array, summed: tuple[int, ...]) -> Array:
    """As a matrix."""
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (kept, summed)]
    return lax.reshape(lax.transpose(x, [*kept, *summed]), sizes)
