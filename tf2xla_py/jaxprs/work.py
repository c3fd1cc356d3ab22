"""A rough cost of a jaxpr, in elements that an elementwise op could have worked on meanwhile."""

import math
from typing import Any

from tf2xla_py.jaxprs.unstable import Jaxpr, JaxprEqn, jaxprs_in_params

DISPATCH = 200_000
"""Of starting a compiled program."""
_NUMPY_CALL = 3_000
_PRODUCTS = 30
"""A matmul does about so many multiplications in the time of one elementwise step."""


def in_xla(jaxpr: Jaxpr) -> Any:
    """It is symbolic where the shapes are."""
    return DISPATCH + _total(jaxpr, 0)


def in_numpy(jaxpr: Jaxpr) -> Any:
    return _total(jaxpr, _NUMPY_CALL)


def _total(jaxpr: Jaxpr, overhead: int) -> Any:
    return sum(
        eqn.params.get("length", 1) * sum(_total(body, overhead) for body in bodies)
        if (bodies := list(jaxprs_in_params(eqn.params))) and "window_dimensions" not in eqn.params
        else overhead + _of_equation(eqn)
        for eqn in jaxpr.eqns
    )


def _of_equation(eqn: JaxprEqn) -> Any:
    operands, results = ([getattr(x.aval, "shape", ()) for x in xs] for xs in (eqn.invars, eqn.outvars))
    size, numbers = sum(map(math.prod, results)), eqn.params.get("dimension_numbers", ())
    if eqn.primitive.name == "dot_general":
        depth = math.prod(operands[0][axis] for axis in numbers[0][0])
    elif eqn.primitive.name == "conv_general_dilated":
        depth = math.prod(operands[1][axis] for axis in numbers.rhs_spec[1:])
    else:
        return size
    return size * depth // _PRODUCTS + sum(map(math.prod, operands)) // 2
