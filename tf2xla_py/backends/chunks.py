"""Runs the wide layers of a convolutional network on a few images at a time.

Their values then stay in the CPU's cache, and their scratch memory does not grow with the batch.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var

from tf2xla_py import cpu, jaxprs
from tf2xla_py.backends import hoist
from tf2xla_py.jaxprs import rowwise
from tf2xla_py.jaxprs.settings import tracing

SCOPE = "<chunks>"
"""What the loop is named, as it is no node's."""
LARGE = 1 << 21
"""About the most elements in a value of one chunk."""


def in_chunks(closed: ClosedJaxpr) -> ClosedJaxpr:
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
    before, after = _around(jaxpr.eqns, made)
    results = [var for var in jaxprs.reads(after, jaxpr.outvars) if var in made]
    widest = max(_width(eqn, batch) for eqn in layers)
    if sum(var.aval.size for var in results) > widest:  # A gradient, say, wants every layer's values.
        return closed

    steps = min(-(-widest // LARGE), batch)
    eqns = rowwise.feeders(before, layers, batch) + layers
    loop, operands = _loop(eqns, results, batch, size=-(-batch // steps))
    source = layers[0].source_info.replace(name_stack=type(layers[0].source_info.name_stack)().extend(SCOPE))
    call = jaxprs.stand_in(loop, operands, results, layers[0].replace(source_info=source))
    return jaxprs.rebuild(closed, [*before, call, *after])


def _around(eqns: Sequence[JaxprEqn], made: set[Var]) -> tuple[list[JaxprEqn], list[JaxprEqn]]:
    """Of the equations that make none of `made`: those that do not depend on it, and those that do."""
    before, after, late = [], [], set(made)
    for eqn in (eqn for eqn in eqns if made.isdisjoint(eqn.outvars)):
        if late.isdisjoint(jaxprs.variables(eqn.invars)):
            before.append(eqn)
        else:
            after.append(eqn)
            late.update(eqn.outvars)
    return before, after


def _loop(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], batch: int, size: int
) -> tuple[ClosedJaxpr, list[Any]]:
    """A loop that computes `results`, `size` images at a time, and its operands."""
    resized = rowwise.Resized(eqns, batch, size)
    shared, sliced, part = list(resized.shared), resized.sliced, resized.parts.__getitem__
    chunk = jaxprs.assemble([*shared, *map(part, sliced)], resized.eqns, list(map(part, results)))
    # It is tuned here, so that the filters' transforms can stay out of the loop.
    tuned = cpu.tune(chunk)
    fixed, inputs = [*tuned.jaxpr.constvars, *shared], tuned.jaxpr.invars[len(shared) :]
    once, rest = hoist.split(tuned.jaxpr.eqns, fixed, tuned.jaxpr.outvars)
    step = jaxprs.assemble([*fixed, *once.jaxpr.outvars, *inputs], rest, tuned.jaxpr.outvars)

    def loop(*args: Array) -> list[Array]:
        values = dict(zip(fixed, [*tuned.consts, *args]))
        made = jax.core.eval_jaxpr(once.jaxpr, [], *map(values.get, once.jaxpr.invars))

        def advance(state: Any, _: None) -> tuple[Any, None]:
            start, wholes = state  # The last chunk may overlap the one before it.
            slices = [lax.dynamic_slice_in_dim(x, start, size) for x in args[len(shared) :]]
            outputs = jax.core.eval_jaxpr(step.jaxpr, [], *values.values(), *made, *slices)
            wholes = [lax.dynamic_update_slice_in_dim(x, y, start, 0) for x, y in zip(wholes, outputs)]
            return (start + size, wholes), None

        empty = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in results]
        return lax.scan(advance, (np.int32(0), empty), length=-(-batch // size))[0][1]

    with tracing():
        return jaxprs.trace(loop, [var.aval for var in [*shared, *sliced]]), [*shared, *sliced]


def _is_convolution(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.conv_general_dilated_p


def _width(eqn: JaxprEqn, batch: int) -> int:
    """The number of elements in its largest operand or result that has the batch."""
    atoms: list[Any] = [*eqn.outvars, *(eqn.invars[i] for i in rowwise.row_operands(eqn, batch) or ())]
    return max(atom.aval.size for atom in atoms)
