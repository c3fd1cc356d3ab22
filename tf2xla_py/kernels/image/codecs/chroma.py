"""libjpeg's upsampling and colour conversion, bit for bit, for what no library finishes as it does."""

from collections.abc import Sequence

import numpy as np

# By the rows and columns that share a sample: what is added to each of them before the fraction is dropped.
_ROUNDING = {(1, 2): [[1, 2]], (2, 1): [[1], [2]], (2, 2): [[8, 7], [8, 7]]}


def smoothed(pixels: np.ndarray, steps: Sequence[tuple[int, int]]) -> np.ndarray:
    """Interpolates the components whose samples are merely repeated."""
    result, (height, width, _) = pixels.copy(), pixels.shape
    for component, (rows, columns) in enumerate(steps):
        if (rows, columns) in _ROUNDING:
            samples = pixels[::rows, ::columns, component].astype(np.uint16)
            rounding = np.tile(np.array(_ROUNDING[rows, columns], np.uint16), samples.shape)
            samples = _doubled(samples) if rows == 2 else samples
            samples = _doubled(samples.T).T if columns == 2 else samples
            result[..., component] = (samples + rounding >> rows * columns)[:height, :width]
    return result


def _doubled(rows: np.ndarray) -> np.ndarray:
    """Twice the rows, each three times its nearest plus its next nearest."""
    result = (3 * rows).repeat(2, 0)
    result[0::2] += np.concatenate([rows[:1], rows[:-1]])
    result[1::2] += np.concatenate([rows[1:], rows[-1:]])
    return result


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """From YCbCr, in 16-bit fixed point."""
    luma, blue, red = pixels[..., 0], *(pixels[..., i].astype(np.int32) - 128 for i in (1, 2))
    offsets = 91881 * red, -22554 * blue - 46802 * red, 116130 * blue
    return np.dstack([(luma + (x + 0x8000 >> 16)).clip(0, 255).astype(np.uint8) for x in offsets])
