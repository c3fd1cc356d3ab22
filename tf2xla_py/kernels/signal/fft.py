"""Fourier transforms."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.registry import Static, StaticInts, register_op


def _complex(x: Array, rank: int, inverse: bool) -> Array:
    require(x.ndim >= rank, f"input must have rank {rank} or more, got shape {x.shape}")
    if 0 in x.shape:
        return x
    return lax.fft(x, lax.FftType.IFFT if inverse else lax.FftType.FFT, x.shape[-rank:])


def _real(x: Array, fft_length: np.ndarray, rank: int, inverse: bool, dtype: np.dtype) -> Array:
    lengths = fft_length.tolist()
    require(x.ndim >= rank, f"input must have rank {rank} or more, got shape {x.shape}")
    require(fft_length.shape == (rank,), f"fft_length must hold {rank} sizes, got {lengths}")
    require(all(n >= 0 for n in lengths), f"fft_length must be non-negative, got {lengths}")
    _require_one_precision(x, dtype)
    bins = [*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] != 0 else 0]
    batch, (read, written) = x.shape[:-rank], (bins, lengths) if inverse else (lengths, bins)
    require(
        all(size == 0 or size >= n for size, n in zip(x.shape[-rank:], read)),
        f"the input's last dimensions must be at least {read} for fft_length {lengths}, got shape {x.shape}",
    )
    if 0 in x.shape or 0 in lengths:
        return jnp.zeros((*batch, *written), dtype)
    x = lax.slice(x, [0] * x.ndim, (*batch, *read))
    return lax.fft(x, lax.FftType.IRFFT if inverse else lax.FftType.RFFT, tuple(lengths))


def _require_one_precision(x: Array, dtype: np.dtype) -> None:
    require(jnp.finfo(x.dtype).bits == jnp.finfo(dtype).bits, f"{x.dtype} cannot be transformed to {dtype}")


def _register(suffix: str, rank: int) -> None:
    @register_op(f"FFT{suffix}", f"BatchFFT{suffix}", heavy=True)
    def fft(input: Array) -> Array:
        return _complex(input, rank, inverse=False)

    @register_op(f"IFFT{suffix}", f"BatchIFFT{suffix}", heavy=True)
    def ifft(input: Array) -> Array:
        return _complex(input, rank, inverse=True)

    @register_op(f"RFFT{suffix}", heavy=True)
    def rfft(input: Array, fft_length: Static, *, Tcomplex: np.dtype) -> Array:
        return _real(input, fft_length, rank, False, Tcomplex)

    @register_op(f"IRFFT{suffix}", heavy=True)
    def irfft(input: Array, fft_length: Static, *, Treal: np.dtype) -> Array:
        return _real(input, fft_length, rank, True, Treal)


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    _register(_suffix, _rank)


_GPU_ONLY = "TensorFlow has it on GPU only; the results are those of NumPy's function of the same name."


@register_op("FFTND", limit=_GPU_ONLY, heavy=True)
def fft_nd(input: Array, fft_length: StaticInts, axes: StaticInts) -> Array:
    return _on_axes(jnp.fft.fftn, input, fft_length, axes)


@register_op("IFFTND", limit=_GPU_ONLY, heavy=True)
def ifft_nd(input: Array, fft_length: StaticInts, axes: StaticInts) -> Array:
    return _on_axes(jnp.fft.ifftn, input, fft_length, axes)


@register_op("RFFTND", limit=_GPU_ONLY, heavy=True)
def rfft_nd(input: Array, fft_length: StaticInts, axes: StaticInts, *, Tcomplex: np.dtype) -> Array:
    _require_one_precision(input, Tcomplex)
    return _on_axes(jnp.fft.rfftn, input, fft_length, axes)


@register_op("IRFFTND", limit=_GPU_ONLY, heavy=True)
def irfft_nd(input: Array, fft_length: StaticInts, axes: StaticInts, *, Treal: np.dtype) -> Array:
    _require_one_precision(input, Treal)
    return _on_axes(jnp.fft.irfftn, input, fft_length, axes)


def _on_axes(transform: Callable[..., Array], x: Array, lengths: StaticInts, axes: StaticInts) -> Array:
    distinct = {axis % x.ndim for axis in axes if -x.ndim <= axis < x.ndim}
    require(0 < len(distinct) == len(axes), f"axes must be distinct axes of shape {x.shape}, got {axes}")
    require(
        len(lengths) == len(axes) and all(n > 0 for n in lengths),
        f"fft_length must hold {len(axes)} positive sizes, got {lengths}",
    )
    return transform(x, lengths, axes)
