"""What is known of a tensor before the graph runs."""

from typing import Any, NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import TensorSpec
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator.values import SMALL, dtype_of, is_static


class Facts(NamedTuple):
    dtype: np.dtype
    shape: Shape = None
    entries: tuple[Any, ...] | None = None
    """The elements of a small tensor, flat. In an integer one, such as a shape, some may be None."""
    variable: "Facts | None" = None
    """For a resource, what it holds."""

    @classmethod
    def of(cls, value: Any) -> "Facts":
        """A symbolic size is an unknown one."""
        dtype, shape = dtype_of(value), tuple(map(_number, value.shape))
        if not (is_static(value) and value.size <= SMALL and dtypes.is_numeric(dtype)):
            return cls(dtype, shape)
        return cls(dtype, shape, tuple(map(_number, value.ravel().tolist())))

    def __str__(self) -> str:
        return str(TensorSpec(self.shape, self.dtype))


def common(a: Shape, b: Shape) -> Shape:
    """What holds for a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b))


def combined(a: Shape, b: Shape) -> Shape:
    """What holds for a tensor that has both. Where they contradict each other, `a` counts."""
    if a is None or b is None or len(a) != len(b):
        return b if a is None else a
    return tuple(n if m is None else m for m, n in zip(a, b))


def _number(item: Any) -> Any:
    return (
        item.item()
        if isinstance(item, np.generic)
        else item
        if isinstance(item, int | float | complex)
        else None
    )
