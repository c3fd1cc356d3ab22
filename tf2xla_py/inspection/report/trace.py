"""Translates a model once more, to see what flows through each node and which operations are its own."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters import partial_eval

from tf2xla_py.graph import Node
from tf2xla_py.inspection.report.entries import Entries, Entry
from tf2xla_py.model import Model
from tf2xla_py.registry import Value
from tf2xla_py.runtime.mesh import outside_meshes
from tf2xla_py.runtime.program import State, declare_arguments, finish, spec_of
from tf2xla_py.translator import jaxprs
from tf2xla_py.translator.context import Context
from tf2xla_py.translator.values import Variable, describe, is_static

# Names will not do as marks: two branches may each have a node "cond/mul".
_MARK = re.compile(r"\0(\d+) (\d+)\0")
_SHOWN_VALUES = 8


def trace(model: Model, feeds: Any, entries: Entries) -> Jaxpr:
    """Fills in the entries' outputs, and returns the direct translation without calls or dead code."""
    program, leaves = model.program(feeds)
    main = model.runner.main

    def translate(*tracers: Any) -> tuple[list[Value], State]:
        args, state = program.in_tree.unflatten(tracers)
        context = _Recorder(model, state, entries)
        before = dict(context.state)
        declare_arguments(context, main, args, state, leaves)
        for entry, arg in zip(entries.main, args):
            entry.outputs[0] = describe(arg)
        results = context.call(main, args)
        updates = {name: value for name, value in context.state.items() if value is not before.get(name)}
        return finish(context, main, results, updates)

    with jax.enable_x64(True), outside_meshes():
        flat = jaxprs.expand(jax.make_jaxpr(translate)(*map(spec_of, leaves)), jaxprs.body_of, again=True)
        return partial_eval.dce_jaxpr(flat.jaxpr, [True] * len(flat.jaxpr.outvars))[0]


class Visit(NamedTuple):
    """One translation of an entry. In a loop that is unrolled, there is one for each step."""

    entry: int
    serial: int


def visit_of(eqn: JaxprEqn) -> Visit | None:
    """Where an equation of `trace` came from. None stands for the loop or the branch around it."""
    marks = _MARK.findall(str(eqn.source_info.name_stack))
    return Visit(*map(int, marks[-1])) if marks else None


def summary(value: Value) -> str:
    """A value's type and, if it is small and known, its elements."""
    if is_static(value) and 0 < value.size <= _SHOWN_VALUES:
        items = ", ".join(repr(x) if isinstance(x, bytes) else str(x) for x in value.flat)
        return f"{describe(value)} = {f'[{items}]' if value.ndim else items}"
    return describe(value)


class _Recorder(Context):
    def __init__(self, model: Model, state: State, entries: Entries) -> None:
        super().__init__(model.runner.source, state, model.options.checks)
        self._entries = entries
        self._caller: Entry | None = None
        self._serials = itertools.count()

    def run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        caller = self._caller
        if (entry := self._entries.inner.get((caller, node))) is None:  # A kernel made this node up.
            return super().run(node, inputs)
        self._caller = entry
        try:
            with jax.named_scope(f"\0{entry.index} {next(self._serials)}\0"):
                outputs = super().run(node, inputs)
        finally:
            self._caller = caller
        # A loop's condition may be looked at only before the first step, when its counters are still known.
        may_vary = caller is not None and any(e is entry for e in caller.bodies.get("cond", ()))
        self._record(entry, dict(enumerate(outputs)), may_vary or bool(entry.bodies))
        for (source, port), value in zip(entry.inputs, inputs):
            if source.node.op == "Argument":
                self._record(source, {port: value}, may_vary)
        return outputs

    def _record(self, entry: Entry, outputs: dict[int, Value], may_vary: bool) -> None:
        """A node in a loop comes by several times."""
        values = {port: self._contents(value) for port, value in outputs.items()}
        summaries = {port: summary(value) for port, value in values.items()}
        is_steady = entry.is_known is None or (entry.is_known and summaries == entry.outputs)
        is_known = bool(outputs) and all(isinstance(x, np.ndarray | Variable) for x in outputs.values())
        entry.is_known = is_known and is_steady and not may_vary
        entry.outputs = summaries if entry.is_known else {port: describe(x) for port, x in values.items()}

    def _contents(self, value: Value) -> Value:
        return self.state.get(value.name, value) if isinstance(value, Variable) else value
