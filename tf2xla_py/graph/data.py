"""Graphs as plain data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.registry import schema_of
from tf2xla_py.registry.schema import FunctionRef, Shape, as_shape

if TYPE_CHECKING:
    from tf2xla_py.formats.origin import Origin


class Tensor(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: "TensorLike") -> "Tensor":
        """Reads "node:1", or "node" for the first output."""
        if not isinstance(name, str):
            require(isinstance(name, TensorLike), f"expected a tensor or its name, got {type(name).__name__}")
            return cls(name.node, name.port)
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() and len(port) < 20 else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class Symbolic:
    """The base of the tensors that `tx.Graph` hands out, which are no tuples."""

    node: str
    port: int


TensorLike = str | Tensor | Symbolic


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """A tensor's type. None stands for an unknown size or, in place of the shape, an unknown rank."""

    shape: Shape
    dtype: np.dtype

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_shape(self.shape))
        object.__setattr__(self, "dtype", dtypes.as_dtype(self.dtype))

    @classmethod
    def of(cls, array: Any) -> "TensorSpec":
        """A symbolic dimension is an unknown size."""
        return cls(tuple(size if isinstance(size, int) else None for size in array.shape), array.dtype)

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{dtypes.name(self.dtype)}[{','.join(sizes)}]"


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[Tensor, ...] = ()
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """As given, so without defaults; see `Attr.parse` for the form of the values."""
    after: tuple[str, ...] = ()
    """Control edges: the nodes that must run first."""

    def predecessors(self) -> Iterator[str]:
        yield from (tensor.node for tensor in self.inputs)
        yield from self.after

    def functions(self) -> list[FunctionRef]:
        found = []
        for value in self.attrs.values():
            if type(value) is FunctionRef:
                found.append(value)
            elif type(value) is tuple:
                found += [item for item in value if type(item) is FunctionRef]
        return found and [ref for ref in found if ref.name]

    def output_types(self) -> list[np.dtype]:
        """One for each output, or one UNKNOWN where the op or its attributes do not say."""
        if (schema := schema_of(self.op)) is None:
            return [dtypes.UNKNOWN]
        attrs = {**schema.defaults, **self.attrs}
        try:
            return [dtype for arg in schema.outputs for dtype in arg.types(attrs)]
        except (KeyError, TypeError):
            return [dtypes.UNKNOWN]


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A piece of graph with its ends marked: a library function, or the part of a graph that a model runs."""

    name: str
    params: Mapping[Tensor, np.dtype]
    """The tensors that the caller supplies, in order. They need no node."""
    nodes: Mapping[str, Node]
    results: tuple[Tensor, ...]
    effects: tuple[str, ...] = ()
    """The nodes that must run even if no result needs them."""
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Signature:
    """Named inputs and outputs, as a SavedModel declares them."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    specs: Mapping[Tensor, TensorSpec] = dataclasses.field(default_factory=dict)
    effects: tuple[str, ...] = ()
    defaults: Mapping[Tensor, np.ndarray] = dataclasses.field(default_factory=dict)
    is_ordered: bool = False
    """Whether `inputs` is in the order of a function's arguments."""
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Other names for the keys of `inputs`."""

    def nodes(self) -> list[str]:
        """Those that it names."""
        return [*(tensor.node for tensor in (*self.inputs.values(), *self.outputs.values())), *self.effects]


@dataclasses.dataclass(eq=False, repr=False)
class GraphData:
    """Everything that a model's files say."""

    nodes: dict[str, Node] = dataclasses.field(default_factory=dict)
    functions: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    gradients: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The function that computes a function's gradient, or a custom gradient's ("CustomGradient-12")."""
    signatures: Mapping[str, Signature] = dataclasses.field(default_factory=dict)
    variables: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Values by `variable_name`. A checkpoint's are read, and verified, when they are looked up."""
    trainable: frozenset[str] = frozenset()
    kind: str = "GraphDef"
    """What it was read from: a "GraphDef", a "MetaGraphDef" or a "SavedModel". A "Graph" is built in code."""
    initializers: tuple[str, ...] = ()
    """The nodes to run at load: those that restore tables, then the init op."""
    read_asset: Callable[[str], bytes] | None = None
    """Reads a file that the graph names, if the model's folder has it."""
    collections: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """TF1's lists of nodes and tensors, such as "update_ops"."""
    origin: "Origin | None" = None
    """The SavedModel that has this very graph."""

    def snapshot(self) -> "GraphData":
        """As plain data, which later edits leave alone."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(GraphData)}
        return dataclasses.replace(GraphData(**fields), nodes=dict(self.nodes))


CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IDENTITY_OPS = frozenset({"Identity", "IdentityN", "RefIdentity", "LoopCond"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})
VARIABLE_OPS = frozenset({"VarHandleOp", "Variable", "VariableV2"})
STATIC_TABLE_OPS = frozenset({"HashTable", "HashTableV2"})
TABLE_OPS = STATIC_TABLE_OPS | {
    f"Mutable{kind}{version}"
    for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
    for version in ("", "V2")
}
"""Those that open a table by name. An anonymous table ends with the call."""
COMPILED = "_compiled"
"""The attribute that marks a node of a `jit_compile=True` function, where random ops give other numbers."""
OVERRIDE = "_gradient_op_type"
"""The attribute with which a node asks for a gradient other than its op's."""
SAVED_GRADIENT = "_gradient_function"
"""The attribute that takes its place once that gradient's function is found."""
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's shared_name for "not shared".


def variable_name(node: Node) -> str:
    """The name of the variable that a node in VARIABLE_OPS stands for."""
    shared_name = node.attrs.get("shared_name")
    return shared_name if shared_name and shared_name != _ANONYMOUS else node.name


def named_table_op(op: str) -> str | None:
    """For any op that opens a table, anonymous or of TF1, the V2 op that opens one of its kind by name."""
    named = op.removeprefix("Anonymous").removesuffix("V2") + "V2"
    return named if named in TABLE_OPS else None


def table_name(node: Node) -> str:
    """The name of the table that a node in TABLE_OPS stands for."""
    container, name = node.attrs.get("container"), node.attrs.get("shared_name") or node.name
    return f"{container}/{name}" if container else name
