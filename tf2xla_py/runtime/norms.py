"""Folds a batch norm into the convolution before it. `hoist` then makes the new filter once."""

import collections
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from tf2xla_py.translator import host, jaxprs

_MAX_FILTER = 1 << 20
"""In elements. A second copy of a larger one would cost more than the work saved."""


class _Step(NamedTuple):
    """An addition or a multiplication by one number for each channel."""

    eqn: JaxprEqn
    vector: Any


def fold(closed: ClosedJaxpr, weights: Collection[Any]) -> ClosedJaxpr:
    """Takes a jaxpr without calls, and those of its arguments that seldom change."""
    jaxpr = closed.jaxpr
    convolutions = [eqn for eqn in jaxpr.eqns if eqn.primitive is lax.conv_general_dilated_p]
    if not convolutions:
        return closed
    layers = _Layers(closed, weights)
    changes: dict[int, list[JaxprEqn]] = {}
    for convolution in filter(layers.can_be_scaled, convolutions):
        steps = list(layers.steps_after(convolution))
        if any(step.eqn.primitive is lax.mul_p for step in steps):
            changes[id(steps[-1].eqn)] = _folded(convolution, steps)
    return jaxprs.rebuild(closed, [new for eqn in jaxpr.eqns for new in changes.get(id(eqn), [eqn])])


class _Layers:
    def __init__(self, closed: ClosedJaxpr, weights: Collection[Any]) -> None:
        jaxpr = closed.jaxpr
        self._constants = dict(zip(jaxpr.constvars, closed.consts))
        self._fixed = {*jaxpr.constvars, *weights}
        self._from_variance: set[Any] = set()
        self._broadcasts: dict[Any, JaxprEqn] = {}
        self._readers = collections.defaultdict(list)
        self._results = set(jaxprs.variables(jaxpr.outvars))
        for eqn in jaxpr.eqns:
            operands = jaxprs.variables(eqn.invars)
            for var in operands:
                self._readers[var].append(eqn)
            if self._fixed.issuperset(operands) and not eqn.effects and host.can_evaluate_equation(eqn):
                self._fixed.update(eqn.outvars)
                if eqn.primitive is lax.rsqrt_p or not self._from_variance.isdisjoint(operands):
                    self._from_variance.update(eqn.outvars)
                if eqn.primitive is lax.broadcast_in_dim_p:
                    self._broadcasts[eqn.outvars[0]] = eqn

    def can_be_scaled(self, convolution: JaxprEqn) -> bool:
        """Half types would lose precision, and a shared filter would be copied for each use."""
        w: Any = convolution.invars[1]
        y: Any = convolution.outvars[0]
        is_own = isinstance(w, Literal) or (w in self._fixed and len(self._readers[w]) == 1)
        is_small = jaxprs.is_plain(w.aval) and w.aval.size <= _MAX_FILTER
        return is_own and is_small and w.aval.dtype == y.aval.dtype in (np.float32, np.float64)

    def steps_after(self, convolution: JaxprEqn) -> Iterator[_Step]:
        """As long as nothing else reads what they read."""
        y: Any = convolution.outvars[0]
        axis = convolution.params["dimension_numbers"].out_spec[1]
        while len(self._readers[y]) == 1 and y not in self._results:
            (eqn,) = self._readers[y]
            spread = [self._broadcasts[x] for x in jaxprs.variables(eqn.invars) if x in self._broadcasts]
            if eqn.primitive not in (lax.add_p, lax.mul_p) or not spread or eqn.outvars[0].aval != y.aval:
                return
            vector: Any = spread[0].invars[0]
            sizes = dict(zip(spread[0].params["broadcast_dimensions"], vector.aval.shape))
            is_by_channel = sizes.get(axis) == vector.aval.size == y.aval.shape[axis]
            if not is_by_channel or (eqn.primitive is lax.mul_p and not self._is_safe(vector)):
                return
            yield _Step(eqn, vector)
            y = eqn.outvars[0]

    def _is_safe(self, scale: Any) -> bool:
        """In the filter, an infinite scale would give NaN. A batch norm's mostly does so anyway."""
        value = scale.val if isinstance(scale, Literal) else self._constants.get(scale)
        return scale in self._from_variance if value is None else bool(np.isfinite(value).all())


def _folded(convolution: JaxprEqn, steps: Sequence[_Step]) -> list[JaxprEqn]:
    (x, w), last = convolution.invars, steps[-1].eqn
    y: Any = last.outvars[0]
    operands = [w, *(step.vector for step in steps)]
    scales = tuple(step.eqn.primitive is lax.mul_p for step in steps)
    body = _trace(
        scales, convolution.params["dimension_numbers"], y.aval.shape, *(atom.aval for atom in operands)
    )
    scaled, shift, product = Var(w.aval), Var(y.aval), Var(y.aval)
    folding = jaxprs.stand_in(body, operands, [scaled, shift], last)
    if all(scales):
        return [folding, convolution.replace(invars=[x, scaled], outvars=[y])]
    convolution = convolution.replace(invars=[x, scaled], outvars=[product])
    return [folding, convolution, last.replace(primitive=lax.add_p, invars=[product, shift], params={})]


@functools.lru_cache(256)  # A network repeats its layers.
def _trace(
    scales: tuple[bool, ...], numbers: lax.ConvDimensionNumbers, shape: tuple[int, ...], *avals: Any
) -> ClosedJaxpr:
    def weights(w: Array, *vectors: Array) -> list[Array]:
        shift = lax.full([w.shape[numbers.rhs_spec[0]]], 0, w.dtype)
        for vector, is_scale in zip(vectors, scales):
            vector = lax.reshape(vector, shift.shape)
            if is_scale:
                w = lax.mul(w, lax.expand_dims(vector, numbers.rhs_spec[1:]))
            shift = lax.mul(shift, vector) if is_scale else lax.add(shift, vector)
        return [w, lax.broadcast_in_dim(shift, shape, [numbers.out_spec[1]])]

    return jaxprs.trace(weights, avals)
