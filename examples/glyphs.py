"""Noisy 8×8 pictures of digits, for the demo model."""

import numpy as np

_FONT = """
###  .#.  ###  ###  #.#  ###  ###  ###  ###  ###
#.#  ##.  ..#  ..#  #.#  #..  #..  ..#  #.#  #.#
#.#  .#.  ###  .##  ###  ###  ###  .#.  ###  ###
#.#  .#.  #..  ..#  ..#  ..#  #.#  .#.  #.#  ..#
###  ###  ###  ###  ..#  ###  ###  .#.  ###  ###
"""
_GLYPHS = np.array([[list(cell) for cell in row.split()] for row in _FONT.strip().splitlines()]) == "#"


def draw(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Images as float32[count, 8, 8, 1], and the digit in each."""
    random = np.random.default_rng(seed)
    digits = random.integers(10, size=count, dtype=np.int32)
    images = random.normal(0, 0.15, (count, 8, 8, 1)).astype(np.float32)
    for image, digit, top, left in zip(images, digits, *random.integers([[4], [6]], size=(2, count))):
        image[top : top + 5, left : left + 3, 0] += _GLYPHS[:, digit]
    return images, digits
