"""Folds a batch norm into the filter of the convolution before it, where that loses nothing."""

import functools
import itertools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal, Var

_MAX_FILTER = 1 << 20
"""In elements. A second copy of a larger one would cost more than the work saved."""
_MAX_SHIFT = 32
"""A larger one cancels most of the convolution's result, and so lays bare the rounding of the new filter."""


class _Folding(NamedTuple):
    convolution: JaxprEqn
    steps: list[JaxprEqn]
    """Each adds, subtracts or multiplies by one number for each channel."""
    operands: list[Any]
    """The filter, and those numbers for each step."""

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(eqn.primitive.name for eqn in self.steps)


def fold_batch_norms(closed: ClosedJaxpr, weights: hoist.Weights) -> ClosedJaxpr:
    """Takes a jaxpr without calls. Leaves the new filters to be computed on each call, until hoisted."""
    jaxpr = closed.jaxpr
    if not (convolutions := [eqn for eqn in jaxpr.eqns if eqn.primitive is lax.conv_general_dilated_p]):
        return closed
    graph, fixed = jaxprs.DefUse(jaxpr), weights.derived(closed)
    chains = [_chain(eqn, graph, fixed) for eqn in convolutions if _can_scale(eqn, graph, fixed)]
    foldings = [chain for chain in chains if "mul" in chain.kinds]
    operands = _operands_in_brief(closed, weights, foldings)

    def are_safe(values: hoist.Values) -> list[bool]:
        arrays = iter(jax.device_get(hoist.evaluate(operands, values)))
        return [_is_safe(f.kinds, *(next(arrays) for _ in f.operands)) for f in foldings]

    last = {id(f.steps[-1]): f for f in itertools.compress(foldings, weights.decide(closed, are_safe))}
    steps = (_folded(last[id(eqn)]) if id(eqn) in last else [eqn] for eqn in jaxpr.eqns)
    return jaxprs.rebuild(closed, itertools.chain.from_iterable(steps))


def _can_scale(convolution: JaxprEqn, graph: jaxprs.DefUse, fixed: Collection[Any]) -> bool:
    """Half types would lose precision, and a shared filter would be copied for each use."""
    w: Any = convolution.invars[1]
    y: Any = convolution.outvars[0]
    is_own = isinstance(w, Literal) or (w in fixed and len(graph.readers[w]) == 1)
    is_small = jaxprs.is_plain(w.aval) and w.aval.size <= _MAX_FILTER
    return is_own and is_small and w.aval.dtype == y.aval.dtype in (np.float32, np.float64)


def _chain(convolution: JaxprEqn, graph: jaxprs.DefUse, fixed: Collection[Any]) -> _Folding:
    """The steps after it, as long as nothing else reads what they read."""
    chain = _Folding(convolution, [], [convolution.invars[1]])
    y: Any = convolution.outvars[0]
    axis = convolution.params["dimension_numbers"].out_spec[1]
    while graph.uses(y) == len(graph.readers[y]) == 1:
        (eqn,) = graph.readers[y]
        name, is_first = eqn.primitive.name, eqn.invars[0] is y
        is_affine = (name in ("add", "mul") or (name == "sub" and is_first)) and eqn.outvars[0].aval == y.aval
        if not (spread := is_affine and graph.producer(eqn.invars[is_first], "broadcast_in_dim")):
            break
        vector: Any = spread.invars[0]
        sizes = dict(zip(spread.params["broadcast_dimensions"], vector.aval.shape))
        is_fixed = isinstance(vector, Literal) or vector in fixed
        if not (is_fixed and sizes.get(axis) == vector.aval.size == y.aval.shape[axis]):
            break
        chain.steps.append(eqn)
        chain.operands.append(vector)
        y = eqn.outvars[0]
    return chain


def _operands_in_brief(closed: ClosedJaxpr, weights: hoist.Weights, foldings: list[_Folding]) -> ClosedJaxpr:
    """From the weights to the foldings' operands, with each filter's extremes in its place."""
    steps: list[JaxprEqn | jaxprs.Inline] = [eqn for eqn in closed.jaxpr.eqns if not eqn.effects]
    results: list[Any] = []
    for convolution, _, (w, *vectors) in foldings:
        extremes = Var(w.aval.update(shape=(2,)))
        steps.append(jaxprs.inline(_extremes, [w], [extremes], convolution))
        results += [extremes, *vectors]
    jaxpr = jaxprs.rebuild(ClosedJaxpr(closed.jaxpr.replace(outvars=results), closed.consts), steps).jaxpr
    return jaxprs.assemble(weights.of(closed), jaxpr.eqns, jaxpr.outvars)


def _extremes(w: Array) -> Array:
    """In `lax`, which takes a third of the time to trace that `jnp` does."""
    sizes = lax.abs(lax.reshape(w, [w.size]))
    most = lax.reduce_max(sizes, [0])
    nonzero = lax.select(lax.gt(sizes, np.zeros((), w.dtype)), sizes, lax.broadcast(most, sizes.shape))
    return lax.concatenate([lax.broadcast(x, [1]) for x in (lax.reduce_min(nonzero, [0]), most)], 0)


def _is_safe(kinds: Sequence[str], w: np.ndarray, *vectors: np.ndarray) -> bool:
    """A weight that became infinite, or zero beside an infinite input, would give NaN where none is due."""
    factors = [np.abs(x) for x, kind in zip([w, *vectors], ["mul", *kinds]) if kind == "mul"]
    least = math.prod(float(x.min(initial=1, where=x > 0)) for x in factors)
    most, info = math.prod(1 + float(x.max()) for x in factors), np.finfo(w.dtype)
    shift: Any = 0
    for kind, vector in zip(kinds, vectors):
        with np.errstate(all="ignore"):
            shift = getattr(operator, kind)(shift, vector.ravel())
        if not np.abs(shift).max() <= _MAX_SHIFT:
            return False
    return float(info.tiny) <= least and most <= float(info.max)


def _folded(folding: _Folding) -> list[JaxprEqn | jaxprs.Inline]:
    convolution, last, operands = folding.convolution, folding.steps[-1], folding.operands
    (x, w), numbers = convolution.invars, convolution.params["dimension_numbers"]
    y: Any = last.outvars[0]
    body = _trace(folding.kinds, numbers, y.aval.shape, *(atom.aval for atom in operands))
    scaled, shift, unshifted = Var(w.aval), Var(y.aval), Var(y.aval)
    weights = jaxprs.Inline(body, operands, [scaled, shift], last)
    if set(folding.kinds) == {"mul"}:
        return [weights, convolution.replace(invars=[x, scaled], outvars=[y])]
    convolution = convolution.replace(invars=[x, scaled], outvars=[unshifted])
    return [weights, convolution, last.replace(primitive=lax.add_p, invars=[unshifted, shift], params={})]


@functools.lru_cache(256)  # A network repeats its layers.
def _trace(
    kinds: tuple[str, ...], numbers: lax.ConvDimensionNumbers, shape: tuple[int, ...], *avals: Any
) -> ClosedJaxpr:
    def weights(w: Array, *vectors: Array) -> list[Array]:
        shift = lax.full([w.shape[numbers.rhs_spec[0]]], 0, w.dtype)
        for kind, vector in zip(kinds, vectors):
            vector = lax.reshape(vector, shift.shape)
            if kind == "mul":
                w = lax.mul(w, lax.expand_dims(vector, numbers.rhs_spec[1:]))
            shift = getattr(lax, kind)(shift, vector)
        return [w, lax.broadcast_in_dim(shift, shape, [numbers.out_spec[1]])]

    return jaxprs.trace(weights, *avals)
