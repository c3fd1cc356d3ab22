"""Spares a dense layer its reshapes, each of which would be a gather between padded arrays.

`tf.tensordot` merges the batch and the length into the rows of a matrix, multiplies, and splits them again.
"""

from collections.abc import Iterator
from typing import Any

from tf2xla_py.jaxprs.rewriting import rewrite
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var


def keep_rows_apart(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The reshapes that nothing else reads become dead code."""
    return rewrite(closed, _edit)


def _edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    merges: dict[Any, JaxprEqn] = {}
    for eqn in jaxpr.eqns:
        first = eqn.invars[0] if eqn.invars else None
        merge = None if isinstance(first, Literal) else merges.get(first)
        if merge and _is_plain_reshape(eqn):
            eqn = eqn.replace(invars=merge.invars)
        elif merge and eqn.primitive.name == "dot_general":
            product, eqn = _with_rows_apart(eqn, merge)
            yield from product
        if _merges_rows(eqn):
            merges[eqn.outvars[0]] = eqn
        yield eqn


def _with_rows_apart(dot: JaxprEqn, merge: JaxprEqn) -> tuple[list[JaxprEqn], JaxprEqn]:
    """The product of the array before its `merge`, and the reshape that gives the result of `dot`."""
    (summed, other), (batch, _) = dot.params["dimension_numbers"]
    if tuple(summed) != (1,) or batch:
        return [], dot
    x: Any = merge.invars[0]
    result: Any = dot.outvars[0].aval
    apart = Var(x.aval.update(shape=(*x.aval.shape[:-1], *result.shape[1:]), dtype=result.dtype))
    numbers = ((x.aval.ndim - 1,), other), ((), ())
    product = dot.replace(
        invars=[x, dot.invars[1]], outvars=[apart], params=dot.params | {"dimension_numbers": numbers}
    )
    sizes = merge.params | {"new_sizes": result.shape}
    return [product], merge.replace(invars=[apart], outvars=dot.outvars, params=sizes)


def _is_plain_reshape(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "reshape" and eqn.params["dimensions"] is None


def _merges_rows(eqn: JaxprEqn) -> bool:
    if not _is_plain_reshape(eqn):
        return False
    old, new = ([*getattr(x.aval, "shape", ())] for x in (*eqn.invars, *eqn.outvars))
    return len(old) > len(new) == 2 and str(old[-1]) == str(new[-1])  # Comparing sizes would add a guard.
