"""The cache of a function's programs."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.graph import Function, Node
from tf2xla_py.registry import Value
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.program import Inputs, Options, Program
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import State
from tf2xla_py.translator.values import concrete

CAPACITY = 256
"""How many programs a region keeps."""


@dataclasses.dataclass(eq=False)
class _Family:
    """The programs for one set of input types. They differ in the values that are baked in."""

    needed: tuple[int, ...] = ()
    specialized: list[set[Node]] = dataclasses.field(default_factory=list)
    """For each of the latest programs, the nodes that asked for those values."""
    lock: Any = dataclasses.field(default_factory=threading.RLock)

    def key(self, leaves: Sequence[Any]) -> Hashable:
        values = [concrete(leaves[index]) for index in self.needed]
        return self, self.needed, *[None if value is None else value.tobytes() for value in values]


class Programs:
    """A function's programs, by input types and baked-in values."""

    def __init__(self, source: Source, function: Function, whole: bool) -> None:
        self.trace: Callable[[Inputs], Program] = functools.partial(Program, source, function, whole=whole)
        self._families: Cache[_Family] = Cache(CAPACITY)
        self._programs: Cache[Program] = Cache(CAPACITY)

    def get(self, inputs: Inputs) -> Program | None:
        family = self._families.get(inputs.types)
        return self._programs.get(family.key(inputs.leaves)) if family else None

    def add(
        self, inputs: Inputs, before_trace: Callable[[list[set[Node]]], None] = lambda _: None
    ) -> Program:
        """Traces the program, unless it is there. `before_trace` gets `_Family.specialized`."""
        family = self._families.put(inputs.types, _Family())
        with family.lock:
            if program := self._programs.get(family.key(inputs.leaves)):
                return program
            before_trace(family.specialized)
            try:
                program = self.trace(inputs)
            except InvalidArgumentError:
                if inputs.options.checks or not inputs.options.bakes_flags:
                    raise
                # A check that a flag fails can be dropped only while the flag is data.
                program = self.trace(inputs._replace(options=inputs.options._replace(bakes_flags=False)))
            family.needed = tuple(sorted({*family.needed, *program.needed}))
            family.specialized = [*family.specialized[-7:], program.specialized]
            return self._programs.put(family.key(inputs.leaves), program)

    def find(self, args: Sequence[Value], state: State, options: Options) -> tuple[Program, list[Any]]:
        """The program for these inputs, and its leaves."""
        inputs = Inputs.of(args, state, options)
        return self.get(inputs) or self.add(inputs), inputs.leaves
