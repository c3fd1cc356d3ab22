"""A task: one block of a nest's result. It reads all sizes from the plan, so a few kernels serve a network.

It lists the address that each row reads for each tap, and sweeps tiles over that table.
"""

import functools
from collections.abc import Sequence
from typing import Any

from tf2xla_py.backends.cpu.codegen import machine, parts, sweeps, threads
from tf2xla_py.backends.cpu.codegen.nest import Axis, Nest, count
from tf2xla_py.backends.cpu.codegen.parts import Part, Scratch
from tf2xla_py.native.ir import Function, Type, Value, Variable
from tf2xla_py.native.jit import Code


@functools.cache
def task(vector: Type) -> Code:
    """It serves all tiles, as the job names the ones to sweep with."""
    fill, f = _fill_table(vector), Function("task", 3)
    job, index, memory = f.args
    plan = job[threads.PLAN]
    address = plan + 8 * threads.HEADER + index % plan[1] * (8 * parts.PART_WORDS)
    part, index = parts.read_part(address), index // plan[1]
    nest, item = part.nest, index // (part.row_cut.number * part.column_cut.number)
    with f.when(item >= count(nest.batch)):
        f.leave()
    row, column = (index // cut.period % cut.number * cut.size for cut in (part.row_cut, part.column_cut))
    rows = f.least(part.row_cut.size, count(nest.rows) - row)
    columns = f.least(part.column_cut.size, part.columns - column)
    batch = _unravel(item, nest.batch)
    start = _offsets(nest.start, batch, nest.batch)
    start = start.moved(part.across, column // part.column_cut.size)
    x, w = job[threads.OPERANDS + nest.source] + start.x, job[threads.OPERANDS + 1] + start.w
    channel = batch[1] * part.columns + nest.columns[0] + column

    scratch = Scratch(*(memory + sum(Scratch()[:place]) for place in range(len(Scratch()))))
    table, filters, targets = scratch[:3]
    blank, all_taps = _blank(scratch.blank, part.padding, columns * vector.itemsize), count(nest.taps)
    with f.loop(all_taps, part.block_taps) as tap, f.loop(nest.run.size, part.block_run) as at:
        taps, run = f.least(part.block_taps, all_taps - tap), f.least(part.block_run, nest.run.size - at)
        starts = x + at * nest.run.x, w + at * nest.run.w, start.y
        f.call(fill, address, row, rows, tap, taps, blank, table, filters, targets, *starts)
        is_last = (tap + taps).equals(all_taps) & (at + run).equals(nest.run.size)
        following = f.select(is_last, w + part.across.w, filters[0] + taps * run * nest.run.w)
        first, last = (flag.convert("zext", "i64") for flag in ((tap | at).equals(0), is_last))
        fields = job, address, table, blank, rows, taps, run, targets, first, last, scratch.sums
        block = sweeps.Block(*fields, channel, 0, columns, filters, 0, nest.run.w, following)
        _by_panels(block, part, scratch, column, vector)
    return machine.submit(fill, f)


def _by_panels(block: sweeps.Block, part: Part, scratch: Scratch, start: Value, vector: Type) -> None:
    """Sweeps each panel of `w`, or a copy of it. `start` is the task's first column."""
    f, size = start.f, part.width * vector.itemsize
    with f.loop(block.columns, part.width) as first:
        offset, columns = first // part.width * part.panel_step, f.least(block.columns - first, part.width)
        with f.when(is_copied := start + first >= part.copy_from), f.range(block.taps) as tap:
            scratch.copies[tap] = target = scratch.copy + tap * block.run * size
            source = block.filters[tap] + offset, block.w_step, part.column_step
            f.call(block.job[threads.CODE][sweeps.COPY], *source, block.run, columns, target, size)
        ahead = block.filters[0] + offset + part.panel_step
        panel = block._replace(
            first=first,
            columns=columns,
            filters=f.select(is_copied, scratch.copies, block.filters),
            w_offset=f.select(is_copied, 0, offset),
            w_step=f.select(is_copied, size, block.w_step),
            following=f.select(first + columns < block.columns, ahead, block.following),
        )
        place = f.select(columns + vector.lanes <= part.width, sweeps.LAST_SWEEP, sweeps.SWEEP)
        f.call(block.job[threads.CODE][place], *panel)


def _fill_table(vector: Type) -> Function:
    """Lists where some rows read `x` for some taps, where those taps are in `w`, and the rows in `y`."""
    f = Function("fill", 12)
    address, first_row, rows, first_tap, taps, blank, table, filters, targets, x, w, y = f.args
    nest, words = parts.read_part(address).nest, Type("i64", vector.size // 8)
    pitch, inner, last = (rows + parts.MARGIN) * 8, nest.rows[-1], nest.bounds[-1]
    places = _list_taps(nest, first_tap, taps, filters, x, w)
    done = Variable(f, 0)
    with f.repeat(lambda: done.get() < rows):  # A stretch of the innermost axis at a time.
        indices = _unravel(first_row + done.get(), nest.rows)
        start, length = (
            _offsets(Axis(y=y), indices, nest.rows),
            f.least(inner.size - indices[-1], rows - done.get()),
        )
        positions = [bound.start + i * bound.row_step for i, bound in zip(indices[1:], nest.bounds)]

        def along(target: Value, first: Value, step: Value, position: Value, size: Any) -> None:
            addresses = Variable(f, first + f.iota(words) * step)
            positions = Variable(f, position + f.iota(words) * last.row_step)
            with f.loop(length, words.lanes) as i:
                is_inside = positions.get().is_index_of(size)
                f.store(target + (done.get() + i) * 8, f.select(is_inside, addresses.get(), blank))
                addresses.set(addresses.get() + step * words.lanes)
                positions.set(positions.get() + last.row_step * words.lanes)

        with f.loop(length) as i:
            targets[done.get() + i] = start.y + i * inner.y
        with f.range(taps) as tap:
            place = places + tap * 32
            a, b, c = (position + place[axis] for axis, position in enumerate(positions))
            is_inside = a.is_index_of(nest.bounds[0].size) & b.is_index_of(nest.bounds[1].size)
            along(table + tap * pitch, start.x + place[3], inner.x, c, f.select(is_inside, last.size, 0))
        done.set(done.get() + length)
    with f.range(taps) as tap:  # The last tile's spare rows repeat the last row.
        end = table + tap * pitch + rows * 8
        f.store(end, f.value(end[-1], Type("i64", parts.MARGIN // 2)))
    return f


def _list_taps(nest: Nest, first: Value, taps: Value, filters: Value, x: Value, w: Value) -> Value:
    """Four words for each: how far it moves along each bound, and its address in `x`."""
    f = first.f
    places = f.stack(32 * parts.MAX_TAPS)
    with f.range(taps) as tap:
        indices = _unravel(first + tap, nest.taps)
        start = _offsets(Axis(x=x, w=w), indices, nest.taps)
        filters[tap] = start.w
        for at, word in enumerate(
            [*(i * bound.tap_step for i, bound in zip(indices[1:], nest.bounds)), start.x]
        ):
            places[tap * 4 + at] = word
    return places


def _blank(blank: Value, padding: Value, size: Value) -> Value:
    """The address of padding."""
    f = padding.f
    is_filled, words = padding.differs(0), Type("i64", 8)
    with f.when(is_filled), f.loop(size, words.size) as at:
        f.store(blank + at, f.value(padding, words))
    return f.select(is_filled, blank, f.static("zeros", parts.BLANK))


def _unravel(index: Value, axes: Sequence[Axis]) -> list[Value]:
    if len(axes) == 1:
        return [index]
    outer = index // axes[-1].size
    return [*_unravel(outer, axes[:-1]), index - outer * axes[-1].size]


def _offsets(start: Axis, indices: Sequence[Value], axes: Sequence[Axis]) -> Axis:
    for index, axis in zip(indices, axes):
        start = start.moved(axis, index)
    return start
