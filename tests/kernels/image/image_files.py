"""Small image files in every form, also those that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tf2xla_py.kernels.image.codecs import png as png_codec


def noise(*shape, top=256, seed=0):
    return (
        np.random.default_rng([seed, *shape])
        .integers(0, top, shape)
        .astype(np.uint8 if top <= 256 else ">u2")
    )


def saved(kind, mode, *frames, **options):
    first, *rest = (Image.frombytes(mode, x.shape[1::-1], x.tobytes()) for x in frames)
    first.save(
        file := io.BytesIO(), kind, **options, **{"save_all": True, "append_images": rest} if rest else {}
    )
    return file.getvalue()


def png(colour, depth, interlaced=False, size=(9, 11), **extra):
    """`extra` has more chunks."""
    samples = noise(*size, {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour], top=1 << depth)
    samples[0, :2], samples[1] = 1, samples[1, :, :1]
    rows = b""
    for x, y, dx, dy in png_codec._ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[y::dy, x::dx] if x < size[1] else ():
            bits = np.unpackbits(row[:, :1], axis=1)[:, 8 - depth :] if depth < 8 else None
            rows += b"\0" + (row if bits is None else np.packbits(bits)).tobytes()
    chunks = {"IHDR": struct.pack(">IIBBBBB", size[1], size[0], depth, colour, 0, 0, interlaced)}
    chunks |= {key: value for key, value in extra.items() if key != "tRNS"}
    chunks |= {"PLTE": noise(3 << depth).tobytes()} if colour == 3 else {}
    chunks |= extra | {"IDAT": extra.get("IDAT", zlib.compress(rows)), "IEND": b""}
    parts = [key.encode() + value for key, value in chunks.items()]
    return png_codec.SIGNATURE + b"".join(
        (len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in parts
    )


def gif(*frames):
    """Each frame is its left, top, width, height, transparent index or None, and whether it is interlaced."""
    data = b"GIF89a" + struct.pack("<HHBBB", 40, 40, 0x82, 3, 0) + noise(24).tobytes()
    for seed, (left, top, width, height, transparent, interlaced) in enumerate(frames):
        if transparent is not None:
            data += bytes([0x21, 0xF9, 4, 1 | seed % 4 << 2, 0, 0, transparent, 0])
        own = noise(24, seed=seed).tobytes() * (seed % 2)
        data += (
            b"," + struct.pack("<4HB", left, top, width, height, 0x40 * interlaced | 0x82 * bool(own)) + own
        )
        # With seven-bit indices, and a reset before each, every code is one byte.
        blocks = [bytes([2, 128, index]) for index in noise(width * height, top=8, seed=seed)]
        data += b"\x07" + b"".join(blocks) + b"\x01\x81\0"
    return data + b";"
