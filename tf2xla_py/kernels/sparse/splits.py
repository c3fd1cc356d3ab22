"""What the ragged ops share. Row splits say where each row starts, and where the last one ends."""

import numpy as np

from tf2xla_py.errors import InvalidArgumentError


def row_lengths(splits: np.ndarray, count: int | None = None, from_zero: bool = True) -> np.ndarray:
    """Also checks the splits, and that they end at `count` if that is given."""
    if splits.ndim != 1 or not splits.size:
        raise InvalidArgumentError(f"row splits must be a vector that is not empty, got shape {splits.shape}")
    if splits[0] != 0 and (from_zero or splits[0] < 0):
        raise InvalidArgumentError(f"row splits must start with 0, got {splits[0]}")
    starts, ends = splits[:-1], splits[1:]
    if np.count_nonzero(ends < starts):
        raise InvalidArgumentError(
            f"row splits must be sorted, but row {(ends < starts).argmax()} ends early"
        )
    if count is not None and splits[-1] != count:
        raise InvalidArgumentError(f"row splits must end with the number of items, {count}, got {splits[-1]}")
    return ends - starts


def nested_lengths(nested_splits: list[np.ndarray], count: int | None) -> list[np.ndarray]:
    """The row lengths of each ragged axis, for `count` flat values."""
    return list(map(row_lengths, nested_splits, [*(splits.size - 1 for splits in nested_splits[1:]), count]))


def splits_of(lengths: np.ndarray, dtype: np.dtype) -> np.ndarray:
    splits = np.zeros(len(lengths) + 1, dtype)
    np.add.accumulate(lengths, dtype=dtype, out=splits[1:])
    return splits


def uniform_splits(shape: tuple[int, ...], dtype: np.dtype) -> list[np.ndarray]:
    """The splits of each axis of a dense shape but the first."""
    return [
        np.arange(rows + 1, dtype=dtype) * size for rows, size in zip(np.cumprod(shape).tolist(), shape[1:])
    ]


def row_ids(lengths: np.ndarray) -> np.ndarray:
    return np.arange(len(lengths)).repeat(lengths)


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The integers from each start on, end to end."""
    offsets = (starts + lengths - lengths.cumsum()).repeat(lengths)
    offsets += np.arange(len(offsets))
    return offsets
