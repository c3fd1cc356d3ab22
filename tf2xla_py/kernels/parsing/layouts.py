"""Lays out rows of unequal length, given as flat values and counts, as sparse, ragged or padded tensors."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.kernels.sparse.splits import splits_of
from tf2xla_py.kernels.text.arrays import sparse_layout

_WORTH_KEEPING = 4096


class Lengths(NamedTuple):
    counts: np.ndarray
    total: int
    width: int
    """The largest count."""

    @classmethod
    def of(cls, counts: Sequence[int]) -> "Lengths":
        return cls(np.array(counts, np.int64), sum(counts), max(counts, default=0))

    def all_are(self, count: int) -> bool:
        return self.width <= count and self.total == count * len(self.counts)

    def splits(self, dtype: Any = np.int64) -> np.ndarray:
        return splits_of(self.counts, dtype)


def sparse(batch: tuple[int, ...], *levels: Lengths) -> tuple[np.ndarray, np.ndarray]:
    """The indices and the dense shape. A level has a count for each entry of the level before it."""
    shape = batch
    for level in levels:
        shape += (level.width,)
    if levels[-1].total == math.prod(shape) <= _WORTH_KEEPING:
        return _full(shape)
    indices = sparse_layout(levels[0].splits())[0][:, 1 - len(batch) :]
    for level in levels[1:]:
        rows, places = sparse_layout(level.splits())[0].T
        indices = np.column_stack([indices[rows], places])
    return indices, np.array(shape, np.int64)


@functools.lru_cache(128)
def _full(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Most features have as many values in each Example."""
    return np.indices(shape, np.int64).reshape(len(shape), -1).T.copy(), np.array(shape, np.int64)


def sparse_rows(*ragged: Sequence[np.ndarray]) -> Iterator[Sequence[np.ndarray]]:
    """From ragged tensors' values and splits to their rows as sparse tensors: all indices, values, shapes."""
    return itertools.chain(*zip(*map(_sparse_rows, *ragged)))


def _sparse_rows(values: np.ndarray, outer: np.ndarray, *inner: np.ndarray) -> tuple[Sequence[Any], ...]:
    counts = [np.diff(x).tolist() for x in inner]
    rows = [((b - a,), *[tuple(x[a:b]) for x in counts]) for a, b in itertools.pairwise(outer.tolist())]
    found = {row: sparse((), *map(Lengths.of, row)) for row in set(rows)}
    indices, shapes = zip(*map(found.__getitem__, rows))
    ends = itertools.accumulate(map(len, indices), initial=0)
    return indices, [values[start:end] for start, end in itertools.pairwise(ends)], shapes


def padded(values: np.ndarray, counts: Sequence[int] | np.ndarray, width: int, padding: Any) -> np.ndarray:
    """A matrix whose rows start with the values. `padding` is a scalar or a whole row."""
    if values.size == len(counts) * width:
        return values.reshape(len(counts), width)
    limits.enforce("max_bytes", len(counts) * width * values.itemsize, "The number of bytes after padding")
    matrix = np.empty((len(counts), width), values.dtype)
    matrix[...] = padding
    matrix[np.arange(width) < np.asarray(counts)[:, None]] = values
    return matrix


def zero(dtype: np.dtype) -> bytes | int:
    return b"" if dtype.hasobject else 0
