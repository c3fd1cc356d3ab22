"""Splits off the work that depends only on weights, such as a batch norm's scale or a filter's transform."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import numpy_code

# XLA fuses these into their users at no cost, so their results are not worth storing.
_FREE = frozenset({"broadcast_in_dim", "convert_element_type", "copy", "iota", "reshape", "squeeze"})
_MAX_ELEMENTS = 1 << 22
"""A larger weight is left alone: a second copy of it would cost more than the work saved."""


def weights_of(closed: ClosedJaxpr, fixed: Sequence[bool]) -> list[Any]:
    """Its constants, and then the arguments that `fixed` marks."""
    return [*closed.jaxpr.constvars, *itertools.compress(closed.jaxpr.invars, fixed)]


def early(eqns: Sequence[JaxprEqn], weights: Iterable[Any]) -> Collection[Any]:
    """The weights that are small enough to work on once, and the values that can be made from them then."""
    # The number of weights that each value is made from.
    mass = {var: var.aval.size for var in weights if var.aval.size <= _MAX_ELEMENTS}
    for eqn in eqns:
        operands = jaxprs.variables(eqn.invars)
        if not eqn.effects and all(var in mass for var in operands) and numpy_code.can_evaluate_equation(eqn):
            total = min(sum(mass[var] for var in operands), _MAX_ELEMENTS)
            sizes = [var.aval.size for var in operands + jaxprs.variables(eqn.outvars)]
            if max(sizes) <= min(max(2 * total, 4096), _MAX_ELEMENTS):
                mass.update(dict.fromkeys(eqn.outvars, total))
    return mass.keys()


def part(eqns: Sequence[JaxprEqn], weights: Iterable[Any], results: Sequence[Any]) -> ClosedJaxpr:
    """A jaxpr to `results`, from those of the weights that they need."""
    eqns = jaxprs.needed([eqn for eqn in eqns if not eqn.effects], results)
    read = jaxprs.reads(eqns, results)
    return jaxprs.assemble([var for var in weights if var in read], eqns, results)


def evaluate(once: ClosedJaxpr, weights: Mapping[Any, Any]) -> list[np.ndarray]:
    return numpy_code.evaluate(once, [weights[var] for var in once.jaxpr.invars])


def affected(once: ClosedJaxpr, changed: Iterable[Any]) -> ClosedJaxpr:
    """With only those results that depend on the `changed` weights."""
    jaxpr, stale = once.jaxpr, set(changed)
    for eqn in jaxpr.eqns:
        if not stale.isdisjoint(jaxprs.variables(eqn.invars)):
            stale.update(eqn.outvars)
    return part(jaxpr.eqns, jaxpr.invars, [var for var in jaxpr.outvars if var in stale])


def split(
    eqns: Sequence[JaxprEqn], weights: Collection[Any], results: Sequence[Any]
) -> tuple[ClosedJaxpr, list[JaxprEqn]]:
    """A jaxpr from some of the `weights` to what can be computed from them once, and the other equations."""
    known, needed = early(eqns, weights), set(jaxprs.variables(results))
    late, stored = [], []
    for eqn in reversed(eqns):
        outputs = [var for var in eqn.outvars if var in needed]
        if outputs and outputs[0] in known and eqn.primitive.name not in _FREE:
            stored += outputs
        elif outputs or eqn.effects:
            late.append(eqn)
            needed.update(jaxprs.variables(eqn.invars))
    return part(eqns, weights, stored), late[::-1]
