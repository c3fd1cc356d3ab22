"""What flows along a graph's edges.

A value known at compile time is a NumPy array, and one known at run time a JAX array. Symbolic dimensions
are known at compile time too: they sit in NumPy arrays of objects, whose dtype remembers the integer type.
Strings are NumPy arrays of `bytes` objects. Everything else is an `Opaque`.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py import dtypes
from tf2xla_py.jaxprs.numpy_code import BYTES
from tf2xla_py.jaxprs.padding.arrays import fit_axes
from tf2xla_py.jaxprs.sizes import is_symbolic_size
from tf2xla_py.jaxprs.unstable import ArrayImpl, Tracer
from tf2xla_py.registry import Opaque
from tf2xla_py.translator.state import Kind, Variable

SMALL = 32
"""The most elements in a value that is folded unasked, or written into the program as a literal."""
CONCRETE = frozenset({np.ndarray, ArrayImpl})
"""The classes of arrays that have values. To look here is many times as quick as to ask JAX."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class HostOnly(Opaque):
    """Stands in a program's arguments for one that XLA cannot take."""

    dtype: np.dtype = dtypes.STRING


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PaddedArray(Opaque):
    """An array whose shape depends on data. Along each axis its elements come first, and then anything."""

    array: Any
    sizes: tuple[Any, ...]
    """For each axis a run-time int32, or None if it has no padding."""

    dtype = property(lambda self: self.array.dtype)
    ndim = property(lambda self: len(self.sizes))

    @classmethod
    def of(cls, x: Any) -> "PaddedArray":
        return x if isinstance(x, PaddedArray) else cls(x, (None,) * len(x.shape))

    @classmethod
    def along(cls, array: Any, axis: int, size: Any) -> "PaddedArray":
        return cls(array, tuple(size if i == axis else None for i in range(array.ndim)))

    @property
    def shape(self) -> tuple[Any, ...]:
        """With None for a size that depends on data."""
        return tuple(n if size is None else None for n, size in zip(self.array.shape, self.sizes))

    def size_of(self, axis: int) -> Any:
        return np.array(self.array.shape[axis], np.int32) if self.sizes[axis] is None else self.sizes[axis]

    def with_zeros(self) -> tuple[jax.Array, jax.Array]:
        """The array with zeros for padding, and its true shape."""
        array, sizes = self.array, list(map(self.size_of, range(self.ndim)))
        for axis in (axis for axis, size in enumerate(self.shape) if size is None):
            is_inside = lax.broadcasted_iota(np.int32, array.shape, axis) < sizes[axis]
            array = lax.select(is_inside, array, lax.full_like(array, 0))
        return array, jnp.stack(sizes)

    def with_size(self, axis: int, size: int) -> "PaddedArray":
        sizes = tuple(None if i == axis else n for i, n in enumerate(self.sizes))
        return PaddedArray(fit_axes(self.array, {axis: size}), sizes)


def is_static(value: object) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray)


def is_symbolic(value: object) -> bool:
    return is_static(value) and value.dtype.metadata is not None and "integer" in value.dtype.metadata


def is_traced(value: object) -> bool:
    return type(value) not in CONCRETE and isinstance(value, Tracer)


def concrete(value: Any) -> np.ndarray | None:
    """The array's value if it has one now, as it also does under `jax.grad` outside of `jit`."""
    found = value.to_concrete_value() if is_traced(value) else value
    return None if found is None or isinstance(found, jax.ShapeDtypeStruct) else np.asarray(found)


def dtype_of(value: Any) -> np.dtype:
    dtype = value.dtype
    if dtype.kind == "O":
        return (dtype.metadata or {}).get("integer", dtypes.STRING)
    return dtypes.STRING if dtype is BYTES else dtype


def traced_type(value: np.ndarray) -> np.dtype:
    """The type that stands for the array's in a jaxpr."""
    return BYTES if (dtype := dtype_of(value)) is dtypes.STRING else dtype


def static_ints(items: Any, dtype: np.dtype) -> np.ndarray:
    """A static array of integers, some of which may be symbolic dimensions."""
    if type(items) is int and abs(items) < 1 << 31 and dtype == np.int32:
        return np.array(items, dtype)
    array = np.array(items, object)
    if not any(map(is_symbolic_size, array.flat)):
        return array.astype(np.int64).astype(dtype)
    return array.astype(np.dtype(object, metadata={"integer": np.dtype(dtype)}))


def fits(shape: Iterable[Any], limit: int) -> bool:
    """Whether the shape is free of symbolic dimensions, and has at most `limit` elements."""
    size = math.prod(shape)
    return isinstance(size, int) and size <= limit


def describe(value: Any) -> str:
    if isinstance(value, PaddedArray):
        sizes = (f"{'<=' * (size is not None)}{n}" for n, size in zip(value.array.shape, value.sizes))
        return f"{dtypes.name(value.dtype)}[{','.join(sizes)}]"
    if isinstance(value, Opaque):
        if not isinstance(value, Variable):
            return type(value).__name__
        return f"{'table' if value.kind is Kind.TABLE else 'variable'} {value.name!r}"
    return f"{dtypes.name(dtype_of(value))}[{','.join(map(str, value.shape))}]"
