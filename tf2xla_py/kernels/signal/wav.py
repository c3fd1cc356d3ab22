"""WAV files of 16-bit PCM. Python's `wave` takes and refuses other files than TensorFlow does."""

import struct

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import require_rank, scalar
from tf2xla_py.registry import Static, register_op

_CHUNK, _FORMAT = struct.Struct("<4sI"), struct.Struct("<HHIIHH")
_BEFORE_FORMAT = {b"JUNK", b"bext", b"iXML", b"qlty", b"mext", b"levl", b"link", b"axml"}
_PCM, _FULL_SCALE = 1, 1 << 15


@register_op("DecodeWav", dynamic=True)
def decode_wav(
    contents: Static, *, desired_channels: int, desired_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    require(
        min(desired_channels, desired_samples) >= -1,
        "desired_channels and desired_samples must be at least -1",
    )
    try:
        samples, rate = _read(scalar(contents, "contents"))
    except struct.error:
        raise InvalidArgumentError("the WAV data is cut short") from None
    length = len(samples) if desired_samples == -1 else desired_samples
    channels = samples.shape[1] if desired_channels == -1 else desired_channels
    limits.enforce("max_bytes", 4 * max(length, 1) * channels, "The number of bytes in decoded audio")
    audio = np.zeros((length, channels), np.float32)
    audio[: len(samples)] = samples[:length].take(
        np.arange(channels), 1, mode="clip"
    )  # The last one repeats.
    return audio / _FULL_SCALE, np.array(rate).astype(np.int32)


def _read(data: bytes) -> tuple[np.ndarray, int]:
    require(data[:4] == b"RIFF" and data[8:12] == b"WAVE", "Header mismatch: Expected RIFF and WAVE")
    kind, size = _CHUNK.unpack_from(data, position := 12)
    while kind in _BEFORE_FORMAT:
        kind, size = _CHUNK.unpack_from(data, position := position + _CHUNK.size + size)
    require(kind == b"fmt ", f"Unexpected field {kind!r} before the WAV's format")
    require(size in (16, 18), f"Bad format chunk size for WAV: Expected 16 or 18, but got {size}")
    code, channels, rate, per_second, per_frame, bits = _FORMAT.unpack_from(data, position + _CHUNK.size)
    require(code == _PCM, f"Bad audio format for WAV: Expected 1 (PCM), but got {code}")
    require(bits == 16, f"Can only read 16-bit WAV files, but received {bits}")
    is_consistent = channels and per_frame == 2 * channels and per_second == per_frame * rate
    require(is_consistent, "the WAV's channels, bytes per frame and bytes per second disagree")

    found = []
    while (position := position + _CHUNK.size + size) < len(data):
        kind, size = _CHUNK.unpack_from(data, position)
        require(size < 1 << 31, "a chunk of the WAV is too large")
        if kind == b"data":
            size -= size % per_frame
            require(position + _CHUNK.size + size <= len(data), "the WAV data is cut short")
            found.append(np.frombuffer(data, "<i2", size // 2, position + _CHUNK.size))
    require(len(found) == 1, f"a WAV must have one data chunk, got {len(found)}")
    return found[0].reshape(-1, channels), rate


@register_op("EncodeWav", host=True)
def encode_wav(audio: Static, sample_rate: Static) -> np.ndarray:
    require_rank(2, audio=audio)
    rate, channels = scalar(sample_rate, "sample_rate"), audio.shape[1]
    require(rate > 0, f"sample_rate must be positive, got {rate}")
    require(0 < channels < 1 << 16, f"the number of channels must be in (0, 2^16), got {channels}")
    require(audio.size < (1 << 31) - 22, "the audio is too long for a WAV")
    scaled = np.nan_to_num(audio).astype(np.float64) * _FULL_SCALE
    rounded = np.trunc(scaled + np.copysign(0.5, scaled))  # Halves go away from zero.
    samples = rounded.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2").tobytes()
    layout = _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate & 0xFFFFFFFF, 2 * channels & 0xFFFF, 16)
    return np.array(_chunk(b"RIFF", b"WAVE" + _chunk(b"fmt ", layout) + _chunk(b"data", samples)), object)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _CHUNK.pack(kind, len(body)) + body
