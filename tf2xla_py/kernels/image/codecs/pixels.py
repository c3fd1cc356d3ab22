"""What the decoders share."""

import math
from typing import Any

import numpy as np

from tf2xla_py.bounds import limits


def reserve(*sizes: int) -> None:
    """Refuses an image by the sizes in its header, before it is decoded."""
    limits.enforce("max_bytes", math.prod(sizes), "The number of bytes in a decoded image")


def unpack(mode: str, width: int, height: int, data: bytes, codec: str, *options: Any) -> np.ndarray:
    """Runs one of Pillow's codecs, which guesses no format and converts no colour. Raises ValueError."""
    from PIL import Image

    return np.asarray(Image.frombytes(mode, (width, height), data, codec, *options)).reshape(
        height, width, -1
    )


def with_alpha(pixels: np.ndarray, alpha: np.ndarray | int) -> np.ndarray:
    return np.dstack([pixels, np.full(pixels.shape[:2], alpha, pixels.dtype)])
