"""Fourier transforms."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.registry import Static, register_op


def complex_transform(x: Array, rank: int, inverse: bool) -> Array:
    require(x.ndim >= rank, f"input must have rank {rank} or more, got shape {x.shape}")
    if 0 in x.shape:
        return x
    return lax.fft(x, lax.FftType.IFFT if inverse else lax.FftType.FFT, x.shape[-rank:])


def real_transform(x: Array, fft_length: np.ndarray, rank: int, inverse: bool, dtype: np.dtype) -> Array:
    lengths = fft_length.tolist()
    require(x.ndim >= rank, f"input must have rank {rank} or more, got shape {x.shape}")
    require(fft_length.shape == (rank,), f"fft_length must hold {rank} sizes, got {lengths}")
    require(all(n >= 0 for n in lengths), f"fft_length must be non-negative, got {lengths}")
    require(jnp.finfo(x.dtype).bits == jnp.finfo(dtype).bits, f"{x.dtype} cannot be transformed to {dtype}")
    bins = [*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] != 0 else 0]
    batch, (read, written) = x.shape[:-rank], (bins, lengths) if inverse else (lengths, bins)
    require(
        all(size == 0 or size >= n for size, n in zip(x.shape[-rank:], read)),
        f"the input's last dimensions must be at least {read} for fft_length {lengths}, got shape {x.shape}",
    )
    if 0 in x.shape or 0 in lengths:
        return jnp.zeros((*batch, *written), dtype)
    x = lax.slice(x, [0] * x.ndim, (*batch, *read))
    return lax.fft(x, lax.FftType.IRFFT if inverse else lax.FftType.RFFT, lengths)


def _register(suffix: str, rank: int) -> None:
    @register_op(f"FFT{suffix}")
    def fft(input: Array) -> Array:
        return complex_transform(input, rank, inverse=False)

    @register_op(f"IFFT{suffix}")
    def ifft(input: Array) -> Array:
        return complex_transform(input, rank, inverse=True)

    @register_op(f"RFFT{suffix}")
    def rfft(input: Array, fft_length: Static, *, Tcomplex: np.dtype) -> Array:
        return real_transform(input, fft_length, rank, False, Tcomplex)

    @register_op(f"IRFFT{suffix}")
    def irfft(input: Array, fft_length: Static, *, Treal: np.dtype) -> Array:
        return real_transform(input, fft_length, rank, True, Treal)


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    _register(_suffix, _rank)
