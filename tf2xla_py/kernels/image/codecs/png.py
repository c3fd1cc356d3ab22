"""PNG at every depth, with the conversions that TensorFlow asks of libpng. Pillow undoes the row filters."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.kernels.image.codecs import png_grey
from tf2xla_py.kernels.image.codecs.pixels import reserve, unpack, with_alpha

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
CHANNELS = {_GREY: 1, _GREY_ALPHA: 2, _RGB: 3, _RGBA: 4, _PALETTE: 1}
_DEPTHS = {
    _GREY: (1, 2, 4, 8, 16),
    _PALETTE: (1, 2, 4, 8),
    _GREY_ALPHA: (8, 16),
    _RGB: (8, 16),
    _RGBA: (8, 16),
}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# The first column and row of each interlaced pass, and its steps.
_ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
HEADER = struct.Struct(">IIBBBBB")


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    compression: int = 0
    filtering: int = 0
    interlacing: int = 0

    def filtered_size(self) -> int:
        passes = _ADAM7 if self.interlacing else [(0, 0, 1, 1)]
        grids = [(len(range(x, self.width, dx)), len(range(y, self.height, dy))) for x, y, dx, dy in passes]
        bits = self.depth * CHANNELS[self.colour]
        return sum(rows * (1 + (columns * bits + 7) // 8) for columns, rows in grids if columns)


def decode(data: bytes, channels: int, itemsize: int) -> np.ndarray:
    """In uint8 for an `itemsize` of 1, else in uint16."""
    try:
        chunks = _chunks(data)
        header = _header(chunks[b"IHDR"])
        native = CHANNELS[header.colour] if header.colour != _PALETTE else 3 + (b"tRNS" in chunks)
        reserve(header.height, header.width, max(channels, native), max(itemsize, header.depth // 8))
        pixels = _colours(_samples(header, chunks[b"IDAT"]), header, chunks, channels or native, itemsize)
    except (ValueError, KeyError, struct.error, zlib.error) as error:
        reason = f"it has no {error.args[0].decode()} chunk" if isinstance(error, KeyError) else error
        raise InvalidArgumentError(f"Invalid PNG data: {reason}") from None
    if header.depth == 16:
        return (pixels >> 8).astype(np.uint8) if itemsize == 1 else pixels
    return pixels if itemsize == 1 else pixels * np.uint16(257)


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The first intact chunk of each kind up to the pixels, and those joined."""
    found: dict[bytes, bytes] = {}
    position, kind, parts = len(SIGNATURE), b"", []
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", data, position)
        body, position = data[position + 8 : position + 8 + size], position + 12 + size
        is_intact = zlib.crc32(body, zlib.crc32(kind)).to_bytes(4) == data[position - 4 : position]
        is_known = kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND")
        if not kind.isalpha() or (kind[:1].isupper() and not (is_intact and is_known)):
            raise ValueError(f"the chunk {kind!r} is damaged")
        if kind == b"IDAT":
            parts.append(body)
        elif is_intact and not parts:
            found.setdefault(kind, body)
    return found | {b"IDAT": b"".join(parts)}


def _header(chunk: bytes) -> Header:
    header = Header(*HEADER.unpack(chunk))
    has_size = min(header.width, header.height) > 0 and max(header.width, header.height) <= 1_000_000
    has_methods = header.compression == header.filtering == 0 and header.interlacing <= 1
    if not (has_size and has_methods and header.depth in _DEPTHS.get(header.colour, ())):
        raise ValueError("its header is impossible")
    return header


def _samples(header: Header, stream: bytes) -> np.ndarray:
    # Pillow would take a stream that ends early, so it gets one that has been measured.
    filtered = zlib.decompressobj().decompress(stream, size := header.filtered_size())
    if len(filtered) < size:
        raise ValueError("not enough image data")
    stored = zlib.compress(filtered, 0)

    def read(mode: str, layout: str) -> np.ndarray:
        return unpack(mode, header.width, header.height, stored, "zip", layout, header.interlacing)

    channels = CHANNELS[header.colour]
    if header.depth < 8:
        return read("P", f"P;{header.depth}")
    if header.depth == 8:
        return read(_MODES[channels], _MODES[channels])
    if mode := _MODES.get(2 * channels):  # Pillow has no 16-bit colour, so each byte is read as a sample.
        return read(mode, mode).view(">u2").astype(np.uint16)
    mode = _MODES[channels]
    return read(mode, f"{mode};16B") * np.uint16(256) + read(mode, f"{mode};16L")


def _colours(
    samples: np.ndarray, header: Header, chunks: dict[bytes, bytes], channels: int, itemsize: int
) -> np.ndarray:
    if channels == samples.shape[-1] and header.depth >= 8 and header.colour != _PALETTE:
        return samples
    largest, transparency = (1 << header.depth) - 1, chunks.get(b"tRNS", b"")
    alpha: np.ndarray | int = largest  # TensorFlow does not widen this for a depth under 8.
    if header.colour == _PALETTE:
        palette = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8).reshape(256, 3)
        pixels = palette.take(samples[..., 0], 0)
        if transparency:
            alpha = np.frombuffer(transparency.ljust(256, b"\xff"), np.uint8).take(samples[..., 0])
    elif header.colour in (_GREY_ALPHA, _RGBA):
        pixels, alpha = samples[..., :-1], samples[..., -1]
    else:
        pixels = samples * (255 // largest) if header.depth < 8 else samples
        if channels == 4 and len(transparency) == 2 * samples.shape[-1]:
            is_clear = (samples == np.frombuffer(transparency, ">u2") & largest).all(-1)
            alpha = np.where(is_clear, 0, max(largest, 255))
    if channels == 1:
        return (
            pixels if pixels.shape[-1] == 1 else png_grey.from_rgb(pixels, chunks, itemsize == 1)[..., None]
        )
    pixels = pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels
    return with_alpha(pixels, alpha) if channels == 4 else pixels
