"""Takes out of a scan the products that need no earlier step, such as an RNN's product with its input."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from tf2xla_py import jaxprs

_MAX_ELEMENTS = 1 << 24
"""The most to hold for all steps at once."""
_SMALL_LOOP = 1024
"""XLA makes one kernel of a loop that touches fewer bytes. With jax 0.10, a barrier in that crashes."""


def replacement(eqn: JaxprEqn) -> Callable[..., Sequence[Array]] | None:
    """One large product is several times faster than a thin one for each step."""
    if eqn.primitive is not lax.scan_p or eqn.effects or eqn.params["jaxpr"].consts:
        return None
    body, length = eqn.params["jaxpr"].jaxpr, eqn.params["length"]
    # The arguments are constants, then the carry, then rows. JAX's own counts of these differ by version.
    first_row = _count_unstacked(eqn.invars, body.invars)
    carried = _count_unstacked(eqn.outvars, body.outvars)
    fixed = first_row - carried
    constants, rows = body.invars[:fixed], body.invars[first_row:]

    by_row = dict.fromkeys(constants, False) | dict.fromkeys(rows, True)  # All that needs no carry.
    products = []
    for inner in body.eqns:
        kinds = list(map(by_row.get, jaxprs.variables(inner.invars)))
        if None not in kinds:
            by_row.update(dict.fromkeys(inner.outvars, any(kinds)))
            if inner.primitive is lax.dot_general_p and kinds in ([True, False], [False, True]):
                products += inner.outvars
    early = jaxprs.assemble([*constants, *rows], body.eqns, products)
    size = length * sum(var.aval.size for inner in early.jaxpr.eqns for var in inner.outvars if by_row[var])
    if not products or not isinstance(size, int) or size > _MAX_ELEMENTS:
        return None
    rest = [inner for inner in body.eqns if not set(inner.outvars).intersection(products)]
    late = jaxpr_as_fun(jaxprs.assemble([*body.invars, *products], rest, body.outvars))

    operands = [var for inner in rest if inner.primitive is lax.dot_general_p for var in inner.invars]
    is_large = any(var.aval.size * var.aval.dtype.itemsize >= _SMALL_LOOP for var in [*products, *operands])

    def scan(*args: Array) -> list[Array]:
        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = late(*args[:fixed], *carry, *(lax.optimization_barrier(row) if is_large else row))
            return results[:carried], results[carried:]

        made = jax.vmap(lambda *row: jaxpr_as_fun(early)(*args[:fixed], *row))(*args[first_row:])
        options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
        return jax.tree.leaves(
            lax.scan(step, [*args[fixed:first_row]], [*args[first_row:], *made], **options)
        )

    return scan


def _count_unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(getattr(a.aval, "ndim", 0) == getattr(b.aval, "ndim", 0) for a, b in zip(outside, inside))
