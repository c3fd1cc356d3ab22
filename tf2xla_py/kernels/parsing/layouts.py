"""Lays out rows of unequal length, given as flat values and counts, as sparse, ragged or padded tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.kernels.text.arrays import sparse_layout


def splits(counts: Sequence[int], dtype: Any = np.int64) -> np.ndarray:
    return np.fromiter(itertools.accumulate(counts, initial=0), dtype, len(counts) + 1)


def coordinates(counts: Sequence[int]) -> np.ndarray:
    """The row and the column of each value."""
    return sparse_layout(splits(counts))[0]


def padded(values: np.ndarray, counts: Sequence[int], width: int, padding: Any) -> np.ndarray:
    """A matrix whose rows start with the values. `padding` is a scalar or a whole row."""
    if values.size == len(counts) * width:
        return values.reshape(len(counts), width)
    limits.enforce("max_bytes", len(counts) * width * values.itemsize, "The number of bytes after padding")
    matrix = np.empty((len(counts), width), values.dtype)
    matrix[...] = padding
    matrix[np.arange(width) < np.array(counts)[:, None]] = values
    return matrix


def zero(dtype: np.dtype) -> bytes | int:
    return b"" if dtype.hasobject else 0
