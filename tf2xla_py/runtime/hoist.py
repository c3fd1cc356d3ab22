"""Splits off the work that depends only on weights, such as a batch norm's scale or a filter's transform."""

from collections.abc import Collection, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py.translator import host, jaxprs

# XLA fuses these into their users at no cost, so their results are not worth storing.
_FREE = frozenset({"broadcast_in_dim", "convert_element_type", "copy", "iota", "reshape", "squeeze"})
_MAX_ELEMENTS = 1 << 22
"""A larger weight is left alone: a second copy of it would cost more than the work saved."""


def split(
    eqns: Sequence[JaxprEqn], weights: Collection[Any], results: Sequence[Any]
) -> tuple[ClosedJaxpr, list[JaxprEqn]]:
    """A jaxpr from some of the `weights` to what can be computed from them once, and the other equations."""
    mass = {var: var.aval.size for var in weights}  # The number of weights that each value is made from.
    early = set()
    for index, eqn in enumerate(eqns):
        operands = jaxprs.variables(eqn.invars)
        if not eqn.effects and all(var in mass for var in operands) and host.can_evaluate_equation(eqn):
            total = min(sum(mass[var] for var in operands), _MAX_ELEMENTS)
            sizes = [var.aval.size for var in operands + jaxprs.variables(eqn.outvars)]
            if max(sizes) <= min(max(2 * total, 4096), _MAX_ELEMENTS):
                early.add(index)
                mass.update(dict.fromkeys(eqn.outvars, total))

    needed = dict.fromkeys(jaxprs.variables(results))
    late, stored = [], []
    for index, eqn in reversed(list(enumerate(eqns))):
        outputs = [var for var in eqn.outvars if var in needed]
        if index in early and eqn.primitive.name not in _FREE:
            stored += outputs
        elif outputs or eqn.effects:
            late.append(eqn)
            needed.update(dict.fromkeys(jaxprs.variables(eqn.invars)))
    once = jaxprs.assemble([], [eqns[index] for index in sorted(early)], stored)
    read = {var for eqn in once.jaxpr.eqns for var in jaxprs.variables(eqn.invars)}
    return jaxprs.assemble([var for var in weights if var in read], once.jaxpr.eqns, stored), late[::-1]
