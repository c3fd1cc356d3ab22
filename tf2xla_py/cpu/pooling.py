"""A small window's reduction as elementwise steps over shifted slices, which XLA vectorizes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, eval_jaxpr

MAX_TAPS = 27
_REDUCERS = {
    "reduce_window_max": (lax.max, -np.inf),
    "reduce_window_min": (lax.min, np.inf),
    "reduce_window_sum": (lax.add, 0),
}


def unroll_windows(closed: ClosedJaxpr) -> ClosedJaxpr:
    return jaxprs.substitute(closed, _replacement)


def _replacement(eqn: JaxprEqn) -> Callable[..., Sequence[Array]] | None:
    params, name = eqn.params, eqn.primitive.name
    if name != "reduce_window" and name not in _REDUCERS:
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
