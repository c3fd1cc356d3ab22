"""Translates a model once more, to see what flows through each node and which operations are its own."""

import collections
import itertools
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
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
from tf2xla_py.runtime.visits import Visit
from tf2xla_py.translator.bounded import BoundedContext
from tf2xla_py.translator.context import Context
from tf2xla_py.translator.state import Variable
from tf2xla_py.translator.values import describe, is_static, is_traced

# Names will not do as marks: two branches may each have a "cond/mul", and two loops a "while/MatMul".
_MARK = re.compile(r"<entry (\d+) visit (\d+)>")
_SHOWN_VALUES = 8


def trace(
    model: Model, visit: Visit, caller: Entry | None, region: int | None, entries: Entries
) -> ClosedJaxpr:
    """Fills in the entries' outputs, and returns the direct translation without calls or dead code."""
    function, is_whole = visit.region.function, visit.region is model.runner.whole

    def translate(*tracers: Any) -> Any:
        args, state = jax.tree.unflatten(visit.program.in_tree, tracers)
        marker = _BoundedMarker if visit.program.options.pads else _Marker
        context = marker(region, entries, caller, model.runner.source, state, model.options.checks)
        declare_arguments(context, function, args, state, visit.leaves, is_whole)
        results = context.call(function, args), context.updates()
        return (
            finish(context, function, *results)
            if is_whole
            else [*filter(is_traced, jax.tree.leaves(results))]
        )

    with outside_meshes():
        flat = jaxprs.trace(translate, *map(spec_of, visit.leaves)).jaxpr
        return jaxprs.assemble([*flat.constvars, *flat.invars], flat.eqns, flat.outvars)


def hlo_lines(closed: ClosedJaxpr) -> dict[int, list[str]]:
    """The instructions that the jaxpr from `trace` lowers to, by the index of the entry."""
    with lowering_for([]), outside_meshes():
        lowered = jax.jit(jaxpr_as_fun(closed)).lower(*map(spec_of, closed.in_avals))
    lines = collections.defaultdict(list)
    for line in lowered.as_text("hlo", debug_info=True).splitlines():
        if mark := mark_of(line):
            lines[mark.entry].append(without_metadata(line))
    return lines


class Mark(NamedTuple):
    """One translation of an entry. In a loop that is unrolled, there is one for each step."""

    entry: int
    serial: int


def mark_of(scope: str) -> Mark | None:
    """Where an operation in this scope came from. None stands for the loop or the branch around it."""
    marks = _MARK.findall(scope)
    return Mark(*map(int, marks[-1])) if marks else None


def summary(value: Value) -> str:
    """A value's type and, if it is small and known, its elements."""
    if is_static(value) and 0 < value.size <= _SHOWN_VALUES:
        items = ", ".join(repr(x) if isinstance(x, bytes) else str(x) for x in value.flat)
        return f"{describe(value)} = {f'[{items}]' if value.ndim else items}"
    return describe(value)


class Recorder(Context):
    """Tells each entry what flows out of its node."""

    def __init__(self, entries: Entries, caller: Entry | None, *args: Any) -> None:
        super().__init__(*args)
        self._entries, self.caller = entries, caller

    def run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        caller = self.caller
        if (entry := self._entries.inner.get((caller, node))) is None:  # A kernel made this node up.
            return super().run(node, inputs)
        self.caller = entry
        try:
            with self.visiting(entry):
                outputs = super().run(node, inputs)
        finally:
            self.caller = caller
        may_vary = self.may_vary(entry)
        acts = bool(entry.bodies) or self.library.has_effect(node)
        self._record(entry, dict(enumerate(outputs)), may_vary or acts)
        for (source, port), value in zip(entry.inputs, inputs):
            if source.node.op == "Argument":
                self._record(source, {port: value}, may_vary)
        return outputs

    def visiting(self, entry: Entry) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def may_vary(self, entry: Entry) -> bool:
        """A loop's condition may be looked at only before the first step, when counters are known."""
        return self.caller is not None and any(e is entry for e in self.caller.bodies.get("cond", ()))

    def _record(self, entry: Entry, outputs: dict[int, Value], may_vary: bool) -> None:
        """A node in a loop comes by several times."""
        values = {port: self.contents(value) for port, value in outputs.items()}
        is_known = bool(outputs) and all(isinstance(x, np.ndarray | Variable) for x in outputs.values())
        summaries = {port: summary(x) for port, x in values.items()} if is_known and not may_vary else {}
        entry.is_known = bool(summaries) and (entry.is_known is None or summaries == entry.values)
        entry.values = summaries if entry.is_known else {}
        for port, value in values.items():
            entry.types.setdefault(port, {})[describe(value)] = None


class _Marker(Recorder):
    """Puts a mark in the scope of each operation."""

    def __init__(self, region: int | None, *args: Any) -> None:
        super().__init__(*args)
        self._region, self._serials = region, itertools.count()

    def visiting(self, entry: Entry) -> AbstractContextManager[Any]:
        if self._region is not None:
            entry.regions.add(self._region)
        return jax.named_scope(f"<entry {entry.index} visit {next(self._serials)}>")


class _BoundedMarker(_Marker, BoundedContext):
    pass
