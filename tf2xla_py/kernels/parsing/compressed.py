"""DecodeCompressed. All the strings of a tensor share one `max_bytes`."""

import functools
import zlib

import cramjam
import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.formats.tensors import Budget
from tf2xla_py.kernels.text.arrays import map_or_refuse, shaped_like
from tf2xla_py.registry import Static, register_op

_WHAT = "decompressed strings"
_PIECE = 1 << 12
"""So many deflated bytes give about 4 MB at most."""


@register_op("DecodeCompressed", host=True)
def decode_compressed(bytes: Static, *, compression_type: str) -> np.ndarray:
    if not compression_type:
        return bytes
    is_known = compression_type in ("ZLIB", "GZIP", "ZSTD")
    require(is_known, f"compression_type must be ZLIB, GZIP, ZSTD or '', got {compression_type!r}")
    decode = _zstd if compression_type == "ZSTD" else functools.partial(_inflate, compression_type == "GZIP")
    return shaped_like(bytes, map_or_refuse(functools.partial(decode, Budget()), bytes.flat))


def _inflate(is_gzip: bool, budget: Budget, data: bytes) -> bytes:
    """The stream states no size, so it is measured as it grows. One that is cut short gives its start."""
    window = zlib.MAX_WBITS + 16 * is_gzip
    parts, stream = [], zlib.decompressobj(window)
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        while piece and (is_gzip or not stream.eof):
            stream = zlib.decompressobj(window) if stream.eof else stream  # gzip may have several members.
            try:
                parts.append(stream.decompress(piece))
            except zlib.error as error:
                raise ValueError(error) from None
            budget.spend(len(parts[-1]), _WHAT)
            piece = stream.unused_data
    return b"".join(parts)


def _zstd(budget: Budget, data: bytes) -> bytes:
    budget.spend(size := _stated_size(data), _WHAT)
    try:
        count = cramjam.zstd.decompress_into(data, result := np.empty(size, np.uint8).data)
    except cramjam.DecompressionError as error:
        raise ValueError(f"it is not ZSTD data of {size} bytes: {error}") from None
    return result[:count].tobytes()


def _stated_size(data: bytes) -> int:
    if len(data) < 6 or not data.startswith(b"\x28\xb5\x2f\xfd"):
        raise ValueError("it is not ZSTD data")
    is_one_segment = data[4] >> 5 & 1
    if not (length := (is_one_segment, 2, 4, 8)[data[4] >> 6]):
        raise ValueError("the ZSTD frame does not state its size")
    start = 6 - is_one_segment + (0, 1, 2, 4)[data[4] & 3]
    return int.from_bytes(data[start : start + length], "little") + 256 * (length == 2)
