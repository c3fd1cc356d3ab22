"""Hoists out of a scan the matmuls that need no earlier step, such as an RNN's with its input."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn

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
    # The arguments are constants, then the carry, then rows. JAX's own counts of these differ by version.
    first_row = _count_unstacked(eqn.invars, body.invars)
    carried = _count_unstacked(eqn.outvars, body.outvars)
    fixed = first_row - carried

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


def _count_unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(getattr(a.aval, "ndim", 0) == getattr(b.aval, "ndim", 0) for a, b in zip(outside, inside))
