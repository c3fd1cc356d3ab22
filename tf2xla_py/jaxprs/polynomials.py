"""Integer polynomials in symbols and floor divisions, in a normal form.

A network works out each layer's sizes from the last one's. Unless like terms cancel, the expressions grow
exponentially with its depth.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple


class Quotient(NamedTuple):
    numerator: "Polynomial"
    denominator: "Polynomial"

    def __str__(self) -> str:
        return f"({self.numerator} // {self.denominator})"


Monomial = tuple[str | Quotient, ...]
"""Its factors, in order. A string is a symbol's name."""


@dataclasses.dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]
    """Each with its coefficient, which is not zero."""

    @classmethod
    def of(cls, value: int | str | Quotient) -> "Polynomial":
        return _sum([((), value) if isinstance(value, int) else ((value,), 1)])

    @property
    def constant(self) -> int | None:
        """Its value, if it has no symbol."""
        return None if any(factors for factors, _ in self.terms) else sum(k for _, k in self.terms)

    @functools.cached_property
    def source(self) -> str:
        """A Python expression that needs no more parentheses."""
        parts = [" * ".join([str(k)] * (k != 1 or not x) + [*map(str, x)]) for x, k in self.terms]
        text = " + ".join(parts).replace("+ -", "- ") or "0"
        return f"({text})" if len(parts) > 1 or any(len(x) + (k != 1) > 1 for x, k in self.terms) else text

    def __str__(self) -> str:
        return self.source

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return _sum([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return _sum([*self.terms, *((x, -k) for x, k in other.terms)])

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        pairs = itertools.product(self.terms, other.terms)
        return _sum((tuple(sorted(x + y, key=str)), j * k) for (x, j), (y, k) in pairs)

    def __floordiv__(self, other: "Polynomial") -> "Polynomial":
        if (divisor := other.constant) is None:
            return self._exact_quotient(other) or Polynomial.of(Quotient(self, other))
        if divisor < 0:
            return (self * Polynomial.of(-1)) // Polynomial.of(-divisor)
        # A term that is divided whole comes out of the quotient, as does all that it can of the constant.
        whole = _sum((x, k // divisor) for x, k in self.terms if not x or k % divisor == 0)
        rest = self - whole * other
        if rest.constant is not None:
            return whole
        common = math.gcd(divisor, *(k for x, k in rest.terms if x))
        return whole + _sum((x, k // common) for x, k in rest.terms)._over(divisor // common)

    def _over(self, divisor: int) -> "Polynomial":
        """As (a // j + b) // k is (a + j * b) // (j * k), strides do not nest."""
        for factors, k in self.terms:
            match factors, k:
                case (Quotient(a, j) as inner,), 1 if j.constant:
                    return (a + (self - Polynomial.of(inner)) * j) // (j * Polynomial.of(divisor))
        return Polynomial.of(Quotient(self, Polynomial.of(divisor)))

    def _exact_quotient(self, other: "Polynomial") -> "Polynomial | None":
        """By long division, if that leaves nothing."""
        (divisor, j), quotient, rest = other.terms[0], Polynomial.of(0), self
        while rest.terms:
            factors, k = list(rest.terms[0][0]), rest.terms[0][1]
            if k % j or any(factors.count(x) < divisor.count(x) for x in divisor):
                return None
            for x in divisor:
                factors.remove(x)
            step = _sum([(tuple(factors), k // j)])
            quotient, rest = quotient + step, rest - step * other
        return quotient


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """The terms go in graded lexicographic order, which long division needs."""
    sums: dict[Monomial, int] = {}
    for factors, k in terms:
        sums[factors] = sums.get(factors, 0) + k
    order = sorted(sums, key=lambda factors: (-len(factors), *map(str, factors)))
    return Polynomial(tuple((factors, sums[factors]) for factors in order if sums[factors]))
