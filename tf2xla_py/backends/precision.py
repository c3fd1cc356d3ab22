"""Mixed precision: float32 matmuls and convolutions on the tensor cores' types."""

import functools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import dataflow, primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params, scan_arity

HALF_TYPES = {"bfloat16": np.dtype(ml_dtypes.bfloat16), "float16": np.dtype(np.float16)}
Step = JaxprEqn | jaxprs.Inline

_BODIES = primitives.CONTROL_FLOW | {"shard_map"}
_EXTREMA = frozenset({"clamp", "max", "min"})
_EXACT = _EXTREMA | {"abs", "neg", "reduce_window_max", "select_n"}
_EXACT |= primitives.DATA_MOVEMENT - {"bitcast_convert_type", "iota", "optimization_barrier", "scatter"}
"""Rounding their operands is the same as rounding their results."""
_BETWEEN = _EXACT | {"add", "add_any", "erf", "erfc", "logistic", "mul", "reduce_window", "sub", "tanh"}
"""What an activation passes through from one layer to the next. Not a sum, a softmax or a quotient."""
_FACTORIZATIONS = frozenset({"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "svd", "triangular_solve"})


def reduce_precision(closed: ClosedJaxpr, precision: str) -> ClosedJaxpr:
    """Takes a jaxpr without calls, and keeps the types of its arguments and results."""
    if precision == "float32":
        return closed
    kept = _kept(closed.jaxpr)

    def descend(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive.name not in _BODIES or not kept.isdisjoint(eqn.outvars):
            return eqn
        return jaxprs.map_bodies(eqn, functools.partial(reduce_precision, precision=precision))

    jaxpr = closed.jaxpr.replace(eqns=list(map(descend, closed.jaxpr.eqns)))
    matmuls = {
        eqn.outvars[0]
        for eqn in filter(jaxprs.is_matmul, jaxpr.eqns)
        if all(map(_is_float32, [*eqn.invars, *eqn.outvars])) and eqn.outvars[0] not in kept
    }
    if precision in HALF_TYPES:
        steps = _Halving(jaxpr, matmuls, HALF_TYPES[precision]).steps()
        return dataflow.eliminate_dead_code(jaxprs.rebuild(closed, steps))
    high = {"precision": (lax.Precision.HIGH,) * 2}
    return jaxprs.rebuild(
        closed,
        (e if matmuls.isdisjoint(e.outvars) else e.replace(params=e.params | high) for e in jaxpr.eqns),
    )


def _kept(jaxpr: Jaxpr) -> set[Any]:
    """The floats that an integer or a factorization is made from, where an error does not stay small."""
    kept: set[Any] = set()
    for eqn in reversed(jaxpr.eqns):
        name = eqn.primitive.name
        if name in _BODIES and any(_kept(body) & {*body.invars} for body in jaxprs_in_params(eqn.params)):
            kept.update(filter(_is_float, eqn.outvars))  # The next step of a loop may read them.
        elif not (
            name in _FACTORIZATIONS
            or (name == "convert_element_type" and eqn.params["new_dtype"].kind in "iu")
            or not kept.isdisjoint(eqn.outvars)
        ):
            continue
        kept.update(filter(_is_float, jaxprs.variables(eqn.invars)))
    return kept


class _Halving:
    """Gives `matmuls` half operands, and stores in half the activations between them."""

    def __init__(self, jaxpr: Jaxpr, matmuls: set[Any], half: np.dtype) -> None:
        self.eqns, self.matmuls, self.half = jaxpr.eqns, matmuls, half
        self.graph = jaxprs.DefUse(jaxpr)
        passing = [eqn for eqn in self.eqns if eqn.primitive.name in _BETWEEN]
        self.activations = set(filter(_is_float32, jaxprs.dependents(passing, matmuls)))
        self.between = self.activations & self._reaching_a_matmul(_BETWEEN)
        self.rounded = self.between & (matmuls | self._reaching_a_matmul(_EXACT))
        """The values that every reader sees rounded, so that a maximum still equals its operand."""
        self.halves: dict[Any, Any] = {}

    def _reaching_a_matmul(self, through: frozenset[str]) -> set[Any]:
        found: set[Any] = set()
        for eqn in reversed(self.eqns):
            if not (found if eqn.primitive.name in through else self.matmuls).isdisjoint(eqn.outvars):
                found.update(jaxprs.variables(eqn.invars))
        return found

    def steps(self) -> Iterator[Step]:
        """Each float32 value is still defined, for its readers in float32. Most are dead code."""
        for eqn in self.eqns:
            is_matmul = not self.matmuls.isdisjoint(eqn.outvars)
            runs_in_half = not is_matmul and self._runs_in_half(eqn)
            if is_matmul or runs_in_half:
                eqn = yield from self._with_half_operands(eqn, range(len(eqn.invars)))
            elif eqn.primitive.name in ("scan", "while"):
                eqn = yield from self._with_casts_hoisted(eqn)
            if is_matmul:
                types = {"precision": None, "preferred_element_type": np.dtype(np.float32)}
                eqn = eqn.replace(params=eqn.params | types)
            if runs_in_half:
                self.rounded.update(eqn.outvars)
            rounded: list[Any] = [var for var in eqn.outvars if var in self.rounded]
            made = {var: self._half_of(var) if runs_in_half else Var(var.aval) for var in rounded}
            yield eqn.replace(outvars=[made.get(var, var) for var in eqn.outvars])
            for var in rounded:
                if not runs_in_half:
                    yield _cast(made[var], self._half_of(var), eqn)
                yield _cast(self.halves[var], var, eqn)

    def _runs_in_half(self, eqn: JaxprEqn) -> bool:
        name = eqn.primitive.name
        if name not in _EXACT | {"add", "add_any"} or self.between.isdisjoint(eqn.outvars):
            return False
        return all(
            var in self.rounded if var in self.activations else name not in _EXTREMA or self._is_constant(var)
            for var in filter(_is_float32, jaxprs.variables(eqn.invars))
        )

    def _is_constant(self, var: Any) -> bool:
        spread = self.graph.producer(var, "broadcast_in_dim")
        return bool(spread and isinstance(spread.invars[0], Literal))

    def _with_half_operands(self, eqn: JaxprEqn, positions: Iterable[int]) -> Generator[Step, None, JaxprEqn]:
        operands: list[Any] = list(eqn.invars)
        for position in (position for position in positions if _is_float32(operands[position])):
            x = operands[position]
            if isinstance(x, Literal):
                with np.errstate(over="ignore"):
                    operands[position] = Literal(np.asarray(x.val).astype(self.half), self._half_type(x))
                continue
            if x not in self.halves:
                yield _cast(x, self._half_of(x), eqn)
            operands[position] = self.halves[x]
        return eqn.replace(invars=operands)

    def _with_casts_hoisted(self, loop: JaxprEqn) -> Generator[Step, None, JaxprEqn]:
        """A weight that the body only casts is cast before the loop."""
        if loop.primitive is lax.scan_p:
            key, first, count = "jaxpr", 0, scan_arity(loop)[0]
        else:
            key, first, count = "body_jaxpr", loop.params["cond_nconsts"], loop.params["body_nconsts"]
        closed = loop.params[key]
        graph, invars, hoisted = jaxprs.DefUse(closed.jaxpr), list(closed.jaxpr.invars), {}
        for position, var in enumerate(invars[:count]):
            if _is_float32(var) and graph.uses(var) == len(graph.readers[var]) == 1:
                (cast,) = graph.readers[var]
                if cast.primitive is lax.convert_element_type_p and cast.params["new_dtype"] == self.half:
                    invars[position], hoisted[id(cast)] = cast.outvars[0], first + position
        eqns = [eqn for eqn in closed.jaxpr.eqns if id(eqn) not in hoisted]
        body = ClosedJaxpr(closed.jaxpr.replace(invars=invars, eqns=eqns), closed.consts)
        return self._with_half_operands(loop.replace(params=loop.params | {key: body}), hoisted.values())

    def _half_of(self, var: Any) -> Any:
        return self.halves.setdefault(var, Var(self._half_type(var)))

    def _half_type(self, atom: Any) -> Any:
        return atom.aval.update(dtype=self.half, weak_type=False)


def _cast(x: Any, y: Any, source: JaxprEqn) -> jaxprs.Inline:
    return jaxprs.inline(_converter(y.aval.dtype), [x], [y], source)


@functools.cache
def _converter(dtype: np.dtype) -> Any:
    return lambda x: lax.convert_element_type(x, dtype)


def _is_float32(atom: Any) -> bool:
    return getattr(atom.aval, "dtype", None) == np.float32


def _is_float(atom: Any) -> bool:
    return primitives.is_inexact(atom.aval)
