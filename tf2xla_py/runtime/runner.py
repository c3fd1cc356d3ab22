"""Runs a model's function by its plan."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py.errors import DynamicShapeError, LimitError
from tf2xla_py.graph import Function, TensorSpec
from tf2xla_py.jaxprs.denormals import xla_arithmetic
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import eval_context
from tf2xla_py.registry import Opaque
from tf2xla_py.runtime.advice import with_advice
from tf2xla_py.runtime.host import HostCaches, HostContext
from tf2xla_py.runtime.placement import Facts
from tf2xla_py.runtime.plan import Plan, Planner
from tf2xla_py.runtime.program import Options, Program, Results, finish
from tf2xla_py.runtime.region import Region, SizedByData
from tf2xla_py.runtime.status import raise_on_failure
from tf2xla_py.translator.context import CURRENT, Source
from tf2xla_py.translator.control.forms import UnsizedError
from tf2xla_py.translator.state import STATUS, State
from tf2xla_py.translator.values import concrete, is_traced


class _Planned(NamedTuple):
    planner: Planner
    plan: Plan


class Runner:
    def __init__(
        self, source: Source, main: Function, inputs: Sequence[TensorSpec], output_names: Sequence[str]
    ) -> None:
        self.source, self.main = source, main
        self._inputs, self._output_names = inputs, output_names
        self._facts = list(map(Facts.of_feed, inputs))
        self.whole = Region(source, main, whole=True)
        self._latest: _Planned | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.source, self.main, self._inputs, self._output_names)

    @property
    def plan(self) -> Plan:
        return (self._latest or self._declared).plan

    @functools.cached_property
    def _declared(self) -> _Planned:
        """The plan that follows from the graph and the kernels alone."""
        return self._planned(Planner(self.source, frozenset(), {}, HostCaches(self.source)))

    def _planned(self, planner: Planner) -> _Planned:
        return _Planned(planner, planner.main_plan(self.whole, self._facts))

    def __call__(
        self, args: list[Any], state: State, options: Options, pure: bool, context: Any = HostContext
    ) -> Results:
        """Only a `pure` call may hold tracers. A caller that watches passes its own `context`."""
        # What is unknown only under the caller's `jit` says nothing about other calls.
        is_abstract = pure and any(is_traced(x) and concrete(x) is None for x in (*args, *state.values()))
        planned = self._declared if is_abstract else self._latest or self._declared
        may_pad = pure and context is HostContext
        while True:
            try:
                if planned.plan.steps == [self.whole]:
                    results, updates = self.whole.run_whole(args, state, options, pure)
                else:
                    results, updates = self._run_steps(planned.planner, args, state, options, pure, context)
                if not pure:  # XLA may yet run out of memory, and the updates must not be kept then.
                    for array in (*results, *updates.values()):
                        if type(array) is not np.ndarray and not isinstance(array, Opaque):
                            array.block_until_ready()
                return results, updates
            except SizedByData as found:
                old = planned.planner
                if found.error and found.nodes <= old.pinned:
                    return self._run_padded(found.error, args, state, options, may_pad)
                if isinstance(found.error, UnsizedError):
                    old.caches.unsized.update(found.nodes)
                planned = self._planned(
                    Planner(self.source, old.pinned | found.nodes, old.regions, old.caches)
                )
                self._latest = self._latest if is_abstract else planned
            except DynamicShapeError as error:
                return self._run_padded(error, args, state, options, may_pad)
            except (jax.errors.JaxRuntimeError, MemoryError) as error:
                if not isinstance(error, MemoryError) and not any(x in str(error) for x in _OUT_OF_MEMORY):
                    raise
                raise LimitError(f"The device ran out of memory; try a smaller batch. {error}") from None

    def program(self, args: list[Any], state: State, options: Options) -> tuple[Program, list[Any]]:
        """The model as one static program, and that program's arguments. It `pads` only if it must."""
        try:
            if options.pads:
                with contextlib.suppress(DynamicShapeError):
                    return self.whole.programs.find(args, state, options._replace(pads=False))
            return self.whole.programs.find(args, state, options)
        except DynamicShapeError as error:
            raise self._advised(error, args, state) from None

    def _run_padded(
        self, error: DynamicShapeError, args: list[Any], state: State, options: Options, may_pad: bool
    ) -> Results:
        """Under a transformation no host step sees the data, so the call needs one static program."""
        if not may_pad:
            raise self._advised(error, args, state) from None
        try:
            program, leaves = self.whole.programs.find(args, state, options._replace(pads=True))
        except DynamicShapeError as error:
            raise self._advised(error, args, state) from None
        return program(leaves, pure=True)

    def _run_steps(
        self, planner: Planner, args: list[Any], state: State, options: Options, pure: bool, context: Any
    ) -> Results:
        with tracing(), contextlib.nullcontext() if pure else eval_context():
            ctx = context(self.source, state, options, planner.caches, planner.code_of)
            token = CURRENT.set(ctx)
            try:
                with xla_arithmetic():
                    results = ctx.call(self.main, args)
            finally:
                CURRENT.reset(token)
            updates = ctx.updates()
            if STATUS in updates:
                raise_on_failure(updates.pop(STATUS), ctx.failures)
            return finish(ctx, self.main, results, updates)

    def _advised(self, error: DynamicShapeError, args: list[Any], state: State) -> DynamicShapeError:
        return with_advice(error, self.source, self.main, self._facts, self._output_names, args, state)


_OUT_OF_MEMORY = "RESOURCE_EXHAUSTED", "Out of memory"
