"""GraphDefs and their function libraries as plain data."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tf2xla_py import dtypes
from tf2xla_py.errors import Error, ModelFileError, UnsupportedOpError
from tf2xla_py.formats import protos, tensors
from tf2xla_py.formats.files import about
from tf2xla_py.formats.lazy import Lazy
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import Function, FunctionRef, GraphData, Node, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.registry.schema import tensorflow_schema

# Inferred shapes go stale when a graph is edited, and placement means nothing here.
_IGNORED = frozenset({"_output_shapes", "_input_shapes", "_class"})
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21

ExtraAttrs = Mapping[str, Mapping[str, Any]]
"""By function, attributes that come from outside the GraphDef."""


def to_graph(
    graph_def: Message,
    source: str,
    op_defs: Iterable[Message] = (),
    extra: ExtraAttrs | None = None,
    with_shapes: bool = False,
) -> GraphData:
    """The nodes, functions and gradients. `op_defs` describe ops that TensorFlow itself may not have."""
    library = graph_def.library
    decoder = _Decoder(source, graph_def.versions.producer, with_shapes)
    with about(source):
        functions = _Library(decoder, library.function, op_defs, extra or {})
        nodes = decoder.nodes(graph_def.node, Tensor.parse)
    gradients = {entry.function_name: entry.gradient_func for entry in library.gradient}
    gradients |= {entry.registered_op_type: entry.gradient_func for entry in library.registered_gradients}
    return GraphData(nodes, functions, gradients)


class _Decoder:
    """Turns one file's nodes and attributes into plain values."""

    def __init__(self, source: str, producer: int, with_shapes: bool) -> None:
        self.source = source
        self._producer = producer
        self._ignored = _IGNORED - {"_output_shapes"} if with_shapes else _IGNORED
        self._budget = tensors.Budget()

    def nodes(
        self, node_defs: Iterable[Message], tensor: Callable[[str], Tensor], params: Iterable[str] = ()
    ) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        always_ready = {f"^{name}" for name in params}
        for node_def in node_defs:
            name, op = node_def.name, node_def.op
            if name in nodes:
                raise _malformed(name, f"two nodes are named {name!r} ({nodes[name].op} and {op})")
            if not name or not op:
                raise _malformed(name, f"a node needs a name and an op, but one has {name!r} and {op!r}")
            inputs, after = [], []
            for edge in node_def.input:
                if not edge.startswith("^"):
                    inputs.append(tensor(edge))
                elif edge not in always_ready:
                    after.append(edge[1:])
            nodes[name] = Node(name, op, tuple(inputs), self._node_attrs(node_def), tuple(after))
        return nodes

    def _node_attrs(self, node_def: Message) -> Mapping[str, Any]:
        try:
            attrs = self.attrs(node_def.attr)
        except Error:
            # The node may be off the needed path, so the error waits for whoever reads the attribute.
            node_def = protos.detached(node_def)
            keys = sorted(set(node_def.attr) - _IGNORED)
            return Lazy({key: functools.partial(self._blamed_attr, node_def, key) for key in keys})
        is_old = self._producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
        if is_old and node_def.op == "Placeholder" and attrs.get("shape") == ():
            attrs["shape"] = None
        return attrs

    def _blamed_attr(self, node_def: Message, key: str) -> Any:
        with about(f"{self.source}: attribute {key!r} of node {node_def.name!r} ({node_def.op})"):
            try:
                return self.value(node_def.attr[key])
            except Error as error:
                error.node = node_def.name
                raise

    def attrs(self, attrs: Message) -> dict[str, Any]:
        return {key: self.value(attrs[key]) for key in sorted(attrs) if key not in self._ignored}

    def value(self, attr: Message) -> Any:
        kind = attr.WhichOneof("value")
        if kind in ("list", None):
            fields = attr.list.ListFields()
            return tuple([self._item(field.name, item) for field, items in fields for item in items])
        return self._item(kind, getattr(attr, kind))

    def _item(self, kind: str, item: Any) -> Any:
        match kind:
            case "type":
                return dtypes.declared(item)
            case "s":
                return item.decode("utf-8", "surrogateescape")
            case "tensor":
                return tensors.to_array(item, self._budget)
            case "shape":
                return tensors.partial_shape(item)
            case "func":
                return FunctionRef(item.name, self.attrs(item.attr))
            case "placeholder":
                raise UnsupportedOpError(f"its value, ${item}, is left for the function's caller to give")
        return item


class _Library(Lazy[Function]):
    """Converts a function when it is first looked up: most of a SavedModel's are never called."""

    def __init__(
        self, decoder: _Decoder, functions: Iterable[Message], op_defs: Iterable[Message], extra: ExtraAttrs
    ) -> None:
        self._decoder = decoder
        self._extra = extra
        self._lock = threading.RLock()
        self._pending: dict[str, Message] = {}
        for function in map(protos.detached, functions):
            name = function.signature.name
            if name in self._pending and self._pending[name] != function:
                raise ModelFileError(f"two functions are named {name!r}. Export the graph again")
            self._pending[name] = function
        self._done: dict[str, Function] = {}
        signatures = [function.signature for function in self._pending.values()]
        self._op_defs = {op_def.name: protos.detached(op_def) for op_def in [*signatures, *op_defs]}
        super().__init__({name: functools.partial(self._function, name) for name in self._pending})

    def _function(self, name: str) -> Function:
        with self._lock:
            if name not in self._done:
                with about(f"{self._decoder.source}: function {name!r}"):
                    self._done[name] = self._convert(self._pending[name])
                del self._pending[name]
            return self._done[name]

    def _convert(self, function: Message) -> Function:
        signature = function.signature
        node_defs = {node_def.name: node_def for node_def in function.node_def}
        names = Names(node_defs)  # In a FunctionDef, an argument may have the name of a node.
        params = {arg.name: Tensor(names.claim(arg.name)) for arg in signature.input_arg}
        if len(params) < len(signature.input_arg):
            raise ModelFileError("two of its arguments have the same name")
        if missing := [arg.name for arg in signature.output_arg if arg.name not in function.ret]:
            raise ModelFileError(f"no tensor is given for its result {missing[0]!r}")
        first_ports = functools.cache(lambda name: self._first_ports(node_defs[name]))

        def tensor(edge: str) -> Tensor:
            if edge in params:
                return params[edge]
            name, output, index = [*edge.split(":", 2), "", ""][:3]
            if name not in node_defs or not (ports := first_ports(name)):
                return Tensor(name, _index(index, edge))
            if output not in ports:
                raise _malformed(name, f"{edge!r} is not an output of node {name!r} ({node_defs[name].op})")
            return Tensor(name, ports[output] + _index(index, edge))

        return Function(
            signature.name,
            {params[arg.name]: dtypes.declared(arg.type) for arg in signature.input_arg},
            self._decoder.nodes(function.node_def, tensor, params.keys() - node_defs.keys()),
            tuple(tensor(function.ret[arg.name]) for arg in signature.output_arg),
            tuple(sorted(function.control_ret.values())),
            {**self._decoder.attrs(function.attr), **self._extra.get(signature.name, {})},
        )

    def _first_ports(self, node_def: Message) -> dict[str, int]:
        """Where each named output starts among a node's flat outputs; nothing, for an unknown op."""
        ports, port = {}, 0
        outputs, defaults = self._outputs(node_def.op)
        for output, length_attr in outputs.items():
            ports[output] = port
            length = defaults.get(length_attr) if length_attr else 1
            if length_attr and length_attr in node_def.attr:
                length = self._decoder.value(node_def.attr[length_attr])
            port += len(length) if isinstance(length, tuple) else length if isinstance(length, int) else 0
        return ports

    def _outputs(self, op: str) -> tuple[dict[str, str | None], Mapping[str, Any]]:
        """An op's outputs, each list with the attribute that gives its length, and the op's defaults."""
        if schema := tensorflow_schema(op):
            lengths = {arg.name: arg.count_attr or arg.type_attr for arg in schema.outputs if arg.is_list}
            return {arg.name: lengths.get(arg.name) for arg in schema.outputs}, schema.defaults
        if op_def := self._op_defs.get(op):
            defaults = {attr.name: self._decoder.value(attr.default_value) for attr in op_def.attr}
            return {arg.name: arg.number_attr or arg.type_list_attr for arg in op_def.output_arg}, defaults
        return {}, {}


def _index(text: str, edge: str) -> int:
    if text and not (text.isdecimal() and len(text) < 10):
        raise ModelFileError(f"{edge!r} is not the name of a tensor")
    return int(text or 0)


def _malformed(node: str, message: str) -> ModelFileError:
    error = ModelFileError(f"{message}. Export the graph again")
    error.node = node
    return error
