"""Keeps XLA from computing one value again in each of its users."""

from collections.abc import Iterator
from typing import Any

from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var

_FUSED = ("add", "add_any", "clamp", "div", "max", "mul", "select_n", "sub")


def share_values(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A matmul needs its operands in memory, so their other users may as well read them there.

    Otherwise each block of a residual network adds up all the earlier blocks again, and keeps them alive.
    A convolution's result is shared too, as a sum of shifted slices would be fused into each of its users.
    """
    return jaxprs.rewrite(closed, _with_barriers)


def _with_barriers(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    graph = jaxprs.DefUse(jaxpr)
    for eqn in jaxpr.eqns:
        readers = graph.readers[eqn.outvars[0]] if eqn.outvars else []
        is_operand = eqn.primitive.name in _FUSED and any(map(jaxprs.is_matmul, readers))
        if len(readers) > 1 and (is_operand or eqn.primitive is lax.conv_general_dilated_p):
            loose: list[Any] = [Var(eqn.outvars[0].aval)]
            yield eqn.replace(outvars=loose)
            eqn = eqn.replace(primitive=lax.optimization_barrier_p, invars=loose, params={})
        yield eqn
