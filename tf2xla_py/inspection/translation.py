"""The direct translation of a model, with a name for each argument and result, and no dead code."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tf2xla_py import jaxprs
from tf2xla_py.backends.pipeline import Portable
from tf2xla_py.graph import Function
from tf2xla_py.inspection.lowering import as_traced
from tf2xla_py.inspection.scopes import Scopes, anchored
from tf2xla_py.jaxprs import numpy_code
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, InconclusiveDimensionOperation, Jaxpr, Var, eval_jaxpr
from tf2xla_py.jaxprs.x64 import X64Function
from tf2xla_py.runtime.program import Program, name_results
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.draws import NO_KEY, first_state
from tf2xla_py.translator.state import OK, RNG, STATUS, Key, Kind


class Translation:
    """A model's program for one set of feeds. Its parts are the variables of `program.jaxpr`."""

    def __init__(
        self,
        source: Source,
        function: Function,
        program: Program,
        leaves: Sequence[Any],
        inputs: Sequence[str],
        outputs: Sequence[str],
        variables: Sequence[str],
    ) -> None:
        self.program, self.leaves = program, leaves
        self.scopes = Scopes(function, source.library)
        self._weights = source.weights
        jaxpr = program.jaxpr.jaxpr
        feeds, state = jax.tree.unflatten(program.in_tree, jaxpr.invars)
        results, updates = jax.tree.unflatten(program.out_tree, jaxpr.outvars)
        keys = [Key(Kind.VARIABLE, name) for name in variables]
        self.baked = {jaxpr.invars[index] for index in program.needed}
        # What a jitted helper computes would carry no node name, as several nodes may call it.
        # Other calls stay, for their custom gradients.
        self._flat = flat = jaxprs.inline_calls(program.jaxpr, ["jit"])
        self.values = dict(zip([*flat.jaxpr.constvars, *jaxpr.invars], [*flat.consts, *leaves]))
        self.inputs: dict[Var, str] = {var: name for var, name in zip(feeds, inputs) if isinstance(var, Var)}
        self.variables: dict[Var, str] = {
            state[key]: key.name for key in keys if isinstance(state.get(key), Var)
        }
        self._key, self._counters = state.get(RNG), source.counters
        self._rng = {state[RNG]: "rng"} if RNG in updates else {}
        if RNG in state:  # A loop or a call may be handed the key, and draw nothing.
            self.values[state[RNG]] = NO_KEY

        updated = [
            key for key in dict.fromkeys([*keys, *updates]) if key in updates and key.kind is Kind.VARIABLE
        ]
        self.results = [
            *name_results(outputs, results).items(),
            *((key.name, updates[key]) for key in updated),
        ]
        self.updated = [var for var, name in self.variables.items() if Key(Kind.VARIABLE, name) in updates]
        self.has_status = bool(program.failures) and not _always_passes(program.jaxpr, updates.get(STATUS))
        if self.has_status:
            self.results.append(("status", updates[STATUS]))

    @functools.cached_property
    def _live(self) -> Jaxpr:
        closed, flat = self.program.jaxpr, anchored(self._flat)
        moved = dict(zip(map(id, closed.jaxpr.outvars), flat.jaxpr.outvars))
        return jaxprs.assemble(self.values, flat.eqns, [moved[id(atom)] for _, atom in self.results]).jaxpr

    @property
    def used(self) -> list[Var]:
        return self._live.invars

    @property
    def rng(self) -> list[Var]:
        """The key, if the results depend on it."""
        return [var for var in self._rng if var in self.used]

    def function(self, parameters: Sequence[Var], transformable: bool) -> Callable[..., list[Any]]:
        """From these parts to the results. The other parts are constants."""
        jaxpr = self._live
        # A high-level primitive, such as `searchsorted`, is expanded only by a trace.
        needs_trace = transformable or self.program.jaxpr.jaxpr.is_high

        if (precision := self.program.options.precision) != "float32":
            # At lowering, so that a gradient is taken first, with its custom rules.
            mixed = X64Function(functools.partial(eval_jaxpr, jaxpr, []), Portable(precision))

        def model(*args: Any) -> list[Any]:
            values = self.values | dict(zip(parameters, args))
            if self._key in jaxpr.invars:
                values[self._key] = first_state(values[self._key], self._counters)
            operands = [values[var] for var in jaxpr.invars]
            if precision != "float32":
                return mixed(*operands)
            return eval_jaxpr(jaxpr, [], *operands) if needs_trace else as_traced(jaxpr, *operands)

        return model

    @functools.cached_property
    def names(self) -> dict[Var, str]:
        """A weight that the graph holds has the name of its Const node."""
        arrays = {id(array): id(value) for value, array in self._weights.values()}
        nodes = {id(node.attrs["value"]): name for name, node in self.scopes.nodes() if node.op == "Const"}
        jaxpr = self._flat.jaxpr
        names = {var: nodes.get(arrays.get(id(self.values[var]), 0), "constant") for var in jaxpr.constvars}
        return self.inputs | self.variables | self._rng | names


def _always_passes(closed: ClosedJaxpr, status: Any) -> bool:
    """Whether the checks look only at constants, and find nothing wrong."""
    if status is None:
        return True
    jaxpr, constants = closed.jaxpr, dict(zip(closed.jaxpr.constvars, closed.consts))
    checks = jaxprs.assemble([*constants, *jaxpr.invars], jaxpr.eqns, [status])
    if not constants.keys() >= set(checks.jaxpr.invars):
        return False
    is_sized = all(isinstance(var.aval.size, int) for var in jaxprs.reads(checks.jaxpr.eqns))
    if not (is_sized and numpy_code.can_evaluate(checks)):
        return False
    with contextlib.suppress(InconclusiveDimensionOperation):
        return numpy_code.evaluate(checks, [constants[var] for var in checks.jaxpr.invars])[0] == OK
    return False
