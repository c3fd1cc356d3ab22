"""Folds a batch norm into the convolution before it. `hoist` then makes the new filter once."""

import collections
import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist

_MAX_FILTER = 1 << 20
"""In elements. A second copy of a larger one would cost more than the work saved."""


class _Step(NamedTuple):
    """An addition or a multiplication by one number for each channel."""

    eqn: JaxprEqn
    vector: Any


class _Folding(NamedTuple):
    convolution: JaxprEqn
    steps: list[_Step]

    @property
    def operands(self) -> list[Any]:
        return [self.convolution.invars[1], *(step.vector for step in self.steps)]

    @property
    def scales(self) -> tuple[bool, ...]:
        """Which steps multiply."""
        return tuple(step.eqn.primitive is lax.mul_p for step in self.steps)


class Norms:
    """Takes a jaxpr without calls, and marks for those of its arguments that seldom change."""

    def __init__(self, closed: ClosedJaxpr, fixed: Sequence[bool]) -> None:
        self._closed, self._weights = closed, hoist.weights_of(closed, fixed)
        self._foldings = list(_Layers(closed, hoist.early(closed.jaxpr.eqns, self._weights)).foldings())
        operands = [atom for folding in self._foldings for atom in folding.operands]
        self._operands = hoist.part(closed.jaxpr.eqns, self._weights, operands)

    def foldable(self, fixed: Sequence[Any]) -> list[bool]:
        """For each norm, whether it may be folded while the marked arguments have these values."""
        weights = dict(zip(self._weights, [*self._closed.consts, *fixed]))
        values = iter(hoist.evaluate(self._operands, weights))
        return [_stays_in_range(f.scales, *(next(values) for _ in f.operands)) for f in self._foldings]

    def fold(self, foldable: Sequence[bool]) -> ClosedJaxpr:
        changes = {id(f.steps[-1].eqn): _folded(f) for f in itertools.compress(self._foldings, foldable)}
        eqns = [new for eqn in self._closed.jaxpr.eqns for new in changes.get(id(eqn), [eqn])]
        return jaxprs.rebuild(self._closed, eqns)


class _Layers:
    def __init__(self, closed: ClosedJaxpr, fixed: Collection[Any]) -> None:
        self._eqns, self._fixed = closed.jaxpr.eqns, fixed
        self._results = set(jaxprs.variables(closed.jaxpr.outvars))
        self._broadcasts: dict[Any, JaxprEqn] = {}
        self._readers = collections.defaultdict(list)
        for eqn in self._eqns:
            for var in jaxprs.variables(eqn.invars):
                self._readers[var].append(eqn)
            if eqn.primitive is lax.broadcast_in_dim_p and self._is_fixed(eqn.invars[0]):
                self._broadcasts[eqn.outvars[0]] = eqn

    def foldings(self) -> Iterator[_Folding]:
        for eqn in self._eqns:
            if eqn.primitive is lax.conv_general_dilated_p and self._can_scale(eqn):
                folding = _Folding(eqn, list(self._steps_after(eqn)))
                if any(folding.scales):
                    yield folding

    def _can_scale(self, convolution: JaxprEqn) -> bool:
        """Half types would lose precision, and a shared filter would be copied for each use."""
        w: Any = convolution.invars[1]
        y: Any = convolution.outvars[0]
        is_own = self._is_fixed(w) and (isinstance(w, Literal) or len(self._readers[w]) == 1)
        is_small = jaxprs.is_plain(w.aval) and w.aval.size <= _MAX_FILTER
        return is_own and is_small and w.aval.dtype == y.aval.dtype in (np.float32, np.float64)

    def _steps_after(self, convolution: JaxprEqn) -> Iterator[_Step]:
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
            if not sizes.get(axis) == vector.aval.size == y.aval.shape[axis]:
                return
            yield _Step(eqn, vector)
            y = eqn.outvars[0]

    def _is_fixed(self, atom: Any) -> bool:
        return isinstance(atom, Literal) or atom in self._fixed


def _stays_in_range(scales: Sequence[bool], w: np.ndarray, *vectors: np.ndarray) -> bool:
    """A weight that became infinite, or zero beside an infinite input, would give NaN where none is due."""
    sizes, info = [np.abs(x) for x in (w, *vectors)], np.finfo(w.dtype)
    factors = itertools.compress(sizes, [True, *scales])
    least = math.prod(float(x.min(initial=1, where=x > 0)) for x in factors)
    most = math.prod(1 + float(x.max()) for x in sizes)
    return float(info.tiny) <= least and most <= float(info.max)


def _folded(folding: _Folding) -> list[JaxprEqn]:
    convolution, last, operands = folding.convolution, folding.steps[-1].eqn, folding.operands
    (x, w), numbers = convolution.invars, convolution.params["dimension_numbers"]
    y: Any = last.outvars[0]
    body = _trace(folding.scales, numbers, y.aval.shape, *(atom.aval for atom in operands))
    scaled, shift, product = Var(w.aval), Var(y.aval), Var(y.aval)
    weights = jaxprs.stand_in(body, operands, [scaled, shift], last)
    if all(folding.scales):
        return [weights, convolution.replace(invars=[x, scaled], outvars=[y])]
    convolution = convolution.replace(invars=[x, scaled], outvars=[product])
    return [weights, convolution, last.replace(primitive=lax.add_p, invars=[product, shift], params={})]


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
