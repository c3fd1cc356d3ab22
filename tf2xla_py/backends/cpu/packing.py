"""Lays out the kernels' weights for them, where that can be done once."""

import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist, loops
from tf2xla_py.backends.cpu.codegen import call, threads
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, ShapedArray, Var

_LINE = 16
"""The float32s in a cache line."""
_SMALL = 1 << 18
"""Beside the work on a larger weight, passing it costs nothing."""
_Edit = Callable[[JaxprEqn, call.Kernel, Any], jaxprs.Steps]
"""Of a kernel's equation, given its `w` too. No steps leave it as it is."""


def pack_weights(closed: ClosedJaxpr, weights: hoist.Weights) -> ClosedJaxpr:
    """Leaves the packing to be done on each call, until hoisted."""
    if not any(eqn.primitive is call.kernel_p for eqn in closed.jaxpr.eqns):
        return closed
    fixed = weights.derived(closed)
    for edit in _skipping_padding, _in_panels:
        closed = _with_fixed_weights(closed, fixed, edit)
    return _in_one_buffer(closed, weights.derived(closed))


def pack_before_loops(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A recurrent cell's weights are packed once for all steps."""
    return loops.hoist_layouts(closed, functools.partial(_with_fixed_weights, edit=_in_panels))


def _with_fixed_weights(closed: ClosedJaxpr, fixed: Collection[Any], edit: _Edit) -> ClosedJaxpr:
    """Edits the dense kernels whose `w` is among those."""

    def steps(eqn: JaxprEqn) -> jaxprs.Steps:
        is_dense = eqn.primitive is call.kernel_p and (kernel := eqn.params["kernel"]).tile.is_dense
        is_fixed = is_dense and isinstance(w := eqn.invars[1], Var) and w in fixed
        return (is_fixed and edit(eqn, kernel, w)) or [eqn]

    return jaxprs.rebuild(closed, (step for eqn in closed.jaxpr.eqns for step in steps(eqn)))


def _skipping_padding(eqn: JaxprEqn, kernel: call.Kernel, w: Any) -> jaxprs.Steps:
    """On a small image, up to a tenth of the work is on the padding above and below it."""
    is_padded = any(nest.bounds and nest.bounds[0].start < 0 for nest in kernel.nests)
    if not is_padded or len(eqn.invars) == threads.MAX_OPERANDS:
        return []
    flag, params = Var(ShapedArray((), np.float32)), {"kernel": kernel._replace(skips_padding=True)}
    return [
        jaxprs.inline(_is_finite, [w], [flag], eqn),
        eqn.replace(invars=[*eqn.invars, flag], params=params),
    ]


def _is_finite(w: Array) -> Array:
    return lax.select(lax.reduce_and(lax.is_finite(w), range(w.ndim)), np.float32(1), np.float32(0))


def _in_panels(eqn: JaxprEqn, kernel: call.Kernel, w: Any) -> jaxprs.Steps:
    """A mostly empty one would take too much memory."""
    if len(kernel.w) != 4 or 2 * kernel.columns < kernel.tile.width:
        return []
    body = _packing(w.aval, kernel.tile.width)
    panels, params = Var(body.out_avals[0]), {"kernel": kernel._replace(w=body.out_avals[0].shape)}
    packed = eqn.replace(invars=[eqn.invars[0], panels, *eqn.invars[2:]], params=params)
    return [jaxprs.Inline(body, [w], [panels], eqn), packed]


@functools.lru_cache(256)  # A network repeats its layers.
def _packing(aval: Any, width: int) -> ClosedJaxpr:
    return jaxprs.trace(functools.partial(call.packed, width=width), aval)


def _in_one_buffer(closed: ClosedJaxpr, fixed: Collection[Any]) -> ClosedJaxpr:
    """Each argument of a program costs a call several µs, and a network has a hundred small weights."""
    eqns = closed.jaxpr.eqns
    calls = [eqn for eqn in eqns if eqn.primitive is call.kernel_p]
    small = [
        x for x in jaxprs.reads(calls) if x in fixed and x.aval.size <= _SMALL and x.aval.dtype == np.float32
    ]
    small.sort(key=lambda x: x.aval.size)  # If not all fit, the most will.
    ends = itertools.accumulate(x.aval.size + -x.aval.size % _LINE for x in small)
    starts = dict(zip(small, [0, *itertools.takewhile(lambda end: end <= hoist.MAX_ELEMENTS - _SMALL, ends)]))
    if len(starts) < 8:
        return closed

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive is not call.kernel_p:
            return eqn
        places = [starts.get(x) if isinstance(x, Var) else None for x in eqn.invars]
        kernel = eqn.params["kernel"]._replace(starts=tuple(4 * (place or 0) for place in places))
        operands = [x if place is None else buffer for x, place in zip(eqn.invars, places)]
        return eqn.replace(invars=operands, params={"kernel": kernel})

    body = jaxprs.trace(_joined, *(x.aval for x in starts))
    join = jaxprs.Inline(body, list(starts), [buffer := Var(body.out_avals[0])], calls[0])
    needed = set(starts)
    for eqn in reversed(eqns):
        if not needed.isdisjoint(eqn.outvars):
            needed.update(jaxprs.variables(eqn.invars))
    early = [eqn for eqn in eqns if not needed.isdisjoint(eqn.outvars)]
    late = [edit(eqn) for eqn in eqns if needed.isdisjoint(eqn.outvars)]
    return jaxprs.rebuild(closed, [*early, join, *late])


def _joined(*arrays: Array) -> Array:
    """Each starts on a cache line."""
    gaps = {gap: lax.full([gap], 0, np.float32) for gap in {-x.size % _LINE for x in arrays} if gap}
    parts = (part for x in arrays for part in (x.ravel(), gaps.get(-x.size % _LINE)) if part is not None)
    return lax.concatenate(list(parts), 0)
