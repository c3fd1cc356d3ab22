"""The tensors that a `Graph` hands out. Their operators add nodes to it."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import Symbolic, TensorSpec
from tf2xla_py.registry.schema import Shape

if TYPE_CHECKING:
    from tf2xla_py.builder.graph import Graph


def _binary(op: str, reflected: bool = False, **by_kind: str) -> Any:
    """`by_kind` has other ops for some kinds of dtype, by NumPy's letters."""

    def method(self: "Tensor", other: Any) -> "Tensor":
        operands = self._with(other)
        return self.graph.op(by_kind.get(self.dtype.kind, op), *operands[:: -1 if reflected else 1])

    return method


def _both_ways(op: str, **by_kind: str) -> tuple[Any, Any]:
    return _binary(op, False, **by_kind), _binary(op, True, **by_kind)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tensor(Symbolic):
    """One output of a node. It has no value until the graph is translated and called."""

    graph: "Graph"
    node: str
    port: int = 0

    @property
    def name(self) -> str:
        return f"{self.node}:{self.port}"

    @property
    def dtype(self) -> np.dtype:
        return dtypes.as_dtype(self.graph.facts(self).dtype)

    @property
    def shape(self) -> Shape:
        """None stands for an unknown size or, in place of the tuple, an unknown rank."""
        return self.graph.facts(self).shape

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        if self.node not in self.graph.draft.data.nodes:
            return f"<Tensor {self.name!r} of a function>"
        return f"<Tensor {self.name!r} {TensorSpec(self.shape, self.dtype)}>"

    def __hash__(self) -> int:
        return hash((self.node, self.port))

    def __eq__(self, other: object) -> bool:
        """Whether the two are one tensor."""
        is_value = isinstance(other, int | float | complex | bytes | np.ndarray | np.generic)
        require(not is_value, f'To compare the elements of {self}, use g.op("Equal", x, y) or "NotEqual"')
        return isinstance(other, Tensor) and other.graph is self.graph and other.name == self.name

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError(
            f'{self} has no value yet, so Python cannot branch on it. Use g.op("If", ...)'
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidArgumentError(
            f"{self} has no value yet. To compute it, call tx.translate(g, outputs=...)"
        )

    def __iter__(self) -> Iterator["Tensor"]:
        rows = self.shape[0] if self.shape else None
        if rows is None:
            raise InvalidArgumentError(f"{self!r} has no known number of rows to iterate over")
        return map(self.__getitem__, range(rows))

    __array_ufunc__ = None  # An array on the left of an operator leaves it to the tensor.
    __add__, __radd__ = _both_ways("AddV2", V="Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __floordiv__, __rfloordiv__ = _both_ways("FloorDiv")
    __mod__, __rmod__ = _both_ways("FloorMod")
    __pow__, __rpow__ = _both_ways("Pow")
    __and__, __rand__ = _both_ways("BitwiseAnd", b="LogicalAnd")
    __or__, __ror__ = _both_ways("BitwiseOr", b="LogicalOr")
    __xor__, __rxor__ = _both_ways("BitwiseXor", b="NotEqual")
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")

    def __neg__(self) -> "Tensor":
        return self.graph.op("Neg", self)

    def __invert__(self) -> "Tensor":
        return self.graph.op("LogicalNot" if self.dtype == bool else "Invert", self)

    def __abs__(self) -> "Tensor":
        if self.dtype.kind == "c":
            return self.graph.op("ComplexAbs", self, Tout=np.finfo(self.dtype).dtype)
        return self.graph.op("Abs", self)

    def __truediv__(self, other: Any) -> "Tensor":
        return self._divide(*self._with(other))

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self._divide(*self._with(other)[::-1])

    def __matmul__(self, other: Any) -> "Tensor":
        return self._matmul(*self._with(other))

    def __rmatmul__(self, other: Any) -> "Tensor":
        return self._matmul(*self._with(other)[::-1])

    def __getitem__(self, key: Any) -> "Tensor":
        """NumPy's basic indexing, with scalar tensors for numbers too, or rows by their indices."""
        if isinstance(key, list) or (isinstance(key, Tensor | np.ndarray) and key.shape):
            return self.graph.op("GatherV2", self, key, 0)
        return self.graph.op("StridedSlice", self, **_strided(key if isinstance(key, tuple) else (key,)))

    def _with(self, other: Any) -> tuple[Any, Any]:
        """As in TensorFlow, numbers and arrays take the tensor's type."""
        if isinstance(other, Tensor) or self.dtype == dtypes.UNKNOWN:
            return self, other
        return self, dtypes.convert(other, self.dtype, f"An operand of {self}")

    def _divide(self, x: Any, y: Any) -> "Tensor":
        """Integers divide as floats."""
        with self.graph.draft.all_or_nothing():
            if self.dtype.kind in "iu" and x.dtype == y.dtype:
                wide = "float32" if self.dtype.itemsize <= 2 else "float64"
                x, y = (self.graph.op("Cast", operand, DstT=wide) for operand in (x, y))
            return self.graph.op("RealDiv", x, y)

    def _matmul(self, x: Any, y: Any) -> "Tensor":
        are_matrices = all(len(getattr(operand, "shape", None) or ()) == 2 for operand in (x, y))
        return self.graph.op("MatMul" if are_matrices else "BatchMatMulV2", x, y)


def _strided(items: tuple[Any, ...]) -> dict[str, Any]:
    """The inputs and attributes of a StridedSlice."""
    rows, masks = [], dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for position, item in enumerate(items or (...,)):
        if isinstance(item, slice):
            rows.append((_index(item.start, 0), _index(item.stop, 0), _index(item.step, 1)))
            masks["begin"] |= (item.start is None) << position
            masks["end"] |= (item.stop is None) << position
        elif item is None or item is ...:
            rows.append((0, 0, 1))
            masks["new_axis" if item is None else "ellipsis"] |= 1 << position
        else:
            rows.append((_index(item, 0), _index(item, 0), 1))  # The end of a single index is never read.
            masks["shrink_axis"] |= 1 << position
    bounds = dict(zip(["begin", "end", "strides"], map(list, zip(*rows))))
    return bounds | {f"{name}_mask": mask for name, mask in masks.items()}


def _index(item: Any, default: int) -> "int | Tensor":
    if item is None:
        return default
    if isinstance(item, Tensor) and item.dtype.kind == "i" and not item.shape:
        return item
    is_integer = isinstance(item, int | np.integer | np.ndarray) and not np.ndim(item)
    require(
        is_integer and np.asarray(item).dtype.kind in "iuO",
        f"An index must be an integer, a slice, None or ..., or by itself an array of rows; got {item!r}",
    )
    return max(-(2**31) + 1, min(operator.index(item), 2**31 - 1))
