"""Between string tensors and Python's lists."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.native import native


def as_bytes(attribute: str) -> bytes:
    return attribute.encode("utf-8", "surrogateescape")


def items_of(x: np.ndarray) -> list[Any]:
    return x.ravel().tolist()


def shaped_like(x: np.ndarray, items: Iterable[Any], dtype: DTypeLike = object) -> np.ndarray:
    return np.fromiter(items, dtype, x.size).reshape(x.shape)


def map_items(function: Callable[[Any], Any], x: np.ndarray, dtype: DTypeLike = object) -> np.ndarray:
    return shaped_like(x, map(function, items_of(x)), dtype)


def map_or_refuse(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """`map`, for a function that raises a `ValueError` on a bad item. The refusal says which."""
    results: list[Any] = []
    try:
        results.extend(map(function, *columns))
    except ValueError as error:
        raise InvalidArgumentError(f"item {len(results)}: {error}") from None
    return results


def flatten(rows: Sequence[Sequence[bytes]]) -> np.ndarray:
    items: list[bytes] = functools.reduce(operator.iadd, rows, [])
    return np.fromiter(items, object, len(items))


def splits_of_rows(rows: Sequence[Sequence[Any]], dtype: DTypeLike = np.int64) -> np.ndarray:
    """Where each row starts once they are flattened, and where the last one ends."""
    return np.fromiter(itertools.accumulate(map(len, rows), initial=0), dtype, len(rows) + 1)


def checked_splits(splits: np.ndarray, count: int, name: str) -> list[int]:
    """The row splits of `count` values."""
    found = items_of(splits)
    if splits.ndim != 1 or found[:1] != [0] or found[-1] != count or found != sorted(found):
        shown = np.array2string(splits, threshold=16)
        raise InvalidArgumentError(f"{name} must be a vector that ascends from 0 to {count}, got {shown}")
    return found


def sparse_layout(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices and the dense shape of a sparse matrix, from its row splits."""
    indices = np.empty((splits[-1], 2), np.int64)
    return indices, np.array([len(splits) - 1, _list_places(splits, indices)], np.int64)


@native
def _list_places(splits: np.ndarray, indices: np.ndarray) -> int:
    """Returns the longest row's length."""
    width = 0
    for row in range(len(splits) - 1):
        for at in range(splits[row], splits[row + 1]):
            indices[at, 0], indices[at, 1] = row, at - splits[row]
        width = max(width, splits[row + 1] - splits[row])
    return width
