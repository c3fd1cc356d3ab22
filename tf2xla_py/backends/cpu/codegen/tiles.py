"""The innermost loops, which keep a tile of sums in registers."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tf2xla_py.backends.cpu.codegen import expressions, machine, nest
from tf2xla_py.backends.cpu.codegen.nest import Part, Tile
from tf2xla_py.native.ir import Function, Value, Variable


class Reducer(NamedTuple):
    """What pooling does in place of a multiply-add."""

    expression: expressions.Expression
    start: str
    """As `float.hex` has it. It is also the padding."""


class Block(NamedTuple):
    """What a sweep is given."""

    table: Any
    """For each tap, the address in `x` of each row."""
    table_pitch: Any
    rows: Any
    taps: Any
    filters: Any
    """For each tap, its address in `w`."""
    sums: Any
    sums_pitch: Any
    is_first: Any
    """Whether the sums hold nothing yet."""
    targets: Any
    """For each row, its offset in the result."""
    result: Any
    residual: Any
    """These two are fetched while the sums are made, so that the epilogue does not wait for them."""


@functools.cache
def sweep(tile: Tile, reducer: Reducer | None, is_ragged: bool) -> int:
    """The address of code that sums a block. If its columns may end within a tile, it `is_ragged`.

    It is also given the part's address, the first column, how many there are, the length of the run, and
    where in `w` the next block likely starts.
    """
    f = Function("sweep", len(Block._fields) + 5)
    *fields, address, first, columns, run, following = f.args
    block, part = Block(*fields), nest.read_part(address)
    if tile.is_narrow:
        _narrow(tile, block, run, part.panel_step)
    elif tile.is_dense:
        return machine.compiled(_panels(tile, block, part, first, columns, run, following), f)
    else:
        _channelwise(tile, block, columns, reducer, is_ragged)
    return machine.compiled(f)


def _panels(
    tile: Tile, block: Block, part: Part, first: Value, columns: Value, run: Value, following: Value
) -> Function:
    """Gives the function that it calls for each panel, which has all the registers to itself."""
    f, vector, step, panel = first.f, tile.vector, part.nest.run, _panel(tile)
    copy, copies, size = f.stack(nest.FILTER), f.stack(8 * nest.MAX_TAPS), tile.vectors * vector.size
    with f.loop(columns, tile.width) as column:
        offset, is_copied = column // tile.width * part.panel_step, first + column >= part.copy_from
        with f.when(is_copied), f.range(block.taps) as tap:
            masks = [f.first_lanes(columns - column - j * vector.lanes, vector) for j in range(tile.vectors)]
            source, copies[tap] = block.filters[tap] + offset, (target := copy + tap * run * size)
            with f.loop(run) as k:
                for j, mask in enumerate(masks):
                    weights = f.load(source + k * step.w + j * vector.size, vector, mask)
                    f.store(target + k * size + j * vector.size, weights)
        shift, filters = column * vector.itemsize, f.select(is_copied, copies, block.filters)
        loop = f.select(is_copied, 0, offset), run, step.x, f.select(is_copied, size, step.w)
        ahead = f.select(
            column + tile.width < columns, block.filters[0] + offset + part.panel_step, following
        )
        f.call(
            panel, *block._replace(filters=filters, sums=block.sums + shift), shift, *loop, ahead, part.pace
        )
    return panel


def _panel(tile: Tile) -> Function:
    """Runs down one panel of `w`, which is at `offset` from the filters' addresses, and fetches the next."""
    f = Function("panel", len(Block._fields) + 7)
    *fields, shift, offset, run, x_step, w_step, following, pace = f.args
    block, vector, ahead = Block(*fields), tile.vector, Variable(f, following)
    with f.loop(block.rows, tile.rows) as row:
        _fetch_targets(block, tile, row, shift)
        sums = _variables(f, tile, 0.0)
        with f.range(block.taps) as tap:
            sources = _sources(block, tile, tap, row)
            at, w = Variable(f, 0), Variable(f, block.filters[tap] + offset)
            end = w.get() + run * w_step
            with f.repeat(lambda: w.get().differs(end)):
                weights = [f.load(w.get() + j * vector.size, vector) for j in range(tile.vectors)]
                for source, totals in zip(sources, sums):
                    x = f.load(source + at.get(), vector._replace(lanes=0))
                    _accumulate(f.value(x, vector), weights, totals)
                at.set(at.get() + x_step)
                w.set(w.get() + w_step)
                f.prefetch(ahead.get())
                ahead.set(ahead.get() + pace)
        _save(block, sums, row, 0, operator.add)
    return f


def _narrow(tile: Tile, block: Block, run: Value, column_step: Value) -> None:
    f, vector = run.f, tile.vector
    with f.loop(block.rows, tile.rows) as row:
        sums = _variables(f, tile, 0.0)
        with f.range(block.taps) as tap:
            sources, w = _sources(block, tile, tap, row), block.filters[tap]

            def multiply(at: Value, mask: Value | None) -> None:
                weights = [f.load(w + j * column_step + at, vector, mask) for j in range(tile.vectors)]
                for source, totals in zip(sources, sums):
                    _accumulate(f.load(source + at, vector, mask), weights, totals)

            f.by_vectors(run, vector, multiply)
        _save(block, [[Variable(f, x.get().total()) for x in xs] for xs in sums], row, 0, operator.add)


def _channelwise(tile: Tile, block: Block, columns: Value, reducer: Reducer | None, is_ragged: bool) -> None:
    f, vector = columns.f, tile.vector

    def combine(a: Value, b: Value) -> Value:
        return expressions.evaluate(reducer.expression, a, b) if reducer else a + b

    with f.loop(block.rows, tile.rows) as row, f.loop(columns, tile.width) as column:
        sums = _variables(f, tile, float.fromhex(reducer.start) if reducer else 0.0)
        offset = column * vector.itemsize
        _fetch_targets(block, tile, row, offset)
        left = [columns - column - j * vector.lanes for j in range(tile.vectors)]
        masks = [f.first_lanes(count, vector) if is_ragged else None for count in left]
        with f.range(block.taps) as tap:

            def load(address: Value) -> list[Value]:
                return [f.load(address + offset + j * vector.size, vector, m) for j, m in enumerate(masks)]

            weights = masks if reducer else load(block.filters[tap])
            for source, totals in zip(_sources(block, tile, tap, row), sums):
                for x, w, total in zip(load(source), weights, totals):
                    total.set(combine(total.get(), x) if reducer else f.intrinsic("fma", x, w, total.get()))
        _save(block, sums, row, offset, combine)


def _accumulate(x: Value, weights: list[Value], totals: list[Variable]) -> None:
    for weight, total in zip(weights, totals):
        total.set(x.f.intrinsic("fma", x, weight, total.get()))


def _variables(f: Function, tile: Tile, start: float) -> list[list[Variable]]:
    return [[Variable(f, f.value(start, tile.vector)) for _ in range(tile.vectors)] for _ in range(tile.rows)]


def _fetch_targets(block: Block, tile: Tile, row: Value, offset: Any) -> None:
    for array in block.result, block.residual:
        with row.f.when(array.differs(0)):
            for target in (array + offset + block.targets[row + index] for index in range(tile.rows)):
                for line in range(0, tile.width * tile.vector.itemsize, 64):
                    row.f.prefetch(target + line)


def _sources(block: Block, tile: Tile, tap: Value, row: Value) -> list[Value]:
    entries = block.table + tap * block.table_pitch + row * 8
    return [entries[index] for index in range(tile.rows)]


def _save(
    block: Block, sums: list[list[Variable]], row: Value, offset: Any, combine: Callable[..., Value]
) -> None:
    """Each block is summed apart and then added, so that a long sum keeps its precision."""
    f, first = row.f, block.sums + row * block.sums_pitch + offset
    starts = [first + index * block.sums_pitch for index in range(len(sums))]
    places = [(start, j * x.type.size, x) for start, xs in zip(starts, sums) for j, x in enumerate(xs)]
    with f.when(block.is_first.equals(0)):
        for start, at, total in places:
            total.set(combine(f.load(start + at, total.type), total.get()))
    for start, at, total in places:
        f.store(start + at, total.get())
