"""Kinds of equations and of values."""

import math
from typing import Any

import numpy as np

from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, jaxprs_in_params

COMPARISONS = frozenset({"eq", "ge", "gt", "le", "lt", "ne"})
ELEMENTWISE = COMPARISONS | {
    *("abs", "add", "and", "clamp", "convert_element_type", "div", "erf", "erfc", "exp", "expm1", "log"),
    *("integer_pow", "log1p", "logistic", "max", "min", "mul", "neg", "not", "or", "pow", "reduce_precision"),
    *("rsqrt", "select_n", "sqrt", "square", "stop_gradient", "sub", "tanh"),
}
DATA_MOVEMENT = frozenset({
    *("bitcast_convert_type", "broadcast_in_dim", "concatenate", "copy", "dynamic_slice", "gather", "iota"),
    *("dynamic_update_slice", "pad", "reshape", "rev", "scatter", "sharding_constraint", "slice", "split"),
    *("optimization_barrier", "squeeze", "stack", "stop_gradient", "tile", "transpose", "unstack"),
})  # fmt: skip
MATMULS = frozenset({"conv_general_dilated", "cpu_kernel", "dot_general"})
"""A convolution counts as one, and so does the kernel that the CPU's backend puts in the place of either."""
CONTROL_FLOW = frozenset({"checkpoint", "cond", "remat", "remat2", "scan", "while"})
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""Each with the parameter that holds its body."""


def body_of(eqn: JaxprEqn) -> ClosedJaxpr | None:
    """What a call computes, without its custom derivatives."""
    return eqn.params.get(CALLS.get(eqn.primitive.name, ""))


def is_matmul(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in MATMULS


def contraction_size(matmul: JaxprEqn) -> int:
    """How many terms each element of the result is the sum of, the zeros of a dilated input included."""
    rhs: Any = matmul.invars[1].aval
    numbers = matmul.params["dimension_numbers"]
    axes = numbers[0][1] if matmul.primitive.name == "dot_general" else numbers.rhs_spec[1:]
    return math.prod(rhs.shape[axis] for axis in axes)


def has_guarded_loop(eqn: JaxprEqn, is_guarded: bool = False) -> bool:
    """Whether it holds a `while` that runs only on a condition, and so need not end for other values."""
    name = eqn.primitive.name
    inner = (inner for body in jaxprs_in_params(eqn.params) for inner in body.eqns)
    guards = is_guarded or name in ("cond", "while")
    return (is_guarded and name == "while") or any(has_guarded_loop(x, guards) for x in inner)


def is_inexact(aval: Any) -> bool:
    """Not a float8, which may stand for strings."""
    dtype = getattr(aval, "dtype", None)
    return (
        isinstance(dtype, np.dtype)
        and (dtype.kind in "fc" or dtype.name == "bfloat16")
        and dtype.itemsize > 1
    )


def is_plain(aval: Any) -> bool:
    """Not empty, of symbolic size, a random key or inside a shard_map: tuning leaves those as they are."""
    is_numeric = isinstance(getattr(aval, "dtype", None), np.dtype)
    return is_numeric and isinstance(aval.size, int) and aval.size > 0 and not aval.sharding.mesh.manual_axes
