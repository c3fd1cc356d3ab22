"""Writes PNG with libpng's choices of filter and compression. Pillow cannot write 16-bit colour."""

import zlib

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.image.codecs.png import CHANNELS, HEADER, SIGNATURE, Header


def encode(pixels: np.ndarray, level: int) -> bytes:
    height, width, channels = pixels.shape
    require(channels in CHANNELS.values(), f"the image must have 1, 2, 3 or 4 channels, got {channels}")
    colour = next(colour for colour, count in CHANNELS.items() if count == channels)
    rows = pixels.astype(pixels.dtype.newbyteorder(">"), "C").view(np.uint8).reshape(height, -1)
    stream = _deflated(_filtered(rows, channels * pixels.itemsize).tobytes(), level)
    header = HEADER.pack(*Header(width, height, 8 * pixels.itemsize, colour))
    chunks = [
        b"IHDR" + header,
        *(b"IDAT" + stream[i : i + 8192] for i in range(0, len(stream), 8192)),
        b"IEND",
    ]
    return SIGNATURE + b"".join((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in chunks)


def _deflated(data: bytes, level: int) -> bytes:
    """The stream's header names the smallest window that holds the data."""
    window = min((len(data) + 261).bit_length(), 15)
    compressor = zlib.compressobj(level, zlib.DEFLATED, window, 9, zlib.Z_FILTERED)
    stream = compressor.compress(data) + compressor.flush()
    header = min(max((len(data) - 1).bit_length() - 8, 0), 7) << 12 | zlib.DEFLATED << 8 | stream[1] & 0xE0
    return (header + 31 - header % 31).to_bytes(2) + stream[2:]


def _filtered(rows: np.ndarray, step: int) -> np.ndarray:
    """Each row under the filter that leaves the smallest differences, after that filter's number."""
    padded = np.pad(rows, [(1, 0), (step, 0)]).astype(np.int16)
    left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    to_left, to_above, to_corner = (abs(left + above - corner - x) for x in (left, above, corner))
    paeth = np.where(
        to_left <= np.minimum(to_above, to_corner), left, np.where(to_above <= to_corner, above, corner)
    )
    options = np.stack(
        [rows, *(rows - x.astype(np.uint8) for x in (left, above, (left + above) // 2, paeth))]
    )
    if len(rows) == 1 or rows.shape[1] == step:
        options = options[:3]
    best = np.minimum(options, -options).sum(-1).argmin(0)
    return np.column_stack([best.astype(np.uint8), options[best, np.arange(len(rows))]])
