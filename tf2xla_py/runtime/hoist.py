"""Splits off the work that depends only on weights, such as a batch norm's scale or a filter's transform."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py.translator import host, jaxprs

# XLA fuses these into their users at no cost, so their results are not worth storing.
_FREE = frozenset({"broadcast_in_dim", "convert_element_type", "copy", "iota", "reshape", "squeeze"})
_MAX_ELEMENTS = 1 << 22
"""A larger weight is left alone: a second copy of it would cost more than the work saved."""


def weights_of(closed: ClosedJaxpr, fixed: Sequence[bool]) -> list[Any]:
    """Its constants, and then the arguments that `fixed` marks."""
    return [*closed.jaxpr.constvars, *itertools.compress(closed.jaxpr.invars, fixed)]


class Early:
    """The equations that can run once for each set of `weights`, and the `values` that they may read."""

    def __init__(self, eqns: Sequence[JaxprEqn], weights: Collection[Any]) -> None:
        self._weights = weights
        self.eqns: list[JaxprEqn] = []
        # The number of weights that each value is made from.
        mass = {var: var.aval.size for var in weights if var.aval.size <= _MAX_ELEMENTS}
        for eqn in eqns:
            operands = jaxprs.variables(eqn.invars)
            if not eqn.effects and all(var in mass for var in operands) and host.can_evaluate_equation(eqn):
                total = min(sum(mass[var] for var in operands), _MAX_ELEMENTS)
                sizes = [var.aval.size for var in operands + jaxprs.variables(eqn.outvars)]
                if max(sizes) <= min(max(2 * total, 4096), _MAX_ELEMENTS):
                    self.eqns.append(eqn)
                    mass.update(dict.fromkeys(eqn.outvars, total))
        self.values = mass.keys()

    def jaxpr(self, results: Sequence[Any]) -> ClosedJaxpr:
        """From those weights that `results` need."""
        eqns = jaxprs.assemble([], self.eqns, results).jaxpr.eqns
        read = jaxprs.reads(eqns, results)
        return jaxprs.assemble([var for var in self._weights if var in read], eqns, results)


def evaluate(once: ClosedJaxpr, weights: Mapping[Any, Any]) -> list[np.ndarray]:
    return host.evaluate(once, [weights[var] for var in once.jaxpr.invars])


def split(
    eqns: Sequence[JaxprEqn], weights: Collection[Any], results: Sequence[Any]
) -> tuple[ClosedJaxpr, list[JaxprEqn]]:
    """A jaxpr from some of the `weights` to what can be computed from them once, and the other equations."""
    early = Early(eqns, weights)
    needed = set(jaxprs.variables(results))
    late, stored = [], []
    for eqn in reversed(eqns):
        outputs = [var for var in eqn.outvars if var in needed]
        if outputs and outputs[0] in early.values and eqn.primitive.name not in _FREE:
            stored += outputs
        elif outputs or eqn.effects:
            late.append(eqn)
            needed.update(jaxprs.variables(eqn.invars))
    return early.jaxpr(stored), late[::-1]
