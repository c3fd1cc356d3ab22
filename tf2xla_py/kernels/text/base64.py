"""The web-safe form of base64."""

import base64
import binascii

import numpy as np

from tf2xla_py.kernels.text.arrays import items_of, map_items, map_or_refuse, shaped_like
from tf2xla_py.registry import Static, register_op

_TO_STANDARD = bytes.maketrans(b"-_+/=", b"+/!!!")


@register_op("EncodeBase64", host=True)
def encode_base64(input: Static, *, pad: bool) -> np.ndarray:
    return map_items(lambda item: base64.urlsafe_b64encode(item).rstrip(b"" if pad else b"="), input)


@register_op("DecodeBase64", host=True)
def decode_base64(input: Static) -> np.ndarray:
    return shaped_like(input, map_or_refuse(_decode, items_of(input)))


def _decode(item: bytes) -> bytes:
    """Padding is optional, but only whole padding."""
    digits = item if len(item) % 4 else item.removesuffix(b"=").removesuffix(b"=")
    if len(digits) % 4 == 1:
        raise ValueError("the length of a base64 string cannot be 1 modulo 4")
    try:
        return binascii.a2b_base64(
            digits.translate(_TO_STANDARD) + b"=" * (-len(digits) % 4), strict_mode=True
        )
    except binascii.Error:
        raise ValueError("invalid character in base64") from None
