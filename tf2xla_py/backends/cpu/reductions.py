"""Fuses a reduction with the elementwise equations before it, and makes kernels of those after it.

That serves a layer norm, a softmax and a batch norm's gradient. XLA would write out the terms of a sum, and
hand them to a library with threads of its own.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from jax import Array

from tf2xla_py import jaxprs
from tf2xla_py.backends.cpu import copies, epilogues
from tf2xla_py.backends.cpu.codegen import expressions, machine
from tf2xla_py.backends.cpu.codegen.call import kernel_p
from tf2xla_py.backends.cpu.codegen.rowwise import Result, Rowwise, Sizes, rowwise_p
from tf2xla_py.jaxprs import dataflow
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

MIN_SIZE = 1 << 14
_MAX_COLUMNS = 1 << 13
"""A task takes whole rows."""
_MAX_STEPS, _MAX_OPERANDS, _MAX_ARRAYS = 32, 16, 3
_KERNELS = kernel_p, rowwise_p


class _UnfitError(Exception):
    pass


def fuse(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Only on what kernels have made, since work on weights is best done once."""
    for edit in _with_reductions, _with_elements:
        closed = dataflow.eliminate_dead_code(jaxprs.rewrite(closed, edit))
    return closed


def _with_reductions(jaxpr: Jaxpr) -> jaxprs.Steps:
    made = [eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive is kernel_p]
    graph, later = jaxprs.DefUse(jaxpr), jaxprs.dependents(jaxpr.eqns, made)
    for eqn in jaxpr.eqns:
        is_reduction = eqn.primitive.name in ("reduce_sum", "reduce_max") and eqn.outvars[0] in later
        yield (is_reduction and _reduction(eqn, graph)) or eqn


def _reduction(eqn: JaxprEqn, graph: jaxprs.DefUse) -> jaxprs.Inline | None:
    x, axes = cast(Any, eqn.invars[0]), sorted(eqn.params["axes"])
    if not axes or len(axes) <= axes[-1] - axes[0]:
        return None
    is_sum, stop = eqn.primitive.name == "reduce_sum", axes[-1] + 1
    if math.prod(x.aval.shape[stop:]) == 1:
        return _as_kernel(x, eqn, graph, (0, axes[0]), Result.ROW_SUMS if is_sum else Result.ROW_MAXIMA)
    return _as_kernel(x, eqn, graph, (axes[0], stop), Result.COLUMN_SUMS) if is_sum else None


def _with_elements(jaxpr: Jaxpr) -> jaxprs.Steps:
    """Of the values after a reduction that a kernel reads, and so XLA too would store."""
    reduced = [eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive is rowwise_p]
    graph, later = jaxprs.DefUse(jaxpr), jaxprs.dependents(jaxpr.eqns, reduced)
    stored, steps = set[Any](), list[JaxprEqn | jaxprs.Inline]()
    for eqn in reversed(jaxpr.eqns):
        is_stored = len(eqn.outvars) == 1 and (y := cast(Any, eqn.outvars[0])) in stored and y in later
        is_view, found = is_stored and eqn.primitive.name in epilogues.RESHAPES, None
        if is_stored and not is_view and y.aval.ndim > 1 and epilogues.is_fusible(eqn, y.aval.dtype):
            found = _as_kernel(y, eqn, graph, (0, y.aval.ndim - 1), Result.ELEMENTS)
        if found or is_view or eqn.primitive in _KERNELS:
            stored.update(jaxprs.variables((found or eqn).invars))
        steps.append(found or eqn)
    return reversed(steps)


def _as_kernel(
    x: Any, eqn: JaxprEqn, graph: jaxprs.DefUse, cuts: tuple[int, int], result: Result
) -> jaxprs.Inline | None:
    """For the equation whose result is that of the terms `x`."""
    if not (jaxprs.is_plain(x.aval) and x.aval.dtype in (np.float32, np.float64) and x.aval.size >= MIN_SIZE):
        return None
    y, registers, sizes = cast(Any, (eqn.outvars[0], machine.registers(), _grouped(x.aval.shape, cuts)))
    least = copies.MIN_COLUMNS // (2 if result is Result.ROW_SUMS else 1)
    if not (least <= sizes[2] <= _MAX_COLUMNS and sizes[1] * sizes[2] >= MIN_SIZE // 8):
        return None
    # A maximum must equal one of its terms, and XLA's functions round otherwise for their other readers.
    for reach in ("own", "none") if result is Result.ROW_MAXIMA else ("shared", "own", "none"):
        with contextlib.suppress(_UnfitError):
            terms = _Terms(graph, x, cuts, reach, is_result=x is y)
            atoms, shapes = zip(*terms.operands)
            kernel = Rowwise(terms.expression, sizes, shapes, result, registers.vector(x.aval.dtype))
            return jaxprs.inline(_calling(kernel, y.aval.shape), atoms, [y], eqn)
    return None


@functools.lru_cache(256)
def _calling(kernel: Rowwise, shape: tuple[int, ...]) -> Any:
    def function(*operands: Array) -> Array:
        y = rowwise_p.bind(*operands, kernel=kernel)
        while kernel.result is Result.COLUMN_SUMS and y.shape[1] > 1:  # The blocks' sums, likewise.
            y = rowwise_p.bind(y, kernel=kernel._replace(expression=(), sizes=y.shape, operands=(y.shape,)))
        return y.reshape(shape)

    return function


def _grouped(shape: Sequence[int], cuts: tuple[int, int]) -> Sizes:
    return math.prod(shape[: cuts[0]]), math.prod(shape[cuts[0] : cuts[1]]), math.prod(shape[cuts[1] :])


class _Terms:
    """The expression that gives `x`. Its `reach` says whether it repeats equations that others read too."""

    def __init__(
        self, graph: jaxprs.DefUse, x: Any, cuts: tuple[int, int], reach: str, is_result: bool
    ) -> None:
        self._graph, self._whole, self._cuts, self._reach = graph, x.aval, cuts, reach
        self._eqns: list[JaxprEqn] = []
        self._names: dict[Any, Any] = {}
        self.operands: list[tuple[Any, Sizes]] = []
        self._visit(x, depth=0, is_fused=is_result)
        arrays = [atom for atom, _ in self.operands if atom.aval.size == x.aval.size]
        if not 0 < len(arrays) <= _MAX_ARRAYS or len(self.operands) > _MAX_OPERANDS:
            raise _UnfitError
        is_by_row = any(rows > 1 == columns for _, (_, rows, columns) in self.operands)
        if is_result and not (is_by_row and all(map(self._is_stored, arrays))):  # Else XLA's loop is as good.
            raise _UnfitError
        self.expression = epilogues.expression(self._eqns, self._names, len(self.operands))

    def _visit(self, atom: Any, depth: int, is_fused: bool = False) -> None:
        if isinstance(atom, Literal) or atom in self._names:
            return
        if max(depth, len(self._eqns)) > _MAX_STEPS:
            raise _UnfitError
        eqn = self._graph.producer(atom)
        if eqn and (is_fused or atom.aval.dtype == bool or self._is_worth_fusing(atom, eqn)):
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
        may_repeat = self._reach == "shared" and name in expressions.RULES and not self._is_stored(atom)
        return epilogues.is_fusible(eqn, self._whole.dtype) and (graph.uses(atom) == 1 or may_repeat)

    def _is_stored(self, atom: Any) -> bool:
        graph = self._graph
        neighbours = [*graph.readers[atom], *filter(None, [graph.producer(atom)])]
        return bool(graph.results[atom]) or any(eqn.primitive in _KERNELS for eqn in neighbours)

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
