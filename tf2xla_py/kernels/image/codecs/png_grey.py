"""RGB to grey in libpng's fixed-point arithmetic, which mixes in linear light if the file gives a gamma."""

import numpy as np

_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # Rec. 601, in 15 bits.
_ONE, _SRGB = 100_000, 45_455


def from_rgb(pixels: np.ndarray, chunks: dict[bytes, bytes], is_narrowed: bool) -> np.ndarray:
    """`is_narrowed` says that only the high byte of a 16-bit result will be kept."""
    gamma = _SRGB if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b""))
    is_wide = pixels.dtype == np.uint16
    if not 16 <= gamma <= 625_000_000 or not (_matters(gamma) or _matters(_inverse(gamma))):
        return (pixels @ _WEIGHTS + (is_wide << 14) >> 15).astype(pixels.dtype)

    # Tables for 16 bits leave out the low bits that will not show.
    significant = max(chunks.get(b"sBIT", b"")[:3], default=0) or 16
    shift = min(max(16 - significant, 5 * is_narrowed), 8) if is_wide else 0
    largest, coarse = np.iinfo(pixels.dtype).max, pixels >> shift
    linear = _table(_inverse(gamma), largest, shift)[coarse] @ _WEIGHTS + (1 << 14) >> 15
    mixed = _table(_inverse(_inverse(gamma)), largest, shift)[linear >> shift]
    unmixed = _rounded_to_bytes(shift) if is_wide and is_narrowed else _table(_ONE, largest, shift)
    is_grey = (pixels == pixels[..., :1]).all(-1)
    return np.where(is_grey, unmixed[coarse[..., 0]], mixed).astype(pixels.dtype)


def _matters(gamma: int) -> bool:
    return abs(gamma - _ONE) > 5000


def _inverse(gamma: int) -> int:
    return int(_ONE**2 / gamma + 0.5)


def _table(gamma: int, largest: int, shift: int) -> np.ndarray:
    levels = np.linspace(0, 1, (largest >> shift) + 1)
    return (largest * levels ** (gamma / _ONE if _matters(gamma) else 1) + 0.5).astype(np.uint32)


def _rounded_to_bytes(shift: int) -> np.ndarray:
    last = 0xFFFF >> shift
    bounds = ((np.arange(255) * 257 + 128) * last + 0x8000) // 0xFFFF
    return bounds.searchsorted(np.arange(last + 1)) * 257
