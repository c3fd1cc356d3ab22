"""The one loop nest that all kernels run, and how it is cut into tiles, blocks and tasks.

    y[batch, rows, column] += x[batch, rows, taps, run] * w[batch, taps, run, column]

That is a dense nest. In a channelwise one, `x` has the columns too and there is no run. Columns are adjacent
in memory, and every other axis has a step of its own in each array.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from tf2xla_py import cores
from tf2xla_py.native.ir import Type

SUMS = FILTER = 1 << 16
"""The bytes of a task's scratch memory for its sums, and for a panel of `w`."""
_SPARE = 16 * 8 * 64
"""The bytes after a panel that its copy may write to."""
TABLE, MAX_ROWS, MAX_TAPS, MARGIN = 1 << 12, 192, 128, 16
"""The most addresses in a task's table, its most rows and taps, and the spare places after each tap."""
BLANK = 1 << 13
"""The most bytes that are read from one address in the table, which may be that of the padding."""
_MIN_TASK = 1 << 14
"""In vector instructions. That is a few µs, beside which handing out a task costs little."""
_LARGE = 1 << 21
"""The multiply-adds from which a layer may have tiles of its own."""
_FEW_PIXELS = 100
"""So small an image comes from a layer whose threads shared out its columns."""


class Scratch(NamedTuple):
    """The bytes of a task's arrays. They are on its thread's stack, whose pages are then probed only once."""

    table: Any = 8 * TABLE
    filters: Any = 8 * MAX_TAPS
    targets: Any = 8 * MAX_ROWS
    copies: Any = 8 * MAX_TAPS
    blank: Any = BLANK
    sums: Any = SUMS
    copy: Any = FILTER + _SPARE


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


class Tile(NamedTuple):
    """The sums that stay in registers."""

    rows: int
    vectors: int
    vector: Type
    is_dense: bool
    is_narrow: bool = False
    """With too few columns to fill a vector, each has one of its own, which lies along the run."""
    last: int = 0
    """The vectors of a dense nest's last panel, if that has a narrower tile of its own."""
    window: tuple[int, ...] = ()
    """If its rows slide along a line of pixels: the taps on that line, and the steps of a row and a tap."""

    @property
    def width(self) -> int:
        return self.vectors * (1 if self.is_narrow else self.vector.lanes)


class Cut(NamedTuple):
    """A task's index gives its block of an axis: `index // period % number`."""

    size: Any
    period: Any
    number: Any


class Part(NamedTuple):
    """A nest as a kernel reads it."""

    nest: Nest
    columns: Any
    width: Any
    panel_step: Any
    """A panel of `w` is what one sweep reads. These are its columns, and the step to the next."""
    column_step: Any
    copy_from: Any
    """The first column whose panel is copied to the stack before it is read."""
    across: Axis
    """From one task's columns to those of the next."""
    row_cut: Cut
    column_cut: Cut
    block_taps: Any
    block_run: Any
    pace: Any
    """How many bytes of the next panel are fetched for each row of this one that a tile reads."""
    line: Axis = Axis()
    line_bound: Bound = Bound()
    """For a tile with a window, the last axis of the rows and taps, which the nest then lacks."""
    residual: Any = 0
    """Which operand is read along with the result, if any."""
    padding: Any = 0
    """A word's worth of the elements that `x` is padded with."""

    @property
    def tasks(self) -> Any:
        return count(self.nest.batch) * self.row_cut.number * self.column_cut.number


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


def choose_tile(nests: Sequence[Nest], columns: int, vector: Type, registers: int, is_dense: bool) -> Tile:
    """The one that takes the fewest cycles. A core needs eight sums to be busy, and `w` comes from afar."""
    nest, vectors = nests[0], _ceil(columns, vector.lanes)
    is_long = nest.run.x == 1 and nest.run.size >= (16 if columns <= 4 else 96)
    if is_dense and columns <= vector.lanes // 2 and is_long:
        return Tile(min((registers - columns - 1) // columns, 6), columns, vector, is_dense, is_narrow=True)
    window = () if is_dense else _window(nests)
    is_large = is_dense and nest.terms * columns >= _LARGE

    def cycles(height: int, width: int) -> float:
        if window:
            return height * width * (window[0] + 1) + 2 * (height * window[1] + window[0])
        loads = height + width + (0 if is_dense else height * width)
        return max(height * width, loads, 8) + width / 2 + 1

    def cost(tile: Tile) -> float:
        across = _ceil(vectors - tile.last, tile.vectors) * cycles(tile.rows, tile.vectors)
        rows = nest.rows[-1].size if window else count(nest.rows)
        return _ceil(rows, tile.rows) * (across + (cycles(tile.rows, tile.last) if tile.last else 0))

    if window:
        shapes = [
            (h, w)
            for h, w in [(7, 3), (7, 2), (4, 4), (4, 2), (14, 1), (7, 1)]
            if (h + window[0]) * w < registers
        ]
    elif not is_dense:
        shapes = [(4, 3), (4, 2), (3, 3), (8, 1), (1, 8)]
    elif registers < 32:
        shapes = [(6, 2), (4, 3), (8, 1), (2, 4), (1, 8), *[(5, 2)] * is_large]
    else:
        shapes = [(6, 4), (8, 3), (8, 2), (8, 1), (4, 4), (2, 4), (1, 8), *[(5, 4)] * is_large]
    tiles = [Tile(*shape, vector, is_dense, window=window) for shape in shapes]
    tiles += [x._replace(last=vectors % x.vectors) for x in tiles if is_large and vectors > x.vectors]
    best = min(map(cost, tiles))  # Each shape costs a compile, so a near miss will do.
    return next(tile for tile in tiles if cost(tile) <= 1.03 * best)


def _window(nests: Sequence[Nest]) -> tuple[int, ...]:
    """Only where neighbouring outputs share pixels, and there are lines enough for all threads."""
    if not all(nest.bounds and nest.rows[-1].size >= 4 and count(nest.rows[:-1]) >= 4 for nest in nests):
        return ()
    (taps, *steps), *others = {(nest.taps[-1].size, *nest.bounds[-1][2:]) for nest in nests}
    is_shared = steps[1] == 1 and steps[0] < taps <= 7
    return (taps, *steps) if is_shared and not others and count(nests[0].taps) <= MAX_TAPS else ()


def cut(
    nests: Sequence[Nest], columns: int, w: Sequence[int], view: View, tile: Tile, is_shared: bool
) -> list[Part]:
    """`w` is that array's shape. Once packed it is [outer, groups, panels, rows, a tile's width]."""
    threads = cores.count() / len(nests) if is_shared else 0
    return [
        _part(nest, nest.columns[1] or columns, w, view, tile, threads / count(nest.batch)) for nest in nests
    ]


def _part(nest: Nest, columns: int, w: Sequence[int], view: View, tile: Tile, threads: float) -> Part:
    itemsize, is_packed = tile.vector.itemsize, len(w) == 5
    line, bound = Axis(), Bound()
    if tile.window:
        (*outer, pixels), (*lines, along), (*bounds, bound) = nest.rows, nest.taps, nest.bounds
        nest = nest._replace(rows=outer, taps=lines, bounds=bounds)
        line = Axis(pixels.size, along.x, along.w, pixels.y)
        # Past the last pixel that is needed, a band of `x` may end.
        bound = bound._replace(
            size=max(min(bound.size, bound.start + (pixels.size - 1) * bound.row_step + along.size), 0)
        )
    rows, taps, run = count(nest.rows), max(count(nest.taps), 1), nest.run.size
    most = min(FILTER // (tile.width * itemsize), 512 if nest.run.x == 1 else 256)
    block_run = _evenly(run, most)
    block_taps = _evenly(taps, min(most // block_run, MAX_TAPS) if tile.is_dense else MAX_TAPS)
    # Threads share out the weights if those outweigh the image, and else keep to their part of it.
    is_small = rows * line.size <= _FEW_PIXELS
    by_columns = (
        columns * taps * run > rows * (run + columns) if tile.is_dense else bool(tile.window) and is_small
    )
    max_rows = min(TABLE // block_taps - MARGIN, MAX_ROWS)
    if tile.window:
        height, width = _block_of_lines(nest, line.size, columns, tile, max_rows, threads, by_columns)
    else:
        height, width = _block(nest, columns, tile, max_rows, threads, by_columns)
    down, across = _ceil(rows, height), _ceil(columns, width)
    cuts = Cut(height, 1 if by_columns else across, down), Cut(width, down if by_columns else 1, across)

    if is_packed:
        pitch, panel, group = steps(w)[3], steps(w)[2], steps(w)[1]
        copy_from, pace = columns, _ceil(pitch * itemsize * tile.rows, height)
    else:
        pitch, panel, group = steps(w)[1], tile.width * view.step(1), steps(w)[2]
        is_reread = height > 2 * tile.rows and view.step(pitch) > 2 * tile.width
        copy_from, pace = 0 if is_reread or view.step(1) != 1 else columns - columns % tile.width, 0

    if not tile.is_dense or tile.is_narrow:
        copy_from = columns

    def in_bytes(axis: Axis, w: int | None = None) -> Axis:
        w = view.step(axis.w * pitch) if w is None else w
        return Axis(axis.size, *(itemsize * x for x in (axis.x, w, axis.y)))

    def four(axes: Sequence[Axis]) -> list[Axis]:
        return [Axis()] * (4 - len(axes)) + list(map(in_bytes, axes))

    bounds = [Bound()] * (3 - len(nest.bounds)) + list(nest.bounds)
    batch = list(map(in_bytes, nest.batch, map(view.step, [steps(w)[0], group])))
    axes = four(nest.rows), four(nest.taps), in_bytes(nest.run)
    start = in_bytes(nest.start, view.start + view.step(nest.start.w * pitch))
    nest = Nest(*axes, bounds, batch, start, nest.source, nest.columns)
    sideways = in_bytes(Axis(x=0 if tile.is_dense else width, y=width), width // tile.width * panel)
    panels = tile.width if tile.is_dense else width, panel * itemsize, view.step(1) * itemsize, copy_from
    return Part(nest, columns, *panels, sideways, *cuts, block_taps, block_run, pace, in_bytes(line), bound)


def _block_of_lines(
    nest: Nest, pixels: int, columns: int, tile: Tile, max_rows: int, threads: float, by_columns: bool
) -> tuple[int, int]:
    lines, panels = count(nest.rows), _ceil(columns, tile.width)
    work = pixels * tile.vectors * (count(nest.taps) * tile.window[0] + 4)
    area = max(int(lines * panels / (16 * threads or 1)), _MIN_TASK // work, 1)
    wanted = min(area // lines, _ceil(panels, math.ceil(threads) or 1)) if by_columns else area
    across = _evenly(panels, min(max(wanted, 1), BLANK // (tile.vectors * tile.vector.size)))
    return _evenly(lines, min(lines if by_columns else area // across, max_rows)), across * tile.width


def _block(
    nest: Nest, columns: int, tile: Tile, max_rows: int, threads: float, by_columns: bool
) -> tuple[int, int]:
    """The rows and columns of a task: large for the caches, but small enough to keep all threads busy."""
    tiles, panels = _ceil(count(nest.rows), tile.rows), _ceil(columns, tile.width)
    size, depth = tile.rows * tile.vectors, count(nest.taps) * nest.run.size
    work = max(size, 6 * tile.vectors * tile.is_dense) * (depth + 4)  # A low tile waits for its weights.
    area = max(int(tiles * panels / (16 * threads or 1)), _MIN_TASK // work, 1)
    if by_columns and panels >= 4 * threads:  # The next panel needs time to arrive from memory.
        area = max(area, min(tiles, 64 // tile.rows))
    area = min(area, SUMS // (size * tile.vector.size))
    if (by_columns or depth > MAX_TAPS) and tiles * tile.rows <= 64:
        across = 1
    elif tile.is_dense and depth > 64:  # A square block reads least of the operands.
        across = math.isqrt(area * tile.rows // (2 * tile.width))
    else:  # Whole pixels are adjacent in memory.
        across = area // 2
    down = min(tiles, max_rows // tile.rows, area // min(max(across, 1), panels))
    across = min(area // down, BLANK // (tile.vectors * tile.vector.size))
    return _evenly(tiles, down) * tile.rows, _evenly(panels, across) * tile.width


def _evenly(total: int, most: int) -> int:
    """The size of the fewest equal pieces that are no larger than `most`."""
    return _ceil(total, _ceil(total, most))


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def read_part(address: Any) -> Part:
    """In a kernel: the part that is at this address."""
    return LAYOUT.unflatten(address[index] for index in range(PART_WORDS))


_CUT = Cut(0, 0, 0)
LAYOUT: Any = jax.tree.structure(
    Part(Nest([Axis()] * 4, [Axis()] * 4, bounds=[Bound()] * 3), 0, 0, 0, 0, 0, Axis(), _CUT, _CUT, 0, 0, 0)
)
PART_WORDS = LAYOUT.num_leaves
PLACES: Part = LAYOUT.unflatten(range(PART_WORDS))
