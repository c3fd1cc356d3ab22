"""Constant folding on symbolic dimensions, which sit in NumPy arrays of objects."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2xla_py.jaxprs import body_of
from tf2xla_py.jaxprs.denormals import xla_arithmetic
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.jaxprs.numpy_rules import MOVES
from tf2xla_py.jaxprs.unstable import (
    ClosedJaxpr,
    InconclusiveDimensionOperation,
    JaxprEqn,
    Literal,
    max_dim,
    min_dim,
)
from tf2xla_py.translator.values import is_symbolic, static_ints

_KEEP_DIMENSIONS = {
    *MOVES,
    "add",
    "convert_element_type",
    "cumsum",
    "mul",
    "neg",
    "reduce_prod",
    "reduce_sum",
    "sub",
}
# By primitive, or by the name of a jax.numpy function. A symbolic `==` says False where it cannot tell.
_ON_DIMENSIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("ge", "gt", "le", "lt")},
    "div": lambda x, y: x // y if x >= 0 and y > 0 else -(-x // y),
    "eq": lambda x, y: x >= y and x <= y,
    "ne": lambda x, y: x > y or x < y,
    "floor_divide": operator.floordiv,
    "max": max_dim,
    "min": min_dim,
    "remainder": operator.mod,
}


def evaluate(closed: ClosedJaxpr, args: Sequence[Any]) -> list[np.ndarray]:
    """May raise InconclusiveDimensionOperation."""
    jaxpr = closed.jaxpr
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], map(np.asarray, [*closed.consts, *args])))

    def read(atom: Any) -> np.ndarray:
        return (
            np.asarray(atom.val, getattr(atom.aval, "dtype", None))
            if isinstance(atom, Literal)
            else env[atom]
        )

    with xla_arithmetic():
        for eqn in jaxpr.eqns:
            env.update(zip(eqn.outvars, _apply(eqn, list(map(read, eqn.invars)))))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: JaxprEqn, args: list[np.ndarray]) -> list[np.ndarray]:
    name, symbolic = eqn.primitive.name, any(map(is_symbolic, args))
    types = [var.aval.dtype for var in eqn.outvars]  # type: ignore[attr-defined]
    if name in ("dim_as_value", "size"):
        return [static_ints(*eqn.params.values(), *types)]
    if symbolic and (rule := _ON_DIMENSIONS.get(eqn.params.get("name", name))):
        return [static_ints(np.frompyfunc(rule, len(args), 1)(*[x.astype(object) for x in args]), types[0])]
    if (body := body_of(eqn)) is not None:
        return evaluate(body, args)
    if symbolic and not (name in _KEEP_DIMENSIONS and types[0].kind == "i"):
        raise InconclusiveDimensionOperation(f"{name} of a symbolic dimension")
    if symbolic and name == "convert_element_type":
        return [static_ints(args[0], types[0])]
    code, names = Code(), [f"x{index}" for index in range(len(args))]
    code.lines.append(f"return {code.expression(eqn, names)}")
    result = code.function(names)(*args)
    convert = static_ints if symbolic else np.asarray
    return list(map(convert, result if eqn.primitive.multiple_results else [result], types))
