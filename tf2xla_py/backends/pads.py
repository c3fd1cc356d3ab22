"""Makes the zeros that pad a convolution's input the convolution's own padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


def fold_pads(closed: ClosedJaxpr) -> ClosedJaxpr:
    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        graph = jaxprs.DefUse(jaxpr)
        for eqn in jaxpr.eqns:
            pad = (
                graph.producer(eqn.invars[0], "pad") if eqn.primitive is lax.conv_general_dilated_p else None
            )
            yield _absorb(eqn, pad) if pad and _is_zero(pad.invars[1], graph) else eqn

    return jaxprs.rewrite(closed, edit)


def _is_zero(atom: Any, graph: jaxprs.DefUse) -> bool:
    if eqn := graph.producer(atom, "stop_gradient"):
        return _is_zero(eqn.invars[0], graph)
    return isinstance(atom, Literal) and not np.any(atom.val)


def _absorb(conv: JaxprEqn, pad: JaxprEqn) -> JaxprEqn:
    batch, channels, *space = (
        pad.params["padding_config"][axis] for axis in conv.params["dimension_numbers"][0]
    )
    amounts = [amount for config in space for amount in config]
    is_plain = all(isinstance(amount, int) and amount >= 0 for amount in amounts) and not any(amounts[2::3])
    if not is_plain or any((*batch, *channels)) or set(conv.params["lhs_dilation"]) != {1}:
        return conv
    padding = tuple((a + low, b + high) for (a, b), (low, high, _) in zip(conv.params["padding"], space))
    return conv.replace(invars=[pad.invars[0], conv.invars[1]], params=conv.params | {"padding": padding})
