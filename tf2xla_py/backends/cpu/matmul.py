"""A `dot_general` as a loop nest, and the pieces that a long sum is cut into."""

import math
from collections.abc import Sequence

from jax import Array, lax

from tf2xla_py.backends.cpu.codegen import call
from tf2xla_py.backends.cpu.codegen.nest import Axis, Nest, count, merged, steps
from tf2xla_py.jaxprs.unstable import JaxprEqn

_ENOUGH_SUMS = 1 << 16
"""A smaller result has too few blocks to go round the threads."""
_MIN_PIECE, _MAX_PIECES = 512, 32


def multiply(eqn: JaxprEqn, x: Array, w: Array) -> Array:
    """The left operand is read where it lies, unless it has more axes than a nest."""
    (x_summed, w_summed), (x_batch, w_batch) = eqn.params["dimension_numbers"]
    rows = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    columns = [axis for axis in range(w.ndim) if axis not in (*w_summed, *w_batch)]
    shape = [x.shape[axis] for axis in (*x_batch, *rows)] + [w.shape[axis] for axis in columns]
    groups = [x_batch, rows, x_summed]
    sizes, width = (
        [[x.shape[axis] for axis in axes] for axes in groups],
        math.prod(shape[len(x_batch) + len(rows) :]),
    )
    x_steps = steps(x.shape)
    batch, height, depth = (merged([Axis(x.shape[axis], x_steps[axis]) for axis in axes]) for axes in groups)
    if len(batch) > 2 or len(height) > 4 or len(depth) > 4:
        x, counts = lax.transpose(x, [*x_batch, *rows, *x_summed]), list(map(math.prod, sizes))
        batch, height, depth = ((Axis(*pair),) for pair in zip(counts, steps(counts)))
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
    """Runs a nest. If its result is small and its sum long, threads take pieces of the sum."""
    summed, size = [*nest.taps, nest.run], math.prod(shape)
    wanted = min(_ENOUGH_SUMS // size, count(summed) // _MIN_PIECE, count(summed) // w.shape[-1], _MAX_PIECES)
    if wanted < 4:
        return call.run([nest], x, w, shape, is_dense)
    place = max(range(len(summed)), key=lambda place: min(summed[place].size, wanted))
    axis, pieces = summed[place], list[Nest]()
    length = -(-axis.size // wanted)
    for first in range(0, axis.size, length):
        summed[place] = axis._replace(size=min(length, axis.size - first))
        start = nest.start.moved(axis, first)._replace(y=len(pieces) * size)
        bounds = tuple(
            bound._replace(start=bound.start + first * bound.tap_step) if at == place else bound
            for at, bound in enumerate(nest.bounds, len(nest.taps) - len(nest.bounds))
        )
        pieces.append(nest._replace(taps=tuple(summed[:-1]), run=summed[-1], bounds=bounds, start=start))
    return lax.reduce_sum(call.run(pieces, x, w, (len(pieces), *shape), is_dense), [0])
