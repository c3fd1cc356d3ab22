"""Text as numbers, in the syntax of C."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np

from tf2xla_py.jaxprs.denormals import keeping_denormals
from tf2xla_py.kernels.text.arrays import items_of, map_or_refuse, shaped_like
from tf2xla_py.registry import Static, register_op

_HEXADECIMAL = re.compile(rb"\s*([+-]?)0x(?=\.?[\da-f])([\da-f]*)(?:\.([\da-f]*))?(?:p([+-]?\d+))?\s*", re.I)
_TAGGED_NAN = re.compile(rb"\s*([+-]?nan)\(\w*\)\s*", re.I)
_UNDERSCORE = ord("_")


@register_op("StringToNumber", host=True)
def string_to_number(string_tensor: Static, *, out_type: np.dtype) -> np.ndarray:
    items = items_of(string_tensor)
    if out_type.kind != "f":
        info = np.iinfo(out_type)
        bounds = [[bound] * len(items) for bound in (info.min, info.max)]
        return shaped_like(string_tensor, map_or_refuse(_integer, items, *bounds), out_type)
    with keeping_denormals():
        numbers = np.array(map_or_refuse(_float, items), np.float64)
        return (_to_float32(numbers, items) if out_type == np.float32 else numbers).reshape(
            string_tensor.shape
        )


def _integer(item: bytes, least: int, most: int) -> int:
    try:
        number = int(item)
    except ValueError:
        raise _not_a_number(item) from None
    if _UNDERSCORE in item or not least <= number <= most or (not least and b"-" in item):
        raise _not_a_number(item)
    return number


def _float(item: bytes) -> float:
    try:
        if _UNDERSCORE not in item:
            return float(item)
    except ValueError:
        pass
    if nan := _TAGGED_NAN.fullmatch(item):
        return float(nan[1])
    if not (match := _HEXADECIMAL.fullmatch(item)):
        raise _not_a_number(item)
    try:
        return float.fromhex(item.decode())
    except OverflowError:
        return -math.inf if match[1] == b"-" else math.inf


def _not_a_number(item: bytes) -> ValueError:
    return ValueError(f"could not correctly convert the string {item[:100]!r}")


def _to_float32(numbers: np.ndarray, items: list[bytes]) -> np.ndarray:
    """Rounds as if straight from the text. A float64 halfway between two float32s hides which is nearer."""
    rounded = numbers.astype(np.float32)
    may_tie = (numbers.view(np.int64) & (1 << 28) - 1 == 0) & (rounded != numbers) & (numbers == numbers)
    for index in may_tie.nonzero()[0].tolist():
        exact, near = _exact(items[index]), numbers.item(index)
        if exact != near:
            rounded[index] = math.nextafter(near, math.inf if exact > near else -math.inf)
    return rounded


def _exact(item: bytes) -> Decimal | Fraction:
    if not (match := _HEXADECIMAL.fullmatch(item)):
        return Decimal(item.decode())
    sign, whole, part, exponent = match.groups(b"")
    return int(sign + whole + part, 16) * Fraction(2) ** (int(exponent or 0) - 4 * len(part))
