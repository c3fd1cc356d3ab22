"""Symbolic sizes with guards, as in TorchDynamo.

JAX's own symbols refuse a comparison that they cannot decide, and take every size to be at least 1. A `Size`
answers from an example instead, and records the answer as a guard. What was traced with it is right for all
sizes that pass the guards, refusals included.
"""

import copy
import operator
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from tf2xla_py.jaxprs.polynomials import Polynomial
from tf2xla_py.jaxprs.unstable import Primitive, ShapedArray


class Guards(dict[str, None]):
    """Python conditions, in the order in which they were met. A trace runs `with` them."""

    thread: int | None = None
    """The one that is tracing."""

    def __enter__(self) -> Self:
        self.thread = threading.get_ident()
        return self

    def __exit__(self, *_: object) -> None:
        self.thread = None


class Piecewise(Guards):
    """A scope in which a maximum or a minimum is an expression, and so needs no guard."""


size_p = Primitive("size")
size_p.def_abstract_eval(lambda *, size: ShapedArray((), np.int64, weak_type=True))


def is_symbolic_size(size: Any) -> bool:
    """Whether it is one of ours or one of JAX's."""
    return type(size) is Size or jax.export.is_symbolic_dim(size)


def substituted(tree: Any, values: Mapping[str, int]) -> Any:
    """A pytree with the same leaves, and with numbers for the sizes that its nodes hold."""
    memo: dict[Any, Any] = {id(leaf): leaf for leaf in jax.tree.leaves(tree)}
    memo[Size] = values
    return copy.deepcopy(tree, memo)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        example, form = function(self.example, _example(other)), function(self.form, _form(other))
        return Size(form, example, self.scope) if form.constant is None else example

    return method


def _comparison(sign: str, function: Callable[[int, int], bool]) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if (
            not isinstance(other, Size | int | np.integer)
            or getattr(other, "scope", self.scope) is not self.scope
        ):
            return NotImplemented
        holds = function(self.example, _example(other))
        if sign in ("==", "!=") and (caller := sys._getframe(1)).f_globals["__name__"].startswith("jax."):
            # JAX's caches and interned types compare keys whose hashes differ. There a symbol is only itself.
            if caller.f_code.co_name == "__new__" or self.scope.thread != threading.get_ident():
                return (str(self) == str(other)) == (sign == "==")
            # To JAX, unequal symbols are only not known to be equal, so it draws no conclusion from that.
            if self.example != _example(other) != 0:
                return holds
        if not isinstance(other, Size) or (self.form - other.form).constant is None:
            self.scope[f"{'' if holds else 'not '}{self} {sign} {other}"] = None
        return holds

    return method


def _example(size: Any) -> int:
    return size.example if isinstance(size, Size) else int(size)


def _form(size: Any) -> Polynomial:
    return size.form if isinstance(size, Size) else Polynomial.of(int(size))


class Size:
    """`form` is a symbol's name or a polynomial in such, and `example` its value now."""

    __slots__ = ("example", "form", "scope")

    def __init__(self, form: str | Polynomial, example: int, scope: Guards) -> None:
        self.form = Polynomial.of(form) if isinstance(form, str) else form
        self.example, self.scope = example, scope

    @property
    def source(self) -> str:
        """A Python expression."""
        return self.form.source

    def __repr__(self) -> str:
        return self.source

    def __hash__(self) -> int:
        """A hit in JAX's caches from another trace would skip the comparisons, and so lose their guards."""
        return hash((self.source, id(self.scope)))

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        return eval(self.source, {}, memo[Size]) if Size in memo else self

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> "Size":
        return 0 - self

    def __divmod__(self, other: Any) -> tuple["Size", "Size"]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple["Size", "Size"]:
        return other // self, other % self

    def __floordiv__(self, other: Any) -> "Size":
        return self._quotient(other) if other else NotImplemented

    def __rfloordiv__(self, other: Any) -> "Size":
        return self._reverse_quotient(other) if self else NotImplemented

    def __mod__(self, other: Any) -> "Size":
        return self - self // other * other

    def __rmod__(self, other: Any) -> "Size":
        return other - other // self * self

    def _extreme(self, function: Callable[[int, int], int], other: Any) -> "Size":
        return Size(
            f"{function.__name__}({self}, {other})", function(self.example, _example(other)), self.scope
        )

    def max(self, other: Any) -> Any:
        """A tie goes to the symbol, which stays right for larger sizes."""
        if isinstance(self.scope, Piecewise):
            return self._extreme(max, other)
        return self if self >= other else other

    def min(self, other: Any) -> Any:
        if isinstance(self.scope, Piecewise):
            return self._extreme(min, other)
        return other if other <= self else self

    def dimension_as_value(self) -> jax.Array:
        """JAX takes whatever has this method for a symbolic size."""
        return size_p.bind(size=self)

    __jax_array__, rmax, rmin = dimension_as_value, max, min
    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(lambda a, b: b - a)
    _quotient, _reverse_quotient = _arithmetic(operator.floordiv), _arithmetic(lambda a, b: b // a)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
