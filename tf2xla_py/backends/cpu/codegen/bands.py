"""A nest cropped to a band of its result, and the part of `x` that the band reads. Offsets count elements."""

import math
from collections.abc import Iterable, Sequence

from tf2xla_py.backends.cpu.codegen.call import Kernel
from tf2xla_py.backends.cpu.codegen.nest import Axis, Nest


def slabs(kernel: Kernel, x_sizes: Sequence[int]) -> int:
    """Into how many independent slabs its first axis cuts both `x` and the result, as a batch does."""
    y_size, counts = math.prod(kernel.shape), []
    for nest in kernel.nests:
        first = (*nest.rows, Axis())[0]
        is_outer = first.size * first.x == x_sizes[nest.source] and first.size * first.y == y_size
        if len(nest.rows) == len(nest.bounds) or not is_outer:
            return 1
        one = nest.cropped(0, range(1))
        if reads(kernel, one).stop > first.x or writes(kernel, one).stop > first.y:
            return 1
        counts.append(first.size)
    return math.gcd(*counts)


def first_slab(kernel: Kernel, count: int) -> Kernel:
    if count == 1:
        return kernel
    nests = (nest.cropped(0, range(nest.rows[0].size // count)) for nest in kernel.nests)
    return kernel._replace(nests=tuple(nests), shape=(math.prod(kernel.shape) // count,))


def band(kernel: Kernel, wanted: range, is_exclusive: bool) -> Kernel:
    """The rows that write to these offsets. Those that `is_exclusive` keeps belong to no adjacent band."""
    nests = []
    for nest in kernel.nests:
        place = next((place for place, axis in enumerate(nest.rows) if axis.size > 1), None)
        size, step = (1, math.prod(kernel.shape)) if place is None else nest.rows[place][::3]
        row = writes(kernel, nest if place is None else nest.cropped(place, range(1)))
        first = wanted.start - (row.start if is_exclusive else row.stop - 1)
        kept = range(max(-(-first // step), 0), min(-((row.start - wanted.stop) // step), size))
        if kept:
            nests.append(nest if place is None else nest.cropped(place, kept))
    return kernel._replace(nests=tuple(nests))


def writes(kernel: Kernel, nest: Nest) -> range:
    last = sum((axis.size - 1) * axis.y for axis in (*nest.batch, *nest.rows))
    return range(nest.start.y, nest.start.y + last + (nest.columns[1] or kernel.columns))


def reads(kernel: Kernel, nest: Nest) -> range:
    """Without the padding."""
    axes: Sequence[Axis] = [*nest.batch, *nest.rows, *nest.taps, nest.run]
    if not all(axis.size for axis in axes):
        return range(0)
    start = nest.start.x
    columns = 1 if kernel.tile.is_dense else nest.columns[1] or kernel.columns
    stop = start + sum((axis.size - 1) * axis.x for axis in axes) + columns
    for bound, rows, taps in zip(nest.bounds[::-1], nest.rows[::-1], nest.taps[::-1]):
        last = bound.start + (rows.size - 1) * bound.row_step + (taps.size - 1) * bound.tap_step
        if last < 0 or bound.start >= bound.size:
            return range(0)
        start += max(-bound.start, 0) * (pitch := rows.x // bound.row_step)
        stop -= max(last + 1 - bound.size, 0) * pitch
    return range(start, stop)


def hull(spans: Iterable[range]) -> range:
    found = list(filter(None, spans))
    return range(min((x.start for x in found), default=0), max((x.stop for x in found), default=0))
