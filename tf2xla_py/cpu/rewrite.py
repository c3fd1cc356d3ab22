"""Replaces the slow equations of a jaxpr. It runs after JAX's transformations, so gradients gain too."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn

from tf2xla_py import jaxprs
from tf2xla_py.cpu import convolution, dense, fusion, loops, memory, pooling
from tf2xla_py.jaxprs.settings import tracing

Replacement = Callable[[JaxprEqn], Callable[..., Any] | None]
"""Gives a function that computes what the equation does, or None to keep the equation."""


def tune(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same computation, in forms that XLA runs faster on a CPU."""
    closed = convolution.fold_pads(jaxprs.expand(closed, jaxprs.body_of, again=True))
    closed = fusion.share_values(memory.recompute(closed))
    with tracing():
        closed = jaxprs.expand(closed, _rule(loops.replacement))
        closed = jaxprs.expand(
            closed, _rule(lambda eqn: convolution.replacement(eqn) or pooling.replacement(eqn))
        )
    return closed


def matrices_first(closed: ClosedJaxpr, fixed: Collection[Any]) -> ClosedJaxpr:
    """`fixed` holds the values whose transposes the caller will compute once."""
    rule = _rule(lambda eqn: dense.replacement(eqn, fixed))
    return jaxprs.expand(closed, rule) if dense.pays(closed, fixed) else closed


def _rule(replacement: Replacement) -> jaxprs.Rule:
    traced: dict[Hashable, ClosedJaxpr] = {}  # A network repeats its layers.

    def rule(eqn: JaxprEqn) -> ClosedJaxpr | None:
        if (function := replacement(eqn)) is None:
            return None
        avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
        if not all(map(jaxprs.is_plain, avals)):
            return None
        if (key := (eqn.primitive, *avals, *eqn.params.values())) not in traced:
            jaxpr = jaxprs.trace(function, avals[: len(eqn.invars)])
            traced[key] = jaxprs.expand(jaxpr, jaxprs.body_of, again=True)
        return traced[key]

    return rule
