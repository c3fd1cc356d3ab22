"""Optimization barriers, which keep XLA from computing one value again in each of its users."""

from collections.abc import Iterator
from typing import Any

from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.primitives import CONTROL_FLOW
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var

_FUSED = ("add", "add_any", "clamp", "div", "max", "mul", "select_n", "sub")
_SMALL_LOOP = 1024
"""XLA makes one kernel of a loop that touches fewer bytes. With jax 0.10, a barrier in that crashes."""


def share_values(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A matmul needs its operands in memory, so their other users may as well read them there.

    Otherwise each block of a residual network adds up all the earlier blocks again, and keeps them alive.
    """
    return jaxprs.rewrite(closed, _with_barriers)


def _with_barriers(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    graph = jaxprs.DefUse(jaxpr)
    for eqn in jaxpr.eqns:
        readers = graph.readers[eqn.outvars[0]] if eqn.outvars else []
        if len(readers) > 1 and eqn.primitive.name in _FUSED and any(map(jaxprs.is_matmul, readers)):
            loose: list[Any] = [Var(eqn.outvars[0].aval)]
            yield eqn.replace(outvars=loose)
            eqn = eqn.replace(primitive=lax.optimization_barrier_p, invars=loose, params={})
        yield eqn


def drop_small_barriers(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Those in a body whose barriers and matmuls all have small operands."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        barriers = [eqn for eqn in jaxpr.eqns if eqn.primitive is lax.optimization_barrier_p]
        avals = [var.aval for var in jaxprs.reads([*barriers, *filter(jaxprs.is_matmul, jaxpr.eqns)])]
        is_small = all(not jaxprs.is_plain(x) or x.size * x.dtype.itemsize < _SMALL_LOOP for x in avals)
        for eqn in jaxpr.eqns:
            if is_small and jaxpr is not closed.jaxpr and eqn.primitive is lax.optimization_barrier_p:
                for x, y in zip(eqn.invars, eqn.outvars):
                    yield eqn.replace(primitive=lax.copy_p, invars=[x], outvars=[y])
            else:
                yield eqn

    return jaxprs.rewrite(closed, edit, within=CONTROL_FLOW)
