"""Lets a kernel read its weights through the transpose and reversal before it, as a gradient's have."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

from tf2xla_py import jaxprs
from tf2xla_py.backends.cpu.codegen.call import Kernel, kernel_p
from tf2xla_py.backends.cpu.codegen.nest import Axis, View, count, merged, steps
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn

_MIN_SIZE = 1 << 14
_MAX_ROWS = 1 << 11
"""Each task transposes its own panels. For more rows, XLA's slower transpose of all is the lesser work."""


def read_in_place(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Leaves dead code."""
    return jaxprs.rewrite(closed, _edit)


def _edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    graph = jaxprs.DefUse(jaxpr)
    for eqn in jaxpr.eqns:
        kernel = eqn.params["kernel"] if eqn.primitive is kernel_p else None
        if kernel and kernel.tile.is_dense and len(kernel.w) == 4 and math.prod(kernel.w) >= _MIN_SIZE:
            w, view = _source(eqn.invars[1], graph)
            if len(view.axes) > 1 and _can_read(kernel, view):
                params = {"kernel": kernel._replace(view=view)}
                eqn = eqn.replace(invars=[eqn.invars[0], w, *eqn.invars[2:]], params=params)
        yield eqn


def _source(w: Any, graph: jaxprs.DefUse) -> tuple[Any, View]:
    order = list(range(w.aval.ndim))
    while eqn := graph.producer(w, "reshape", "transpose"):
        w = eqn.invars[0]
        order = eqn.params.get("permutation") or eqn.params["dimensions"] or list(range(w.aval.ndim))
        if (moved := [axis for axis in order if w.aval.shape[axis] > 1]) != sorted(moved):
            break
    shape, strides, start = w.aval.shape, steps(w.aval.shape), 0
    if eqn := graph.producer(w, "rev"):
        w = eqn.invars[0]
        for axis in eqn.params["dimensions"]:
            start, strides[axis] = start + (shape[axis] - 1) * strides[axis], -strides[axis]
    axes = merged([Axis(shape[axis], strides[axis]) for axis in order])
    return w, View(tuple((axis.size, axis.x) for axis in reversed(axes)), start)


def _can_read(kernel: Kernel, view: View) -> bool:
    """Whether its columns or its run are adjacent, and each of its loops keeps to one axis of the view."""
    outer, pitch, group, _ = steps(kernel.w)
    units = list(itertools.accumulate((size for size, _ in view.axes), operator.mul, initial=1))
    rows = sum(count(nest.rows) for nest in kernel.nests)
    for nest in kernel.nests:
        loops = [(axis.size, axis.w * pitch) for axis in (*nest.taps, nest.run)]
        loops += [(nest.batch[0].size, outer), (nest.batch[1].size, group), (kernel.columns, 1)]
        for unit, end in itertools.pairwise(units):
            own = [(size, step) for size, step in loops if size > 1 and unit <= step < end]
            last = nest.start.w * pitch % end + sum((size - 1) * step for size, step in own)
            if last >= end or any(step % unit for _, step in own):
                return False
        if view.step(1) != 1 and (view.step(nest.run.w * pitch) != 1 or rows > _MAX_ROWS):
            return False
    return True
