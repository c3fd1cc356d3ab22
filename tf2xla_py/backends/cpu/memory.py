"""Shrinks a gradient's scratch memory, each page of which costs a fault on every call."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import dataflow, rematerialization
from tf2xla_py.jaxprs.rematerialization import is_large, worthwhile
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Var


def rematerialize(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Drops the cheap values at the peak of memory, and computes each again where it is next read."""
    jaxpr = closed.jaxpr
    if not any(map(jaxprs.is_matmul, jaxpr.eqns)):
        return closed
    peak, alive = _peak(jaxpr.eqns)
    early = {var for eqn in jaxpr.eqns[:peak] for var in eqn.outvars}
    dropped = {var: eqn for var, eqn in worthwhile(jaxpr.eqns, alive).items() if var in early}
    if not dropped:
        return closed

    eqns: list[JaxprEqn | jaxprs.Inline] = list(jaxpr.eqns[:peak])
    copies: dict[Any, Var] = {}
    matmuls: list[Any] = []

    def again(atom: Any, reader: JaxprEqn) -> Any:
        if not isinstance(atom, Var) or not is_large(atom):
            return atom
        if atom not in copies:
            copies[atom] = Var(atom.aval)
            if producer := dropped.get(atom):
                operands = [again(x, producer) for x in producer.invars]
                eqns.append(producer.replace(invars=operands, outvars=[copies[atom]]))
            else:
                operands = [atom, *matmuls]
                wait = jaxprs.trace(_after, *(x.aval for x in operands))
                eqns.append(jaxprs.Inline(wait, operands, [copies[atom]], reader))
                del matmuls[:-1]
        return copies[atom]

    for eqn in jaxpr.eqns[peak:]:
        operands = [again(x, eqn) if isinstance(x, Var) and x in dropped else x for x in eqn.invars]
        eqns.append(eqn.replace(invars=operands))
        if jaxprs.is_matmul(eqn) and jaxprs.is_plain(eqn.outvars[0].aval):
            matmuls += eqn.outvars
    return dataflow.eliminate_dead_code(jaxprs.rebuild(closed, eqns))


def _after(x: Array, *earlier: Array) -> Array:
    """`x`, once the others are computed. XLA drops barriers before it schedules, so it gets a condition."""
    samples = [y[(0,) * y.ndim] if y.size >= rematerialization.LARGE else y for y in earlier]
    totals = [jnp.real(y).astype(np.float32).sum() for y in samples]
    total = sum(totals, jnp.float32(0))
    return lax.select(total < total, jnp.zeros_like(x), x)


def _peak(eqns: Sequence[JaxprEqn]) -> tuple[int, set[Any]]:
    """The place of the matmul across which the most memory is alive, and the large values that are."""
    made = {var: index for index, eqn in enumerate(eqns) for var in eqn.outvars}
    read = {var: index for index, eqn in enumerate(eqns) for var in jaxprs.variables(eqn.invars)}
    lives = {var: range(made.get(var, -1) + 1, end) for var, end in read.items() if is_large(var)}
    changes = [0] * len(eqns)
    for var, life in lives.items():
        changes[life.start] += var.aval.size
        changes[life.stop] -= var.aval.size
    sizes = list(itertools.accumulate(changes))
    peak = max((index for index, eqn in enumerate(eqns) if jaxprs.is_matmul(eqn)), key=sizes.__getitem__)
    return peak, {var for var, life in lives.items() if peak in life}
