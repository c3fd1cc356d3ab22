"""NumPy memory that XLA can take over."""

import math

import numpy as np

# On the CPU, XLA uses a buffer that is aligned so as it is, whatever `may_alias` says, and copies any other.
_ALIGNMENT = 64
_WORTH_ALIGNING = 1 << 14


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.hasobject:
        return np.empty(shape, dtype)
    buffer = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _ALIGNMENT)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Aligned if that takes less time than XLA's copy."""
    return (np.empty if math.prod(shape) * dtype.itemsize < _WORTH_ALIGNING else aligned_empty)(shape, dtype)


def snapshot(array: np.ndarray) -> np.ndarray:
    """A copy of a caller's array, which they may change while XLA reads it or a result holds it."""
    if array.nbytes < _WORTH_ALIGNING:
        return array.copy()
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
