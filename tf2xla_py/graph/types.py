"""The element types of a graph's tensors, also where a node leaves them to its inputs or its function."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph.data import Function, GraphData, Node, Tensor
from tf2xla_py.registry.binding import infer_types
from tf2xla_py.registry.schema import tensorflow_schema


class Types:
    """For the nodes of a graph, or of a function with these `params`. One that states no type comes after
    its inputs, as the passes and the builder put it."""

    def __init__(
        self, graph: GraphData, nodes: Mapping[str, Node], params: Mapping[Tensor, np.dtype] | None = None
    ) -> None:
        self._graph, self._nodes, self._params = graph, dict(nodes), params or {}
        for name, node in nodes.items():
            self._nodes[name] = self._typed(node)

    def __getitem__(self, tensor: Tensor) -> np.dtype:
        if tensor in self._params:
            return self._params[tensor]
        if (node := self._nodes.get(tensor.node)) is None:
            return dtypes.UNKNOWN
        functions = self._graph.functions
        types = result_types(functions[node.op], self._graph) if node.op in functions else node.output_types()
        return types[tensor.port] if tensor.port < len(types) else dtypes.UNKNOWN

    def typed_nodes(self) -> Iterator[Node]:
        """The nodes, with every type attribute that TensorFlow asks for."""
        return iter(self._nodes.values())

    def _typed(self, node: Node) -> Node:
        if (schema := tensorflow_schema(node.op)) is None:
            return node
        attrs = dict(node.attrs)
        if not all(_is_known(attrs.get(arg.type_attr)) for arg in schema.inputs if arg.type_attr):
            infer_types(schema, attrs, [self[tensor] for tensor in node.inputs])
        if "Tout" in schema.attrs and not _is_known(attrs.get("Tout")):
            for ref in node.functions()[:1]:
                attrs["Tout"] = result_types(self._graph.functions[ref.name], self._graph)
        return dataclasses.replace(node, attrs=attrs)


def result_types(function: Function, graph: GraphData) -> tuple[np.dtype, ...]:
    types = Types(graph, function.nodes, function.params)
    return tuple(types[tensor] for tensor in function.results)


def _is_known(types: np.dtype | tuple[np.dtype, ...] | None) -> bool:
    return types is not None and dtypes.UNKNOWN not in (types if isinstance(types, tuple) else (types,))
