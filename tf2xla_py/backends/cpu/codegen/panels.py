"""Copies one tap's panel of `w` to a task's scratch memory, as a sweep reads it."""

import functools

from tf2xla_py.backends.cpu.codegen import machine
from tf2xla_py.native.ir import Function, Type, Value
from tf2xla_py.native.jit import Code


@functools.cache
def copier(vector: Type, transposes: bool) -> Code:
    """One that `transposes` writes on to a whole vector's worth of rows."""
    f = Function("copy", 7)
    source, row_step, column_step, rows, columns, target, pitch = f.args
    if not transposes:
        with f.loop(rows) as row:
            start, line = source + row * row_step, target + row * pitch
            f.by_vectors(
                columns, vector, lambda at, mask: f.store(line + at, f.load(start + at, vector, mask))
            )
        return machine.submit(f)
    with f.loop(columns, vector.lanes) as column, f.loop(rows, vector.lanes) as row:
        start, mask = source + row * vector.itemsize, f.first_lanes(rows - row, vector)
        places = (f.least(column + index, columns - 1) for index in range(vector.lanes))
        block = [f.load(start + place * column_step, vector, mask) for place in places]
        line = target + row * pitch + column * vector.itemsize
        for values in _transposed(block):
            f.store(line, values)
            line += pitch
    return machine.submit(f)


def _transposed(rows: list[Value]) -> list[Value]:
    """Swaps the blocks off the diagonal, for blocks of each size."""
    lanes, rows = len(rows), list(rows)
    for size in (1 << bit for bit in range(lanes.bit_length() - 1)):
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        for top in (index for index in range(lanes) if not index & size):
            a, b = rows[top], rows[top + size]
            rows[top], rows[top + size] = a.shuffle(b, upper), a.shuffle(b, [lane + size for lane in upper])
    return rows
