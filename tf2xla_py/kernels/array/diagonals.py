"""Diagonals and bands of matrices. Diagonal d holds the elements whose column is their row plus d."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim, min_dim
from tf2xla_py.kernels.array.gather import take
from tf2xla_py.kernels.helpers.arguments import (
    may_ascend,
    only_element,
    require_numbers,
    require_rank,
    scalar,
    valid_shape,
)
from tf2xla_py.registry import MaybeStatic, Static, StaticInts, register_op
from tf2xla_py.translator import as_array, check, is_static


@register_op("Diag")
def diag(diagonal: Array) -> Array:
    require(diagonal.ndim, "diagonal must not be a scalar")
    return matrix_diag(diagonal.ravel()).reshape(diagonal.shape * 2)


@register_op("DiagPart")
def diag_part(input: Array) -> Array:
    half = input.shape[: input.ndim // 2]
    require(half and input.shape == half * 2, f"the shape's two halves must be equal, got {input.shape}")
    return matrix_diag_part(input.reshape(math.prod(half), math.prod(half))).reshape(half)


@register_op("MatrixDiag", "BatchMatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    diagonal: Array,
    k: StaticInts = (0,),
    num_rows: Static | None = None,
    num_cols: Static | None = None,
    padding_value: Array | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Array:
    require_numbers(diagonal)
    low, high = _ends(k)
    packed_rank = 1 if low == high else 2
    require(diagonal.ndim >= packed_rank, f"diagonal must have at least {packed_rank} axes for k={list(k)}")
    least = diagonal.shape[-1] - min(high, 0), diagonal.shape[-1] + max(low, 0)
    given = [-1 if n is None else scalar(n, "num_rows and num_cols") for n in (num_rows, num_cols)]
    defaults = [max_dim(*least)] * 2 if given == [-1, -1] else least
    rows, cols = (default if n == -1 else n for n, default in zip(given, defaults))
    require(
        all(map(may_ascend, least, (rows, cols))) and (rows == least[0] or cols == least[1]),
        f"num_rows and num_cols must be at least {least}, and one of them just that, got {given}",
    )
    shape = valid_shape((*diagonal.shape[:-packed_rank], rows, cols), "the result's shape")
    background = lax.broadcast(_padding(padding_value, diagonal.dtype), shape)
    return Band(low, high, rows, cols, align).write(background, diagonal)


@register_op("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    input: Array, k: StaticInts = (0,), padding_value: Array | None = None, *, align: str = "LEFT_LEFT"
) -> Array:
    padding = None if padding_value is None else only_element(padding_value, "padding_value")
    return Band.within(input, k, align).read(input, _padding(padding, input.dtype))


@register_op("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(
    input: Array, diagonal: Array, k: StaticInts = (0,), *, align: str = "LEFT_LEFT"
) -> Array:
    return Band.within(input, k, align).write(input, diagonal)


@register_op("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(input: Array, num_lower: MaybeStatic, num_upper: MaybeStatic) -> Array:
    rows, cols = _matrix_size(input)
    require_rank(0, num_lower=num_lower, num_upper=num_upper)
    for name, count, n in [("num_lower", num_lower, rows), ("num_upper", num_upper, cols)]:
        if is_static(count):
            require(may_ascend(count.item(), n), f"{name} must be at most {n}, got {count}")
        else:
            check(count <= n, f"{name} must be at most {n}")
    row, col = _coordinates(rows, cols)
    below, above = as_array(num_lower), as_array(num_upper)
    inside = ((below < 0) | (row - col <= below)) & ((above < 0) | (col - row <= above))
    return jnp.where(inside, input, np.zeros((), input.dtype))


@dataclasses.dataclass
class Band:
    """The diagonals `low` to `high` of a matrix. Packed, each is a row, and the highest comes first."""

    low: int
    high: int
    rows: int
    cols: int
    align: str
    """Which end of its row a short diagonal goes to: for those above the main one, then for those below."""

    @classmethod
    def within(cls, matrices: Array, k: tuple[int, ...], align: str) -> "Band":
        rows, cols = _matrix_size(matrices)
        require(
            all(d == 0 or may_ascend(1 - rows, d, cols - 1) for d in k),
            f"k must be in ({-rows}, {cols}), got {list(k)}",
        )
        return cls(*_ends(k), rows, cols, align)

    @property
    def longest(self) -> int:
        return min_dim(self.rows + min(self.high, 0), self.cols - max(self.low, 0))

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.longest,) if self.low == self.high else (self.high - self.low + 1, self.longest)

    def read(self, matrices: Array, padding: Array) -> Array:
        packed_row, place = _coordinates(self.high - self.low + 1, self.longest)
        d = self.high - packed_row
        place -= self._offset(d)
        row, col = place - jnp.minimum(d, 0), place + jnp.maximum(d, 0)
        batch = matrices.shape[:-2]
        found = take(matrices.reshape(*batch, self.rows * self.cols), row * self.cols + col, len(batch))
        inside = (place >= 0) & (row < self.rows) & (col < self.cols)
        return jnp.where(inside, found, padding).reshape((*batch, *self.packed_shape))

    def write(self, matrices: Array, packed: Array) -> Array:
        batch = matrices.shape[:-2]
        wanted = (*batch, *self.packed_shape)
        require(packed.shape == wanted, f"diagonal must have shape {wanted}, got {packed.shape}")
        row, col = _coordinates(self.rows, self.cols)
        d = col - row
        if self.low == self.high:  # A column has only one element to take, so a broadcast will do.
            start = max(self.low, 0)
            margins = [(0, 0, 0)] * len(batch) + [(start, self.cols - start - self.longest, 0)]
            values = lax.expand_dims(lax.pad(packed, np.zeros((), packed.dtype), margins), [-2])
        else:
            places = (self.high - d) * self.longest + jnp.minimum(row, col) + self._offset(d)
            values = take(packed.reshape(*batch, math.prod(self.packed_shape)), places, len(batch))
        return jnp.where((self.low <= d) & (d <= self.high), values, matrices)

    def _offset(self, d: Array) -> Array:
        """Where in its packed row each diagonal starts."""
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        length = jnp.minimum(self.rows + jnp.minimum(d, 0), self.cols - jnp.maximum(d, 0))
        return jnp.where(jnp.where(d > 0, above, below), self.longest - length, 0)


def _ends(k: tuple[int, ...]) -> tuple[int, int]:
    require(len(k) in (1, 2) and k[0] <= k[-1], f"k must be a diagonal or [lowest, highest], got {list(k)}")
    return k[0], k[-1]


def _matrix_size(input: Array) -> tuple[int, ...]:
    require_numbers(input)
    require(input.ndim >= 2, f"input must have at least 2 axes, got shape {input.shape}")
    return input.shape[-2:]


def _coordinates(rows: int, cols: int) -> list[Array]:
    return [lax.broadcasted_iota(np.int32, (rows, cols), axis) for axis in (0, 1)]


def _padding(value: Array | None, dtype: np.dtype) -> Array:
    if value is None:
        return lax.full((), 0, dtype)
    require_rank(0, padding_value=value)
    return lax.stop_gradient(value)
