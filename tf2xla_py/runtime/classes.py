"""Which sizes share a padded program, and when they get a tighter one."""

import collections
import dataclasses
import operator
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.padded import SizeClass, Sizes, SymbolicProgram
from tf2xla_py.runtime.program import Results

MAX_CLASSES, MAX_REFINEMENTS = 64, 16
MAX_WASTE = 8
"""A class serves smaller powers of two, until it is so many times their work."""
_TIGHT, _COMMON = 11, 3
"""Up to so many classes, powers of two that have come so often get one of their own."""
PAYBACK = 2.0
"""A tighter program is compiled once it would have saved this many times what a compile takes."""
_MASKING = 0.1
"""The share of a padded program's time that an exact one of the same size is taken to save."""
_OVERHEAD = 1e-4
"""The seconds that it takes to find a call's class, and to pad and cut. An exact program saves these too."""
_SLACK = 1.25
"""A class is made wider while that adds no more than this factor to its work."""

Numbers = tuple[int, ...]
"""All sizes of a call's inputs, then the entries of those integers that programs are specialized to."""


@dataclasses.dataclass(slots=True)
class Call:
    symbolic: SymbolicProgram
    sizes: Sizes
    size_class: SizeClass | None
    """None for NumPy, which takes any size."""
    savings: Cache[float] | None = None
    shares: Sequence[tuple[Hashable, float, float]] = ()
    """The tighter programs, each with the share of the time and the further seconds that it would save."""

    def __call__(self, leaves: Sequence[Any], pure: bool) -> Results:
        if self.size_class is None:
            return self.symbolic.in_numpy(self.sizes, leaves)
        start = time.perf_counter()
        results = self.size_class(self.sizes, leaves, pure)
        if self.savings is not None:
            seconds = time.perf_counter() - start
            for key, share, overhead in self.shares:
                self.savings[key] = self.savings.put(key, 0.0) + share * seconds + overhead
        return results


class SizeClasses:
    def __init__(self) -> None:
        self._classes: list[SizeClass] = []
        self._declared: set[SizeClass] = set()
        """Those that the user asked for, who then expects no other compile."""
        self._misfits: collections.Counter[Hashable] = collections.Counter()
        self._savings: Cache[float] = Cache(1 << 12)
        self._refinements: set[Hashable] = set()

    def choose(
        self, matches: Mapping[SymbolicProgram, Sizes], numbers: Numbers, pure: bool, is_declared: bool
    ) -> Call | None:
        """None for an exact program. `matches` are the traces whose guards pass, the latest last."""
        symbolic, sizes = [*matches.items()][-1]
        if not pure and symbolic.is_tiny(sizes):
            return Call(symbolic, sizes, None)
        holding = [
            x for x in self._classes if (n := matches.get(x.symbolic)) and all(map(operator.le, n, x.bounds))
        ]
        best = min(holding, key=lambda x: x.work, default=None)
        is_settled = not (is_declared or self._declared.isdisjoint(holding))
        bounds = _rounded(sizes, 1)
        if not best or not (is_settled or self._will_do(best, symbolic, bounds, is_declared)):
            if len(self._classes) >= MAX_CLASSES:
                return None
            best = self._add(symbolic, sizes if is_declared else _widened(symbolic, bounds))
        if is_declared:
            self._declared.add(best)
        call = Call(best.symbolic, matches[best.symbolic], best)
        if pure or is_declared or is_settled or len(self._refinements) >= MAX_REFINEMENTS:
            return call
        return self._refined(call, best, numbers)

    def _will_do(self, found: SizeClass, symbolic: SymbolicProgram, bounds: Sizes, is_declared: bool) -> bool:
        waste = found.work / symbolic.work(*bounds)
        if _SLACK < waste <= MAX_WASTE and len(self._classes) < _TIGHT:
            self._misfits[symbolic, bounds] += 1
            return not is_declared and self._misfits[symbolic, bounds] < _COMMON
        return waste <= MAX_WASTE

    def _add(self, symbolic: SymbolicProgram, bounds: Sizes) -> SizeClass:
        self._classes.append(found := SizeClass(symbolic, bounds))
        return found

    def _refined(self, call: Call, old: SizeClass, numbers: Numbers) -> Call | None:
        """As in ski rental, a tighter program is bought when going without has cost as much."""
        symbolic, sizes, price = call.symbolic, call.sizes, PAYBACK * (old.compile_seconds or 0)
        if self._savings.get(numbers, 0) > price:
            self._refinements.add(numbers)
            return None
        shares: list[Any] = [(numbers, 1 + _MASKING - symbolic.work(*sizes) / old.work, _OVERHEAD)]
        for bounds in dict.fromkeys([_rounded(sizes, 1), _rounded(sizes, 3)]):
            if (share := 1 - symbolic.work(*bounds) / old.work) > _MASKING:
                if self._savings.get(key := (symbolic, bounds), 0) > price:
                    self._refinements.add(key)
                    return Call(symbolic, sizes, self._add(symbolic, bounds))
                shares.append((key, share, 0.0))
        return Call(symbolic, sizes, old, self._savings, shares)


def _rounded(sizes: Sizes, bits: int) -> Sizes:
    """Each rounded up to so many significant bits. One bit makes a power of two."""
    return tuple([-(-n >> (shift := max(n.bit_length() - bits, 0))) << shift for n in sizes])


def _widened(symbolic: SymbolicProgram, bounds: Sizes) -> Sizes:
    """Where the weights or the dispatch take most of the time, padding is nearly free."""
    most = _SLACK * symbolic.work(*bounds)
    for axis in [*range(len(bounds))] * 5:
        wider = *bounds[:axis], 2 * bounds[axis], *bounds[axis + 1 :]
        bounds = wider if symbolic.work(*wider) <= most else bounds
    return bounds
