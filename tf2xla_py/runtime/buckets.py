"""Spares a region a compile for each new number of rows, such as a detector's candidates.

If the region treats each row apart from the others, it runs on rows padded to a power of two.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import numpy_code, rowwise
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Literal
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.executable import Executable
from tf2xla_py.runtime.program import Program, Results
from tf2xla_py.translator.context import CURRENT
from tf2xla_py.translator.values import SMALL, concrete, is_traced

Call = Callable[[Sequence[Any]], list[Any]]


class Buckets:
    """The padded executables of one region."""

    def __init__(self) -> None:
        self._first_shapes: list[tuple[int, ...]] = []
        self._sizes: set[int] = set()
        self._executables: Cache[Executable] = Cache(16)
        self._calls: weakref.WeakKeyDictionary[Program, Call | None] = weakref.WeakKeyDictionary()

    def run(self, program: Program, leaves: Sequence[Any]) -> Results:
        if self.pads(program, leaves) and (call := self._calls[program]):
            return program.unpack(call(leaves))
        return program(leaves, pure=any(map(is_traced, leaves)))

    def pads(self, program: Program, leaves: Sequence[Any]) -> bool:
        if any(concrete(x) is None for x in filter(is_traced, leaves)) or program.is_spread(leaves):
            return False
        if program not in self._calls:
            self._calls[program] = self._padded_call(program, [x.shape for x in leaves])
        return self._calls[program] is not None

    def _padded_call(self, program: Program, shapes: list[tuple[int, ...]]) -> Call | None:
        """None, unless the arguments differ from the first ones only in their number of rows."""
        first = self._first_shapes = self._first_shapes or shapes
        places = [place for place, (a, b) in enumerate(zip(first, shapes)) if a != b]
        counts = {shapes[place][:1] for place in places}
        if [shape[1:] for shape in first] != [shape[1:] for shape in shapes] or len(counts) != 1:
            return None
        (count,) = counts.pop() or (0,)
        if not count or program.updates or any(program.fixed[place] for place in places):
            return None
        size = min((n for n in self._sizes if count <= n <= 4 * count), default=1 << (count - 1).bit_length())
        if (found := _resized(program.jaxpr, places, count, size)) is None:
            return None
        closed, has_rows = found
        self._sizes.add(size)
        key = program.options, _structure(closed)
        executable = self._executables.get(key) or self._executables.put(
            key, Executable(closed, program.fixed, program.options.pipeline, None)
        )

        def call(leaves: Sequence[Any]) -> list[Any]:
            args = [_with_rows(x, size) if place in places else x for place, x in enumerate(leaves)]
            outputs = (executable.apply if any(map(is_traced, args)) else executable.with_fixed(args))(args)
            return [_with_rows(y, count) if is_cut else y for y, is_cut in zip(outputs, has_rows)]

        return call


def _with_rows(x: Any, size: int) -> Any:
    """Cut short, or with its last row repeated."""
    if is_traced(x):
        return CURRENT.get().op("GatherV2", x, np.arange(size).clip(max=len(x) - 1), np.array(0))
    return np.asarray(x)[:size] if size <= len(x) else np.asarray(x).take(np.arange(size), 0, mode="clip")


def _resized(
    closed: ClosedJaxpr, places: Sequence[int], count: int, size: int
) -> tuple[ClosedJaxpr, list[bool]] | None:
    """The jaxpr for `size` rows in the arguments at `places`, and which of its results have those rows."""
    closed = jaxprs.inline_calls(closed)
    jaxpr, varying = closed.jaxpr, [closed.jaxpr.invars[place] for place in places]
    layers, mixed = rowwise.followers(jaxpr.eqns, count, varying)
    made = {var for eqn in layers for var in eqn.outvars}
    others = [eqn for eqn in jaxpr.eqns if made.isdisjoint(eqn.outvars)]
    resized = rowwise.Resized(rowwise.feeders(others, layers, count) + layers, count, size)
    if mixed or jaxpr.effects or set(resized.sliced) != set(varying):
        return None
    has_rows = [not isinstance(x, Literal) and (x in made or x in varying) for x in jaxpr.outvars]
    whole = jaxprs.assemble(
        [resized.parts[var] if var in varying else var for var in jaxpr.invars],
        others + resized.eqns,
        [resized.parts[x] if is_cut else x for x, is_cut in zip(jaxpr.outvars, has_rows)],
        keep_unused=True,
    ).jaxpr
    # Only plain equations are sure to be told apart by `_structure`.
    parts = set(resized.parts.values())
    if not all(eqn.outvars[0] in parts or numpy_code.can_evaluate_equation(eqn) for eqn in whole.eqns):
        return None
    jaxpr = jaxpr.replace(invars=whole.invars, eqns=whole.eqns, outvars=whole.outvars)
    return ClosedJaxpr(jaxpr, closed.consts), has_rows


def _structure(closed: ClosedJaxpr) -> Hashable:
    """Tells apart two padded jaxprs that differ, as when the true number of rows is a constant in them."""
    jaxpr, numbers = closed.jaxpr, dict[Any, int]()

    def name(x: Any) -> Hashable:
        return np.asarray(x.val).tobytes() if isinstance(x, Literal) else numbers.setdefault(x, len(numbers))

    def spell(atoms: Sequence[Any]) -> Hashable:
        return tuple((x.aval, name(x)) for x in atoms)

    constants = [np.asarray(x).tobytes() if x.size <= SMALL else id(x) for x in closed.consts]
    ends = spell(jaxpr.constvars), spell(jaxpr.invars), spell(jaxpr.outvars)
    steps = [(eqn.primitive, repr(eqn.params), spell(eqn.invars), spell(eqn.outvars)) for eqn in jaxpr.eqns]
    return *constants, *ends, *steps
