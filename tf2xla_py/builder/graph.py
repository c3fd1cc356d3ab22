"""A graph that can be built, looked into, edited and saved."""

import collections
import os
import re
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes, formats
from tf2xla_py.buffers import snapshot
from tf2xla_py.builder import edits, freezing, functions
from tf2xla_py.builder.draft import Draft
from tf2xla_py.builder.facts import Facts
from tf2xla_py.builder.nodes import Node, Nodes
from tf2xla_py.builder.tensors import Tensor
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import Function, FunctionRef, GraphData, Signature
from tf2xla_py.graph import Node as PlainNode
from tf2xla_py.graph import Tensor as Edge
from tf2xla_py.graph.names import ending_in, full_name
from tf2xla_py.passes.ends import Ends, choose_signature
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry.arguments import natural_dtype, read_arguments
from tf2xla_py.registry.schema import Shape


class Graph:
    """Each method checks its arguments at once, and changes nothing if it refuses them.

    Attributes:
        nodes: The nodes by name, in run order.
    """

    def __init__(self, data: GraphData | None = None) -> None:
        data = data or GraphData(kind="Graph")
        self._functions: dict[str, Function] = {}
        self._variables: dict[str, np.ndarray] = {}
        data.functions = collections.ChainMap(self._functions, data.functions)  # type: ignore[arg-type]
        data.variables = collections.ChainMap(self._variables, data.variables)  # type: ignore[arg-type]
        data.trainable = set(data.trainable)  # type: ignore[assignment]
        self.draft, self.nodes = Draft(data), Nodes(self)
        self._given = frozenset(data.nodes)

    def __repr__(self) -> str:
        signatures = f", signatures {[*self.signatures]}" * bool(self.signatures)
        return f"<Graph of {len(self.nodes):,} nodes, {len(self.variables):,} variables{signatures}>"

    def __deepcopy__(self, memo: object = None) -> "Graph":
        """Nodes and arrays never change, so the copy shares them."""
        copy = Graph(self.snapshot())
        copy._given = self._given
        return copy

    __copy__ = __deepcopy__

    # Looking into it.

    @property
    def variables(self) -> Mapping[str, np.ndarray]:
        return types.MappingProxyType(self.draft.data.variables)

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """Each has `inputs` and `outputs`, which map its keys to tensors."""

        def bound(ends: Mapping[str, Edge]) -> Any:
            return {key: Tensor(self, *edge) for key, edge in ends.items()}

        return {
            k: Signature(bound(x.inputs), bound(x.outputs)) for k, x in self.draft.data.signatures.items()
        }

    @property
    def functions(self) -> Mapping[str, Function]:
        return types.MappingProxyType(self.draft.data.functions)

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    __iter__ = None  # Python would otherwise try g[0].

    def __getitem__(self, name: str | Tensor | Node) -> Tensor:
        """The tensor "node:1", or "node" for the first. A key of the default signature will do too."""
        if isinstance(name, Tensor):
            self.facts(name)
            return name
        name = name.name if isinstance(name, Node) else name
        if isinstance(name, str) and name not in self.draft.data.nodes:
            signature = choose_signature(self.draft.data, None, needed=False)
            if edge := signature.inputs.get(name) or signature.outputs.get(name):
                return Tensor(self, *edge)
        node, port = Node(self, self.full_name(name)), Edge.parse(name).port
        count = len(node.outputs)
        is_open = self.draft.output_types(self.draft.data.nodes[node.name]) == [dtypes.UNKNOWN]
        require(port < count or is_open, f"Node {node.name!r} ({node.op}) has {count} outputs, so no {name}")
        return Tensor(self, node.name, port)

    def find(
        self, op: str | Collection[str] | None = None, name: str | re.Pattern[str] | None = None
    ) -> list[Node]:
        """The nodes of this op, or of any of these, in whose names the regular expression is found."""
        ops, nodes = [op] if isinstance(op, str) else op, self.draft.data
        try:
            pattern = re.compile("" if name is None else name)
        except (re.error, TypeError, OverflowError) as error:
            raise InvalidArgumentError(f"{name!r} is not a regular expression: {error}") from None
        names = filter(pattern.search, self.nodes)
        return [Node(self, name) for name in names if ops is None or nodes.nodes[name].op in ops]

    def full_name(self, ending: str | Tensor) -> str:
        """Of several nodes that end so, one that the default signature runs comes first."""
        nodes, name = self.draft.data.nodes, Edge.parse(ending).node
        if name in nodes:
            return name
        found = ending_in(name, nodes)
        found = [x for x in found if x not in self.draft.dropped] or found
        if len(found) > 1:
            roots = choose_signature(self.draft.data, None, needed=False).nodes()
            own = set(postorder(roots, lambda x: nodes[x].predecessors() if x in nodes else ()))
            found = [x for x in found if x in own] or found
        return full_name(name, found or self.draft.in_order())

    def facts(self, tensor: Tensor) -> Facts:
        is_here = tensor.graph is self and tensor.node in self.draft.data.nodes
        require(
            is_here,
            f"{tensor} is not a tensor of this graph" + ", but of a function" * (tensor.graph is self),
        )
        return self.draft.facts(Edge.parse(tensor))

    def snapshot(self, with_dropped: bool = False) -> GraphData:
        """The graph as plain data, which later edits leave alone."""
        data: Any = self.draft.snapshot(with_dropped)
        data.functions, data.variables = data.functions.copy(), data.variables.copy()
        return data

    # Adding to it.

    def op(
        self,
        op: str,
        /,
        *inputs: Any,
        name: str | None = None,
        after: Sequence[Tensor | Node | str] = (),
        **attrs: Any,
    ) -> Any:
        """Adds a node, and returns its outputs as `tf.raw_ops` would, or its name if it has none.

        Inputs go by position or by name; arrays and numbers become constants. `after` lists the tensors
        and nodes that must be computed first. The functions of `If`, `Case` and `While` may be Python's.
        """
        waits = [self._awaited(op, x) for x in ([after] if isinstance(after, str | Tensor | Node) else after)]
        with self.draft.all_or_nothing():
            if any(map(callable, functions.given(op, attrs))):
                return self._control_flow(op, inputs, attrs, name, waits)
            return self._add(op, inputs, attrs, name, waits)

    def placeholder(self, name: str, shape: Shape, dtype: Any) -> Tensor:
        """Adds an input. None stands for an unknown size."""
        require(
            not self.draft.open_functions,
            f"Make the placeholder {name!r} outside the function, and use it inside",
        )
        return self.op("Placeholder", name=name, shape=shape, dtype=dtype)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        array = _array(value, dtype)
        return self.op("Const", name=name, value=array, dtype=dtypes.as_dtype(array.dtype))

    def variable(self, name: str, value: Any, dtype: Any = None, trainable: bool = True) -> Tensor:
        """Adds a variable, which ops read as a tensor and `Assign` and its kin update."""
        require(
            not self.draft.open_functions,
            f"Make the variable {name!r} outside the function, and use it inside",
        )
        require(name not in self.variables, f"the graph has a variable named {name!r} already")
        array = _array(value, dtype)
        tensor = self.op("VariableV2", name=name, shape=array.shape, dtype=array.dtype)
        self._variables[name] = snapshot(array)
        self.draft.data.trainable |= {name} if trainable and dtypes.is_inexact(array.dtype) else set()
        return tensor

    def function(self, name: str, body: "Graph", outputs: Sequence[Tensor]) -> FunctionRef:
        """Adds `body` as a function of its placeholders, for the attributes of `If`, `While` and calls."""
        require(name not in self.functions, f"the graph has a function named {name!r} already")
        results, nodes = tuple(Edge.parse(body[x]) for x in outputs), body.snapshot(with_dropped=True).nodes
        params = {Edge(n.name): n.attrs["dtype"] for n in nodes.values() if n.op == "Placeholder"}
        self._functions |= body.functions
        return self.add_function(
            Function(name, params, {k: x for k, x in nodes.items() if Edge(k) not in params}, results)
        )

    def add_function(self, function: Function) -> FunctionRef:
        self._functions[function.name] = function
        return FunctionRef(function.name)

    def _add(
        self, op: str, inputs: Sequence[Any], attrs: dict[str, Any], name: str | None, waits: list[str]
    ) -> Any:
        call = read_arguments(op, inputs, attrs, self._dtype_of)
        if name is None or (
            self.draft.open_functions and (name in self.draft.data.nodes or name in self.draft.retired)
        ):
            name = self.draft.unique(name or op)  # A function may be traced more than once.
        require(
            isinstance(name, str) and Edge.parse(name).node == name != "", f"{op}: {name!r} cannot be a name"
        )
        require(name not in self.draft.data.nodes, f"{op}: the graph has a node named {name!r} already")
        # In a TF1 loop, a constant belongs to the frame of what it waits for.
        frame = [x.node for x in call.inputs if isinstance(x, Tensor) and x.node in self.draft.enclosed][:1]
        edges = [self._edge(x, f"{name}/input_{index}", frame) for index, x in enumerate(call.inputs)]
        quantized = {key: dtype for key, x in attrs.items() if (dtype := dtypes.if_quantized(x)) is not None}
        node = PlainNode(name, op, tuple(edges), call.attrs | quantized, tuple(waits))
        self.draft.add(node, types := node.output_types())
        return (
            call.package([Tensor(self, name, port) for port in range(len(types))])
            if call.output_types
            else name
        )

    def _edge(self, value: Any, name: str, frame: list[str]) -> Edge:
        """A list that holds tensors is packed, and any other value becomes a constant."""
        if isinstance(value, list | tuple):
            value = self.op("Pack", value, name=self.draft.unique(name), after=frame)
        elif not isinstance(value, Tensor):
            array = _array(value, None)
            value = self.op(
                "Const", name=self.draft.unique(name), after=frame, value=array, dtype=array.dtype
            )
        return Edge.parse(value)

    def _control_flow(
        self, op: str, inputs: Sequence[Any], attrs: dict[str, Any], name: str | None, waits: list[str]
    ) -> Any:
        first, args, given, attrs = functions.split(op, inputs, attrs)
        args = [x if isinstance(x, Tensor) else self.constant(x) for x in args]
        call = functions.trace(self, op, args, given)
        outputs = self._add(op, [*first, args + call.captures], attrs | call.attrs, name, waits + call.after)
        return outputs[: len(args)] if "body" in given else outputs

    def _awaited(self, op: str, item: Tensor | Node | str) -> str:
        try:
            return self.full_name(
                item.name if isinstance(item, Node) else self[item] if isinstance(item, Tensor) else item
            )
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{op}: `after` names what is not in this graph. {error}") from None

    def _dtype_of(self, value: Any) -> np.dtype | None:
        if isinstance(value, Tensor):
            return self.facts(value).dtype
        require(not isinstance(value, Node), "an input must be a tensor, such as node.outputs[0], not a node")
        if isinstance(value, list | tuple):
            return next((self._dtype_of(x) for x in _leaves(value) if isinstance(x, Tensor)), None)
        return dtypes.as_dtype(value.dtype) if hasattr(value, "dtype") else None

    # Editing and saving it.

    def replace(self, old: Tensor | str, new: Any) -> Tensor:
        """Makes whatever reads `old` read `new`, and returns that.

        `new` is a tensor, its name, a constant, or a function that adds ops after `old` and returns the last.
        """
        require(
            not self.draft.open_functions, "A graph cannot be edited while one of its functions is traced"
        )
        old = self[old]
        readers = self.draft.readers_of(Edge.parse(old))
        with self.draft.all_or_nothing():
            new = new(old) if callable(new) else new
            if not isinstance(new, Tensor | Node | str):
                frame = [old.node] * (old.node in self.draft.enclosed)
                array = _array(new, None if hasattr(new, "dtype") else old.dtype)
                new = Tensor(self, *self._edge(array, "Const", frame))
            if (new := self[new]) != old:
                edits.replace(self.draft, Edge.parse(old), Edge.parse(new), readers)
        return new

    def save(
        self, path: str | os.PathLike[str], *, signature: str | None = None, outputs: Ends = None
    ) -> None:
        """Writes a frozen GraphDef, as text if the name ends in .pbtxt. It is written whole or not at all."""
        added = [name for name in self.nodes if name not in self._given and not self.draft.readers[name]]
        formats.write_graph_def(
            freezing.freeze(self.snapshot(outputs is not None), signature, outputs, added), path
        )


def _array(value: Any, dtype: Any) -> np.ndarray:
    if dtype is None:
        dtype = value.dtype if hasattr(value, "dtype") else natural_dtype(value)
    return dtypes.convert(value, dtypes.as_dtype(dtype), "the value")


def _leaves(items: Sequence[Any]) -> Any:
    for item in items:
        yield from _leaves(item) if isinstance(item, list | tuple) else [item]
