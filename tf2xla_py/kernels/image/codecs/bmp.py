"""Uncompressed BMP. Like TensorFlow, it reads no palette: an 8-bit file gives its indices."""

import struct

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.image.codecs.pixels import reserve, with_alpha


def decode(data: bytes, channels: int, itemsize: int) -> np.ndarray:
    require(channels != 1, "channels must be 0, 3 or 4 for BMP")
    require(len(data) >= 32, f"Incomplete BMP: its header needs 32 bytes, got {len(data)}")
    start, width, signed_height, bits = struct.unpack_from("<10xi4xii2xh", data)
    depth, height = bits // 8, abs(signed_height)
    require(depth in (1, 3, 4), f"a BMP must have 8, 24 or 32 bits for each pixel, got {bits}")
    require(
        width > 0 and height and start >= 0, f"Invalid BMP of {width} by {height} pixels from byte {start}"
    )
    stride = (depth * width + 3) // 4 * 4
    require(
        len(data) == start + stride * height,
        f"the BMP needs {start + stride * height} bytes, got {len(data)}",
    )
    reserve(height, width, channels := channels or depth, itemsize)

    rows = np.frombuffer(data, np.uint8, offset=start).reshape(height, stride)[:, : depth * width]
    pixels = rows.reshape(height, width, depth)[:: -1 if signed_height > 0 else 1]
    pixels = pixels.take(([0, 0, 0] if depth == 1 else [2, 1, 0, 3][:depth])[:channels], -1)
    return with_alpha(pixels, 255) if pixels.shape[-1] < channels else pixels
