"""NumPy's rule of broadcasting, and the decorators for the binary ops that follow it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.registry import Static, register_op
from tf2xla_py.translator import dtype_of, static_ints

F = TypeVar("F", bound=Callable[..., Any])


class BCast:
    """How two shapes broadcast. Raises `InvalidArgumentError` if they do not.

    The gradient by `lhs` is the output's, summed over `lhs_reduce_axes` and reshaped to `lhs_shape`.
    """

    output_shape: tuple[int, ...]

    def __init__(self, lhs_shape: Sequence[int], rhs_shape: Sequence[int]) -> None:
        lhs, rhs = tuple(lhs_shape), tuple(rhs_shape)
        pairs = list(zip((1,) * (len(rhs) - len(lhs)) + lhs, (1,) * (len(lhs) - len(rhs)) + rhs))
        if not all(_is_one(m) or _is_one(n) or m == n or m == 1 or n == 1 for m, n in pairs):
            raise InvalidArgumentError(f"incompatible shapes: {list(lhs)} and {list(rhs)} do not broadcast")
        self.output_shape = tuple(m if _is_one(n) or m != 1 else n for m, n in pairs)
        self._shapes, self._pairs = (lhs, rhs), pairs

    lhs_reduce_axes = property(lambda self: self._reduce_axes(0))
    rhs_reduce_axes = property(lambda self: self._reduce_axes(1))

    def _reduce_axes(self, side: int) -> tuple[int, ...]:
        """As in TensorFlow, equal shapes sum nothing, and unequal ones every axis of size 1."""
        pairs = [] if _are_same(*self._shapes) else self._pairs
        return tuple(axis for axis, sizes in enumerate(pairs) if sizes[side] == 1)


def _is_one(size: Any) -> bool:
    """Whatever the symbols are, so that it takes no guard."""
    return isinstance(size, int) and size == 1


def broadcast(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """Both arrays, stretched to their common shape."""
    if _are_same(lhs.shape, rhs.shape):
        return lhs, rhs
    shape = BCast(lhs.shape, rhs.shape).output_shape
    return stretch(lhs, shape), stretch(rhs, shape)


def stretch(x: Array, shape: tuple[int, ...]) -> Array:
    axes = range(len(shape) - x.ndim, len(shape))
    return x if _are_same(x.shape, shape) else lax.broadcast_in_dim(x, shape, axes)


def _are_same(a: Sequence[int], b: Sequence[int]) -> bool:
    """Tuples would compare their sizes before their lengths, and each comparison of a symbol is a guard."""
    return len(a) == len(b) and a == b


def binary_op(*names: str, **options: Any) -> Callable[[F], F]:
    """Registers a function of two arrays, which it gets with one type and one shape.

    Its keyword-only parameters are the op's attributes. `options` are those of `register_op`.
    """
    return _registrar(register_op(*names, **options), _apply_broadcast)


def binary_map_op(*names: str, **options: Any) -> Callable[[F], F]:
    """As `binary_op`, for a function of two scalars, which is mapped over the broadcast inputs."""
    return _registrar(register_op(*names, **options), _apply_to_scalars)


def primitive_op(*names: str) -> Callable[[F], F]:
    """As `binary_op`, for a primitive of `lax`. That takes a scalar as it is, which is less to trace."""
    return _registrar(register_op(*names), _apply_primitive)


def same_shape_op(*names: str) -> Callable[[F], F]:
    """As `binary_op`, for the ops that do not broadcast, such as the gradients of unary ones."""
    return _registrar(register_op(*names), _apply_to_same_shapes)


def _apply_broadcast(function: Callable[..., Any], lhs: Array, rhs: Array) -> Any:
    return function(*broadcast(lhs, rhs))


def _apply_primitive(function: Callable[..., Any], lhs: Array, rhs: Array) -> Any:
    return function(*broadcast(lhs, rhs)) if lhs.shape and rhs.shape else function(lhs, rhs)


def _apply_to_scalars(function: Callable[..., Any], lhs: Array, rhs: Array) -> Any:
    for _ in range(max(lhs.ndim, rhs.ndim)):
        function = jax.vmap(function)
    return function(*broadcast(lhs, rhs))


def _apply_to_same_shapes(function: Callable[..., Any], lhs: Array, rhs: Array) -> Any:
    require(lhs.shape == rhs.shape, f"the inputs must have one shape, got {lhs.shape} and {rhs.shape}")
    return function(lhs, rhs)


def _registrar(register: Callable[..., Any], apply: Callable[..., Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        def kernel(lhs: Array, rhs: Array, /, **attrs: Any) -> Any:
            if lhs.dtype != rhs.dtype:
                raise InvalidArgumentError(f"the inputs' types must match, got {lhs.dtype} and {rhs.dtype}")
            return apply(functools.partial(function, **attrs) if attrs else function, lhs, rhs)

        kernel.__signature__ = _binary_signature(function)  # type: ignore[attr-defined]
        register(kernel)
        return function

    return decorate


def _binary_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Two arrays and the function's attributes. A ufunc such as `jnp.add` has no names for its inputs."""
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:2] or ["x", "y"]
    inputs = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return signature.replace(parameters=inputs + [p for p in parameters if p.kind >= p.KEYWORD_ONLY])


@register_op("BroadcastArgs")
def broadcast_args(s0: Static, s1: Static) -> np.ndarray:
    return static_ints(_bcast(s0, s1).output_shape, dtype_of(s0))


@register_op("BroadcastGradientArgs")
def broadcast_gradient_args(s0: Static, s1: Static) -> tuple[np.ndarray, np.ndarray]:
    bcast, dtype = _bcast(s0, s1), dtype_of(s0)
    return static_ints(bcast.lhs_reduce_axes, dtype), static_ints(bcast.rhs_reduce_axes, dtype)


def _bcast(s0: np.ndarray, s1: np.ndarray) -> BCast:
    require(s0.ndim == s1.ndim == 1, f"s0 and s1 must be vectors, got {s0.tolist()} and {s1.tolist()}")
    return BCast(s0.tolist(), s1.tolist())
