"""Runs the wide layers of a convolutional network on a few images at a time.

Their values then stay in the CPU's cache, and the program's scratch memory does not grow with the batch.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from tf2xla_py import cpu
from tf2xla_py.runtime import hoist
from tf2xla_py.runtime.rowwise import row_operands, with_rows
from tf2xla_py.translator import jaxprs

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
    layers = _wide_layers(jaxpr.eqns, batch)
    if sum(map(_is_convolution, layers)) < 2:
        return closed
    made = {var for eqn in layers for var in eqn.outvars}
    before, after = _around(jaxpr.eqns, made)
    read = jaxprs.variables([*jaxpr.outvars, *(atom for eqn in after for atom in eqn.invars)])
    results = [var for var in dict.fromkeys(read) if var in made]
    widest = max(_width(eqn, batch) for eqn in layers)
    if sum(var.aval.size for var in results) > widest:  # A gradient, say, wants every layer's values.
        return closed

    steps = min(-(-widest // LARGE), batch)
    loop, operands = _loop(_feeders(before, layers, batch) + layers, results, batch, -(-batch // steps))
    source = layers[0].source_info.replace(name_stack=type(layers[0].source_info.name_stack)().extend(SCOPE))
    call = layers[0].replace(invars=operands, outvars=results, params={"loop": loop}, source_info=source)
    whole = ClosedJaxpr(jaxpr.replace(eqns=[*before, call, *after]), closed.consts)
    return jaxprs.expand(whole, lambda eqn: eqn.params.get("loop"))


def _wide_layers(eqns: Sequence[JaxprEqn], batch: int) -> list[JaxprEqn]:
    """The convolutions and what follows them image by image, as far as the last large value."""
    layers, rows, mixed = [], set[Var](), set[Var]()
    for eqn in eqns:
        places = {place for place, x in enumerate(eqn.invars) if not isinstance(x, Literal) and x in rows}
        if not mixed.isdisjoint(jaxprs.variables(eqn.invars)):
            mixed.update(eqn.outvars)
        elif places or _is_convolution(eqn):
            by_row = row_operands(eqn, batch)
            if by_row is not None and places.issubset(by_row):
                layers.append(eqn)
                rows.update(eqn.outvars)
            elif places:
                mixed.update(eqn.outvars)
    while layers and _width(layers[-1], batch) <= LARGE:
        layers.pop()
    return layers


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


def _feeders(before: Sequence[JaxprEqn], layers: Sequence[JaxprEqn], batch: int) -> list[JaxprEqn]:
    """What makes the layers' inputs, such as a broadcast of weights, as far as that goes by image too."""
    wanted = {eqn.invars[place] for eqn in layers for place in row_operands(eqn, batch) or ()}
    feeders = []
    for eqn in reversed(before):
        if not wanted.isdisjoint(eqn.outvars) and (places := row_operands(eqn, batch)) is not None:
            feeders.append(eqn)
            wanted.update(eqn.invars[place] for place in places)
    return feeders[::-1]


def _for_chunk(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], batch: int, size: int
) -> tuple[ClosedJaxpr, list[Any], list[Any]]:
    """The equations for `size` images, from the values that all chunks share and those that they slice."""
    parts: dict[Any, Var] = {}
    shared, sliced, body = dict[Any, None](), list[Any](), []
    for eqn in eqns:
        places = row_operands(eqn, batch) or ()
        rows: list[Any] = [eqn.invars[place] for place in places]
        shared |= dict.fromkeys(jaxprs.variables(x for i, x in enumerate(eqn.invars) if i not in places))
        sliced += dict.fromkeys(var for var in rows if var not in parts)
        parts |= {var: _part(var, size) for var in [*rows, *eqn.outvars] if var not in parts}
        invars = [parts[x] if place in places else x for place, x in enumerate(eqn.invars)]
        body.append(with_rows(eqn, size).replace(invars=invars, outvars=[parts[x] for x in eqn.outvars]))
    chunk = jaxprs.assemble([*shared, *map(parts.get, sliced)], body, [parts[var] for var in results])
    return chunk, list(shared), sliced


def _part(var: Any, size: int) -> Var:
    return Var(var.aval.update(shape=(size, *var.aval.shape[1:])))


def _loop(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], batch: int, size: int
) -> tuple[ClosedJaxpr, list[Any]]:
    """A loop that computes `results`, `size` images at a time, and its operands."""
    chunk, shared, sliced = _for_chunk(eqns, results, batch, size)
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

    with jax.enable_x64(True):
        return jaxprs.trace(loop, [var.aval for var in [*shared, *sliced]]), [*shared, *sliced]


def _is_convolution(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.conv_general_dilated_p


def _width(eqn: JaxprEqn, batch: int) -> int:
    """The number of elements in its largest operand or result that has the batch."""
    atoms: list[Any] = [*eqn.outvars, *(eqn.invars[place] for place in row_operands(eqn, batch) or ())]
    return max(atom.aval.size for atom in atoms)
