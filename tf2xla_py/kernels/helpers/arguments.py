"""Checks of the shapes, axes and indices that ops take."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.jaxprs.unstable import InconclusiveDimensionOperation
from tf2xla_py.registry import MaybeStatic
from tf2xla_py.translator import as_array, check, dtype_of, is_static

_MAX_ELEMENTS = 1 << 59  # XLA counts bytes in an int64, and an element has up to 16.


def require_rank(rank: int, **arrays: MaybeStatic) -> None:
    for name, x in arrays.items():
        if x.ndim != rank:
            kind = ["be a scalar", "be a vector", "be a matrix"][rank] if rank < 3 else f"have rank {rank}"
            raise InvalidArgumentError(f"{name} must {kind}, got shape {x.shape}")


def require_numbers(x: MaybeStatic) -> None:
    """For an op whose schema takes any type, but for which TensorFlow has no kernel on strings."""
    require(dtype_of(x) is not dtypes.STRING, "it takes no strings")


def require_shape(name: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
    if tuple(shape) != tuple(wanted):
        raise InvalidArgumentError(f"{name} must have shape {list(wanted)}, got {list(shape)}")


def require_sizes(name: str, sizes: Sequence[int], rank: int) -> None:
    """For an input that holds a shape."""
    require(len(sizes) == rank, f"{name} must hold {rank} sizes, got {list(sizes)}")
    require(all(n >= 0 for n in sizes), f"{name} must be non-negative, got {list(sizes)}")


def scalar(x: np.ndarray, name: str) -> Any:
    if x.ndim:
        require_rank(0, **{name: x})
    return x.item()


def vector(x: np.ndarray, name: str) -> list[Any]:
    require_rank(1, **{name: x})
    return x.tolist()


def legacy_scalar(x: MaybeStatic, name: str) -> Any:
    """A few ops take a vector of one element for a scalar, as all did in early TensorFlow."""
    require(x.shape in ((), (1,)), f"{name} must be a scalar, got shape {x.shape}")
    return x.reshape(())


def legacy_vector(x: np.ndarray, name: str) -> list[Any]:
    """A few ops take a scalar for a vector of one element."""
    return vector(np.atleast_1d(x), name)


def only_element(x: MaybeStatic, name: str) -> Any:
    """For an input whose rank TensorFlow does not look at."""
    require(x.size == 1, f"{name} must be a scalar, got shape {x.shape}")
    return x.reshape(())


def may_ascend(*sizes: Any) -> bool:
    """Whether no size is above the next. Symbolic dimensions get the benefit of the doubt."""
    try:
        return all(map(operator.le, sizes, sizes[1:]))
    except InconclusiveDimensionOperation:
        return True


def valid_shape(sizes: Sequence[Any], name: str) -> tuple[Any, ...]:
    fixed = [n for n in sizes if isinstance(n, int)]
    require(all(may_ascend(0, n) for n in sizes), f"{name} must be non-negative, got {list(sizes)}")
    require(math.prod(fixed) < _MAX_ELEMENTS, f"{name} {list(sizes)} has too many elements")
    return tuple(sizes)


def valid_axis(axis: int, rank: int, name: str = "axis") -> int:
    """`axis`, counted from the front."""
    require(-rank <= axis < rank, f"{name} must be in [{-rank}, {rank}), got {axis}")
    return axis % rank


def with_size(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    """`shape`, with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def counts_up(indices: np.ndarray) -> bool:
    """Whether the vector is 0, 1, 2 and so on."""
    if indices.size and indices.item(-1) != indices.size - 1:
        return False
    return indices.size < 2 or indices.tobytes() == np.arange(len(indices), dtype=indices.dtype).tobytes()


def as_indices(indices: MaybeStatic) -> Array:
    """Indices in a type that can hold any size."""
    indices = as_array(indices)
    return indices if indices.dtype.itemsize >= 4 else indices.astype(np.int32)


def check_indices(indices: MaybeStatic, bounds: Any, name: str = "indices") -> None:
    """Fails unless 0 <= indices < bounds: one size, or a tuple with one for each entry of the last axis.

    One comparison does for both ends, since a negative index is huge once it is unsigned.
    """
    is_plain = type(bounds) is int and type(indices) is np.ndarray and indices.dtype.kind == "i"
    if is_plain and not np.count_nonzero(indices.astype(np.uint64) >= bounds):
        return
    allowed = f"within the shape {bounds}" if isinstance(bounds, tuple) else f"in [0, {bounds})"
    limits = np.array(bounds, None if bounds != () else int)
    if is_static(indices) and not (indices.dtype.hasobject or limits.dtype.hasobject):
        bad = (indices < 0) | (indices >= limits)
        if np.count_nonzero(bad):
            culprits = indices[bad.any(-1) if limits.ndim else bad]
            raise InvalidArgumentError(f"{name} must be {allowed}, got {culprits[:4].tolist()}")
    else:
        indices = as_indices(indices)
        unsigned = np.dtype(f"u{indices.dtype.itemsize}")
        check(indices.astype(unsigned) < jnp.array(bounds, unsigned), f"{name} must be {allowed}")
