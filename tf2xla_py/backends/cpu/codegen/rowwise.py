"""A kernel that takes an elementwise expression row by row, and writes it out or reduces it."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.backends.cpu.codegen import expressions, machine, targets, threads
from tf2xla_py.backends.cpu.codegen.nest import ceil_div
from tf2xla_py.native.ir import Function, Type, Value, Variable
from tf2xla_py.native.jit import Code

Sizes = tuple[int, int, int]
"""Slabs, rows and columns."""
_MIN_TASK, _MAX_ROWS = 1 << 14, 256
"""A task's elements, and the terms that it adds in a row."""


class Result(enum.Enum):
    ELEMENTS = enum.auto()
    ROW_SUMS = enum.auto()
    ROW_MAXIMA = enum.auto()
    COLUMN_SUMS = enum.auto()
    """For each block of rows."""


class Rowwise(NamedTuple):
    expression: expressions.Expression
    sizes: Sizes
    operands: tuple[Sizes, ...]
    """With 1 where they are broadcast."""
    result: Result
    vector: Type

    @property
    def block(self) -> int:
        """The rows of a task."""
        least = ceil_div(_MIN_TASK, self.sizes[2])
        return min(max(least, 64), _MAX_ROWS) if self.result is Result.COLUMN_SUMS else least

    @property
    def blocks(self) -> int:
        return ceil_div(self.sizes[1], self.block)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.result is Result.COLUMN_SUMS:
            return self.sizes[0], self.blocks, self.sizes[2]
        return self.sizes if self.result is Result.ELEMENTS else self.sizes[:2]

    @property
    def spec(self) -> tuple[Any, ...]:
        return self.vector, self.expression, tuple(x[2] > 1 for x in self.operands), self.result

    def code(self) -> list[Code]:
        return [_task(*self.spec)]

    def plan(self) -> np.ndarray:
        """The sizes, and each operand's steps in bytes between slabs and between rows."""
        itemsize, (slabs, rows, columns) = self.vector.itemsize, self.sizes
        steps = [itemsize * n for a, b, c in self.operands for n in (b * c * (a > 1), c * (b > 1))]
        header = threads.header(slabs * self.blocks, 1, math.prod(self.shape) * itemsize)
        return np.array([*header, rows, columns, self.block, self.blocks, *steps], np.int64)

    def __repr__(self) -> str:
        return self.result.name.lower()


@functools.cache
def _task(
    vector: Type, expression: expressions.Expression, are_wide: tuple[bool, ...], result: Result
) -> Code:
    """An operand that is not wide has one element in a row."""
    f = Function("task", 3)
    job, index, _ = f.args
    plan, y, itemsize = job[threads.PLAN] + 8 * threads.HEADER, job[threads.RESULT], vector.itemsize
    rows, columns, block, blocks = (plan[word] for word in range(4))
    slab, first = index // blocks, index % blocks * block
    starts = [job[threads.OPERANDS + i] + slab * plan[4 + 2 * i] for i in range(len(are_wide))]
    steps, sums = [plan[5 + 2 * i] for i in range(len(are_wide))], y + index * columns * itemsize
    if result is Result.COLUMN_SUMS:
        f.by_vectors(columns, vector, lambda at, mask: f.store(sums + at, f.value(0.0, vector), mask))
    with f.loop(f.least(block, rows - first)) as place:
        row, target = first + place, slab * rows + first + place
        sources = [start + row * step for start, step in zip(starts, steps)]
        sources = [
            x if is_wide else f.value(f.load(x, vector._replace(lanes=0)), vector)
            for x, is_wide in zip(sources, are_wide)
        ]

        def term(at: Value, mask: Value | None) -> Value:
            operands = [
                f.load(x + at, vector, mask) if is_wide else x for x, is_wide in zip(sources, are_wide)
            ]
            return expressions.evaluate(expression, *operands)

        def add(at: Value, mask: Value | None) -> None:
            f.store(sums + at, f.load(sums + at, vector, mask) + term(at, mask), mask)

        if result is Result.COLUMN_SUMS:
            f.by_vectors(columns, vector, add)
        elif result is Result.ELEMENTS:
            line = y + target * columns * itemsize
            f.by_vectors(columns, vector, lambda at, mask: f.store(line + at, term(at, mask), mask))
        else:
            f.store(y + target * itemsize, _reduce(term, columns, vector, result))
    return machine.submit(f)


def _reduce(
    term: Callable[[Value, Value | None], Value], columns: Value, vector: Type, result: Result
) -> Value:
    name, neutral = ("add", 0.0) if result is Result.ROW_SUMS else ("max", -math.inf)
    f, combine = columns.f, expressions.RULES[name]
    total = Variable(f, start := f.value(neutral, vector))

    def take(at: Value, mask: Value | None) -> None:
        total.set(combine(total.get(), f.select(mask, term(at, mask), start) if mask else term(at, mask)))

    f.by_vectors(columns, vector, take)
    return total.get().total() if result is Result.ROW_SUMS else total.get().maximum()


rowwise_p = targets.primitive("cpu_rowwise")
