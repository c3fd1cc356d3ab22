"""Elementwise equations as vector code. Each rounds its own result: no two become one instruction."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.native.ir import Value


class Step(NamedTuple):
    primitive: str
    operands: tuple[int | str, ...]
    """Each is a place among the arguments and the earlier steps, or a number as `float.hex` has it."""


Expression = tuple[Step, ...]


def evaluate(expression: Expression, *arguments: Value) -> Value:
    """The last step's result, or with no step the first argument."""
    values, first = list(arguments), arguments[0]
    for primitive, operands in expression:
        args = [
            values[x] if isinstance(x, int) else first.f.value(float.fromhex(x), first.type) for x in operands
        ]
        values.append((RULES | FLOAT32_RULES)[primitive](*args))
    return values[-1] if expression else first


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.f.intrinsic(name, x, *others)


_fma = _intrinsic("fma")


def _extreme(name: str, beats: Callable[[Value, Value], Value], x: Value, y: Any) -> Value:
    """It passes NaN on. That takes LLVM several instructions, but a select beside a constant only one."""
    x, y = sorted(x.f.alike(x, y), key=lambda value: value.constant is not None)
    if y.constant is None or math.isnan(y.constant):
        return x.f.intrinsic(name, x, y)
    if y.constant:
        return x.f.select(beats(y, x), y, x)
    if name == "maximum" and math.copysign(1, y.constant) > 0:
        return x.f.select(beats(y, x), y, x) + y  # The sum makes 0 of -0.
    return x.f.intrinsic(name, x, y)


_minimum = functools.partial(_extreme, "minimum", operator.lt)
_maximum = functools.partial(_extreme, "maximum", operator.gt)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    first, *rest = (x.f.value(float(np.float32(c)), x.type) for c in reversed(coefficients))
    return functools.reduce(lambda total, c: _fma(total, x, c), rest, first)


def _fitted(x: Value, function: Callable[[float], float], low: float, high: float, degree: int) -> Value:
    """The polynomial that meets the function at the Chebyshev points of that range."""
    points = np.interp(np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)), [-1, 1], [low, high])
    return _polynomial(x, np.polyfit(points, list(map(function, points)), degree)[::-1].tolist())


def _reduced(x: Value, bias: int) -> tuple[Value, Value]:
    """exp(-x) is 2ⁿ exp(-r), with a whole n and |r| ≤ ln(2) / 2. Gives 2 ** (n + bias) and r."""
    shifter, high = 1.5 * 2**23 + 127 + bias, float(np.float32(math.log(2)))
    shifted = _polynomial(x, [shifter, -1 / math.log(2)])  # Its low bits are the power's biased exponent.
    n, power = shifted - shifter, (shifted.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    return power, _fma(n, float(np.float32(math.log(2) - high)), _fma(n, high, x))


def _slope(r: Value) -> Value:
    return _fitted(r, lambda r: math.expm1(-r) / r, -0.347, 0.347, 5)


def _decay_factors(x: Value) -> tuple[Value, Value]:
    """exp(-x) as a number near 1, and a power of 2."""
    power, r = _reduced(_minimum(_maximum(x, -89.0), 88.0), 0)
    return _fma(r, _slope(r), 1.0), power


def _decay(x: Value) -> Value:
    """exp(-x). It is 0 past 87.7, and inf below -88.4."""
    y, power = _decay_factors(x)
    return y * power


def _exp(x: Value) -> Value:
    """Above 1 with half the power, as the whole may overflow where the result does not."""
    y, power = _decay_factors(-x)
    half = (power.convert("bitcast", "i32") - (1 << 23)).convert("bitcast", "float")
    return x.f.select(x > 1.0, (y + y) * half, y * power)


def _expm1(x: Value) -> Value:
    """Half the power, as the whole may overflow where the result does not."""
    half, r = _reduced(_minimum(_maximum(-x, -89.0), 20.0), -1)
    return x.f.intrinsic("copysign", _fma(r * _slope(r), half, half - 0.5) * 2.0, x)


def _reciprocal(x: Value) -> Value:
    return x.f.value(1.0, x.type) / x


def _tanh_tail(x: Value) -> Value:
    decayed = _decay(x + x)
    return (decayed + decayed) / (decayed + 1.0)


def _erf_tail(x: Value) -> Value:
    """erfc(x) for x ≥ 0. Over exp(-x²) it is smooth in t = 1 / (x + 2)."""

    def smooth(u: float) -> float:
        x = 1 / (t := u + 0.25) - 2
        return math.erfc(x) * math.exp(x * x) / t

    x = _minimum(x, 10.0)
    t, square = _reciprocal(x + 2.0), x * x
    scaled = _fitted(t - 0.25, smooth, 1 / 12 - 0.25, 0.25, 9) * t
    return _fma(scaled, _fma(x, -x, square), scaled) * _decay(square)  # With what rounding took from x².


def _odd(function: Callable[[float], float], tail: Callable[[Value], Value], x: Value) -> Value:
    """One that rises from 0 to 1, of which `tail` gives what is left."""
    f, size = x.f, x.f.intrinsic("fabs", x)
    near = size * _fitted(x * x, lambda square: function(square**0.5) / square**0.5, 0, 0.5, 5)
    return f.intrinsic("copysign", f.select(size < 0.703125, near, -tail(size) + 1.0), x)


def _erfc(x: Value) -> Value:
    tail = _erf_tail(x.f.intrinsic("fabs", x))
    return x.f.select(x < 0.0, -tail + 2.0, tail)


RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "abs": _intrinsic("fabs"),
    "add_any": operator.add,
    "and": operator.and_,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "convert_element_type": lambda x: x,
    "copy": lambda x: x,
    "div": operator.truediv,
    "eq": Value.equals,
    "max": _maximum,
    "min": _minimum,
    "ne": Value.differs,
    "neg": operator.neg,
    "or": operator.or_,
    "select_n": lambda condition, x, y: x.f.select(condition, y, x),
    "square": lambda x: x * x,
}
FLOAT32_RULES: dict[str, Callable[..., Any]] = {
    "erf": functools.partial(_odd, math.erf, _erf_tail),
    "erfc": _erfc,
    "exp": _exp,
    "expm1": _expm1,
    "logistic": lambda x: _reciprocal(_decay(x) + 1.0),
    "tanh": functools.partial(_odd, math.tanh, _tanh_tail),
}
