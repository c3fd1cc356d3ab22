"""Unrolls what would be many small kernels, so that XLA fuses it with the steps around it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives, rounding
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

_MAX_TAPS = 27
_STEPS = 8
_MAX_EQUATIONS = 200
"""Beside a longer body, a loop's own kernels cost little."""


def unroll_depthwise(closed: ClosedJaxpr) -> ClosedJaxpr:
    """cuDNN's takes no bias or activation."""
    return jaxprs.substitute(closed, functools.partial(_as_slices, jaxprs.DefUse(closed.jaxpr)))


def _as_slices(graph: jaxprs.DefUse, eqn: JaxprEqn) -> Callable[..., Array] | None:
    if eqn.primitive is not lax.conv_general_dilated_p:
        return None
    atoms: list[Any] = [eqn.invars[1], eqn.outvars[0]]
    (w, y), params = (atom.aval for atom in atoms), eqn.params
    outputs, inputs, *taps = (w.shape[axis] for axis in params["dimension_numbers"].rhs_spec)
    is_depthwise = inputs == 1 and outputs == params["feature_group_count"] > 1
    # XLA computes the activation before it for each tap. In a half type, that pays only for a ReLU.
    gains = w.dtype in (np.float32, np.float64) or graph.producer(eqn.invars[0], "clamp", "max", "min")
    if is_depthwise and gains and y.size and 0 < math.prod(taps) <= _MAX_TAPS:
        return functools.partial(_depthwise, y, **params)
    return None


def _depthwise(
    result: Any,
    x: Array,
    w: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    **_: Any,
) -> Array:
    x_axes, w_axes, y_axes = ((first, *spatial, second) for first, second, *spatial in dimension_numbers)
    gaps = [(low, high, n - 1) for (low, high), n in zip(padding, lhs_dilation)]
    x = lax.pad(lax.transpose(x, x_axes), np.zeros((), x.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    wide = np.float64 if result.dtype == np.float64 else np.float32
    x, w = rounding.sealed(x.astype(wide)), lax.transpose(w, (*w_axes[1:], w_axes[0])).astype(wide)
    spans = [(result.shape[axis] - 1) * stride + 1 for axis, stride in zip(y_axes[1:], window_strides)]

    def term(tap: tuple[int, ...]) -> Array:
        first = [0, *(index * step for index, step in zip(tap, rhs_dilation)), 0]
        last = [start + span for start, span in zip(first, [len(x), *spans, x.shape[-1]])]
        return lax.slice(x, first, last, [1, *window_strides, 1]) * w[(*tap, 0)]

    total = functools.reduce(lax.add, map(term, itertools.product(*map(range, w.shape[:-2]))))
    return lax.transpose(rounding.settled(total).astype(result.dtype), np.argsort(y_axes).tolist())


def unroll_scans(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A recurrent cell is two kernels, and its loop's counter and results are two more for each step."""
    return jaxprs.rewrite(closed, lambda jaxpr: map(_unrolled, jaxpr.eqns), primitives.CONTROL_FLOW)


def _unrolled(eqn: JaxprEqn) -> JaxprEqn:
    if eqn.primitive is not lax.scan_p or eqn.effects or eqn.params["unroll"] != 1:
        return eqn
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    names = [inner.primitive.name for inner in body.eqns]
    is_cell = "dot_general" in names and primitives.CONTROL_FLOW.isdisjoint(names)
    if not (is_cell and len(names) <= _MAX_EQUATIONS and isinstance(length, int) and length >= 4 * _STEPS):
        return eqn
    # With no barrier, XLA computes the state anew in each of the later steps.
    step = jaxprs.trace(lambda *args: lax.optimization_barrier(jaxpr_as_fun(body)(*args)), *body.in_avals)
    return eqn.replace(params=eqn.params | {"jaxpr": step, "unroll": _STEPS})
