"""JPEG through libjpeg-turbo: simplejpeg has TensorFlow's options for decoding, and Pillow for encoding."""

import io
import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.kernels.image.codecs import chroma
from tf2xla_py.kernels.image.codecs.pixels import reserve, unpack

_MARKER = re.compile(rb"\xff([^\0\x01\xd0-\xd7\xff])")
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}
_SCAN, _JFIF, _ADOBE, _END = 0xDA, 0xE0, 0xEE, b"\xff\xd9"


class Options(NamedTuple):
    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1.0
    dct_method: str = ""

    @property
    def is_fast(self) -> bool:
        return self.dct_method != "INTEGER_ACCURATE"


class Header(NamedTuple):
    height: int
    width: int
    steps: list[tuple[int, int]]
    """For each component, how many rows and columns share a sample."""
    is_adobe: bool
    is_transformed: bool
    """Whether the components are luma and chroma."""
    size_at: int
    scan_at: int


def read_header(data: bytes) -> Header:
    starts, position = {}, 2
    while _SCAN not in starts and (marker := _MARKER.search(data, position)):
        position, kind = marker.end(), marker[1][0]
        if kind not in (_JFIF, _ADOBE) or data.startswith((b"JFIF\0", b"Adobe"), position + 2):
            starts[kind] = position + 2
        position += int.from_bytes(data[position : position + 2])
    frames = [starts[kind] for kind in _FRAMES & starts.keys()]
    is_whole = data.startswith(b"\xff\xd8") and frames and _SCAN in starts and position <= len(data)
    require(is_whole and frames[0] + 6 <= len(data), "Invalid JPEG data: its header is damaged or cut short")
    height, width, count = struct.unpack_from(">HHB", data, frames[0] + 1)
    components = data[frames[0] + 6 :][: 3 * count]
    factors = [(byte & 15, byte >> 4) for byte in components[1::3]]
    require(height and width and factors and all(map(all, factors)), "Invalid JPEG data: it has no size")
    most_rows, most_columns = map(max, zip(*factors))
    steps = [(most_rows // rows, most_columns // columns) for rows, columns in factors]
    if _ADOBE in starts and not (_JFIF in starts and count == 3):
        is_transformed = data[starts[_ADOBE] + 11 : starts[_ADOBE] + 12] != b"\0"
    else:
        is_transformed = count == 3 and (_JFIF in starts or components[::3] != b"RGB")
    return Header(height, width, steps, _ADOBE in starts, is_transformed, frames[0] + 1, position)


def decode(
    data: bytes, channels: int, itemsize: int, options: Options, window: Sequence[int] = ()
) -> np.ndarray:
    require(channels != 4, "JPEG does not support 4 channels")
    header = read_header(data)
    reserve(header.height, header.width, max(channels, len(header.steps)), itemsize)
    if data.rfind(_END) < header.scan_at:
        if options.try_recover_truncated or options.acceptable_fraction < 1:
            raise UnsupportedOpError("recovering a JPEG that is cut short is not implemented")
        raise InvalidArgumentError("Invalid JPEG data: it is cut short")
    require(channels != 1 or len(header.steps) != 4, "a CMYK JPEG cannot be decoded to one channel")
    space = "GRAY" if (channels or len(header.steps)) == 1 else "CMYK" if len(header.steps) == 4 else "RGB"
    pixels = (
        _cropped(data, header, space, options, *window) if window else _whole(data, header, space, options)
    )
    if space != "CMYK":
        return pixels
    light = (pixels if header.is_adobe else ~pixels).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _whole(data: bytes, header: Header, space: str, options: Options) -> np.ndarray:
    import simplejpeg

    height, width = -(-header.height // options.ratio), -(-header.width // options.ratio)
    least: dict[str, Any] = {"min_height": height, "min_width": width} if options.ratio > 1 else {}
    original = data
    if least and max(header.height, header.width) < 8:
        # simplejpeg picks a scale by the size that it gives, and only a whole block tells the scales apart.
        data = data[: header.size_at] + b"\0\x08" + data[header.size_at + 2 :]
        least["min_height"] = 8 // options.ratio
    try:
        if space == "CMYK" and len({*header.steps[1:]}) == 1 < len({*header.steps}):
            return _uneven_inks(data, header, options)
        settings = data, space, options.is_fast, not options.fancy_upscaling
        try:
            pixels = simplejpeg.decode_jpeg(*settings, **least)
        except ValueError:
            # TensorFlow ignores warnings. Told to do so, simplejpeg also ignores an error that follows one.
            mode = "L" if space == "GRAY" else space
            unpack(mode, header.width, header.height, original, "jpeg", mode, "")
            pixels = simplejpeg.decode_jpeg(*settings, strict=False, **least)
    except (ValueError, KeyError) as error:
        raise InvalidArgumentError(f"Invalid JPEG data: {error}") from None
    return pixels[:height]


def _uneven_inks(data: bytes, header: Header, options: Options) -> np.ndarray:
    """simplejpeg refuses CMYK with subsampled black. Pillow's fast DCT comes with plain upsampling."""
    if options.ratio > 1 or header.is_transformed or not (options.is_fast or options.fancy_upscaling):
        raise UnsupportedOpError("these options are not implemented for a JPEG whose black ink is subsampled")
    inks = unpack("CMYK", header.width, header.height, data, "jpeg", "CMYK", "", 1, options.is_fast)
    return chroma.smoothed(inks, header.steps) if options.is_fast and options.fancy_upscaling else inks


def _cropped(
    data: bytes, header: Header, space: str, options: Options, top: int, left: int, height: int, width: int
) -> np.ndarray:
    """libjpeg decodes from a block's start to the window's end, and smooths nothing across those edges."""
    bottom, right, ratio = top + height, left + width, options.ratio
    fits = (bottom - 1) * ratio < header.height and (right - 1) * ratio < header.width
    require(
        fits and min(top, left) >= 0 and min(height, width) > 0, "the crop window must be inside the image"
    )
    # Chroma that is halved both ways needs no upsampling in a scaled image.
    is_smoothed = space == "RGB" and options.fancy_upscaling and ratio < 8 and header.is_transformed
    if not is_smoothed or not {(1, 2), (2, 2) if ratio == 1 else None} & {*header.steps}:
        return _whole(data, header, space, options)[top:bottom, left:right]
    start = left - left % (16 // ratio)
    planes = _whole(_untransformed(data, header), header, space, options._replace(fancy_upscaling=False))
    planes = planes[:, start:right]
    if right - start > 2 and -(-header.width // ratio) > 4:
        planes = chroma.smoothed(planes, header.steps)
    return chroma.to_rgb(planes[top:bottom, left - start :])


def _untransformed(data: bytes, header: Header) -> bytes:
    """The same file marked as RGB, so that the decoder gives luma and chroma as they are."""
    head = data[2 : header.scan_at].replace(b"JFIF\0", b"\0" * 5).replace(b"Adobe", b"\0" * 5)
    return b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0" + head + data[header.scan_at :]


def encode(pixels: np.ndarray, subsampled: bool, density: tuple[int, int, int], **options: Any) -> bytes:
    """`density` is JFIF's: a unit, then across and down. `options` are Pillow's."""
    from PIL import Image, ImageFile

    require(pixels.size and max(pixels.shape) <= 65500, f"a JPEG cannot have the shape {list(pixels.shape)}")
    is_grey, file = pixels.shape[-1] == 1, io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if is_grey else pixels)
    # Pillow codes these in one buffer, and its guess of the size is too small for noise.
    usual, in_one_piece = ImageFile.MAXBLOCK, options["optimize"] or options["progressive"]
    ImageFile.MAXBLOCK = max(usual, 3 * pixels.size * in_one_piece)
    try:
        image.save(file, "JPEG", subsampling="4:2:0" if subsampled and not is_grey else "4:4:4", **options)
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"JPEG encoding failed: {error}") from None
    finally:
        ImageFile.MAXBLOCK = usual
    struct.pack_into(">BHH", file.getbuffer(), 13, *density)
    return file.getvalue()
