"""Speech features. Like TensorFlow's, they are worked out in float64: a logarithm magnifies faint bins."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check


@register_op("AudioSpectrogram", heavy=True)
def audio_spectrogram(input: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
    require(input.ndim == 2, f"input must have shape [samples, channels], got {input.shape}")
    require(window_size > 1, f"window_size must be more than 1, got {window_size}")
    require(stride > 0, f"stride must be positive, got {stride}")
    samples, channels = input.shape
    count = max_dim((samples - window_size) // stride + 1, 0)
    length = 1 << (window_size - 1).bit_length()
    if count == 0 or channels == 0:
        return jnp.zeros((channels, count, length // 2 + 1), np.float32)
    offsets = jnp.arange(window_size, dtype=np.int32)
    frames = input.T[:, stride * jnp.arange(count, dtype=np.int32)[:, None] + offsets]
    hann = 0.5 - 0.5 * jnp.cos(offsets.astype(np.float64) * (2 * np.pi / window_size))
    magnitude = abs(jnp.fft.rfft(frames * hann, length))
    return (magnitude**2 if magnitude_squared else magnitude).astype(np.float32)


@register_op("Mfcc", heavy=True)
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Array:
    low, high, channels = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    require(spectrogram.ndim == 3, f"spectrogram must have rank 3, got shape {spectrogram.shape}")
    require(spectrogram.shape[2] > 1, f"spectrogram must have 2 or more bins, got shape {spectrogram.shape}")
    require(sample_rate.ndim == 0, f"sample_rate must be a scalar, got shape {sample_rate.shape}")
    require(0 <= low < high, f"the frequency limits must rise from 0 or more, got {low} and {high}")
    require(
        0 < dct_coefficient_count <= channels,
        f"dct_coefficient_count must be from 1 to the {channels} channels, got {dct_coefficient_count}",
    )
    check(sample_rate > 0, "sample_rate must be positive")

    bins = jnp.arange(spectrogram.shape[2], dtype=np.float64)
    hertz = 0.5 * sample_rate.astype(np.float64) / bins[-1]
    first, last = jnp.floor(1.5 + low / hertz), jnp.floor(high / hertz)
    # Each channel is a triangle that peaks at its own place on the mel scale, and ends at its neighbours'.
    places = (_mel(bins * hertz) - _mel(low)) / (_mel(high) - _mel(low)) * (channels + 1) - 1
    channel = jnp.arange(channels, dtype=np.float64)
    triangles = jnp.maximum(1 - abs(places[:, None] - channel), 0)
    power = jnp.where((first <= bins) & (bins <= last), spectrogram.astype(np.float64), 0)
    energy = jnp.sqrt(power) @ triangles

    angles = jnp.outer(channel + 0.5, channel[:dct_coefficient_count]) * (np.pi / channels)
    coefficients = jnp.log(jnp.maximum(energy, 1e-12)) @ jnp.cos(angles) * np.sqrt(2 / channels)
    # TensorFlow gives zeros if the upper limit lies beyond the spectrum.
    return jnp.where(last <= bins[-1], coefficients, 0).astype(np.float32)


def _mel(hertz: Array | float) -> Array:
    return 1127 * jnp.log1p(hertz / 700)
