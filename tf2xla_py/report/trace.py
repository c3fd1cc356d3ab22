"""Translates a model once more, to see what flows through each node and which operations are its own."""

import collections
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py import jaxprs
from tf2xla_py.graph import Node
from tf2xla_py.inspection.lowering import lowering_for
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, jaxpr_as_fun
from tf2xla_py.model import Model
from tf2xla_py.registry import Value
from tf2xla_py.report.entries import Entries, Entry
from tf2xla_py.report.fusions import without_metadata
from tf2xla_py.runtime.mesh import outside_meshes
from tf2xla_py.runtime.program import declare_arguments, finish, spec_of
from tf2xla_py.translator.context import Context
from tf2xla_py.translator.state import State, Variable
from tf2xla_py.translator.values import describe, is_static

# Names will not do as marks: two branches may each have a "cond/mul", and two loops a "while/MatMul".
_MARK = re.compile(r"<entry (\d+) visit (\d+)>")
_SHOWN_VALUES = 8


def trace(model: Model, feeds: Any, entries: Entries) -> ClosedJaxpr:
    """Fills in the entries' outputs, and returns the direct translation without calls or dead code."""
    program, leaves = model.program(feeds)
    main = model.runner.main

    def translate(*tracers: Any) -> tuple[list[Value], State]:
        args, state = jax.tree.unflatten(program.in_tree, tracers)
        context = _Recorder(model, state, entries)
        declare_arguments(context, main, args, state, leaves, whole=True)
        for entry, arg in zip(entries.main, args):
            entry.outputs[0] = describe(arg)
        return finish(context, main, context.call(main, args), context.updates())

    with outside_meshes():
        flat = jaxprs.trace(translate, *map(spec_of, leaves)).jaxpr
        return jaxprs.assemble([*flat.constvars, *flat.invars], flat.eqns, flat.outvars)


def hlo_lines(closed: ClosedJaxpr) -> dict[int, list[str]]:
    """The instructions that the jaxpr from `trace` lowers to, by the index of the entry."""
    with lowering_for([]), outside_meshes():
        lowered = jax.jit(jaxpr_as_fun(closed)).lower(*map(spec_of, closed.in_avals))
    lines = collections.defaultdict(list)
    for line in lowered.as_text("hlo", debug_info=True).splitlines():
        if visit := visit_of(line):
            lines[visit.entry].append(without_metadata(line))
    return lines


class Visit(NamedTuple):
    """One translation of an entry. In a loop that is unrolled, there is one for each step."""

    entry: int
    serial: int


def visit_of(scope: str) -> Visit | None:
    """Where an operation in this scope came from. None stands for the loop or the branch around it."""
    marks = _MARK.findall(scope)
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
            with jax.named_scope(f"<entry {entry.index} visit {next(self._serials)}>"):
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
        values = {port: self.contents(value) for port, value in outputs.items()}
        summaries = {port: summary(value) for port, value in values.items()}
        is_steady = entry.is_known is None or (entry.is_known and summaries == entry.outputs)
        is_known = bool(outputs) and all(isinstance(x, np.ndarray | Variable) for x in outputs.values())
        entry.is_known = is_known and is_steady and not may_vary
        entry.outputs = summaries if entry.is_known else {port: describe(x) for port, x in values.items()}
