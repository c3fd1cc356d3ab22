"""An op's inputs, outputs and attributes. TensorFlow's are in schemas.json, written by tools/."""

import dataclasses
import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, TypeVar

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, require

T = TypeVar("T")
Shape = tuple[int | None, ...] | None
"""None stands for an unknown size or, in place of the tuple, an unknown rank."""

REQUIRED: Any = object()


@dataclasses.dataclass(frozen=True)
class FunctionRef:
    """The value of a `func` attribute: the name of one of the graph's functions, or of an op."""

    name: str
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)


@dataclasses.dataclass(frozen=True)
class Arg:
    """An input or an output: one tensor, or a list of them."""

    name: str
    dtype: str | None = None
    type_attr: str | None = None
    count_attr: str | None = None
    is_list: bool = False
    is_ref: bool = False

    def types(self, attrs: Mapping[str, Any]) -> list[np.dtype]:
        """The type of each tensor, given a node's attributes with their defaults filled in."""
        dtype = attrs[self.type_attr] if self.type_attr else dtypes.as_dtype(self.dtype or "unknown")
        if self.count_attr:
            limits.enforce("max_nodes", attrs[self.count_attr], f"The length of {self.name!r}")
            return [dtype] * attrs[self.count_attr]
        return list(dtype) if isinstance(dtype, tuple) else [dtype]


@dataclasses.dataclass(frozen=True)
class Attr:
    name: str
    kind: str
    """As in TensorFlow: "int", "list(type)" and so on. "any" takes a value as it is."""
    default: Any = REQUIRED
    allowed: Sequence[Any] = ()
    minimum: int | None = None

    def parse(self, value: Any) -> Any:
        """Validates `value`, and gives it the form that kernels see: lists become tuples."""
        is_list = self.kind.startswith("list(")
        parser = _PARSERS[self.kind[5:-1] if is_list else self.kind]
        try:
            if is_list and isinstance(value, str | bytes):
                raise TypeError
            items = tuple(map(parser, value if is_list else [value]))
        except (TypeError, ValueError):
            raise InvalidArgumentError(
                f"attribute {self.name!r} must be {self.kind}, got {value!r}"
            ) from None
        for item in items if self.allowed else ():
            shown = dtypes.name(item) if isinstance(item, np.dtype) else item
            if shown not in self.allowed and not (isinstance(item, np.dtype) and item == dtypes.UNKNOWN):
                choices = ", ".join(self.allowed)
                raise InvalidArgumentError(f"attribute {self.name!r} must be one of {choices}; got {shown}")
        if self.minimum is not None and (len(items) if is_list else items[0]) < self.minimum:
            bound = f"have at least {self.minimum} items" if is_list else f"be at least {self.minimum}"
            raise InvalidArgumentError(f"attribute {self.name!r} must {bound}, got {value!r}")
        return items if is_list else items[0]


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attrs: dict[str, Attr]
    stateful: bool = False
    keywords: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The inputs and attributes that `tf.raw_ops` has renamed, by their new names."""
    is_open: bool = False
    """Whether it takes attributes that it does not name, as a custom kernel with `**attrs` does."""
    removed_in: int | None = None
    """TensorFlow refuses the op in a GraphDef of this version or later."""

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        # A few of TensorFlow's defaults are outside their attribute's allowed values.
        return {
            name: Attr(name, attr.kind).parse(attr.default)
            for name, attr in self.attrs.items()
            if attr.default is not REQUIRED
        }

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that the schema names, validated, with defaults filled in."""
        attrs = dict(self.defaults)
        for name, attr in self.attrs.items():
            if name in given:
                attrs[name] = attr.parse(given[name])
            elif name not in attrs:
                raise InvalidArgumentError(f"attribute {name!r} is missing")
        return attrs


def group(args: Sequence[Arg], attrs: Mapping[str, Any], flat: Sequence[T]) -> list[T | list[T]]:
    """Splits a node's flat tensors by argument."""
    grouped: list[T | list[T]] = []
    counts = [len(arg.types(attrs)) if arg.is_list else 1 for arg in args]
    require(sum(counts) == len(flat), f"expected {sum(counts)} tensors, got {len(flat)}")
    start = 0
    for arg, count in zip(args, counts):
        grouped.append(list(flat[start : start + count]) if arg.is_list else flat[start])
        start += count
    return grouped


def as_shape(value: Any) -> Shape:
    if value is None:
        return None
    return tuple(None if size is None or size == -1 else _natural(size) for size in value)


def _natural(value: Any) -> int:
    require(value >= 0, f"a shape cannot hold {value}")
    return operator.index(value)


def _string(value: Any) -> str:
    # Some strings are serialized protos; surrogateescape gives their bytes back unchanged.
    return value if isinstance(value, str) else str(value, "utf-8", "surrogateescape")


def _bool(value: Any) -> bool:
    return [False, True][(False, True).index(value)]


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "string": _string,
    "int": operator.index,
    "float": lambda value: float(value * 1.0),
    "bool": _bool,
    "type": dtypes.as_dtype,
    "shape": as_shape,
    "tensor": np.asarray,
    "func": lambda value: value if isinstance(value, FunctionRef) else FunctionRef(_string(value)),
    "any": lambda value: tuple(value) if isinstance(value, list) else value,
}


@functools.cache
def tensorflow_ops() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("schemas.json").read_bytes())


@functools.lru_cache(4096)
def tensorflow_schema(op: str) -> Schema | None:
    if (entry := tensorflow_ops().get(op)) is None:
        return None
    return Schema(
        tuple(Arg(**arg) for arg in entry["inputs"]),
        tuple(Arg(**arg) for arg in entry["outputs"]),
        {attr["name"]: Attr(**attr) for attr in entry["attrs"]},
        entry["stateful"],
        entry.get("keywords", {}),
        removed_in=entry.get("removed_in"),
    )
