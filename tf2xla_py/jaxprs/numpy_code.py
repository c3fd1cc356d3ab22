"""Turns a jaxpr into straight-line NumPy. That takes microseconds, where XLA's compile takes milliseconds."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tf2xla_py.jaxprs import body_of, numpy_ops
from tf2xla_py.jaxprs.dataflow import eliminate_dead_code
from tf2xla_py.jaxprs.denormals import CAN_FLUSH, xla_arithmetic
from tf2xla_py.jaxprs.numpy_rules import BROADCASTING, EXACT, MOVES, RULES, TYPED, with_new_axes
from tf2xla_py.jaxprs.sizes import Size
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal

BYTES = np.dtype(ml_dtypes.float8_e3m4)
"""In a jaxpr, this type stands for NumPy's objects that are `bytes`, and its zero for the empty one."""

_ON_BYTES = {*MOVES, "add", "scatter-add", "eq", "ne"}


def can_evaluate(closed: ClosedJaxpr) -> bool:
    return all(map(can_evaluate_equation, closed.jaxpr.eqns))


def can_evaluate_equation(eqn: JaxprEqn) -> bool:
    if (body := body_of(eqn)) is not None:
        return can_evaluate(body)
    name, types = eqn.primitive.name, [getattr(x.aval, "dtype", None) for x in (*eqn.invars, *eqn.outvars)]
    if name == "reduce_precision" and eqn.params != {"exponent_bits": 11, "mantissa_bits": 52}:
        return False  # Its rule is only for the precision that rounds nothing.
    if name not in RULES or not all(isinstance(dtype, np.dtype) for dtype in types):
        return False
    if BYTES in types:
        return name in _ON_BYTES
    return name in MOVES or all(map(_has_arithmetic, types))


def _has_arithmetic(dtype: Any) -> bool:
    """NumPy sums half precision in half precision, and lacks much on complex and narrow types."""
    return dtype.kind in "biu" or (CAN_FLUSH and dtype in (np.float32, np.float64))


def as_numpy(closed: ClosedJaxpr, symbols: Sequence[str] = ()) -> Callable[..., list[np.ndarray]]:
    """A function that evaluates the jaxpr, on arrays of any kind. It takes the `symbols` by name."""
    code, names = Code(), [f"x{index}" for index in range(len(closed.jaxpr.invars))]
    code.lines.append(f"return [{', '.join(code.call(closed, names))}]")
    function = code.function([*names, *symbols])

    def evaluate(*args: Any, **sizes: int) -> list[np.ndarray]:
        with xla_arithmetic():
            return function(*map(np.asarray, args), **sizes)

    return evaluate


def evaluate(closed: ClosedJaxpr, args: Sequence[Any]) -> list[np.ndarray]:
    return as_numpy(closed)(*args)


class Code:
    """The body of a Python function. Only integers are written into it; other values are its globals."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._globals = dict(vars(numpy_ops), asarray=np.asarray)
        self._numbers = itertools.count()
        self._broadcasts: dict[str, tuple[JaxprEqn, str]] = {}

    def function(self, parameters: Sequence[str]) -> Callable[..., Any]:
        exec("\n    ".join([f"def function({', '.join(parameters)}):", *self.lines]), self._globals)
        return self._globals.pop("function")

    def spell(self, value: Any) -> str:
        if isinstance(value, Size | int | np.integer):
            return str(value) if isinstance(value, Size) else str(int(value))
        if isinstance(value, tuple | list):
            return f"({''.join(f'{self.spell(item)}, ' for item in value)})"
        return self.define(value)

    def define(self, value: Any) -> str:
        self._globals[name := f"c{len(self._globals)}"] = value
        return name

    def call(self, closed: ClosedJaxpr, args: Sequence[str]) -> list[str]:
        """Adds the jaxpr's equations, and returns the names of its results."""
        return list(map(self._whole, self._call(eliminate_dead_code(closed), args)))

    def _call(self, closed: ClosedJaxpr, args: Sequence[str]) -> list[str]:
        jaxpr = closed.jaxpr
        names = dict(zip(jaxpr.invars, args))
        names |= {var: self._constant(x, var.aval) for var, x in zip(jaxpr.constvars, closed.consts)}

        def read(atoms: Sequence[Any]) -> list[str]:
            return [self._constant(x.val, x.aval) if isinstance(x, Literal) else names[x] for x in atoms]

        for eqn in jaxpr.eqns:
            body, operands = body_of(eqn), read(eqn.invars)
            names.update(zip(eqn.outvars, self._call(body, operands) if body else self._bind(eqn, operands)))
        return read(jaxpr.outvars)

    def expression(self, eqn: JaxprEqn, operands: Sequence[str], can_stretch: bool = False) -> str:
        rule, result = RULES[eqn.primitive.name], getattr(eqn.outvars[0], "aval")  # noqa: B009
        fields = collections.ChainMap({"out": result.shape, "dtype": _storage(result.dtype)}, eqn.params)
        text = rule if isinstance(rule, str) else rule(eqn)
        if "{squeezed}" in text:
            text, operands = text.replace("{squeezed}", self._squeezed(operands[-1])), operands[:-1]
        operands = list(map(self._unstretched if can_stretch else self._whole, operands))
        spelled = {name: self.spell(value) for name, value in fields.items() if f"{{{name}}}" in text}
        return text.format(*operands, all=f"({''.join(f'{x}, ' for x in operands)})", **spelled)

    def _bind(self, eqn: JaxprEqn, operands: Sequence[str]) -> list[str]:
        avals: list[Any] = [var.aval for var in eqn.outvars]
        name, names = eqn.primitive.name, [f"v{next(self._numbers)}" for _ in avals]
        if name == "broadcast_in_dim":
            self._broadcasts[names[0]] = eqn, self._whole(operands[0])
        if name == "broadcast_in_dim" or not names:
            return names
        arrays = [x for x, atom in zip(operands, eqn.invars) if getattr(atom.aval, "shape", ())]
        can_stretch = name in BROADCASTING and any(x not in self._broadcasts for x in arrays)
        expression = self.expression(eqn, operands, can_stretch)
        self.lines.append(f"{', '.join(names)}{',' * eqn.primitive.multiple_results} = {expression}")
        for result, aval in zip(names, avals):  # NumPy unwraps scalars, and promotes some results.
            if name not in EXACT and not (name in TYPED and aval.shape):
                self.lines.append(f"{result} = asarray({result}, {self.spell(_storage(aval.dtype))})")
        return names

    def _unstretched(self, name: str) -> str:
        eqn, source = self._broadcasts.get(name, (None, name))
        return with_new_axes(eqn, leading=False).format(source) if eqn else name

    def _squeezed(self, name: str) -> str:
        if name in self._broadcasts:
            eqn, source = self._broadcasts[name]
            if repr(eqn.params["shape"]) == repr((*getattr(eqn.invars[0].aval, "shape"), 1)):  # noqa: B009
                return source
        return f"{self._whole(name)}[..., 0]"

    def _whole(self, name: str) -> str:
        """A broadcast is made only for a reader that NumPy does not broadcast for."""
        if name in self._broadcasts:
            eqn, source = self._broadcasts.pop(name)
            self.lines.append(f"{name} = {self.expression(eqn, [source])}")
        return name

    def _constant(self, value: Any, aval: Any) -> str:
        return self.spell(
            np.full(aval.shape, b"", object) if aval.dtype == BYTES else np.asarray(value, aval.dtype)
        )


def _storage(dtype: np.dtype) -> np.dtype:
    return np.dtype(object) if dtype == BYTES else dtype
