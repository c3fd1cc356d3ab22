"""Winograd's 3×3 convolution. For each tile of m×m outputs it takes (m + 2)² products, in place of 9m²."""

import functools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.cpu.window import Window, materialized, padded

# By m, where the polynomials are evaluated, besides infinity. Whole numbers would round ten times worse.
_POINTS: dict[int, list[float]] = {2: [0, 1, -1], 4: [0, 0.625, -0.625, 1.5, -1.5]}


def _transforms(m: int) -> list[np.ndarray]:
    """The matrices for the input, the filter and the output: Toom–Cook multiplication, transposed."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[m], terms, increasing=True), np.eye(terms)[-1]])

    return [
        x.astype(np.float32) for x in (np.linalg.inv(evaluation(m + 2)).T, evaluation(3), evaluation(m).T)
    ]


def convolve(x: Array, w: Array, window: Window, m: int) -> Array:
    of_input, of_filter, of_output = _transforms(m)
    height, width = window.output_size(x.shape[1:])
    data, filters = _tiles(of_input, x, window, m), _on_both_axes(of_filter, materialized(w))
    products = jnp.einsum("kpi,kio->kpo", _flat(data), _flat(filters)).reshape(*data.shape[:-1], -1)
    y = _mix(of_output, _rows(_mix(of_output, _rows(products), 3)), 4)  # [batch, row, i, column, j, output]
    return y.reshape(len(x), m * y.shape[1], m * y.shape[3], -1)[:, :height, :width]


def filter_gradient(x: Array, dy: Array, window: Window, m: int) -> Array:
    of_input, of_filter, of_output = _transforms(m)
    data = _tiles(of_input, x, window, m)
    gradients = _tiles(of_output.T, dy, Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), (1, 1)), m)
    products = jnp.einsum("kpi,kpo->kio", _flat(data), _flat(gradients))
    return _on_both_axes(of_filter.T, products.reshape(m + 2, m + 2, *products.shape[1:]))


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


def _mix(matrix: np.ndarray, parts: Iterable[Array], axis: int) -> Array:
    """`matrix` times the parts, along a new axis. As a sum of products it fuses, which a dot would not."""

    def term(column: np.ndarray, part: Array) -> Array:
        spread = lax.expand_dims(part, [axis])
        return spread * lax.broadcast_in_dim(
            column, [len(column) if a == axis else 1 for a in range(spread.ndim)], [axis]
        )

    return functools.reduce(operator.add, map(term, matrix.T, parts))
