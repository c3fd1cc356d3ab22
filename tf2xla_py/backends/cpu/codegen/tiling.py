"""Chooses the tile of a nest's sums that stays in registers."""

from collections.abc import Sequence
from typing import NamedTuple

from tf2xla_py.backends.cpu.codegen.nest import Nest, ceil_div, count
from tf2xla_py.native.ir import Type

_LARGE = 1 << 21
"""The multiply-adds from which a layer may have tiles of its own."""
_MAX_WINDOW = 125
"""A sliding tile takes all its taps in one block."""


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
    """If its rows slide along a line of pixels: the taps on that line, and the stride."""

    @property
    def width(self) -> int:
        return self.vectors * (1 if self.is_narrow else self.vector.lanes)


def choose_tile(nests: Sequence[Nest], columns: int, vector: Type, registers: int, is_dense: bool) -> Tile:
    """The one that takes the fewest cycles. A core needs eight sums to be busy, and `w` comes from afar."""
    nest, vectors = nests[0], ceil_div(columns, vector.lanes)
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
        across = ceil_div(vectors - tile.last, tile.vectors) * cycles(tile.rows, tile.vectors)
        rows = nest.rows[-1].size if window else count(nest.rows)
        return ceil_div(rows, tile.rows) * (across + (cycles(tile.rows, tile.last) if tile.last else 0))

    if window:
        shapes = [(7, 3), (7, 2), (4, 4), (4, 2), (14, 1), (7, 1)]
        shapes = [(height, width) for height, width in shapes if (height + window[0]) * width < registers]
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
    (taps, stride, dilation), *others = {(nest.taps[-1].size, *nest.bounds[-1][2:]) for nest in nests}
    is_shared = dilation == 1 and stride < taps <= 7
    return (taps, stride) if is_shared and not others and count(nests[0].taps) <= _MAX_WINDOW else ()
