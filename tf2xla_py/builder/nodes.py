"""The nodes that a `Graph` hands out. Each shows the graph as it is now."""

import dataclasses
import types
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tf2xla_py.builder.tensors import Tensor
from tf2xla_py.graph import Node as PlainNode
from tf2xla_py.graph.names import NoSuchNameError
from tf2xla_py.registry import schema_of

if TYPE_CHECKING:
    from tf2xla_py.builder.graph import Graph


@dataclasses.dataclass(frozen=True, repr=False)
class Node:
    graph: "Graph"
    name: str

    @property
    def op(self) -> str:
        return self._plain.op

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(self.graph, *tensor) for tensor in self._plain.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        ports = range(len(self.graph.draft.output_types(self._plain)))
        return tuple(Tensor(self.graph, self.name, port) for port in ports)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """With the defaults, and without TensorFlow's notes to itself, so that `Graph.op` takes them."""
        attrs = {**getattr(schema_of(self.op), "defaults", {}), **self._plain.attrs}
        return types.MappingProxyType({key: value for key, value in attrs.items() if key[:1] != "_"})

    @property
    def after(self) -> tuple[str, ...]:
        """The nodes that must run first, though it does not read them."""
        return self._plain.after

    @property
    def _plain(self) -> PlainNode:
        return self.graph.draft.data.nodes[self.name]

    def __repr__(self) -> str:
        return f"<Node {self.name!r} = {self.op}({', '.join(map(str, self.inputs))})>"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Nodes(Mapping[str, Node]):
    """By name, in an order in which they can run. A unique ending will do to look one up."""

    graph: "Graph"

    def __getitem__(self, key: str | Tensor) -> Node:
        if (name := self.graph.full_name(key)) in self.graph.draft.dropped:
            raise NoSuchNameError(f"Node {name!r} has left the graph, as nothing reads it since an edit")
        return Node(self.graph, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.graph.draft.in_order())

    def __len__(self) -> int:
        return len(self.graph.draft.data.nodes) - len(self.graph.draft.dropped)

    def __repr__(self) -> str:
        return f"<{len(self):,} nodes>"
