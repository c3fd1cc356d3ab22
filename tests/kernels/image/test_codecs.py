"""Image files, pixel for pixel."""

import itertools
import tracemalloc
import zlib

import numpy as np
import pytest
import tensorflow as tf
from kernels.image.image_files import gif, noise, png, saved

import tf2xla_py as tx
from oracle import compare, graph, ints, op, raw, strings


def in_all_ways(name, file, **choices):
    """A case of the op under every combination of these attributes."""
    attrs = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    return graph(name, lambda x: [raw(name, x, **each) for each in attrs], strings(file)).exactly()


def jpeg(mode="RGB", size=(37, 51), **options):
    return saved("JPEG", mode, noise(*size, len(mode)), **options)


def crops(file):
    windows = [[0, 0, 5, 6], [1, 16, 9, 4], [3, 8, 2, 9], [2, 17, 8, 7], [0, 16, 3, 2], [18, 24, 1, 2]]
    ways = list(itertools.product(windows, [1, 2]))
    return graph("crops", lambda x: [raw("DecodeAndCropJpeg", x, w, ratio=r) for w, r in ways], strings(file))


def changed(file, position, value):
    return file[:position] + value + file[position + len(value) :]


TYPES = [tf.uint8, tf.uint16, tf.float32]
METHODS = {"fancy_upscaling": [True, False], "dct_method": ["", "INTEGER_ACCURATE"]}
PHOTOS = [jpeg(subsampling=0), jpeg(subsampling=1), jpeg(progressive=True), jpeg("L"), jpeg(size=(4, 5))]
photo, picture = jpeg(), png(6, 8)
animation = gif(
    (0, 0, 5, 9, 2, True), (1, 2, 3, 3, None, False), (3, 1, 6, 4, 1, False), (30, 30, 2, 2, 0, True)
)
still = gif((1, 1, 4, 4, None, False))
bitmap, webp = saved("BMP", "RGB", noise(5, 7, 3)), saved("WEBP", "RGB", noise(5, 7, 3))
FORMS = [(0, 1), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (3, 2), (3, 8), (4, 8), (4, 16), (6, 8), (6, 16)]
CLEAR = {0: {"tRNS": b"\0\1"}, 2: {"tRNS": b"\0\1" * 3}, 3: {"tRNS": b"\x10\0"}}

CASES = [
    *[in_all_ways("DecodeJpeg", file, channels=[0, 1, 3], ratio=[1, 2, 8], **METHODS) for file in PHOTOS],
    in_all_ways("DecodeJpeg", jpeg("CMYK", subsampling=0), ratio=[1, 4], **METHODS),
    in_all_ways("DecodeJpeg", jpeg("CMYK", subsampling=2), dct_method=METHODS["dct_method"]),
    op("DecodeJpeg", strings(photo[:-2] + b"stray bytes, which only draw a warning" + photo[-2:])),
    op("DecodeJpeg", strings(changed(photo, -200, b"\xff\x0f"))).refused("Invalid JPEG"),
    op("DecodeJpeg", strings(photo[:-100])).refused("cut short"),
    op("DecodeJpeg", strings(photo), ratio=3).refused("ratio must be"),
    op("DecodeJpeg", strings(jpeg("CMYK")), channels=1).refused("CMYK"),
    op("DecodeJpeg", strings(bitmap)).refused("cannot decode BMP"),
    op("DecodeJpeg", strings(animation)).refused("has 4 frames"),
    *map(crops, PHOTOS[:4]),
    op("DecodeAndCropJpeg", strings(photo), ints([30, 0, 8, 1])).refused("inside the image"),
    op("ExtractJpegShape", strings(jpeg("CMYK")), output_type=tf.int64),
    op("ExtractJpegShape", strings(photo[:200])).refused("header"),
    *[
        in_all_ways("DecodeImage", png(colour, depth, **extra), channels=[0, 1, 3, 4], dtype=TYPES)
        for colour, depth in FORMS
        for extra in [{}, {"interlaced": True, "gAMA": (45455).to_bytes(4), **CLEAR.get(colour, {})}]
    ],
    in_all_ways("DecodePng", png(2, 16, sRGB=b"\0", sBIT=b"\x0a" * 3), channels=[1], dtype=TYPES[:2]),
    op("DecodePng", strings(still)),
    op("DecodePng", strings(picture[:-20])).refused("damaged"),
    op("DecodePng", strings(png(0, 8, IDAT=zlib.compress(bytes(24))))).refused("not enough image data"),
    op("DecodePng", strings(png(2, 4))).refused("impossible"),
    *[
        op("DecodeGif", strings(x))
        for x in [animation, animation[:-8], saved("GIF", "L", noise(30, 40)), photo]
    ],
    op("DecodeGif", strings(still[:50])).refused("no whole image"),
    in_all_ways("DecodeImage", animation, dtype=TYPES, expand_animations=[True, False]),
    in_all_ways("DecodeImage", photo, dtype=TYPES),
    op("DecodeImage", strings(saved("TIFF", "L", noise(2, 2)))).refused("Unknown image file format"),
    op("DecodeImage", strings(b"")).refused("empty"),
    *[
        in_all_ways("DecodeBmp", saved("BMP", m, noise(5, 7, len(m))), channels=[0, 3, 4])
        for m in ["L", "RGB", "RGBA"]
    ],
    op("DecodeBmp", strings(changed(bitmap, 22, (-5).to_bytes(4, "little", signed=True)))),
    op("DecodeBmp", strings(bitmap[:-1])).refused("needs 174 bytes"),
    op("DecodeWebP", strings(webp)),
    op("DecodeWebP", strings(saved("WEBP", "RGBA", noise(5, 7, 4), lossless=True)), channels=4),
    op("DecodeWebP", strings(webp), channels=4).refused("has 3 channels"),
    op("DecodeWebP", strings(webp[:-9])).refused("Invalid WebP"),
    *[
        in_all_ways("DecodeImage", saved("WEBP", m, *noise(2, 5, 7, len(m))), expand_animations=[True, False])
        for m in ["RGB", "RGBA"]
    ],
    op("EncodeJpeg", noise(20, 31, 3), progressive=True, density_unit="cm", x_density=0, xmp_metadata="<x/>"),
    op("EncodeJpeg", noise(300, 300, 3), quality=100, optimize_size=True, chroma_downsampling=False),
    op("EncodeJpeg", noise(2, 2, 4)).refused("1 or 3 channels"),
    op("EncodeJpegVariableQuality", noise(9, 9, 1), ints(0)),
    *[op("EncodePng", noise(*shape, top=8)) for shape in [(1, 9, 1), (9, 1, 2), (20, 20, 3), (2, 70, 90, 4)]],
    op("EncodePng", noise(5, 6, 3, top=999).astype(np.uint16), compression=1),
    op("EncodePng", noise(2, 2, 5)).refused("channels"),
]
test_against_tensorflow = compare(CASES)

lossless = saved("WEBP", "RGB", noise(5, 7, 3), lossless=True)
HUGE = {
    "jpeg": changed(photo, photo.index(b"\xff\xc0") + 5, b"\xf0\0\xf0\0"),
    "png": png(6, 8, IHDR=(50_000).to_bytes(4) * 2 + b"\x08\x06\0\0\0"),
    "gif": changed(still, still.index(b",\1\0\1\0") + 5, b"\xff" * 4),
    "webp": changed(saved("WEBP", "RGBA", noise(5, 7, 4)), 24, b"\xff\xff\0" * 2),
    "lossless": changed(lossless, 21, b"\xff\xff\xff\x0f"),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_image_is_refused_by_its_header(name, monkeypatch):
    monkeypatch.setattr(tx.limits, "max_bytes", 1 << 28)
    tracemalloc.start()
    try:
        with pytest.raises(tx.LimitError, match="decoded image"):
            tx.ops.DecodeImage(contents=HUGE[name])
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


def test_what_is_not_implemented_is_named():
    with pytest.raises(tx.UnsupportedOpError, match="cut short"):
        tx.ops.DecodeJpeg(contents=photo[:-100], try_recover_truncated=True)
    with pytest.raises(tx.UnsupportedOpError, match="JPEG XL"):
        tx.ops.DecodeImage(contents=b"\xff\x0a\0\0")
