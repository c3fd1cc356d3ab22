"""Keeps XLA from computing one value again in each of its users."""

import collections

from jax import lax
from jax.extend.core import ClosedJaxpr, Var

from tf2xla_py import jaxprs

_FUSED = ("add", "add_any", "clamp", "div", "max", "mul", "select_n", "sub")


def share_values(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A product needs its operands in memory, so their other users may as well read them there.

    Otherwise each block of a residual network adds up all the earlier blocks again, and keeps them alive.
    A convolution's result is shared too, as a sum of shifted slices would be fused into each of its users.
    """
    jaxpr = closed.jaxpr
    reads = [(eqn, var) for eqn in jaxpr.eqns for var in jaxprs.variables(eqn.invars)]
    users = collections.Counter(var for _, var in reads)
    shared = {var for eqn, var in reads if jaxprs.is_product(eqn) and users[var] > 1}
    eqns = []
    for eqn in jaxpr.eqns:
        is_operand = eqn.primitive.name in _FUSED and eqn.outvars[0] in shared
        if is_operand or (eqn.primitive is lax.conv_general_dilated_p and users[eqn.outvars[0]] > 1):
            loose = [Var(eqn.outvars[0].aval)]
            eqns.append(eqn.replace(outvars=loose))
            eqn = eqn.replace(primitive=lax.optimization_barrier_p, invars=loose, params={})
        eqns.append(jaxprs.map_bodies(eqn, share_values))
    return ClosedJaxpr(jaxpr.replace(eqns=eqns), closed.consts)
