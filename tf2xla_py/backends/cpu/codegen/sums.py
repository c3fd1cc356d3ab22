"""A kernel that sums an elementwise expression, which is never written out."""

import math
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.backends.cpu.codegen import expressions, machine, targets, threads
from tf2xla_py.native.ir import Function, Type, Value, Variable
from tf2xla_py.native.jit import Code

Sizes = tuple[int, int, int]
"""Slabs, rows and columns."""
_MIN_TASK, _MAX_ROWS = 1 << 14, 256
"""A task's elements, and the terms that it adds in a row."""


class Sum(NamedTuple):
    """Of each row or, for each block of rows, of each column."""

    expression: expressions.Expression
    sizes: Sizes
    operands: tuple[Sizes, ...]
    """With 1 where they are broadcast."""
    of_rows: bool
    vector: Type

    @property
    def block(self) -> int:
        """The rows of a task."""
        least = -(-_MIN_TASK // self.sizes[2])
        return least if self.of_rows else min(max(least, 64), _MAX_ROWS)

    @property
    def blocks(self) -> int:
        return -(-self.sizes[1] // self.block)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes[:2] if self.of_rows else (self.sizes[0], self.blocks, self.sizes[2])

    @property
    def spec(self) -> tuple[Any, ...]:
        return self.vector, self.expression, tuple(x[2] > 1 for x in self.operands), self.of_rows

    def code(self) -> list[Code]:
        return [machine.submit(task(*self.spec))]

    def plan(self) -> np.ndarray:
        """The sizes, and each operand's steps in bytes between slabs and between rows."""
        itemsize, (slabs, rows, columns) = self.vector.itemsize, self.sizes
        steps = [itemsize * n for a, b, c in self.operands for n in (b * c * (a > 1), c * (b > 1))]
        header = threads.header(slabs * self.blocks, 1, math.prod(self.shape) * itemsize)
        return np.array([*header, rows, columns, self.block, self.blocks, *steps], np.int64)

    def __repr__(self) -> str:
        return f"of {'rows' if self.of_rows else 'columns'}"


def task(
    vector: Type, expression: expressions.Expression, are_wide: tuple[bool, ...], of_rows: bool
) -> Function:
    """An operand that is not wide has one element in a row."""
    f = Function("task", 3)
    job, index, _ = f.args
    plan, zero = job[threads.PLAN] + 8 * threads.HEADER, f.value(0.0, vector)
    rows, columns, block, blocks = (plan[word] for word in range(4))
    slab, first = index // blocks, index % blocks * block
    starts = [job[threads.OPERANDS + i] + slab * plan[4 + 2 * i] for i in range(len(are_wide))]
    steps, result = [plan[5 + 2 * i] for i in range(len(are_wide))], job[threads.RESULT]
    sums = result + index * columns * vector.itemsize
    if not of_rows:
        f.by_vectors(columns, vector, lambda at, mask: f.store(sums + at, zero, mask))
    with f.loop(f.least(block, rows - first)) as place:
        row, total = first + place, Variable(f, zero)
        sources = [start + row * step for start, step in zip(starts, steps)]

        def add(at: Value, mask: Value | None) -> None:
            operands = [
                f.load(x + at, vector, mask)
                if is_wide
                else f.value(f.load(x, vector._replace(lanes=0)), vector)
                for x, is_wide in zip(sources, are_wide)
            ]
            term = expressions.evaluate(expression, *operands)
            if of_rows:
                total.set(total.get() + (f.select(mask, term, zero) if mask else term))
            else:
                f.store(sums + at, f.load(sums + at, vector, mask) + term, mask)

        f.by_vectors(columns, vector, add)
        if of_rows:
            f.store(result + (slab * rows + row) * vector.itemsize, total.get().total())
    return f


sum_p = targets.primitive("cpu_sum")
