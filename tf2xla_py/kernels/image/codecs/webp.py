"""WebP stills and animations."""

import io

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.image.codecs.pixels import reserve

_FLAGS, _HAS_ALPHA, _IS_ANIMATED = 20, 0x10, 0x02


def decode(data: bytes, channels: int, every_frame: bool) -> np.ndarray:
    from PIL.WebPImagePlugin import WebPImageFile

    require(channels != 1, "WebP only supports 3 or 4 channels")
    reserve(*_canvas(data), 4)  # Opening the file allocates this.
    flags = int.from_bytes(data[_FLAGS : _FLAGS + 1]) if data[12:16] == b"VP8X" else 0
    if flags & _IS_ANIMATED and not flags & _HAS_ALPHA:
        require(not channels, "channels must be 0 for a WebP animation with no alpha")
        # Its frames are RGBA all the same, but Pillow goes by the flag.
        data = data[:_FLAGS] + bytes([flags | _HAS_ALPHA]) + data[_FLAGS + 1 :]
    try:
        image = WebPImageFile(io.BytesIO(data))
        require(channels in (0, len(image.mode)), f"the WebP has {len(image.mode)} channels, not {channels}")
        shape = image.n_frames if every_frame else 1, image.height, image.width, len(image.mode)
        reserve(*shape)
        frames = np.empty(shape, np.uint8)
        for index, frame in enumerate(frames):
            image.seek(index)
            frame[...] = image
    except (OSError, EOFError, SyntaxError) as error:
        raise InvalidArgumentError(f"Invalid WebP data: {error}") from None
    return frames


def _canvas(data: bytes) -> tuple[int, int]:
    def bits(byte: int, skipped: int, count: int) -> int:
        return int.from_bytes(data[byte : byte + 8], "little") >> skipped & (1 << count) - 1

    match data[12:16]:
        case b"VP8X":
            return bits(24, 0, 24) + 1, bits(27, 0, 24) + 1
        case b"VP8L":
            return bits(21, 0, 14) + 1, bits(21, 14, 14) + 1
    return bits(26, 0, 14), bits(28, 0, 14)
