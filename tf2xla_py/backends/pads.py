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
            value = pad and literal(pad.invars[1], graph)
            yield _absorb(eqn, pad) if pad and value and not np.any(value.val) else eqn

    return jaxprs.rewrite(closed, edit)


def literal(atom: Any, graph: jaxprs.DefUse) -> Literal | None:
    if eqn := graph.producer(atom, "stop_gradient"):
        return literal(eqn.invars[0], graph)
    return atom if isinstance(atom, Literal) else None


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
