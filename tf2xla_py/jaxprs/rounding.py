"""Makes each equation round its result before the next one reads it, as TensorFlow's nodes do.

Left alone, XLA fuses a multiplication into the addition after it, regroups arithmetic, divides through a
reciprocal and keeps half types in float32. No option stops all that, and a caller's `jit` would not take one.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var

_BODIES = primitives.CONTROL_FLOW | {"shard_map"}
"""Not reducers and comparators, which XLA has to recognize."""
_EXACT = primitives.DATA_MOVEMENT | {"abs", "clamp", "max", "min", "neg", "select_n"}
_MULTIPLICATIONS = {"integer_pow", "mul", "pow", "square"}
_ADDITIONS = {"add", "add_any", "sub"}
_REGROUPED = {"div", "exp", "logistic", "rsqrt", "sqrt"}
"""As in (a / b) / c, log(exp(x)) and 1 / sqrt(x)."""
_HARMLESS_READERS = primitives.COMPARISONS | {"conv_general_dilated", "dot_general"}
_UNKNOWN = "any reader"


def settled(x: Array) -> Array:
    """`x` rounded here and now: it is behind a select that neither XLA nor LLVM sees through."""
    return lax.select(lax.eq(x, x), x, lax.full_like(x, np.nan))


def sealed(x: Array) -> Array:
    """`x`, hidden from XLA's algebraic simplifier. Rounding it to a float64's precision costs nothing."""
    return settled(x) if x.dtype.kind == "c" else lax.reduce_precision(x, exponent_bits=11, mantissa_bits=52)


def exact_quotient(x: Array, y: Array) -> Array:
    """`x / y`. XLA would multiply by the reciprocal of a constant or a broadcast, and 49 * (1 / 49) < 1."""
    return lax.div(x, jnp.where(x == y, x, y))


def round_each_result(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes a jaxpr without calls."""
    return jaxprs.rewrite(closed, _with_barriers, within=_BODIES)


def _with_barriers(jaxpr: Jaxpr) -> Iterator[JaxprEqn | jaxprs.Inline]:
    readers = _readers(jaxpr)
    for eqn in jaxpr.eqns:
        result: Any = eqn.outvars[0] if len(eqn.outvars) == 1 else None
        if result is None or not _is_inexact(getattr(result.aval, "dtype", None)):
            yield eqn
            continue
        barrier = _barrier(eqn, result.aval.dtype, readers.get(result, set()))
        unrounded = Var(result.aval) if barrier else result
        if eqn.primitive is lax.div_p:
            yield _inline(exact_quotient, eqn.invars, unrounded, eqn)
        else:
            yield eqn.replace(outvars=[unrounded]) if barrier else eqn
        if barrier:
            yield _inline(barrier, [unrounded], result, eqn)


def _barrier(eqn: JaxprEqn, dtype: np.dtype, readers: set[str]) -> Callable[[Array], Array] | None:
    name = _kind(eqn)
    is_exposed = not readers <= _HARMLESS_READERS
    if name in _MULTIPLICATIONS and is_exposed:
        return settled
    if dtype.itemsize == 2:
        return None if name in _EXACT or name == _UNKNOWN else sealed
    if name == "convert_element_type":  # XLA drops a narrowing that is undone, and makes x * mask a select.
        source: Any = eqn.invars[0].aval
        is_lossy = _is_inexact(source.dtype) and source.dtype.itemsize > dtype.itemsize
        return sealed if is_exposed and (is_lossy or source.dtype == bool) else None
    if name in _ADDITIONS:  # As in (x + 1e10) - 1e10. Under a caller's `jit`, any operand may be a constant.
        return None if readers.isdisjoint({*_ADDITIONS, _UNKNOWN}) else sealed
    return sealed if name in _REGROUPED and is_exposed else None


def _readers(jaxpr: Jaxpr) -> dict[Any, set[str]]:
    """The kinds of arithmetic that read each variable, be it through steps that round nothing."""
    found = {var: {_UNKNOWN} for var in jaxprs.variables(jaxpr.outvars)}
    for eqn in reversed(jaxpr.eqns):
        name = _kind(eqn)
        kinds = {kind for var in eqn.outvars for kind in found.get(var, ())} if name in _EXACT else {name}
        for var in jaxprs.variables(eqn.invars):
            found.setdefault(var, set()).update(kinds)
    return found


def _kind(eqn: JaxprEqn) -> str:
    """XLA inlines a loop of one step, and makes a multiplication of a matmul with one term."""
    if jaxprs.is_matmul(eqn):
        terms = primitives.contraction_size(eqn) // math.prod(eqn.params.get("lhs_dilation", ()))
        return "mul" if terms in (0, 1) else eqn.primitive.name
    return _UNKNOWN if eqn.primitive.name in _BODIES else eqn.primitive.name


@functools.cache
def _is_inexact(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.itemsize > 1 and jnp.issubdtype(dtype, jnp.inexact)


def _inline(function: Callable[..., Array], operands: list[Any], result: Any, eqn: JaxprEqn) -> jaxprs.Inline:
    with eqn.ctx.manager:  # In a shard_map, types name the axes of its mesh.
        return jaxprs.Inline(_trace(function, *(x.aval for x in operands)), operands, [result], eqn)


_trace = functools.lru_cache(1024)(jaxprs.trace)
