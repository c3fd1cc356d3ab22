"""What kernels share: TensorFlow's derivatives, and its precision for half types."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from tf2xla_py import dtypes

Function = Callable[..., Array]

_HALF_TYPES = frozenset(map(np.dtype, [jnp.float16, jnp.bfloat16]))


def derivatives(*rules: Function) -> Callable[[Function], Function]:
    """Gives a function TensorFlow's derivatives, where JAX's differ at a kink, a tie or a pole.

    There is one rule for each input: from its tangent, the result and the inputs, to its share of the
    result's tangent.
    """

    def decorate(function: Function) -> Function:
        custom = jax.custom_jvp(function)

        @functools.partial(custom.defjvp, symbolic_zeros=True)
        def jvp(inputs: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
            result = custom(*inputs)
            # A constant input adds no term, not even zero times a derivative that may be NaN.
            moving = [(rule, t) for rule, t in zip(rules, tangents) if not isinstance(t, SymbolicZero)]
            terms = [rule(t, result, *inputs) for rule, t in moving] or [lax.full_like(result, 0)]
            return result, functools.reduce(lax.add, terms)

        # Tracing a `custom_jvp` is slow, and `jit` remembers the trace for each shape.
        cached = jax.jit(custom, inline=True)

        @functools.wraps(function)
        def differentiable(*inputs: Array) -> Array:
            return (cached if dtypes.is_inexact(inputs[0].dtype) else function)(*inputs)

        return differentiable

    return decorate


def widen(x: Any) -> Any:
    """A JAX or NumPy array of a half type as float32, and any other as it is."""
    return x.astype(np.float32) if x.dtype in _HALF_TYPES else x


def in_float32(function: Function) -> Function:
    """Computes half types in float32, so that a result of many steps is rounded once."""

    @functools.wraps(function)
    def widened(first: Array, *others: Array, **attrs: Any) -> Array:
        return lax.convert_element_type(function(widen(first), *map(widen, others), **attrs), first.dtype)

    return widened


def constant(value: complex, like: Array) -> np.ndarray:
    """A number in the type of an array, which `lax` takes with no conversion."""
    return np.array(value, like.dtype)


def keep(condition: Array, x: Array) -> Array:
    """`x` where the condition holds, and zero elsewhere."""
    return lax.select(condition, x, lax.full_like(x, 0))
