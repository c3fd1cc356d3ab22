"""A window's reduction as a generated kernel, or else as elementwise steps over shifted slices."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.backends import pads
from tf2xla_py.backends.cpu import convolution, epilogues
from tf2xla_py.backends.cpu.codegen import call, parts
from tf2xla_py.backends.cpu.codegen.expressions import Step
from tf2xla_py.backends.cpu.codegen.sweeps import Reducer
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal, eval_jaxpr

MAX_TAPS = 27
_REDUCERS = {
    "reduce_window_max": (lax.max, -np.inf),
    "reduce_window_min": (lax.min, np.inf),
    "reduce_window_sum": (lax.add, 0),
}
WINDOWS = {"reduce_window", *_REDUCERS}


def as_kernel(eqn: JaxprEqn, padding: float | None = None) -> Callable[..., Array] | None:
    """For a window on up to three axes, between a batch and channels. By default it pads with its start."""
    atoms: list[Any] = [eqn.invars[0], eqn.outvars[0]]
    (x, y), params = (atom.aval for atom in atoms), eqn.params
    lows = [low for low, _ in params["padding"]]
    geometry = params["window_strides"], lows, params["window_dilation"], params["base_dilation"]
    slides = list(map(convolution.Slide, x.shape, params["window_dimensions"], y.shape, *geometry))
    is_still = [s.inputs == s.outputs and s[3:] == (1, 0, 1, 1) and s.taps == 1 for s in slides]
    fits = 3 <= x.ndim <= 5 and is_still[0] and is_still[-1] and x.shape[-1] >= 4 and x.dtype.itemsize >= 4
    if not (fits and (reducer := _reducer(eqn, x.dtype))):
        return None
    nests = convolution.sliding(x.shape[0], slides[1:-1], x.shape[-1], x.shape[-1])
    kernel = call.Kernel.of(nests, x, reducer, y.shape, is_dense=False)
    kernel = kernel._replace(padding=reducer.start if padding is None else padding.hex())
    return lambda x, *_: call.kernel_p.bind(x, x, kernel=kernel)


def fold_pads(closed: ClosedJaxpr, is_large: Callable[[JaxprEqn], object]) -> ClosedJaxpr:
    """Makes one kernel of a window and the `pad` before it, whose value XLA's window could not have."""
    graph = jaxprs.DefUse(closed.jaxpr)

    def edit(eqn: JaxprEqn) -> JaxprEqn | jaxprs.Inline:
        is_bare = eqn.primitive.name in WINDOWS and not np.any(eqn.params["padding"])
        if not (pad := is_bare and graph.producer(eqn.invars[0], "pad")) or not is_large(eqn):
            return eqn
        (x, value), config = pad.invars, np.array(pad.params["padding_config"])
        is_border = config.dtype != object and config.min() >= 0 and not config[:, 2].any()
        if not is_border or set(eqn.params["base_dilation"]) != {1}:
            return eqn
        params = eqn.params | {"padding": config[:, :2].tolist()}
        padded = eqn.replace(invars=[x, *eqn.invars[1:]], params=params)
        number = pads.literal(value, graph)
        function = number and jaxprs.is_plain(x.aval) and as_kernel(padded, float(number.val))
        return jaxprs.Inline(jaxprs.trace(function, x.aval), [x], eqn.outvars, eqn) if function else eqn

    return jaxprs.rebuild(closed, map(edit, closed.jaxpr.eqns))


def _reducer(eqn: JaxprEqn, dtype: np.dtype) -> Reducer | None:
    name, params = eqn.primitive.name, eqn.params
    if name in _REDUCERS:
        combine, start = _REDUCERS[name]
        return Reducer((Step(combine.__name__, (0, 1)),), float(start).hex())
    # This start may not be neutral, so it must count once: all taps are in one block, and none is skipped.
    is_dense = set(params["base_dilation"]) == {1}
    is_whole = is_dense and math.prod(params["window_dimensions"]) <= parts.MAX_TAPS
    body, first = params["jaxpr"], eqn.invars[-1]
    if len(eqn.invars) != 2 or params["consts"] or not is_whole or not isinstance(first, Literal):
        return None
    if (
        not body.eqns
        or body.outvars != body.eqns[-1].outvars
        or body.eqns[-1].primitive.name in epilogues.RESHAPES
    ):
        return None
    if not all(epilogues.is_fusible(inner, dtype) for inner in body.eqns):
        return None
    return Reducer(epilogues.expression(body.eqns, dict(zip(body.invars, (0, 1))), 2), float(first.val).hex())


def unroll_windows(closed: ClosedJaxpr) -> ClosedJaxpr:
    """XLA vectorizes the steps, and not its own window."""
    return jaxprs.substitute(closed, _replacement)


def _replacement(eqn: JaxprEqn) -> Callable[..., Sequence[Array]] | None:
    params, name = eqn.params, eqn.primitive.name
    if name not in WINDOWS:
        return None
    if math.prod(params["window_dimensions"]) > MAX_TAPS or params.get("consts"):
        return None
    if name in _REDUCERS:
        combine, start = _REDUCERS[name]
        return lambda x: _reduce([x], [np.array(start, x.dtype)], lambda a, b: [combine(a, b)], **params)

    on_arrays: Callable[..., list[Array]] = functools.partial(eval_jaxpr, params["jaxpr"], [])
    for _ in params["window_dimensions"]:
        on_arrays = jax.vmap(on_arrays)
    count = len(eqn.outvars)
    return lambda *args: _reduce(args[:count], args[count:], jax.jit(on_arrays), **params)


def _reduce(
    operands: Sequence[Array],
    starts: Sequence[Any],
    combine: Callable[..., list[Array]],
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
    **_: Any,
) -> list[Array]:
    config = [(low, high, spread - 1) for (low, high), spread in zip(padding, base_dilation)]
    padded = [lax.pad(x, start, config) for x, start in zip(operands, starts)]
    spans = [n - (k - 1) * step for n, k, step in zip(padded[0].shape, window_dimensions, window_dilation)]
    shape = [-(-span // stride) for span, stride in zip(spans, window_strides)]
    results = [lax.full(shape, start) for start in starts]
    for tap in itertools.product(*map(range, window_dimensions)):
        first = [index * step for index, step in zip(tap, window_dilation)]
        last = [start + span for start, span in zip(first, spans)]
        results = combine(*results, *(lax.slice(x, first, last, window_strides) for x in padded))
    return results
