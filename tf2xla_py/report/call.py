"""Follows one call: which programs it runs and how often, and what flows through its host nodes."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, FunctionRef, Node
from tf2xla_py.model import Model
from tf2xla_py.registry import Value
from tf2xla_py.report.entries import Entries, Entry
from tf2xla_py.report.trace import Recorder
from tf2xla_py.runtime.host import HostContext
from tf2xla_py.runtime.plan import Control, Plan, Step
from tf2xla_py.runtime.region import Region
from tf2xla_py.runtime.visits import Visit
from tf2xla_py.translator.context import read
from tf2xla_py.translator.values import describe


class Launch(NamedTuple):
    """A program, and the loop or branch on the host that runs it."""

    visit: Visit
    caller: Entry | None = None
    times: int = 1


def launches(model: Model, feeds: Any, entries: Entries) -> list[Launch]:
    """A graph that has host steps runs, and each entry learns where it ran."""
    runner, args = model.runner, model.arguments(feeds)
    for entry, arg in zip(entries.main, args):
        entry.types[0] = {describe(arg): None}
    has_shapes = any(isinstance(x, jax.ShapeDtypeStruct) for x in args)
    if has_shapes or runner.plan.steps == [runner.whole]:
        try:
            return [Launch(Visit(runner.whole, args, *model.program(feeds, pads=has_shapes)))]
        except DynamicShapeError:
            if has_shapes:
                raise DynamicShapeError("To report on host steps, give arrays and not only shapes") from None

    model.dry_run(feeds)  # Real shapes may change the plan.
    found: dict[Any, Launch] = {}
    model.dry_run(feeds, functools.partial(_Counter, found, runner.plan, entries))
    on_host = {node for step in runner.plan.walk() for node in _host_nodes(step)}
    for entry in entries.all:
        entry.is_on_host = entry.node in on_host
    return list(found.values())


def _host_nodes(step: Step) -> list[Node]:
    return [] if isinstance(step, Region) else step.nodes


class Watcher(Recorder, HostContext):
    """Runs a plan node by node, where its generated code would pass `run` by."""

    def __init__(self, plan: Plan, entries: Entries, *args: Any) -> None:
        super().__init__(entries, None, *args)
        inner = [body for step in plan.walk() if isinstance(step, Control) for body in step.plans]
        self._steps = {each.function: each.steps for each in (plan, *inner)}

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        if (function := self.resolve(function, args)) not in self._steps:
            return super().call(function, args)
        env, done = dict(zip(function.params, args)), set[Node]()
        for step in self._steps[function]:
            if isinstance(step, Region):
                results = self.run_region(step, read(env, list(step.function.params)))
                env.update(zip(step.function.results, results))
            for node in _host_nodes(step):
                if node not in done:  # Each step has a copy of the constants that it reads.
                    done.add(node)
                    self.step(node, env)
        return read(env, function.results)

    def may_vary(self, entry: Entry) -> bool:
        """A host value is data, of which the page shows only the shape."""
        return entry.node.op != "Const"


class _Counter(Watcher):
    def __init__(self, found: dict[Any, Launch], *args: Any) -> None:
        super().__init__(*args)
        self._found = found

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        program, leaves = region.find(args, region.state_for(args, self.state), self.options)
        first = Launch(Visit(region, args, program, leaves), self.caller, 0)
        launch = self._found.get((program, self.caller), first)
        self._found[program, self.caller] = launch._replace(times=launch.times + 1)
        return super().run_region(region, args)

    def visiting(self, entry: Entry) -> contextlib.AbstractContextManager[Any]:
        entry.host_runs += 1
        return contextlib.nullcontext()
