"""The ops that decode and encode images. A decoder goes by the file's first bytes, not by the op's name."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tf2xla_py import cores
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape, scalar
from tf2xla_py.kernels.image.codecs import bmp, gif, jpeg, png, png_writer, webp
from tf2xla_py.kernels.text.arrays import as_bytes
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.kernel import register_vectorized
from tf2xla_py.translator import Context

FORMATS = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8)|(?P<BMP>BM)|(?P<WebP>RIFF....WEBP.)"
    rb"|(?P<JXL>\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n)",
    re.DOTALL,
)
_ALL_BUT_BMP = ("JPEG", "PNG", "GIF", "WebP")
_UINT8 = np.dtype(np.uint8)
_WORTH_A_THREAD = 1 << 13
"""The bytes of a file."""
_JPEG_LIMIT = "A file that is cut short is never recovered. CMYK with subsampled black takes no `ratio`."


def _decode(
    contents: np.ndarray,
    formats: Collection[str],
    channels: int,
    dtype: np.dtype = _UINT8,
    every_frame: bool = True,
    **jpeg_options: Any,
) -> np.ndarray:
    """GIF and WebP give frames; the others give one image."""
    data, size = scalar(contents, "contents"), dtype.itemsize
    require(channels in (0, 1, 3, 4), f"channels must be 0, 1, 3 or 4, got {channels}")
    match _format(data, formats):
        case "JPEG":
            pixels = jpeg.decode(data, channels, size, _checked(jpeg.Options(**jpeg_options)))
        case "PNG":
            pixels = png.decode(data, channels, size)
        case "GIF":
            pixels = gif.decode(data, channels, size, every_frame)
        case "BMP":
            pixels = bmp.decode(data, channels, size)
        case _:
            require(dtype == np.uint8, "WebP only supports uint8 for dtype")
            pixels = webp.decode(data, channels, every_frame)
    if dtype == np.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels * np.uint16(256)


def _format(data: bytes, formats: Collection[str]) -> str:
    if not (found := FORMATS.match(data)):
        problem = "Unknown image file format" if data else "The input is empty"
        raise InvalidArgumentError(f"{problem}. It must be one of {', '.join(formats)}")
    if found.lastgroup == "JXL":
        raise UnsupportedOpError("JPEG XL is not implemented")
    require(found.lastgroup in formats, f"this op cannot decode {found.lastgroup}; DecodeImage can")
    return str(found.lastgroup)


def _checked(options: jpeg.Options) -> jpeg.Options:
    require(options.ratio in (1, 2, 4, 8), f"ratio must be 1, 2, 4 or 8, got {options.ratio}")
    is_known = options.dct_method in ("", "INTEGER_FAST", "INTEGER_ACCURATE")
    require(is_known, "dct_method must be '', 'INTEGER_FAST' or 'INTEGER_ACCURATE'")
    return options


@register_op("DecodeImage", dynamic=True, limit="JPEG XL is refused.")
def decode_image(contents: Static, *, channels: int, dtype: np.dtype, expand_animations: bool) -> np.ndarray:
    pixels = _decode(contents, (*_ALL_BUT_BMP, "BMP"), channels, dtype, expand_animations)
    return pixels if expand_animations or pixels.ndim == 3 else pixels[0]


@register_op("DecodePng", dynamic=True)
@register_op("DecodeJpeg", dynamic=True, limit=_JPEG_LIMIT)
def decode_still(contents: Static, *, channels: int, dtype: np.dtype = _UINT8, **options: Any) -> np.ndarray:
    pixels = _decode(contents, _ALL_BUT_BMP, channels, dtype, **options)
    if not contents.item().startswith(b"GIF"):
        return pixels
    require(len(pixels) == 1, f"the GIF has {len(pixels)} frames; DecodeGif and DecodeImage read animations")
    return pixels[0]


def _on_threads(
    decode: Callable[..., np.ndarray], ctx: Context, attrs: Any, files: Sequence[np.ndarray]
) -> list[Any]:
    """The codecs release the GIL, so the steps of a `map_fn` can decode side by side."""
    one = functools.partial(decode, **attrs)
    if sum(len(x.item()) for x in files) < _WORTH_A_THREAD * len(files):
        return [list(map(one, files))]
    return [cores.spread(one, files)]


for _op, _kernel in ("DecodeImage", decode_image), ("DecodeJpeg", decode_still), ("DecodePng", decode_still):
    register_vectorized(_op, "contents")(functools.partial(_on_threads, _kernel))


@register_op("DecodeGif", dynamic=True)
def decode_gif(contents: Static) -> np.ndarray:
    pixels = _decode(contents, _ALL_BUT_BMP, 3)
    return pixels if pixels.ndim == 4 else pixels[None]


@register_op("DecodeBmp", dynamic=True)
def decode_bmp(contents: Static, *, channels: int) -> np.ndarray:
    return _decode(contents, ("BMP", "WebP"), channels)


@register_op("DecodeWebP", dynamic=True)
def decode_webp(contents: Static, *, channels: int) -> np.ndarray:
    return _decode(contents, ("JPEG", "PNG", "WebP"), channels)


@register_op("DecodeAndCropJpeg", dynamic=True, limit=_JPEG_LIMIT)
def decode_and_crop_jpeg(
    contents: Static, crop_window: Static, *, channels: int, **options: Any
) -> np.ndarray:
    _format(data := scalar(contents, "contents"), ["JPEG"])
    require(channels in (0, 1, 3), f"channels must be 0, 1 or 3, got {channels}")
    require_shape("crop_window", crop_window.shape, [4])
    return jpeg.decode(data, channels, 1, _checked(jpeg.Options(**options)), crop_window.tolist())


@register_op("ExtractJpegShape", host=True)
def extract_jpeg_shape(contents: Static, *, output_type: np.dtype) -> np.ndarray:
    header = jpeg.read_header(scalar(contents, "contents"))
    return np.array([header.height, header.width, len(header.steps)], output_type)


@register_op("EncodeJpeg", host=True)
def encode_jpeg(
    image: Static,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> np.ndarray:
    require_rank(3, image=image)
    allowed = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format]
    require(image.shape[2] in allowed, f"the image must have {' or '.join(map(str, allowed))} channels")
    require(0 <= quality <= 100, f"quality must be in [0, 100], got {quality}")
    data = jpeg.encode(
        image,
        chroma_downsampling,
        (2 if density_unit == "cm" else 1, x_density & 0xFFFF, y_density & 0xFFFF),
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        xmp=as_bytes(xmp_metadata),
    )
    return np.array(data, object)


@register_op("EncodeJpegVariableQuality", host=True)
def encode_jpeg_variable_quality(images: Static, quality: Static) -> np.ndarray:
    return encode_jpeg(images, quality=scalar(quality, "quality"))


@register_op("EncodePng", host=True)
def encode_png(image: Static, *, compression: int) -> np.ndarray:
    require(
        image.ndim >= 3 and image.size, f"image must hold pixels in 3 axes or more, got shape {image.shape}"
    )
    require(-1 <= compression <= 9, f"compression must be in [-1, 9], got {compression}")
    files = [png_writer.encode(pixels, compression) for pixels in image.reshape(-1, *image.shape[-3:])]
    return np.array(files, object).reshape(image.shape[:-3])
