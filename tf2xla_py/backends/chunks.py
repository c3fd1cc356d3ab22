"""Runs the wide layers of a convolutional network on a few images at a time.

Their values then stay in the CPU's cache, and their scratch memory does not grow with the batch.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import dataflow, rowwise
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn

SCOPE = "<chunks>"
"""What the loop is named, as it is no node's."""
LARGE = 1 << 21
"""About the most elements in a value of one chunk."""


def in_chunks(closed: ClosedJaxpr, _: object = None) -> ClosedJaxpr:
    """Takes a jaxpr without calls."""
    jaxpr = closed.jaxpr
    images: list[Any] = [eqn.outvars[0] for eqn in jaxpr.eqns if _is_convolution(eqn)]
    if jaxpr.effects or not images or (batch := images[0].aval.shape[0]) < 2:
        return closed
    layers, _ = rowwise.followers(jaxpr.eqns, batch, starts=lax.conv_general_dilated_p)
    while layers and _width(layers[-1], batch) <= LARGE:
        layers.pop()
    if sum(map(_is_convolution, layers)) < 2:
        return closed
    made = {var for eqn in layers for var in eqn.outvars}
    late = jaxprs.dependents(jaxpr.eqns, made)
    before = [eqn for eqn in jaxpr.eqns if late.isdisjoint(eqn.outvars)]
    after = [eqn for eqn in jaxpr.eqns if made.isdisjoint(eqn.outvars) and not late.isdisjoint(eqn.outvars)]
    results = [var for var in jaxprs.reads(after, jaxpr.outvars) if var in made]
    widest = max(_width(eqn, batch) for eqn in layers)
    if sum(var.aval.size for var in results) > widest:  # A gradient, say, wants every layer's values.
        return closed

    steps = min(-(-widest // LARGE), batch)
    eqns = rowwise.feeders(before, layers, batch) + layers
    loop, operands = _loop(eqns, results, batch, size=-(-batch // steps))
    source = layers[0].source_info.replace(name_stack=type(layers[0].source_info.name_stack)().extend(SCOPE))
    call = jaxprs.Inline(loop, operands, results, layers[0].replace(source_info=source))
    return dataflow.eliminate_dead_code(jaxprs.rebuild(closed, [*before, call, *after]))


def _loop(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], batch: int, size: int
) -> tuple[ClosedJaxpr, list[Any]]:
    """A loop that computes `results`, `size` images at a time, and its operands."""
    resized = rowwise.Resized(eqns, batch, size)
    operands, part = [*resized.shared, *resized.sliced], resized.parts
    step = jaxprs.assemble(
        [*resized.shared, *map(part.get, resized.sliced)], resized.eqns, map(part.get, results)
    )

    def loop(*args: Array) -> list[Array]:
        values = dict(zip(operands, args))

        def advance(state: Any, _: None) -> tuple[Any, None]:
            start, wholes = state  # The last chunk may overlap the one before it.
            slices = {part[var]: lax.dynamic_slice_in_dim(values[var], start, size) for var in resized.sliced}
            outputs = jaxprs.call(step, values | slices)
            wholes = [lax.dynamic_update_slice_in_dim(x, y, start, 0) for x, y in zip(wholes, outputs)]
            return (start + size, wholes), None

        empty = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in results]
        return lax.scan(advance, (np.int32(0), empty), length=-(-batch // size))[0][1]

    return jaxprs.trace(loop, *(var.aval for var in operands)), operands


def _is_convolution(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.conv_general_dilated_p


def _width(eqn: JaxprEqn, batch: int) -> int:
    """The number of elements in its largest operand or result that has the batch."""
    atoms: list[Any] = [*eqn.outvars, *(eqn.invars[i] for i in rowwise.row_operands(eqn, batch) or ())]
    return max(atom.aval.size for atom in atoms)
