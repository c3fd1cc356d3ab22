"""Runs a model's function: as one program if it can be, else by a walk."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from tf2xla_py.errors import DynamicShapeError, LimitError
from tf2xla_py.graph import Function
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.runtime import mesh
from tf2xla_py.runtime.program import Options, Program, Programs, Results, State, finish
from tf2xla_py.runtime.status import raise_on_failure
from tf2xla_py.runtime.walk import Atlas, Walker, traceable
from tf2xla_py.translator.context import STATUS, Source


class _Latest(NamedTuple):
    """The last call. The next is mostly like it, and then need not look at each variable."""

    types: list[Any]
    state: State
    options: Options
    call: Callable[[Sequence[Any]], Results]

    def fits(self, args: list[Any], state: State, options: Options) -> bool:
        is_alike = state is self.state and options == self.options and _types(args) == self.types
        return is_alike and not mesh.is_in_use(args)


def _types(args: list[Any]) -> list[Any]:
    return [(x.shape, x.dtype) for x in args]


class Runner:
    def __init__(
        self, source: Source, main: Function, output_names: Sequence[str], patience: int | None = 3
    ) -> None:
        """After `patience` programs that differ only in baked-in values, a walk spares the static part."""
        self.source, self.main = source, main
        self._output_names = output_names
        self._veto = None if patience is None else patience.__le__
        self._programs = Programs(source, main, whole=True)
        self._atlas = Atlas()
        self._is_dynamic = False
        self._latest: _Latest | None = None

    def __call__(self, args: list[Any], state: State, options: Options, pure: bool) -> Results:
        """Only a `pure` call may hold tracers. The caller never changes a `state` in place."""
        try:
            if not pure and (latest := self._latest) and latest.fits(args, state, options):
                results, updates = latest.call(args)
            else:
                results, updates = self._run(args, state, options, pure)
            if not pure:  # XLA may yet run out of memory, and the updates must not be kept then.
                for array in (*results, *updates.values()):
                    array.block_until_ready()
            return results, updates
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
                raise
            raise LimitError(f"The device ran out of memory; try a smaller batch. {error}") from None

    def program(self, args: list[Any], state: State, options: Options) -> tuple[Program, list[Any]]:
        """The model as one static program, and that program's arguments."""
        try:
            program, leaves = self._programs.find(args, state, options)
        except DynamicShapeError as error:
            raise self._with_advice(error, args, state) from None
        assert program
        return program, leaves

    def _run(self, args: list[Any], state: State, options: Options, pure: bool) -> Results:
        program = None
        if pure or not self._is_dynamic:
            try:
                program, leaves = self._programs.find(args, state, options, None if pure else self._veto)
            except DynamicShapeError:
                self._is_dynamic |= not pure
        if program is None:
            return self._walk(args, state, options, pure)
        if not pure and (call := program.for_any_args(leaves)):
            self._latest = _Latest(_types(args), state, options, call)
            return call(args)
        return program(leaves, pure)

    def _walk(self, args: list[Any], state: State, options: Options, pure: bool) -> Results:
        with tracing(), contextlib.nullcontext() if pure else jax.core.eval_context():
            walker = Walker(self.source, state, options, self._atlas, pure)
            try:
                results = walker.call(self.main, args, static_first=True)
            except DynamicShapeError as error:
                raise self._with_advice(error, args, state) from None
            updates = walker.updates()
            if STATUS in updates:
                raise_on_failure(updates.pop(STATUS), walker.failures)
            return finish(walker, self.main, results, updates)

    def _with_advice(self, error: DynamicShapeError, args: list[Any], state: State) -> DynamicShapeError:
        nodes = list(self.main.nodes.values())
        taken, _ = traceable(self.source, nodes, dict(zip(self.main.params, args)), state, specialize=True)
        from_inputs = {tensor.node for tensor in self.main.params}
        for name, node in taken.items():
            if any(tensor.node in from_inputs for tensor in node.inputs):
                from_inputs.add(name)
        whole = [name for name, tensor in zip(self._output_names, self.main.results) if tensor.node in taken]
        edge = [t for node in nodes if node.name not in taken for t in node.inputs if t.node in taken]
        working = list(dict.fromkeys([*whole, *(str(t) for t in edge if t.node in from_inputs)]))
        advice = f" These outputs are static: {working[:12]}." if working else ""
        advised = DynamicShapeError(
            f"{error}. So the graph is not one static program, as hlo, export and jax.jit need; "
            f"model(...) runs it.{advice}"
        )
        advised.node = error.node
        return advised
