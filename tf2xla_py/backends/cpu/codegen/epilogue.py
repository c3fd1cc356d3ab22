"""The only code that writes to a kernel's result."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from tf2xla_py.backends.cpu.codegen import expressions, machine, threads
from tf2xla_py.native.ir import Function, Type, Value
from tf2xla_py.native.jit import Code


class Epilogue(NamedTuple):
    """What is made of each sum. The expression takes the sum, and then the call's further operands."""

    expression: expressions.Expression = ()
    operands: tuple[str, ...] = ()
    """Whether each has a value for each "element" or "column", or is a "scalar"."""

    @property
    def is_short(self) -> bool:
        """Whether a copy for each register of a tile would compile quickly."""
        return len(self.expression) <= 4 and all(x.primitive in expressions.RULES for x in self.expression)


class Writer:
    """For the columns from `channel` on."""

    def __init__(self, spec: Epilogue, vector: Type, job: Value, channel: Value) -> None:
        first = threads.OPERANDS + job[threads.PLAN][threads.HEADER - 1]
        self._operands = [(job[first + place], kind) for place, kind in enumerate(spec.operands)]
        self._spec, self._vector = spec, vector
        self._result, self._start = job[threads.RESULT], channel * vector.itemsize

    def column(self, at: Value | int, mask: Value | None = None) -> Callable[[Value, Value], None]:
        """For the vector that is `at` bytes on. Gives a function of its sums and their row's offset."""
        f, vector = self._result.f, self._vector
        shared = [
            f.value(f.load(address, vector._replace(lanes=0)), vector)
            if kind == "scalar"
            else f.load(address + self._start + at, vector, mask)
            if kind == "column"
            else None
            for address, kind in self._operands
        ]

        def write(sums: Value, row: Value) -> None:
            operands = (
                x or f.load(start + row + at, vector, mask) for x, (start, _) in zip(shared, self._operands)
            )
            f.store(
                self._result + row + at, expressions.evaluate(self._spec.expression, sums, *operands), mask
            )

        return write


@functools.cache
def from_memory(spec: Epilogue, vector: Type) -> Code:
    """For a tile of any size, whose sums are in memory."""
    f = Function("epilogue", 8)
    job, sums, pitch, targets, shift, rows, channel, columns = f.args
    writer = Writer(spec, vector, job, channel)
    with f.loop(rows) as row:
        source, target = sums + row * pitch, targets[row] + shift
        f.by_vectors(
            columns, vector, lambda at, mask: writer.column(at, mask)(f.load(source + at, vector), target)
        )
    return machine.submit(f)
