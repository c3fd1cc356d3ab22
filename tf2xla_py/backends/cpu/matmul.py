"""A `dot_general` as a loop nest, and the pieces that a long sum is cut into."""

import math
from collections.abc import Iterator, Sequence

from jax import Array, lax

from tf2xla_py.backends.cpu.codegen import call
from tf2xla_py.backends.cpu.codegen.nest import Axis, Nest, count, merged, steps
from tf2xla_py.jaxprs.unstable import JaxprEqn

_MIN_PIECE, _MAX_PIECES, _MAX_SUMS = 512, 32, 1 << 20


def multiply(eqn: JaxprEqn, x: Array, w: Array) -> Array:
    """The left operand is read where it lies, unless it has more axes than a nest."""
    (x_summed, w_summed), (x_batch, w_batch) = eqn.params["dimension_numbers"]
    rows = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    columns = [axis for axis in range(w.ndim) if axis not in (*w_summed, *w_batch)]
    shape = [x.shape[axis] for axis in (*x_batch, *rows)] + [w.shape[axis] for axis in columns]
    width, groups = math.prod(w.shape[axis] for axis in columns), (x_batch, rows, x_summed)
    whole = list(map(Axis, x.shape, steps(x.shape)))
    batch, height, depth = (merged([whole[axis] for axis in axes]) for axes in groups)
    if len(batch) > 2 or len(height) > 4 or len(depth) > 4:
        x, counts = lax.transpose(x, [*x_batch, *rows, *x_summed]), list(map(count, (batch, height, depth)))
        batch, height, depth = ((axis,) for axis in map(Axis, counts, steps(counts)))
    batch = (*batch, Axis(), Axis())[:2]
    outer = _with_steps([*batch, *height], "y", width)
    *taps, run = _with_steps(depth or [Axis()], "w", 1)
    w = lax.transpose(w, [*w_batch, *w_summed, *columns]).reshape(batch[0].size, batch[1].size, -1, width)
    nest = Nest(outer[2:], tuple(taps), run, batch=outer[:2])
    return in_pieces(nest, x, w.swapaxes(1, 2), shape, is_dense=True)


def _with_steps(axes: Sequence[Axis], array: str, last: int) -> tuple[Axis, ...]:
    return tuple(
        axis._replace(**{array: n}) for axis, n in zip(axes, steps([axis.size for axis in axes], last))
    )


def in_pieces(nest: Nest, x: Array, w: Array, shape: Sequence[int], is_dense: bool) -> Array:
    """Runs a nest. If its sum is long beside its result, tasks take pieces of the sum, and read less."""
    size, length = math.prod(shape), count([*nest.taps, nest.run])
    shortest = max(count(nest.rows) + w.shape[-1], _MIN_PIECE) if is_dense else _MIN_PIECE // 4
    wanted, pieces = min(_MAX_SUMS // size, length // shortest, _MAX_PIECES), [nest]
    if wanted < 4:
        return call.run(pieces, x, w, shape, is_dense)
    for place in range(len(nest.taps) + 1):
        pieces = [part for piece in pieces for part in _split(piece, place, wanted // len(pieces))]
    pieces = [piece._replace(start=piece.start._replace(y=n * size)) for n, piece in enumerate(pieces)]
    return lax.reduce_sum(call.run(pieces, x, w, (len(pieces), *shape), is_dense), [0])


def _split(nest: Nest, place: int, most: int) -> Iterator[Nest]:
    """Along one of the summed axes."""
    summed = [*nest.taps, nest.run]
    axis, length = summed[place], -(-summed[place].size // most)
    for first in range(0, axis.size, length):
        summed[place] = axis._replace(size=min(length, axis.size - first))
        bounds = tuple(
            bound._replace(start=bound.start + first * bound.tap_step) if at == place else bound
            for at, bound in enumerate(nest.bounds, len(nest.taps) - len(nest.bounds))
        )
        yield nest._replace(
            taps=(*summed[:-1],), run=summed[-1], bounds=bounds, start=nest.start.moved(axis, first)
        )
