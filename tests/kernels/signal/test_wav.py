import io
import wave

import numpy as np
import pytest

import tf2xla_py as tx
from oracle import compare, floats, ints, op, strings


def wav(width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, width, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(range(0, 240, 10)))
    return file.getvalue()


stereo = wav()
CASES = [
    op("DecodeWav", strings(stereo)).exactly(),
    op("DecodeWav", strings(stereo), desired_channels=3, desired_samples=9).exactly(),
    op("DecodeWav", strings(stereo), desired_channels=1, desired_samples=2).exactly(),
    op("DecodeWav", strings(stereo[:12] + b"JUNK\1\0\0\0x" + stereo[12:] + b"LIST\2\0\0\0xy")),
    op("DecodeWav", strings(wav(1))).refused("Can only read 16-bit"),
    op("DecodeWav", strings(stereo[:-1])).refused("cut short"),
    op("DecodeWav", strings(stereo[:30])).refused("cut short"),
    op("DecodeWav", strings(stereo + stereo[36:])).refused("one data chunk"),
    op("DecodeWav", strings(b"OggS" + stereo[4:])).refused("Header mismatch"),
    op("EncodeWav", floats(5, 2), ints(44100)),
    op("EncodeWav", np.float32([[0.5, 1.5, 2.5, -2.5, np.inf]]) / 2**15, ints(1)),
    op("EncodeWav", floats(5, 2), ints(0)).refused("sample_rate"),
]
test_against_tensorflow = compare(CASES)


def test_padding_is_limited():
    with pytest.raises(tx.LimitError, match="decoded audio"):
        tx.ops.DecodeWav(contents=stereo, desired_samples=1 << 30)
