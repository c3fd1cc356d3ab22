"""Makes each equation round its result before the next one reads it, as TensorFlow's nodes do.

Left alone, XLA fuses a multiplication into the addition after it, regroups arithmetic, divides through a
reciprocal and keeps half types in float32. No option stops all that, and a caller's `jit` would not take one.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

_BODIES = primitives.CONTROL_FLOW | {"shard_map"}
"""Not reducers and comparators, which XLA has to recognize."""
_EXACT = primitives.DATA_MOVEMENT | {"abs", "clamp", "max", "min", "neg", "select_n"}
_UNKNOWN = "anything"
_REWRITTEN = {
    "add constant": {"add constant"},
    "div": {"div", "rsqrt"},
    "exp": {"log", "mul", "pow", "scale"},
    "logistic": {"div", "rsqrt"},
    "mask": {"div", "mul", "square"},
    "mul": {"div", "mul", "scale", "square"},
    "narrow": {"convert_element_type", "narrow"},
    "rsqrt": {"log", "mul", "square"},
    "sqrt": {"log"},
}
"""For each kind of equation, the readers that the simplifier merges with it: (a / b) / c, log(exp(x))."""
_NO_ADDITION = primitives.COMPARISONS | _REWRITTEN["mul"] | primitives.MATMULS
"""The readers that make no fused multiply-add."""


def settled(x: Array) -> Array:
    """`x` rounded here and now: it is behind a select that neither XLA nor LLVM sees through."""
    return lax.select(lax.eq(x, x), x, lax.full_like(x, np.nan))


def sealed(x: Array) -> Array:
    """`x`, hidden from XLA's algebraic simplifier. Rounding it to a float64's precision costs nothing."""
    return settled(x) if x.dtype.kind == "c" else lax.reduce_precision(x, exponent_bits=11, mantissa_bits=52)


def exact_quotient(x: Array, y: Array) -> Array:
    """`x / y`. XLA would multiply by the reciprocal of a constant or a broadcast, and 49 * (1 / 49) < 1."""
    return lax.div(x, jnp.where(x == y, x, y))


def corrected_quotient(x: Array, y: Array) -> Array:
    """`x / y`, also on a GPU or a TPU, whose float32 division is off in the last bits."""
    if x.dtype.kind == "c" or x.dtype == np.float64:
        return exact_quotient(x, y)
    quotient = exact_quotient(x.astype(np.float32), y.astype(np.float32))
    q, rest, divisor = lax.stop_gradient((quotient, x.astype(np.float32), y.astype(np.float32)))
    is_normal = jnp.minimum(jnp.minimum(abs(q), abs(rest)), abs(divisor)) > 2.0**-100  # No part is flushed.
    for a, b in itertools.product(_split(q), _split(divisor)):
        rest = sealed(rest - a * b)
    error = rest / divisor
    return (quotient - jnp.where(is_normal & (abs(error) < abs(q)), -error, 0)).astype(x.dtype)


def _split(x: Array) -> tuple[Array, Array]:
    """Dekker's two parts of 12 bits, whose products are exact."""
    high = lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.int32) & np.int32(-1 << 12), x.dtype)
    return high, x - high


def round_each_result(
    closed: ClosedJaxpr, halves: bool = True, divide: Callable[..., Array] = exact_quotient
) -> ClosedJaxpr:
    """Takes a jaxpr without calls. Without `halves`, arithmetic in a half type may run on in float32."""
    return jaxprs.rewrite(closed, lambda jaxpr: _with_barriers(jaxpr, halves, divide), within=_BODIES)


def _with_barriers(
    jaxpr: Jaxpr, halves: bool, divide: Callable[..., Array]
) -> Iterator[JaxprEqn | jaxprs.Inline]:
    """As few as will do: each costs compile time, and may split a fusion."""
    # Under a caller's `jit` any argument may be a constant, but XLA seldom folds a matmul.
    variable = jaxprs.dependents(jaxpr.eqns, (eqn.outvars[0] for eqn in filter(jaxprs.is_matmul, jaxpr.eqns)))
    kinds = [_kind(eqn, variable) for eqn in jaxpr.eqns]
    readers, graph = _readers(jaxpr, kinds), jaxprs.DefUse(jaxpr)
    for eqn, kind in zip(jaxpr.eqns, kinds):
        result: Any = eqn.outvars[0] if len(eqn.outvars) == 1 else None
        if result is None or kind in _EXACT or not primitives.is_inexact(result.aval):
            yield eqn
            continue
        barrier = _barrier(kind, readers[result], is_half=halves and result.aval.dtype.itemsize == 2)
        unrounded = Var(result.aval) if barrier else result
        # Only a softmax divides a bare `exp`, and there TensorFlow takes the reciprocal too.
        if kind == "div" and not graph.producer(eqn.invars[0], "exp"):
            yield jaxprs.inline(divide, eqn.invars, [unrounded], eqn)
        else:
            yield eqn.replace(outvars=[unrounded]) if barrier else eqn
        if barrier:
            yield jaxprs.inline(barrier, [unrounded], [result], eqn)


def _barrier(kind: str, readers: Counter[str], is_half: bool) -> Callable[[Array], Array] | None:
    if kind in ("mul", "pow", "square") and not readers.keys() <= _NO_ADDITION:
        return settled
    is_merged = kind in _REWRITTEN and not readers.keys().isdisjoint({*_REWRITTEN[kind], _UNKNOWN})
    if is_merged or (is_half and kind != _UNKNOWN):
        # XLA would copy `sealed` into each of several readers, and with it all that comes before.
        return settled if readers.total() > 1 else sealed
    return None


def _readers(jaxpr: Jaxpr, kinds: list[str]) -> dict[Any, Counter[str]]:
    """How many equations of each kind read each variable, be it through steps that round nothing."""
    found = defaultdict(Counter, {var: Counter([_UNKNOWN]) for var in jaxprs.variables(jaxpr.outvars)})
    for eqn, kind in zip(reversed(jaxpr.eqns), reversed(kinds)):
        for var in jaxprs.variables(eqn.invars):
            if kind not in _EXACT:
                found[var][kind] += 1
            for result in eqn.outvars if kind in _EXACT or kind == "scale" else ():
                found[var].update(found[result])
    return found


def _kind(eqn: JaxprEqn, variable: set[Any]) -> str:
    """The primitive's name, unless XLA makes something else of the equation."""
    name = eqn.primitive.name
    if not (eqn.invars and eqn.outvars):
        return name
    atoms: list[Any] = [eqn.invars[0], eqn.invars[-1], eqn.outvars[0]]
    x, y, result = atoms
    match name:
        case "add" | "add_any" | "sub" if sum(var in variable for var in jaxprs.variables(eqn.invars)) < 2:
            return "add constant"
        case "mul" | "div" if _scales_down(y, name) or (name == "mul" and _scales_down(x, name)):
            return "scale"
        case "mul" if x is y:
            return "square"
        case "integer_pow":
            return "square" if eqn.params["y"] == 2 else "mul"
        case "reduce_sum" if x.aval.size == result.aval.size:
            return "reshape"
        case "convert_element_type" if x.aval.dtype == bool:
            return "mask"  # XLA would make a select of a multiplication by it, and lose a NaN.
        case "convert_element_type" if x.aval.dtype.itemsize > result.aval.dtype.itemsize:
            return "narrow"
        case "conv_general_dilated" | "dot_general":
            terms = primitives.contraction_size(eqn) // math.prod(eqn.params.get("lhs_dilation", ()))
            return "mul" if terms in (0, 1) else name
    return _UNKNOWN if name in _BODIES else name  # XLA inlines a loop of one step.


def _scales_down(atom: Any, operation: str) -> bool:
    """By a power of two, which neither rounds nor overflows."""
    if atom.aval.shape or atom.aval.dtype not in (np.float32, np.float64) or not isinstance(atom, Literal):
        return False
    mantissa, exponent = math.frexp(atom.val)
    return abs(mantissa) == 0.5 and (exponent <= 1 if operation == "mul" else 1 <= exponent < 100)
