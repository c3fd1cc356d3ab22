"""Runs the wide layers of a convolutional network on a few images at a time.

Their values then stay in the CPU's cache, and the program's scratch memory does not grow with the batch.
"""

from collections.abc import Collection, Sequence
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
_LARGE = 1 << 21
"""The most elements in a value of one chunk."""


def in_chunks(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes a jaxpr without calls."""
    jaxpr = closed.jaxpr
    if jaxpr.effects or not (layers := _wide_layers(jaxpr.eqns)):
        return closed
    batch, widest = layers[0].outvars[0].aval.shape[0], max(map(_width, layers))
    made = {var for eqn in layers for var in eqn.outvars}
    before, after, late = [], [], set(made)
    for eqn in jaxpr.eqns:
        if made.isdisjoint(eqn.outvars):
            is_late = not late.isdisjoint(jaxprs.variables(eqn.invars))
            (after if is_late else before).append(eqn)
            late.update(eqn.outvars if is_late else ())
    read = jaxprs.variables([*jaxpr.outvars, *(atom for eqn in after for atom in eqn.invars)])
    results = [var for var in dict.fromkeys(read) if var in made]
    if sum(var.aval.size for var in results) > widest:  # A gradient, say, wants every layer's values.
        return closed

    steps = min(-(-widest // _LARGE), batch)
    loop, operands = _loop(_with_feeders(before, layers), results, batch, -(-batch // steps))
    source = layers[0].source_info.replace(name_stack=type(layers[0].source_info.name_stack)().extend(SCOPE))
    call = layers[0].replace(invars=operands, outvars=results, params={"loop": loop}, source_info=source)
    whole = ClosedJaxpr(jaxpr.replace(eqns=[*before, call, *after]), closed.consts)
    return jaxprs.expand(whole, lambda eqn: eqn.params.get("loop"))


def _wide_layers(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """The convolutions and what follows them image by image, as far as the last large value."""
    batch = next((eqn.outvars[0].aval.shape[0] for eqn in eqns if _is_convolution(eqn)), 0)
    layers, rows, mixed = [], set[Var](), set[Var]()
    for eqn in eqns if batch > 1 else ():
        places = [place for place, x in enumerate(eqn.invars) if not isinstance(x, Literal) and x in rows]
        if not mixed.isdisjoint(jaxprs.variables(eqn.invars)):
            mixed.update(eqn.outvars)
        elif places or _is_convolution(eqn):
            by_row = row_operands(eqn, batch)
            if by_row is not None and set(places) <= set(by_row):
                layers.append(eqn)
                rows.update(eqn.outvars)
            elif places:
                mixed.update(eqn.outvars)
    while layers and _width(layers[-1]) <= _LARGE:
        layers.pop()
    return layers if sum(map(_is_convolution, layers)) > 1 else []


def _with_feeders(before: Sequence[JaxprEqn], layers: list[JaxprEqn]) -> list[JaxprEqn]:
    """Adds what makes the layers' inputs, such as a broadcast of weights, if that goes by image too."""
    batch = layers[0].outvars[0].aval.shape[0]
    wanted = {eqn.invars[place] for eqn in layers for place in row_operands(eqn, batch) or ()}
    feeders = []
    for eqn in reversed(before):
        if not wanted.isdisjoint(eqn.outvars) and (places := row_operands(eqn, batch)) is not None:
            feeders.append(eqn)
            wanted.update(eqn.invars[place] for place in places)
    return feeders[::-1] + layers


def _loop(
    eqns: Sequence[JaxprEqn], results: Collection[Var], batch: int, size: int
) -> tuple[ClosedJaxpr, list[Var]]:
    """A loop that computes `results`, `size` images at a time, and its operands."""
    parts: dict[Var, Var] = {}
    sliced, shared, body = [], dict[Var, None](), []
    for eqn in eqns:
        places, invars = row_operands(eqn, batch) or (), list(eqn.invars)
        shared |= dict.fromkeys(jaxprs.variables([x for i, x in enumerate(invars) if i not in places]))
        sliced += dict.fromkeys(invars[place] for place in places if invars[place] not in parts)
        for var in [*(invars[place] for place in places), *eqn.outvars]:
            parts.setdefault(var, Var(var.aval.update(shape=(size, *var.aval.shape[1:]))))
        invars = [parts[x] if place in places else x for place, x in enumerate(invars)]
        body.append(with_rows(eqn, size).replace(invars=invars, outvars=[parts[x] for x in eqn.outvars]))

    tuned = cpu.tune(jaxprs.assemble([*shared, *map(parts.get, sliced)], body, [parts[x] for x in results]))
    fixed, chunk = [*tuned.jaxpr.constvars, *shared], tuned.jaxpr.invars[len(shared) :]
    once, rest = hoist.split(tuned.jaxpr.eqns, fixed, tuned.jaxpr.outvars)
    step = jaxprs.assemble([*fixed, *once.jaxpr.outvars, *chunk], rest, tuned.jaxpr.outvars)

    def loop(*args: Array) -> list[Array]:
        values = dict(zip(fixed, [*tuned.consts, *args]))
        made = jax.core.eval_jaxpr(once.jaxpr, [], *map(values.get, once.jaxpr.invars))

        def advance(state: tuple[Array, list[Array]], _: None) -> tuple[Any, None]:
            start, wholes = state  # The last chunk may overlap the one before it.
            inputs = [lax.dynamic_slice_in_dim(x, start, size) for x in args[len(shared) :]]
            outputs = jax.core.eval_jaxpr(step.jaxpr, [], *values.values(), *made, *inputs)
            wholes = [lax.dynamic_update_slice_in_dim(x, y, start, 0) for x, y in zip(wholes, outputs)]
            return (start + size, wholes), None

        empty = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in results]
        return lax.scan(advance, (np.int32(0), empty), length=-(-batch // size))[0][1]

    with jax.enable_x64(True):
        return jaxprs.trace(loop, [var.aval for var in [*shared, *sliced]]), [*shared, *sliced]


def _is_convolution(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.conv_general_dilated_p


def _width(eqn: JaxprEqn) -> int:
    """The number of elements in its largest operand or result that has the batch."""
    batch = eqn.outvars[0].aval.shape[0]
    return max(x.aval.size for x in [*eqn.outvars, *(eqn.invars[i] for i in row_operands(eqn, batch) or ())])
