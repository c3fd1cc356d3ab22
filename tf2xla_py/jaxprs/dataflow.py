"""What reads and what depends on each value of a jaxpr, and the parts that it can be cut into."""

import collections
from collections.abc import Iterable, KeysView, Mapping, Sequence
from typing import Any

from tf2xla_py.jaxprs.unstable import ClosedJaxpr, DebugInfo, Jaxpr, JaxprEqn, Literal, dce_jaxpr, eval_jaxpr


def variables(atoms: Iterable[Any]) -> list[Any]:
    """Leaves out the literals, which are not hashable."""
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def reads(eqns: Iterable[JaxprEqn], results: Iterable[Any] = ()) -> KeysView[Any]:
    """The variables that are results or operands, in that order."""
    return dict.fromkeys(variables([*results, *(atom for eqn in eqns for atom in eqn.invars)])).keys()


class DefUse:
    """The equation that defines each variable of a jaxpr, and those that read it."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.results = collections.Counter(variables(jaxpr.outvars))
        self.readers: dict[Any, list[JaxprEqn]] = collections.defaultdict(list)
        self._producers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        for eqn in jaxpr.eqns:
            for var in variables(eqn.invars):
                self.readers[var].append(eqn)

    def producer(self, atom: Any, *primitives: str) -> JaxprEqn | None:
        """None for a literal or an argument, or if it is none of the `primitives` that are given."""
        eqn = None if isinstance(atom, Literal) else self._producers.get(atom)
        return eqn if eqn and (not primitives or eqn.primitive.name in primitives) else None

    def uses(self, var: Any) -> int:
        return len(self.readers[var]) + self.results[var]


def dependents(eqns: Iterable[JaxprEqn], sources: Iterable[Any]) -> set[Any]:
    """The `sources`, and all that is computed from any of them."""
    found = set(sources)
    for eqn in eqns:
        if not found.isdisjoint(variables(eqn.invars)):
            found.update(eqn.outvars)
    return found


def assemble(
    inputs: Iterable[Any], eqns: Iterable[JaxprEqn], results: Iterable[Any], keep_unused: bool = False
) -> ClosedJaxpr:
    """A jaxpr with no dead code, in its loops and branches either, from the `inputs` that it needs."""
    info = DebugInfo("jit", "model", None, None)
    jaxpr = Jaxpr([], list(inputs), list(results), list(eqns), frozenset(), info)
    return ClosedJaxpr(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=keep_unused)[0], [])


def eliminate_dead_code(closed: ClosedJaxpr) -> ClosedJaxpr:
    jaxpr = closed.jaxpr
    live = assemble([*jaxpr.constvars, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars).jaxpr
    return ClosedJaxpr(jaxpr.replace(eqns=live.eqns, effects=live.effects), closed.consts)


def split(jaxpr: Jaxpr, hoisted: Sequence[Any]) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """A jaxpr that computes the `hoisted` values, and one that takes them and computes the results."""
    inputs, cut = [*jaxpr.constvars, *jaxpr.invars], set(hoisted)
    first = assemble(inputs, (eqn for eqn in jaxpr.eqns if not eqn.effects), hoisted)
    rest = (eqn for eqn in jaxpr.eqns if cut.isdisjoint(eqn.outvars))
    return first, assemble([*inputs, *hoisted], rest, jaxpr.outvars)


def call(closed: ClosedJaxpr, values: Mapping[Any, Any]) -> list[Any]:
    """Evaluates it with JAX, on the `values` of its arguments."""
    return eval_jaxpr(closed.jaxpr, closed.consts, *[values[var] for var in closed.jaxpr.invars])
