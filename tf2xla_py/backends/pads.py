"""Makes the zeros that pad a convolution's input the convolution's own padding, and crops its result so."""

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


def fold_crops(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A pad's gradient is a crop. Leaves dead code."""
    graph = jaxprs.DefUse(closed.jaxpr)

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        conv = (
            graph.producer(eqn.invars[0], "conv_general_dilated")
            if eqn.primitive.name in ("pad", "slice")
            else None
        )
        if not conv or graph.uses(eqn.invars[0]) > 1 or not (cuts := _cuts(eqn)):
            return eqn
        batch, channels, *space = (cuts[axis] for axis in conv.params["dimension_numbers"].out_spec)
        sides = zip(conv.params["padding"], space, conv.params["window_strides"])
        padding = tuple((a - low * stride, b - high * stride) for (a, b), (low, high), stride in sides)
        if any((*batch, *channels)) or np.min(padding, initial=0) < 0:  # XLA may read past a cropped input.
            return eqn
        return conv.replace(outvars=eqn.outvars, params=conv.params | {"padding": padding})

    return jaxprs.rebuild(closed, map(edit, closed.jaxpr.eqns))


def _cuts(eqn: JaxprEqn) -> list[tuple[int, int]] | None:
    """How much it takes off both ends of each axis, if it does nothing else."""
    avals: list[Any] = [eqn.invars[0].aval, eqn.outvars[0].aval]
    if not all(map(jaxprs.is_plain, avals)):
        return None
    if eqn.primitive is lax.pad_p:
        config = eqn.params["padding_config"]
        is_crop = all(isinstance(n, int) and n <= 0 for amounts in config for n in amounts)
        return [(-low, -high) for low, high, _ in config] if is_crop else None
    ends = zip(eqn.params["start_indices"], eqn.params["limit_indices"], avals[0].shape)
    is_crop = set(eqn.params["strides"] or [1]) == {1}
    return [(start, size - stop) for start, stop, size in ends] if is_crop else None
