import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, ints, op, raw

RANKS = {"": 1, "2D": 2, "3D": 3}
z = floats(2, 3, 4, 5, dtype=np.complex64)
x = floats(2, 3, 4, 6)
tone = np.sin(np.arange(1000)[:, None] * [0.3, 0.01]).astype(np.float32)


def complex_forms(z):
    return [raw(kind + suffix, z) for kind in ("FFT", "IFFT") for suffix in RANKS]


def mfcc(audio, rate):
    return tf.raw_ops.Mfcc(
        spectrogram=raw("AudioSpectrogram", audio, window_size=400, stride=160, magnitude_squared=True)[0],
        sample_rate=rate,
    )


CASES = [
    graph("complex", complex_forms, z).with_gradient(),
    op("FFT", floats(2, 0, dtype=np.complex128)),
    op("FFT2D", z[0, 0, 0]).refused("rank 2 or more"),
    op("RFFT", x, [6]).with_gradient(),
    op("RFFT", floats(2, 7, dtype=np.float64), ints([5]), Tcomplex=tf.complex128),
    op("RFFT", floats(0, 4), [4]),
    op("RFFT2D", x[..., :5], [4, 5]).with_gradient(),
    op("RFFT3D", x, [2, 3, 5]),
    op("RFFT", x, ints([8])).refused(r"at least \[8\]"),
    op("RFFT", x, ints([-1])).refused("non-negative"),
    op("RFFT2D", x, ints([4])).refused("hold 2 sizes"),
    op("IRFFT", z, [8]).with_gradient(),
    op("IRFFT", z.astype(np.complex128), [1], Treal=tf.float64),
    op("IRFFT2D", z, [4, 9]).with_gradient(),
    op("IRFFT3D", z, [2, 3, 6]),
    op("IRFFT", z, ints([10])).refused(r"at least \[6\]"),
    op("AudioSpectrogram", floats(40, 2), window_size=12, stride=5),
    op("AudioSpectrogram", floats(40, 1), window_size=8, stride=11, magnitude_squared=True),
    op("AudioSpectrogram", floats(3, 1), window_size=4, stride=1),
    op("AudioSpectrogram", floats(3), window_size=2, stride=1).refused("samples, channels"),
    graph("mfcc", mfcc, tone, ints(16000)),
    graph("mfcc_beyond_spectrum", mfcc, tone, ints(6000)),
    graph("mfcc_no_rate", mfcc, tone, ints(0)).refused("sample_rate must be positive"),
    op(
        "Mfcc",
        floats(2, 3, 33, low=0),
        8000,
        lower_frequency_limit=300,
        upper_frequency_limit=3300,
        filterbank_channel_count=50,
        dct_coefficient_count=50,
    ),
]

test_against_tensorflow = compare(CASES)


@covers(*(f"Batch{kind}{suffix}" for kind in ("FFT", "IFFT") for suffix in RANKS))
@pytest.mark.parametrize("name", [kind + suffix for kind in ("FFT", "IFFT") for suffix in RANKS])
def test_old_names(name):
    assert_same(getattr(tx.ops, f"Batch{name}")(input=z), getattr(tf.raw_ops, name)(input=z))


@covers("FFTND", "IFFTND", "RFFTND", "IRFFTND")
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_any_axes_against_numpy(kind):
    """TensorFlow has no CPU kernel for these."""
    transform, value = getattr(tx.ops, f"{kind.upper()}ND"), x if kind == "rfft" else z
    expected = getattr(np.fft, f"{kind}n")(value, [2, 8], [1, -1])
    assert_same(transform(input=value, fft_length=[2, 8], axes=[1, -1]), expected)
    with pytest.raises(tx.InvalidArgumentError, match="distinct"):
        transform(input=value, fft_length=[2, 8], axes=[3, -1])
