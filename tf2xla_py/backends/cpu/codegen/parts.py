"""Cuts a nest into tasks and blocks, and gives the words that a kernel reads for it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from tf2xla_py import cores
from tf2xla_py.backends.cpu.codegen.nest import Axis, Bound, Nest, View, ceil_div, count, steps
from tf2xla_py.backends.cpu.codegen.tiling import Tile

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
    is_finite: Any = 0
    """Which operand says whether all of `w` is, if any."""
    padding: Any = 0
    """A word's worth of the elements that `x` is padded with."""

    @property
    def tasks(self) -> Any:
        return count(self.nest.batch) * self.row_cut.number * self.column_cut.number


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
    nest, line, bound = _by_lines(nest) if tile.window else (nest, Axis(), Bound())
    rows, taps, run = count(nest.rows), max(count(nest.taps), 1), nest.run.size
    most = 512 if nest.run.x == 1 else 256
    most = most if is_packed else min(most, FILTER // (tile.width * itemsize))
    block_run = _evenly(run, most)
    block_taps = _evenly(taps, min(most // block_run, MAX_TAPS) if tile.is_dense else MAX_TAPS)
    # Threads share out the weights if those outweigh the image, and else keep to their part of it.
    is_small = bool(tile.window) and rows * line.size <= _FEW_PIXELS
    by_columns = is_small or (tile.is_dense and columns * taps * run > rows * (run + columns))
    max_rows = min(TABLE // block_taps - MARGIN, MAX_ROWS)
    if tile.window:
        height, width = _block_of_lines(nest, line.size, columns, tile, max_rows, threads, by_columns)
    else:
        height, width = _block(nest, columns, tile, max_rows, threads, by_columns)
    down, across = ceil_div(rows, height), ceil_div(columns, width)
    cuts = Cut(height, 1 if by_columns else across, down), Cut(width, down if by_columns else 1, across)

    if is_packed:
        pitch, panel, group = steps(w)[3], steps(w)[2], steps(w)[1]
        copy_from, pace = columns, ceil_div(pitch * itemsize * tile.rows, height)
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


def _by_lines(nest: Nest) -> tuple[Nest, Axis, Bound]:
    """Takes out its last axis. That ends at the last pixel that is read, where a band of `x` may end too."""
    (*rows, pixels), (*taps, along), (*bounds, bound) = nest.rows, nest.taps, nest.bounds
    end = max(min(bound.size, bound.start + (pixels.size - 1) * bound.row_step + along.size), 0)
    line = Axis(pixels.size, along.x, along.w, pixels.y)
    return nest._replace(rows=rows, taps=taps, bounds=bounds), line, bound._replace(size=end)


def _block_of_lines(
    nest: Nest, pixels: int, columns: int, tile: Tile, max_rows: int, threads: float, by_columns: bool
) -> tuple[int, int]:
    lines, panels = count(nest.rows), ceil_div(columns, tile.width)
    work = pixels * tile.vectors * (count(nest.taps) * tile.window[0] + 4)
    area = max(int(lines * panels / (16 * threads or 1)), _MIN_TASK // work, 1)
    wanted = min(area // lines, ceil_div(panels, math.ceil(threads) or 1)) if by_columns else area
    across = _evenly(panels, min(max(wanted, 1), BLANK // (tile.vectors * tile.vector.size)))
    return _evenly(lines, min(lines if by_columns else area // across, max_rows)), across * tile.width


def _block(
    nest: Nest, columns: int, tile: Tile, max_rows: int, threads: float, by_columns: bool
) -> tuple[int, int]:
    """The rows and columns of a task: large for the caches, but small enough to keep all threads busy."""
    tiles, panels = ceil_div(count(nest.rows), tile.rows), ceil_div(columns, tile.width)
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
    return ceil_div(total, ceil_div(total, most))


def read_part(address: Any) -> Part:
    """In a kernel: the part that is at this address."""
    return LAYOUT.unflatten(address[index] for index in range(PART_WORDS))


_CUT = Cut(0, 0, 0)
LAYOUT: Any = jax.tree.structure(
    Part(Nest([Axis()] * 4, [Axis()] * 4, bounds=[Bound()] * 3), 0, 0, 0, 0, 0, Axis(), _CUT, _CUT, 0, 0, 0)
)
PART_WORDS = LAYOUT.num_leaves
PLACES: Part = LAYOUT.unflatten(range(PART_WORDS))
