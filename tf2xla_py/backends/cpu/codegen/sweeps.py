"""The innermost loops, which keep a tile of sums in registers."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from tf2xla_py.backends.cpu.codegen import expressions, machine, threads
from tf2xla_py.backends.cpu.codegen.epilogue import Epilogue, Writer
from tf2xla_py.backends.cpu.codegen.parts import MARGIN, PLACES
from tf2xla_py.backends.cpu.codegen.tiling import Tile
from tf2xla_py.native.ir import Function, Type, Value, Variable
from tf2xla_py.native.jit import Code

SWEEP, LAST_SWEEP, EPILOGUE, COPY, CODE_WORDS = range(1, 6)
"""A kernel's code, after its task. The last panel of `w` may have a narrower tile."""
Sums = list[list[Variable]]


class Reducer(NamedTuple):
    """What pooling does in place of a multiply-add."""

    expression: expressions.Expression
    start: str
    """As `float.hex` has it."""


class Block(NamedTuple):
    """What a sweep is given."""

    job: Any
    part: Any
    table: Any
    """For each tap, the address in `x` of each row."""
    blank: Any
    """The address that the table has for padding."""
    rows: Any
    taps: Any
    run: Any
    targets: Any
    """For each row, its offset in the result."""
    is_first: Any
    is_last: Any
    """Of the blocks that a long sum is cut into."""
    sums: Any
    """Those of the blocks before."""
    channel: Any
    """The task's first column, in the result."""
    first: Any
    columns: Any
    """Which of the task's columns it has."""
    filters: Any
    w_offset: Any
    """For each tap, an address in `w`; and what to add to them."""
    w_step: Any
    following: Any
    """Where in `w` the next sweep likely starts."""


@functools.cache
def sweep(tile: Tile, reducer: Reducer | None, is_ragged: bool, inlined: Epilogue | None) -> Code:
    """Sums a block. If its columns may end within a tile, it `is_ragged`."""
    f = Function("sweep", len(Block._fields))
    code = _Sweep(f, tile, reducer, is_ragged, inlined)
    (code.narrow if tile.is_narrow else code.dense if tile.is_dense else code.channelwise)()
    if code.is_thin:
        code.write_all()
    return machine.submit(f)


class _Sweep:
    def __init__(
        self, f: Function, tile: Tile, reducer: Reducer | None, is_ragged: bool, inlined: Epilogue | None
    ) -> None:
        self.f, self.tile, self.reducer, self.is_ragged, self.inlined = f, tile, reducer, is_ragged, inlined
        self.block, self.vector = Block(*f.args), tile.vector
        self.is_thin = tile.width <= tile.vector.lanes and not (inlined or tile.window)
        """Whether a tile is too little work to call the epilogue for."""

    def read(self, place: int) -> Value:
        """A word of the part. Reading it where it is needed spares a register."""
        return self.block.part[place]

    def dense(self) -> None:
        """Runs down one panel of `w`, and fetches the next."""
        f, block, ahead = self.f, self.block, Variable(self.f, self.block.following)
        skipped = self.skipped_address()
        with f.loop(block.rows, self.tile.rows) as row:
            self.fetch_residual(row, block.first)
            sums, step, pace = self.start(), self.read(PLACES.nest.run.x), self.read(PLACES.pace)
            with f.range(block.taps) as tap:
                sources, at, w = self.sources(tap, row), Variable(f, 0), Variable(f, self.filter(tap))
                end = w.get() + block.run * block.w_step
                with f.when(_any_differs(sources, skipped)), f.repeat(lambda: w.get().differs(end)):
                    weights = self.load(w.get())
                    for source, totals in zip(sources, sums):
                        x = f.value(f.load(source + at.get(), self.vector._replace(lanes=0)), self.vector)
                        self.add([x] * len(totals), weights, totals)
                    at.set(at.get() + step)
                    w.set(w.get() + block.w_step)
                    f.prefetch(ahead.get())
                    ahead.set(ahead.get() + pace)
            self.finish(sums, row, block.first)

    def narrow(self) -> None:
        f, block, vector, column_step = self.f, self.block, self.vector, self.read(PLACES.panel_step)
        with f.loop(block.rows, self.tile.rows) as row:
            sums = self.start()
            with f.range(block.taps) as tap:
                sources, w = self.sources(tap, row), self.filter(tap)

                def multiply(at: Value, mask: Value | None) -> None:
                    weights = [f.load(w + j * column_step + at, vector, mask) for j in range(len(sums[0]))]
                    for source, totals in zip(sources, sums):
                        self.add([f.load(source + at, vector, mask)] * len(totals), weights, totals)

                f.by_vectors(block.run, vector, multiply)
            self.finish([[Variable(f, x.get().total()) for x in xs] for xs in sums], row, block.first)

    def channelwise(self) -> None:
        if self.tile.window:
            return self.sliding()
        f, block = self.f, self.block
        with f.loop(block.rows, self.tile.rows) as row, f.loop(block.columns, self.tile.width) as column:
            self.fetch_residual(row, column)
            sums, masks, offset = self.start(), self.masks(column), column * self.vector.itemsize
            with f.range(block.taps) as tap:
                weights = masks if self.reducer else self.load(self.filter(tap) + offset, masks)
                for source, totals in zip(self.sources(tap, row), sums):
                    self.add(self.load(source + offset, masks), weights, totals)
            self.finish(sums, row, column)

    def sliding(self) -> None:
        """The table's rows are whole lines of pixels. A pixel is loaded once for all taps along its line."""
        f, block, tile, (taps, stride) = self.f, self.block, self.tile, self.tile.window
        line, bound = jax.tree.map(self.read, (PLACES.line, PLACES.line_bound))
        targets = f.stack(8 * tile.rows)
        reads = [(i * stride + k, i, k) for i in range(tile.rows) for k in range(taps)]
        for index in range(tile.rows):
            targets[index] = index * line.y
        with (
            f.loop(block.rows) as row,
            f.loop(line.size, tile.rows) as pixel,
            f.loop(block.columns, tile.width) as column,
        ):
            sums, masks, offset = self.start(), self.masks(column), column * self.vector.itemsize
            with f.range(block.taps) as tap:
                (source,) = self.sources(tap, row, 1)
                w, step = self.filter(tap) + offset, jax.tree.map(self.read, PLACES.line)
                weights = [masks if self.reducer else self.load(w + k * step.w, masks) for k in range(taps)]
                size, first = f.select(source.equals(block.blank), 0, bound.size), pixel * stride
                start, blank, position = source + offset + first * step.x, block.blank, bound.start + first
                for place, group in itertools.groupby(sorted(reads), operator.itemgetter(0)):
                    xs = self.load(f.select((position + place).is_index_of(size), start, blank), masks)
                    for _, index, k in group:
                        self.add(xs, weights[k], sums[index])
                    start += step.x * (min([x for x, *_ in reads if x > place], default=place) - place)
            self.write(sums, targets, block.targets[row] + pixel * line.y, line.size - pixel, column)

    def skipped_address(self) -> Value:
        """That of padding, if all weights are finite. An infinite one would make NaN of it."""
        f, place, address = self.f, self.read(PLACES.is_finite), Variable(self.f, 0)
        with f.when(place > 0):
            flag = f.load(self.block.job[threads.OPERANDS + place], Type("float"))
            address.set(f.select(flag > 0.0, self.block.blank, 0))
        return address.get()

    def start(self) -> Sums:
        first = self.f.value(float.fromhex(self.reducer.start) if self.reducer else 0.0, self.vector)
        return [[Variable(self.f, first) for _ in range(self.tile.vectors)] for _ in range(self.tile.rows)]

    def sources(self, tap: Value, row: Value, count: int = 0) -> list[Value]:
        entries = self.block.table + (tap * (self.block.rows + MARGIN) + row) * 8
        return [entries[index] for index in range(count or self.tile.rows)]

    def filter(self, tap: Value) -> Value:
        return self.block.filters[tap] + self.block.w_offset

    def masks(self, column: Value) -> list[Any]:
        left = (self.block.columns - column - j * self.vector.lanes for j in range(self.tile.vectors))
        return [self.f.first_lanes(count, self.vector) if self.is_ragged else None for count in left]

    def load(self, address: Value, masks: list[Any] | None = None) -> list[Value]:
        masks = masks or [None] * self.tile.vectors
        return [self.f.load(address + j * self.vector.size, self.vector, m) for j, m in enumerate(masks)]

    def add(self, xs: list[Value], weights: list[Any], totals: list[Variable]) -> None:
        for x, w, total in zip(xs, weights, totals):
            total.set(
                self.combine(total.get(), x) if self.reducer else x.f.intrinsic("fma", x, w, total.get())
            )

    def combine(self, a: Value, b: Value) -> Value:
        return expressions.evaluate(self.reducer.expression, a, b) if self.reducer else a + b

    def fetch_residual(self, row: Value, column: Value) -> None:
        """While the sums are made, so that the epilogue does not wait for it."""
        f, block, place, itemsize = self.f, self.block, self.read(PLACES.residual), self.vector.itemsize
        with f.when((place > 0) & (block.is_last > 0)):
            start = block.job[threads.OPERANDS + place] + column * itemsize
            with f.loop(self.tile.rows) as index:
                target = start + block.targets[row + index]
                for line in range(0, self.tile.width * itemsize, 64):
                    f.prefetch(target + line)

    def finish(self, sums: Sums, row: Value, column: Value) -> None:
        """Each block is summed apart and then added, so that a long sum keeps its precision."""
        f, block, pitch = self.f, self.block, self.read(PLACES.across.y)
        first = block.sums + row * pitch + column * self.vector.itemsize
        with f.when(block.is_first.equals(0)):
            _each(sums, first, pitch, lambda at, x: x.set(self.combine(f.load(at, x.type), x.get())))
        if self.is_thin:
            return _each(sums, first, pitch, lambda at, x: f.store(at, x.get()))
        self.write(sums, block.targets + row * 8, f.value(0), block.rows - row, column, (first, pitch))

    def write_all(self) -> None:
        block, shift = self.block, self.block.first * self.vector.itemsize
        with self.f.when(block.is_last > 0):
            places = block.sums + shift, self.read(PLACES.across.y), block.targets, shift
            sizes = block.rows, block.channel + block.first, block.columns
            self.f.call(block.job[threads.CODE][EPILOGUE], block.job, *places, *sizes)

    def write(
        self, sums: Sums, targets: Value, shift: Value, rows: Value, column: Value, unfinished: Any = None
    ) -> None:
        """A whole tile goes straight from its registers, if the epilogue is inlined."""
        f, block, tile, done = self.f, self.block, self.tile, self.f.label()
        shift, channel = shift + column * self.vector.itemsize, block.channel + column
        columns, is_last = block.first + block.columns - column, block.is_last > 0
        if self.inlined:
            with f.when(is_last & (rows >= tile.rows) & (columns >= tile.width)):
                writer = Writer(self.inlined, self.vector, block.job, channel)
                starts = [targets[index] + shift for index in range(tile.rows)]
                for j in range(tile.vectors):
                    write = writer.column(j * self.vector.size)
                    for totals, start in zip(sums, starts):
                        write(totals[j].get(), start)
                f.jump(done)
        size = tile.vectors * self.vector.size
        own = f.stack(tile.rows * size), f.value(size)
        first, pitch = (f.select(is_last, a, b) for a, b in zip(own, unfinished)) if unfinished else own
        _each(sums, first, pitch, lambda at, x: f.store(at, x.get()))
        with f.when(is_last):
            sizes = f.least(rows, tile.rows), channel, f.least(columns, tile.width)
            f.call(block.job[threads.CODE][EPILOGUE], block.job, *own, targets, shift, *sizes)
        f.jump(done, then=done)


def _any_differs(addresses: list[Value], other: Value) -> Value:
    """Most often the first does."""
    bits = Variable(other.f, addresses[0] ^ other)
    with other.f.when(bits.get().equals(0)):
        bits.set(functools.reduce(operator.or_, (x ^ other for x in addresses)))
    return bits.get().differs(0)


def _each(sums: Sums, first: Value, pitch: Value, visit: Callable[[Value, Variable], None]) -> None:
    """With its address in memory."""
    for totals in sums:
        for j, total in enumerate(totals):
            visit(first + j * total.type.size, total)
        first += pitch
