"""Fuses a sum with the elementwise equations before it, as in a variance or a batch norm's gradient.

XLA would write out their result, and hand that to a library with threads of its own.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from jax import Array

from tf2xla_py import jaxprs
from tf2xla_py.backends.cpu import copies, epilogues
from tf2xla_py.backends.cpu.codegen import expressions, machine
from tf2xla_py.backends.cpu.codegen.call import kernel_p
from tf2xla_py.backends.cpu.codegen.sums import Sizes, Sum, sum_p
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

MIN_SIZE = 1 << 14
_MAX_COLUMNS = 1 << 13
"""A task takes whole rows."""
_MAX_STEPS, _MAX_OPERANDS, _MAX_ARRAYS = 32, 16, 3


class _UnfitError(Exception):
    pass


def fuse(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Only sums of what kernels have made, since one of weights is best computed once. Leaves dead code."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn | jaxprs.Inline]:
        graph, made = (
            jaxprs.DefUse(jaxpr),
            [eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive is kernel_p],
        )
        later = jaxprs.dependents(jaxpr.eqns, made)
        for eqn in jaxpr.eqns:
            is_sum = eqn.primitive.name == "reduce_sum" and eqn.outvars[0] in later
            yield (is_sum and _as_kernel(eqn, graph)) or eqn

    return jaxprs.rewrite(closed, edit)


def _as_kernel(eqn: JaxprEqn, graph: jaxprs.DefUse) -> jaxprs.Inline | None:
    x, y, registers = cast(Any, (eqn.invars[0], eqn.outvars[0], machine.registers()))
    axes, shape = sorted(eqn.params["axes"]), x.aval.shape
    is_float = jaxprs.is_plain(x.aval) and x.aval.dtype in (np.float32, np.float64)
    if not (is_float and axes and x.aval.size >= MIN_SIZE):
        return None
    start, stop = axes[0], axes[-1] + 1
    of_rows = math.prod(shape[stop:]) == 1
    cuts = (0, start) if of_rows else (start, stop)
    sizes = _grouped(shape, cuts)
    least = copies.MIN_COLUMNS // 2 if of_rows else copies.MIN_COLUMNS
    gains = least <= sizes[2] <= _MAX_COLUMNS and sizes[1] * sizes[2] >= MIN_SIZE // 8
    if len(axes) < stop - start or not gains:
        return None
    for reach in "shared", "own", "none":
        try:
            terms = _Terms(graph, x, cuts, reach)
        except _UnfitError:
            continue
        atoms, shapes = zip(*terms.operands)
        kernel = Sum(terms.expression, sizes, shapes, of_rows, registers.vector(x.aval.dtype))
        return jaxprs.inline(_summing(kernel, y.aval.shape), atoms, [y], eqn)
    return None


@functools.lru_cache(256)
def _summing(kernel: Sum, shape: tuple[int, ...]) -> Any:
    def function(*operands: Array) -> Array:
        total = sum_p.bind(*operands, sum=kernel)
        while not kernel.of_rows and total.shape[1] > 1:  # The blocks' sums, likewise.
            total = sum_p.bind(total, sum=Sum((), total.shape, (total.shape,), False, kernel.vector))
        return total.reshape(shape)

    return function


def _grouped(shape: Sequence[int], cuts: tuple[int, int]) -> Sizes:
    return math.prod(shape[: cuts[0]]), math.prod(shape[cuts[0] : cuts[1]]), math.prod(shape[cuts[1] :])


class _Terms:
    """The expression that gives `x`. Its `reach` says whether it repeats equations that others read too."""

    def __init__(self, graph: jaxprs.DefUse, x: Any, cuts: tuple[int, int], reach: str) -> None:
        self._graph, self._whole, self._cuts, self._reach = graph, x.aval, cuts, reach
        self._eqns: list[JaxprEqn] = []
        self._names: dict[Any, Any] = {}
        self.operands: list[tuple[Any, Sizes]] = []
        self._visit(x, depth=0)
        arrays = [atom for atom, _ in self.operands if atom.aval.size == x.aval.size]
        if not 0 < len(arrays) <= _MAX_ARRAYS or len(self.operands) > _MAX_OPERANDS:
            raise _UnfitError
        self.expression = epilogues.expression(self._eqns, self._names, len(self.operands))

    def _visit(self, atom: Any, depth: int) -> None:
        if isinstance(atom, Literal) or atom in self._names:
            return
        if max(depth, len(self._eqns)) > _MAX_STEPS:
            raise _UnfitError
        eqn = self._graph.producer(atom)
        if eqn and (atom.aval.dtype == bool or self._is_worth_fusing(atom, eqn)):
            if eqn.primitive.name in epilogues.RESHAPES or not epilogues.is_fusible(eqn, self._whole.dtype):
                raise _UnfitError
            for operand in eqn.invars:
                self._visit(operand, depth + 1)
            self._eqns.append(eqn)
            self._names[atom] = None
        else:
            self._names[atom] = self._operand(atom, eqn)

    def _is_worth_fusing(self, atom: Any, eqn: JaxprEqn) -> bool:
        name, graph = eqn.primitive.name, self._graph
        if self._reach == "none" or name in epilogues.RESHAPES or atom.aval.size < self._whole.size:
            return False
        is_stored = graph.results[atom] or any(x.primitive is kernel_p for x in graph.readers[atom])
        may_repeat = self._reach == "shared" and name in expressions.RULES and not is_stored
        return epilogues.is_fusible(eqn, self._whole.dtype) and (graph.uses(atom) == 1 or may_repeat)

    def _operand(self, atom: Any, eqn: JaxprEqn | None) -> Any:
        """Its place among the operands, or the literal that it repeats."""
        shape, whole = atom.aval.shape or (1,) * self._whole.ndim, self._whole.shape
        if eqn and eqn.primitive.name == "broadcast_in_dim" and epilogues.is_fusible(eqn, self._whole.dtype):
            atom = eqn.invars[0]
            kept = dict(zip(eqn.params["broadcast_dimensions"], atom.aval.shape))
            shape = tuple(kept.get(axis, 1) for axis in range(len(whole)))
        if isinstance(atom, Literal):
            return atom
        sizes = _grouped(shape, self._cuts)
        is_regular = all(n in (1, full) for n, full in zip(sizes, _grouped(whole, self._cuts)))
        if atom.aval.dtype != self._whole.dtype or not is_regular:
            raise _UnfitError
        if (atom, sizes) not in self.operands:
            self.operands.append((atom, sizes))
        return self.operands.index((atom, sizes))
