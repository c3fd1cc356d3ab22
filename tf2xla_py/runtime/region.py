"""A function that runs as one XLA program."""

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError
from tf2xla_py.graph import Function, Node
from tf2xla_py.registry import Value
from tf2xla_py.runtime import mesh
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.program import Inputs, Options, Program, Results
from tf2xla_py.runtime.programs import CAPACITY, Programs
from tf2xla_py.runtime.varying import VaryingSizes
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import RNG, Kind, State, Variable, opened_by, reachable
from tf2xla_py.translator.values import CONCRETE, concrete, is_traced

PATIENCE = 3
"""How many programs may differ only in the values that they are specialized to."""
_WORTH_A_RETRY = InvalidArgumentError, FloatingPointError, jax.errors.JaxRuntimeError, MemoryError
"""An exact program words a failure with real sizes, has no padding to hold a NaN, and needs less memory."""


class SizedByData(Exception):
    """Real shapes have shown that these nodes need a step of their own."""

    def __init__(self, nodes: set[Node], error: DynamicShapeError | None = None) -> None:
        self.nodes, self.error = nodes, error


class Region:
    """A `whole` region is all of a model."""

    def __init__(self, source: Source, function: Function, whole: bool) -> None:
        self.function, self.programs = function, Programs(source, function, whole)
        self.expected: set[Node] = set()
        """The nodes that the plan knows to be sized by data."""
        functions = source.library.closure(function)
        nodes = [node for inner in functions for node in inner.nodes.values()]
        self._keys = opened_by(functions)
        if not all(source.library.is_repeatable(node) or node.functions() for node in nodes):
            self._keys.append(RNG)
        self.varying = VaryingSizes(self.programs.trace, whole)
        self._has_mesh = source.mesh is not None
        self._baked: tuple[int, ...] = ()
        """The positions of the arguments that some program is specialized to."""
        self._ready: Cache[tuple[Any, Callable[[Sequence[Any]], Results]]] = Cache(CAPACITY)
        """By the arguments' types, a call that looks at nothing else, and the state that it was made for."""

    def run_whole(self, args: list[Value], state: State, options: Options, pure: bool) -> Results:
        """Only a `pure` call may hold tracers. The caller never changes a `state` in place."""
        if pure:
            program, leaves = self.find(args, state, options, patient=True)
            return program(leaves, pure)
        types = options, *[(x.shape, x.dtype) for x in args]
        ready = self._ready.get(self._key(types, args))
        if ready and ready[0] is state and not mesh.is_in_use(args):
            return ready[1](args)
        inputs = Inputs.of(args, state, options)
        if not isinstance(found := self._exact_or_results(inputs, pure), Program):
            return found
        program, leaves = found, inputs.leaves
        call = self._remember(program, leaves, types, args, state, is_stale=bool(ready))
        return call(args) if call else program(leaves, pure)

    def run_part(self, args: list[Value], state: State, options: Options) -> Results:
        state = self.state_for(args, state)
        types, values = (options, *map(_type_of, args)), list(state.values())
        ready = None not in types and self._ready.get(self._key(types, args))
        if ready and len(values) == len(ready[0]) and all(map(operator.is_, values, ready[0])):
            return ready[1](args)
        inputs = Inputs.of(args, state, options)
        leaves, pure = inputs.leaves, any(map(is_traced, inputs.leaves))
        if not isinstance(program := self._exact_or_results(inputs, pure), Program):
            return program
        if pure or None in types:
            return program(leaves, pure)
        call = self._remember(program, leaves, types, args, values, is_stale=bool(ready))
        return call(args) if call else program(leaves, pure)

    def _exact_or_results(self, inputs: Inputs, pure: bool) -> Program | Results:
        """The exact program, or the results of one that serves many sizes."""
        if program := self.programs.get(inputs):
            return program
        # Under the caller's `jit`, each shape is compiled anyway.
        is_abstract = pure and any(is_traced(x) and concrete(x) is None for x in inputs.leaves)
        if is_abstract or self._has_mesh or mesh.is_in_use(inputs.leaves):
            return self.add(inputs)
        if call := self.varying.find(inputs):
            with contextlib.suppress(*_WORTH_A_RETRY):
                return call(inputs.leaves, pure)
        self.varying.note(program := self.add(inputs), inputs)
        return program

    def _key(self, types: Hashable, args: Sequence[Value]) -> Hashable:
        baked = self._baked
        return types, baked, *[np.asarray(args[position]).tobytes() for position in baked]

    def state_for(self, args: Sequence[Value], state: State) -> State:
        """What the region can reach. Other temporaries keep their names, so that a new one gets another."""
        reached = reachable(state, args, self._keys)
        if RNG not in self._keys:
            return reached
        return {key: None for key in state if key.kind is Kind.TEMPORARY} | reached

    def find(
        self, args: list[Value], state: State, options: Options, patient: bool = False
    ) -> tuple[Program, Any]:
        inputs = Inputs.of(args, state, options)
        return self.programs.get(inputs) or self.add(inputs, patient), inputs.leaves

    def add(self, inputs: Inputs, patient: bool = False) -> Program:
        def before_trace(specialized: list[set[Node]]) -> None:
            if not patient and len(specialized) >= PATIENCE and (nodes := specialized[-1] - self.expected):
                raise SizedByData(nodes)

        with self.naming_nodes():
            return self.programs.add(inputs, before_trace)

    @contextlib.contextmanager
    def naming_nodes(self) -> Iterator[None]:
        """Tells the runner which node of a trace turned out to be sized by data."""
        try:
            yield
        except DynamicShapeError as error:
            if error.outermost is None:
                raise
            raise SizedByData({error.outermost}, error) from None

    def _remember(
        self,
        program: Program,
        leaves: list[Any],
        types: Hashable,
        args: list[Value],
        state: Any,
        is_stale: bool,
    ) -> Callable[..., Results] | None:
        """Makes the quick call for such arguments, if the program has one."""
        if call := program.for_any_args(leaves):
            if is_stale:  # The other calls hold on to old weights.
                self._ready.clear()
            baked = {id(leaves[index]) for index in program.needed}
            self._baked = tuple(sorted({*self._baked, *(i for i, x in enumerate(args) if id(x) in baked)}))
            self._ready.put(self._key(types, args), (state, call))
        return call


def _type_of(value: Value) -> Hashable:
    """None for what takes more than a glance."""
    if type(value) in CONCRETE:
        return value.shape, value.dtype
    return value if isinstance(value, Variable) else None
