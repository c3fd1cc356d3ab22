"""Nodes and functions as a GraphDef that TensorFlow imports: the inverse of graph_def.py."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import protos, tensors
from tf2xla_py.formats.files import about
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import OVERRIDE, SAVED_GRADIENT, Function, FunctionRef, GraphData, Node, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.graph.types import Types
from tf2xla_py.registry.schema import tensorflow_schema

_VERSION = 2400  # Of the format; a little older than TensorFlow 2.22's.
_ILLEGAL = re.compile(r"^[^A-Za-z0-9.]|[^A-Za-z0-9_.\-/>]")
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_KINDS: dict[Any, str] = {
    bool | np.bool_: "bool",
    int | np.integer: "int",
    float | np.floating: "float",
    str | bytes: "string",
    np.dtype: "type",
    np.ndarray: "tensor",
    FunctionRef: "func",
    tuple | None: "shape",
}


def to_graph_def(graph: GraphData) -> Message:
    """All of the nodes, under their `legal_names`, and the functions that they may run."""
    writer = _Writer(graph)
    names = legal_names(graph.nodes)
    proto = protos.new("GraphDef")

    def edge(tensor: Tensor) -> str:
        return names.get(tensor.node, tensor.node) + (f":{tensor.port}" if tensor.port else "")

    for node in Types(graph, graph.nodes).typed_nodes():
        writer.node(proto.node.add(), node, map(edge, node.inputs), names)
    writer.library(proto.library)
    proto.versions.producer = writer.version
    return proto


def legal_names(names: Iterable[str]) -> dict[str, str]:
    """What each node is called in the file. Most keep their names, but TensorFlow refuses "a b" or "a:b"."""
    unique = Names(names := list(names))
    return {x: unique.claim(_ILLEGAL.sub(".", x)) if _ILLEGAL.search(x) else x for x in names}


class _Writer:
    def __init__(self, graph: GraphData) -> None:
        self.version = _VERSION
        self._graph = graph
        self._functions: list[str] = []  # Those that are referred to. The list grows while it is written.
        self._referred: set[str] = set()

    def node(self, proto: Message, node: Node, inputs: Iterable[str], names: Mapping[str, str]) -> None:
        proto.name, proto.op = names[node.name], node.op
        proto.input.extend([*inputs, *(f"^{names[other]}" for other in node.after if other in names)])
        self._refer(node.op)
        if (schema := tensorflow_schema(node.op)) and schema.removed_in:
            self.version = min(self.version, schema.removed_in - 1)
        # What a custom gradient closes over is known only to a SavedModel's objects.
        attrs = {OVERRIDE if key == SAVED_GRADIENT else key: value for key, value in node.attrs.items()}
        attrs.pop("_output_shapes", None)  # An edit may have left them stale.
        with about(f"Node {node.name!r} ({node.op})"):
            self._attrs(proto.attr, attrs, {x.name: x.kind for x in schema.attrs.values()} if schema else {})
        if node.op in ("Const", "HostConst"):
            proto.attr["value"].tensor.dtype = proto.attr["dtype"].type  # It may be quantized.

    def library(self, proto: Message) -> None:
        for name in self._functions:
            self._function(proto.function.add(), name, self._graph.functions[name])
            if gradient := self._graph.gradients.get(name):
                proto.gradient.add(function_name=name, gradient_func=self._refer(gradient))

    def _refer(self, name: str) -> str:
        if name in self._graph.functions and name not in self._referred:
            self._referred.add(name)
            self._functions.append(name)
        return name

    def _function(self, proto: Message, name: str, function: Function) -> None:
        types = Types(self._graph, function.nodes, function.params)
        nodes = {node.name: node for node in types.typed_nodes()}
        names, results = legal_names(nodes), [f"output_{port}" for port in range(len(function.results))]
        unique = Names([*names.values(), *results])
        params = {x: unique.claim(re.sub(r"\W", "_", x.node, flags=re.ASCII)) for x in function.params}

        def edge(tensor: Tensor) -> str:
            return (
                params.get(tensor) or f"{names[tensor.node]}:{self._output(nodes[tensor.node], tensor.port)}"
            )

        signature = proto.signature
        signature.name, signature.is_stateful = name, _is_stateful(function)
        for tensor, dtype in function.params.items():
            signature.input_arg.add(name=params[tensor], type=_enum(dtype))
        for result, tensor in zip(results, function.results):
            signature.output_arg.add(name=result, type=_enum(types[tensor]))
            proto.ret[result] = edge(tensor)
        signature.control_output.extend(names[effect] for effect in function.effects)
        proto.control_ret.update({effect: effect for effect in signature.control_output})
        for node in nodes.values():
            self.node(proto.node_def.add(), node, map(edge, node.inputs), names)
        self._attrs(
            proto.attr, {k: x for k, x in function.attrs.items() if k not in ("captures", "ports")}, {}
        )

    def _output(self, node: Node, port: int) -> str:
        """In a function, an output goes by its name in the op's schema and its place in that list."""
        if node.op in self._graph.functions:
            return f"output_{port}:0"
        if schema := tensorflow_schema(node.op):
            for arg in schema.outputs:
                count = len(arg.types({**schema.defaults, **node.attrs})) if arg.is_list else 1
                if port < count:
                    return f"{arg.name}:{port}"
                port -= count
        return f"output:{port}"

    def _attrs(self, proto: Message, attrs: Mapping[str, Any], kinds: Mapping[str, str]) -> None:
        for key, value in attrs.items():
            with about(f"attribute {key!r}"):
                kind = kinds.get(key) or _kind(value)
                if kind.startswith("list("):
                    proto[key].list.SetInParent()
                    items = getattr(proto[key].list, _FIELDS.get(kind[5:-1], kind[5:-1]))
                    items.extend(self._item(kind[5:-1], item) for item in value)
                elif kind in ("shape", "tensor", "func"):
                    getattr(proto[key], kind).CopyFrom(self._item(kind, value))
                else:
                    setattr(proto[key], _FIELDS.get(kind, kind), self._item(kind, value))

    def _item(self, kind: str, value: Any) -> Any:
        match kind:
            case "string":
                return value if isinstance(value, bytes) else value.encode("utf-8", "surrogateescape")
            case "type":
                return _enum(value)
            case "shape":
                return tensors.from_shape(value)
            case "tensor":
                return tensors.to_constant(value)
            case "func":
                reference = protos.new("NameAttrList", name=self._refer(value.name))
                self._attrs(reference.attr, value.attrs, {})
                return reference
        return value.item() if isinstance(value, np.generic) else value


def _is_stateful(function: Function) -> bool:
    return any(getattr(tensorflow_schema(node.op), "stateful", True) for node in function.nodes.values())


def _kind(value: Any) -> str:
    """For an attribute that no schema of TensorFlow's describes."""
    if isinstance(value, tuple) and (
        all(x is not None for x in value) or all(x is None or type(x) is tuple for x in value)
    ):
        return f"list({_item_kind(value[0]) if value else 'int'})"
    return _item_kind(value)


def _item_kind(value: Any) -> str:
    for kind, name in _KINDS.items():
        if isinstance(value, kind):
            return name
    raise InvalidArgumentError(f"a GraphDef cannot hold a {type(value).__name__}")


def _enum(dtype: np.dtype) -> int:
    if dtype == dtypes.UNKNOWN:
        raise InvalidArgumentError("a type is not known. After a custom op, state it, as in T='float32'")
    return dtypes.to_enum(dtype)
