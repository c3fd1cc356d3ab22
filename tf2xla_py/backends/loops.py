"""Hoists work out of loops: an RNN's matmul with its input, and the layout of its weights."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var, scan_arity

LOOPS = ("scan", "while")
_LAYOUTS = ("convert_element_type", "pad", "reshape", "rev", "squeeze", "transpose")
_MAX_ELEMENTS = 1 << 24
"""The most to hold for all steps at once."""
_HOISTABLE = primitives.ELEMENTWISE | primitives.DATA_MOVEMENT
_HOISTABLE |= {"add_any", "conv_general_dilated", "cos", "dot_general", "reduce_max", "reduce_sum", "sin"}
"""No control flow: for all rows at once, a `cond` runs both branches, and a loop in one may never end."""


def hoist_matmuls(closed: ClosedJaxpr) -> ClosedJaxpr:
    """One large matmul is several times faster than a thin one for each step."""
    return jaxprs.substitute(closed, _replacement)


def _replacement(eqn: JaxprEqn) -> Callable[..., Sequence[Array]] | None:
    if eqn.primitive is not lax.scan_p or eqn.effects or eqn.params["jaxpr"].consts:
        return None
    body, length = eqn.params["jaxpr"].jaxpr, eqn.params["length"]
    fixed, carried = scan_arity(eqn)
    first_row = fixed + carried

    pinned = [var for inner in body.eqns if inner.primitive.name not in _HOISTABLE for var in inner.outvars]
    sequential = jaxprs.dependents(body.eqns, [*body.invars[fixed:first_row], *pinned])
    by_row = jaxprs.dependents(body.eqns, body.invars[first_row:])
    matmuls = [
        inner.outvars[0]
        for inner in body.eqns
        if inner.primitive is lax.dot_general_p and inner.outvars[0] not in sequential
        if sorted(var in by_row for var in jaxprs.variables(inner.invars)) == [False, True]
    ]
    if not matmuls:
        return None
    early, late = jaxprs.split(body, matmuls)
    held: list[Any] = [var for inner in early.jaxpr.eqns for var in inner.outvars if var in by_row]
    if not isinstance(size := length * sum(var.aval.size for var in held), int) or size > _MAX_ELEMENTS:
        return None

    def scan(*args: Array) -> list[Array]:
        def run(part: ClosedJaxpr, carry: Sequence[Array], row: Sequence[Array]) -> list[Array]:
            return jaxprs.call(part, dict(zip([*body.invars, *matmuls], [*args[:fixed], *carry, *row])))

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = run(late, carry, lax.optimization_barrier(row))
            return results[:carried], results[carried:]

        first, rows = list(args[fixed:first_row]), args[first_row:]
        made = jax.vmap(lambda row: run(early, first, row))(rows)
        options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
        return jax.tree.leaves(lax.scan(step, first, [*rows, *made], **options))

    return scan


def hoist_layouts(
    closed: ClosedJaxpr, prepare: Callable[[ClosedJaxpr, Collection[Any]], ClosedJaxpr]
) -> ClosedJaxpr:
    """Lays out before a loop each constant that its body reads in one layout only.

    First the body may `prepare` layouts, given the values for which they would cost it nothing.
    """

    def hoisted(loop: JaxprEqn) -> Iterator[JaxprEqn]:
        if loop.primitive is lax.scan_p:
            key, first, count = "jaxpr", 0, scan_arity(loop)[0]
        else:
            key, first, count = "body_jaxpr", loop.params["cond_nconsts"], loop.params["body_nconsts"]
        body = loop.params[key]
        body = prepare(body, _layouts(body.jaxpr, count)[0])
        (last, chains), operands, moved = _layouts(body.jaxpr, count), list(loop.invars), set()
        for place, chain in enumerate(chains, first):
            for eqn in chain:
                moved.add(id(eqn))
                yield (
                    eqn := eqn.replace(
                        invars=[operands[place], *eqn.invars[1:]], outvars=[Var(eqn.outvars[0].aval)]
                    )
                )
                operands[place] = eqn.outvars[0]
        eqns = [eqn for eqn in body.jaxpr.eqns if id(eqn) not in moved]
        jaxpr = body.jaxpr.replace(invars=[*last, *body.jaxpr.invars[count:]], eqns=eqns)
        yield loop.replace(invars=operands, params=loop.params | {key: ClosedJaxpr(jaxpr, body.consts)})

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        for eqn in jaxpr.eqns:
            yield from hoisted(eqn) if eqn.primitive.name in LOOPS else [eqn]

    return jaxprs.rewrite(closed, edit, within=primitives.CONTROL_FLOW)


def _layouts(body: Jaxpr, constants: int) -> tuple[list[Any], list[list[JaxprEqn]]]:
    """For each constant, the last value that is only another layout of it, and the equations up to that."""
    graph, last = jaxprs.DefUse(body), list(body.invars[:constants])
    chains: list[list[JaxprEqn]] = [[] for _ in last]
    for place, chain in enumerate(chains):
        while graph.uses(var := last[place]) == len(graph.readers[var]) == 1:
            (eqn,) = graph.readers[var]
            if (
                eqn.primitive.name not in _LAYOUTS
                or jaxprs.variables(eqn.invars) != [var]
                or eqn.invars[0] is not var
            ):
                break
            chain.append(eqn)
            last[place] = eqn.outvars[0]
    return last, chains
