"""GIF as TensorFlow draws it: each frame over the last, undisposed, on a canvas of the largest frame."""

import contextlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.image.codecs.pixels import reserve, unpack

_IMAGE, _EXTENSION, _GRAPHIC_CONTROL = 0x2C, 0x21, 0xF9


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent: int
    code_size: int
    codes: bytes

    def indices(self) -> np.ndarray:
        options = self.code_size, self.is_interlaced, -1
        try:
            return unpack("P", self.width, self.height, self.codes, "gif", *options)[..., 0]
        except ValueError as error:
            raise InvalidArgumentError(f"Invalid GIF data: {error}") from None


def decode(data: bytes, channels: int, itemsize: int, every_frame: bool) -> np.ndarray:
    """A file that is cut short gives its whole frames."""
    require(channels in (0, 3), f"channels must be 0 or 3 for GIF, got {channels}")
    frames = []
    with contextlib.suppress(IndexError, struct.error):
        for frame in _frames(data):
            frames.append(frame)
    require(frames, "Invalid GIF data: it holds no whole image")
    height, width = max(x.height for x in frames), max(x.width for x in frames)
    reserve(count := len(frames) if every_frame else 1, height, width, 3, itemsize)

    pixels = np.zeros((count, height, width, 3), np.uint8)
    for index, frame in enumerate(frames[:count]):
        if index:
            pixels[index] = pixels[index - 1]
        window = pixels[index, frame.top :, frame.left :][: frame.height, : frame.width]
        layer = frame.indices()[: window.shape[0], : window.shape[1]]
        colours = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
        require(
            layer.max(initial=0) < len(colours), f"Invalid GIF data: frame {index} is outside its palette"
        )
        np.copyto(window, colours.take(layer, 0), where=(layer != frame.transparent)[..., None])
    return pixels


def _frames(data: bytes) -> Iterator[_Frame]:
    shared, position = _palette(data, 13, data[10])
    transparent = -1
    while data[position] in (_IMAGE, _EXTENSION):
        if data[position] == _EXTENSION:
            if data[position + 1] == _GRAPHIC_CONTROL and data[position + 2] == 4:
                transparent = data[position + 6] if data[position + 3] & 1 else -1
            position = _end_of_blocks(data, position + 2)
            continue
        left, top, width, height, flags = struct.unpack_from("<4HB", data, position + 1)
        own, start = _palette(data, position + 10, flags)
        position = _end_of_blocks(data, start + 1)
        if not width * height or data[start] > 8:
            return
        codes = data[start + 1 : position]
        yield _Frame(
            left, top, width, height, bool(flags & 0x40), own or shared, transparent, data[start], codes
        )
        transparent = -1


def _palette(data: bytes, start: int, flags: int) -> tuple[bytes, int]:
    end = start + (6 << (flags & 7) if flags & 0x80 else 0)
    return data[start:end], end


def _end_of_blocks(data: bytes, position: int) -> int:
    while size := data[position]:
        position += size + 1
    return position + 1
