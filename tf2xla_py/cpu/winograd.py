"""Winograd's convolution with 3 taps on an axis. For m outputs it takes m + 2 products, in place of 3m.

Tiles of m×m apply that to two axes. Strips apply it to the first alone: they save less, but copy less too.
"""

import functools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Convolve, Window, materialized, padded, shifted

# By m, where the polynomials are evaluated, besides infinity. Whole numbers would round ten times worse.
_POINTS: dict[int, list[float]] = {2: [0, 1, -1], 4: [0, 0.625, -0.625, 1.5, -1.5]}
_STRIP = 4


def _transforms(m: int) -> list[np.ndarray]:
    """The matrices for the input, the filter and the output: Toom–Cook multiplication, transposed."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[m], terms, increasing=True), np.eye(terms)[-1]])

    return [
        x.astype(np.float32) for x in (np.linalg.inv(evaluation(m + 2)).T, evaluation(3), evaluation(m).T)
    ]


def convolve_tiles(x: Array, w: Array, window: Window, m: int) -> Array:
    of_input, of_filter, of_output = _transforms(m)
    height, width = window.output_size(x.shape[1:])
    data, filters = _tiles(of_input, x, window, m), _on_both_axes(of_filter, materialized(w))
    products = jnp.einsum("kpi,kio->kpo", _flat(data), _flat(filters)).reshape(*data.shape[:-1], -1)
    y = _mix(of_output, _rows(_mix(of_output, _rows(products), 3)), 4)  # [batch, row, i, column, j, output]
    return y.reshape(len(x), m * y.shape[1], m * y.shape[3], -1)[:, :height, :width]


def filter_gradient_tiles(x: Array, dy: Array, window: Window, m: int) -> Array:
    of_input, of_filter, of_output = _transforms(m)
    data = _tiles(of_input, x, window, m)
    gradients = _tiles(of_output.T, dy, _one_tap(2), m)
    products = jnp.einsum("kpi,kpo->kio", _flat(data), _flat(gradients))
    return _on_both_axes(of_filter.T, products.reshape(m + 2, m + 2, *products.shape[1:]))


def convolve_strips(convolve: Convolve, x: Array, w: Array, window: Window) -> Array:
    """`convolve` deals with the other axes."""
    of_input, of_filter, of_output = _transforms(_STRIP)
    pairs = zip(_strips(of_input, x, window), _sums(of_filter, list(_rows(materialized(w)))))
    y = _mix(of_output, [convolve(*pair, window.axes(slice(1, None)), 1) for pair in pairs], 1)
    return y.reshape(len(x), -1, *y.shape[2:])[:, : window.output_size(x.shape[1:])[0]]


def filter_gradient_strips(gradient: Convolve, x: Array, dy: Array, window: Window) -> Array:
    of_input, of_filter, of_output = _transforms(_STRIP)
    pairs = zip(_strips(of_input, x, window), _strips(of_output.T, dy, _one_tap(1)))
    products = [materialized(gradient(*pair, window.axes(slice(1, None)), 1)) for pair in pairs]
    return _mix(of_filter.T, products, 0)


def _strips(matrix: np.ndarray, x: Array, window: Window) -> list[Array]:
    """Each row of the transform of what a strip reads, with the strips among the batch."""
    (low, high), length = window.padding[0], window.output_size(x.shape[1:])[0]
    padding = ((low, high + -length % _STRIP),)
    reads = Window(matrix.shape[1:], (_STRIP,), padding, window.lhs_dilation[:1], (1,))
    return [lax.collapse(row, 0, 2) for row in _sums(matrix, shifted(x, reads))]


def _one_tap(rank: int) -> Window:
    ones = (1,) * rank
    return Window(ones, ones, ((0, 0),) * rank, ones, ones)


def _tiles(matrix: np.ndarray, x: Array, window: Window, m: int) -> Array:
    """The transform of what each m×m outputs read, as [i, j, batch, row, column, channel]."""
    size, side = window.output_size(x.shape[1:]), matrix.shape[1]
    x = padded(x, window._replace(padding=tuple((a, b + -n % m) for (a, b), n in zip(window.padding, size))))

    def offsets(array: Array, axis: int) -> Iterable[Array]:
        return (lax.slice_in_dim(array, k, k + array.shape[axis] - side + 1, m, axis) for k in range(side))

    return _mix(matrix, offsets(_mix(matrix, offsets(x, 1), 0), 3), 1)


def _on_both_axes(matrix: np.ndarray, grid: Array) -> Array:
    return _mix(matrix, _rows(_mix(matrix, _rows(grid), 1)), 1)


def _flat(grid: Array) -> Array:
    return grid.reshape(grid.shape[0] * grid.shape[1], -1, grid.shape[-1])


def _rows(array: Array) -> Iterable[Array]:
    return (lax.index_in_dim(array, index, keepdims=False) for index in range(len(array)))


def _sums(matrix: np.ndarray, parts: list[Array]) -> list[Array]:
    """`matrix` times the parts, as an array for each row. The inverse has left its zeros inexact."""
    terms = ([part * k for k, part in zip(row, parts) if abs(k) > 1e-9] for row in matrix)
    return [functools.reduce(operator.add, row) for row in terms]


def _mix(matrix: np.ndarray, parts: Iterable[Array], axis: int) -> Array:
    """`matrix` times the parts, along a new axis. As a sum of products it fuses, which a dot would not."""

    def term(column: np.ndarray, part: Array) -> Array:
        spread = lax.expand_dims(part, [axis])
        return spread * lax.broadcast_in_dim(
            column, [len(column) if a == axis else 1 for a in range(spread.ndim)], [axis]
        )

    return functools.reduce(operator.add, map(term, matrix.T, parts))
