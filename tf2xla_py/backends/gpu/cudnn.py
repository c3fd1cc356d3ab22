"""The forms that cuDNN takes as they are."""

import functools
from collections.abc import Iterator
from typing import Any

from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var


def narrow_convolutions(closed: ClosedJaxpr) -> ClosedJaxpr:
    """cuDNN accumulates in float32 and rounds once. For a float32 result XLA would widen the operands."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        graph, merged = jaxprs.DefUse(jaxpr), set()
        for eqn in jaxpr.eqns:
            if eqn.primitive is lax.conv_general_dilated_p and (cast := _only_cast(eqn, graph)):
                merged.add(id(cast))
                yield eqn.replace(outvars=cast.outvars, params=eqn.params | {"preferred_element_type": None})
            elif id(eqn) not in merged:
                yield eqn

    return jaxprs.rewrite(closed, edit)


def _only_cast(convolution: JaxprEqn, graph: jaxprs.DefUse) -> JaxprEqn | None:
    """Its one reader, if that casts the result back to the operands' type."""
    x: Any = convolution.invars[0]
    readers = graph.readers[y := convolution.outvars[0]]
    is_cast = graph.uses(y) == len(readers) == 1 and readers[0].primitive is lax.convert_element_type_p
    return readers[0] if is_cast and readers[0].params["new_dtype"] == x.aval.dtype else None


def cast_before_broadcasts(closed: ClosedJaxpr, _: hoist.Weights) -> ClosedJaxpr:
    """So that a bias is cast once. Each cast that is left for a call is a kernel of its own."""
    graph = jaxprs.DefUse(closed.jaxpr)

    def edit(eqn: JaxprEqn) -> list[JaxprEqn]:
        is_cast = eqn.primitive is lax.convert_element_type_p
        if not (spread := is_cast and graph.producer(eqn.invars[0], "broadcast_in_dim")):
            return [eqn]
        x: Any = spread.invars[0]
        cast = Var(eqn.outvars[0].aval.update(shape=x.aval.shape))
        return [eqn.replace(invars=[x], outvars=[cast]), spread.replace(invars=[cast], outvars=eqn.outvars)]

    return jaxprs.rebuild(closed, (step for eqn in closed.jaxpr.eqns for step in edit(eqn)))


def lay_out_filters(closed: ClosedJaxpr, weights: hoist.Weights) -> ClosedJaxpr:
    """With the output channels first. Leaves the transposes to be done on each call, until hoisted."""
    fixed = weights.derived(closed)

    def edit(eqn: JaxprEqn) -> Iterator[JaxprEqn | jaxprs.Inline]:
        w: Any = eqn.invars[1] if eqn.primitive is lax.conv_general_dilated_p else None
        if isinstance(w, Var) and w in fixed:
            numbers = eqn.params["dimension_numbers"]
            outputs, inputs, *taps = numbers.rhs_spec
            body = _transpose(w.aval, order := (outputs, *taps, inputs))
            yield jaxprs.Inline(body, [w], [laid_out := Var(body.out_avals[0])], eqn)
            numbers = numbers._replace(rhs_spec=tuple(map(order.index, numbers.rhs_spec)))
            params = eqn.params | {"dimension_numbers": numbers}
            eqn = eqn.replace(invars=[eqn.invars[0], laid_out], params=params)
        yield eqn

    return jaxprs.rebuild(closed, (step for eqn in closed.jaxpr.eqns for step in edit(eqn)))


@functools.lru_cache(256)  # A network repeats its layers.
def _transpose(aval: Any, order: tuple[int, ...]) -> ClosedJaxpr:
    return jaxprs.trace(lambda w: lax.transpose(w, order), aval)
