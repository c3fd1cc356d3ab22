"""The one loop nest that all kernels run.

    y[batch, rows, column] += x[batch, rows, taps, run] * w[batch, taps, run, column]

That is a dense nest. In a channelwise one, `x` has the columns too and there is no run. Columns are adjacent
in memory, and every other axis has a step of its own in each array.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    """Its steps count elements, but rows in `w`. A kernel is given them in bytes."""

    size: Any = 1
    x: Any = 0
    w: Any = 0
    y: Any = 0

    def moved(self, along: "Axis", index: Any) -> "Axis":
        """Offsets, after so many steps along an axis."""
        return Axis(1, self.x + index * along.x, self.w + index * along.w, self.y + index * along.y)


class Bound(NamedTuple):
    """Where `start + row * row_step + tap * tap_step` is not an index of `size`, `x` is padding."""

    size: Any = 1
    start: Any = 0
    row_step: Any = 0
    tap_step: Any = 0


class Nest(NamedTuple):
    rows: Sequence[Axis]
    taps: Sequence[Axis] = ()
    run: Axis = Axis()
    bounds: Sequence[Bound] = ()
    """For the last axes of `rows` and `taps`."""
    batch: Sequence[Axis] = (Axis(), Axis())
    """The first and third axes of `w`, which is [outer, rows, groups, columns]."""
    start: Axis = Axis()
    """The offsets of the first elements."""
    source: Any = 0
    """Which operand is `x`."""
    columns: tuple[Any, Any] = 0, 0
    """The first of the kernel's columns that it has, and how many. With none, it has all."""

    @property
    def terms(self) -> int:
        """For each column."""
        return count([*self.batch, *self.rows, *self.taps, self.run])

    def cropped(self, place: int, kept: range) -> "Nest":
        """With only these indices of one axis of `rows`."""
        rows, bounds, axis = list(self.rows), list(self.bounds), self.rows[place]
        rows[place] = axis._replace(size=len(kept))
        if (at := place - len(rows) + len(bounds)) >= 0:
            bounds[at] = bounds[at]._replace(start=bounds[at].start + kept.start * bounds[at].row_step)
        return self._replace(rows=tuple(rows), bounds=tuple(bounds), start=self.start.moved(axis, kept.start))


class View(NamedTuple):
    """Where the elements of `w` lie, if it is a transposed or reversed array that is never written out."""

    axes: tuple[tuple[int, int], ...] = ()
    """Their sizes and steps, from the last."""
    start: int = 0

    def step(self, index: int) -> int:
        """From the first element to the one at this index of the flattened array."""
        total = 0
        for size, step in self.axes:
            index, digit = divmod(index, size)
            total += digit * step
        return total + index


def count(axes: Sequence[Axis]) -> Any:
    return math.prod(axis.size for axis in axes)


def steps(shape: Sequence[int], last: int = 1) -> list[int]:
    """Those of a contiguous array, given that of its last axis."""
    return [last * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """As few axes as will visit the same elements."""
    found: list[Axis] = []
    for axis in (axis for axis in axes if axis.size != 1):
        if found and found[-1][1:] == tuple(step * axis.size for step in axis[1:]):
            axis = axis._replace(size=found.pop().size * axis.size)
        found.append(axis)
    return tuple(found)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
