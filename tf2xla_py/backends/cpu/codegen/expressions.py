"""Elementwise equations as vector code. Each rounds its own result: no two become one instruction."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.backends.cpu.codegen.ir import Value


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


_minimum, _fma = map(_intrinsic, ["minimum", "fma"])


def _maximum(x: Value, y: Value) -> Value:
    """It passes NaN on, as the minimum does. LLVM is slow at one with zero; the sum makes 0 of -0."""
    if y.name == x.f.value(0.0, x.type).name:
        return x.f.select(x < y, y, x) + y
    return x.f.intrinsic("maximum", x, y)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power comes first."""
    first, *rest = (x.f.value(float(np.float32(c)), x.type) for c in coefficients)
    return functools.reduce(lambda total, c: _fma(total, x, c), rest, first)


def _logistic(x: Value) -> Value:
    """1 / (1 + 2ⁿ eʳ), where n is whole and |r| ≤ ln(2) / 2. It is 0 once n overflows."""
    f, shifter = x.f, 1.5 * 2**23 + 127  # A sum with it leaves n's biased exponent in the low bits.
    x = f.select(x < -89.0, -89.0, f.select(x > 80.0, 80.0, x))
    shifted = _polynomial(x, [-1 / math.log(2), shifter])
    n, high = shifted - shifter, float(np.float32(math.log(2)))
    r = _fma(n, float(np.float32(math.log(2) - high)), _fma(n, high, x))
    power = (shifted.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    series = _polynomial(r, [(-1) ** k / math.factorial(k) for k in range(7, -1, -1)])
    return f.value(1.0, x.type) / _fma(series, power, 1.0)


RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "abs": _intrinsic("fabs"),
    "add_any": operator.add,
    "and": operator.and_,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "convert_element_type": lambda x: x,
    "div": operator.truediv,
    "eq": Value.equals,
    "max": _maximum,
    "min": _minimum,
    "ne": Value.differs,
    "neg": lambda x: x.f.emit(x.type, f"fneg {x}"),
    "or": operator.or_,
    "select_n": lambda condition, x, y: x.f.select(condition, y, x),
    "square": lambda x: x * x,
}
FLOAT32_RULES: dict[str, Callable[..., Any]] = {"logistic": _logistic}
