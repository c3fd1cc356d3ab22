"""The annotations with which a kernel says how it wants each input."""

import enum
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np


class Mode(enum.Enum):
    ARRAY = enum.auto()
    MAYBE_STATIC = enum.auto()
    STATIC = enum.auto()
    INT = enum.auto()
    INTS = enum.auto()
    VALUE = enum.auto()


STATIC_MODES = frozenset({Mode.STATIC, Mode.INT, Mode.INTS})

Static = Annotated[np.ndarray, Mode.STATIC]
"""An input that must be known at compile time."""
StaticInt = Annotated[int, Mode.INT]
"""The same, as one integer. In an export with symbolic shapes it may be a symbolic dimension."""
StaticInts = Annotated[tuple[int, ...], Mode.INTS]
"""The same, as a tuple of integers, from a vector or a scalar."""
MaybeStatic = Annotated[jax.Array | np.ndarray, Mode.MAYBE_STATIC]
"""A NumPy array if the input happens to be known at compile time, else a JAX array."""
Value = Annotated[Any, Mode.VALUE]
"""The input as it is: an array of either kind, a string, a variable or a list."""


class Opaque:
    """The base of the values that are not arrays. As an annotation, a subclass asks for one of its own."""

    dtype: np.dtype


class Parameter(NamedTuple):
    """One of a kernel's positional parameters."""

    name: str
    mode: Mode = Mode.ARRAY
    is_list: bool = False
    kind: type[Opaque] | None = None

    @classmethod
    def parse(cls, name: str, annotation: Any) -> "Parameter":
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated and isinstance(args[1], Mode):
            return cls(name, args[1])
        if origin in (list, Sequence):
            return cls.parse(name, args[0])._replace(is_list=True)
        if origin in (typing.Union, types.UnionType) and args[1:] == (type(None),):
            return cls.parse(name, args[0])
        if isinstance(annotation, type) and issubclass(annotation, Opaque):
            return cls(name, Mode.VALUE, kind=annotation)
        return cls(name)
