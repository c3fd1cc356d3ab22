"""Runs a model's own graph in TensorFlow. This is the one module that imports it.

The file is data here too. TensorFlow gets only the nodes that the wanted tensors need, all of them ops that
have a kernel of ours. So it runs no restore op and no init op, and is handed the variables' values.
It gets copies of those and of the feeds, because ops like InplaceAdd write into a fed array.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py.errors import Error, UnsupportedOpError
from tf2xla_py.graph import CALL_OPS, PLACEHOLDER_OPS, VARIABLE_OPS, GraphData, Tensor, variable_name
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.effects import awaited
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import KERNELS

try:
    import tensorflow as tf
except ImportError as error:
    raise Error(
        f"verify needs TensorFlow ({error}). In a clone of tf2xla_py: pip install '.[tensorflow]'"
    ) from None

NodeDef = Any
Nodes = dict[str, NodeDef]

_TF1_CONTROL_FLOW = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"}
# Placement, shapes that may be stale, and the files or addresses that a printing op would write to.
_DROPPED_ATTRS = ("_class", "_output_shapes", "_kernel", "output_stream", "debug_urls")


class Reference:
    def __init__(self, graph_def: bytes, graph: GraphData, variables: Mapping[str, Any]) -> None:
        """`graph` is what we read from `graph_def`."""
        self._graph_def = tf.compat.v1.GraphDef.FromString(graph_def)
        self._graph, self._variables = graph, variables
        self._functions = {f.signature.name: f for f in self._graph_def.library.function}
        self._ops_of = functools.cache(lambda name: {node.op for node in self._functions[name].node_def})

    def run(self, feeds: Mapping[Tensor, Any], wanted: Collection[Tensor]) -> dict[Tensor, np.ndarray]:
        """The first call's values of those wanted tensors that the file has, and that are numeric."""
        nodes = self._flatten([*feeds, *wanted])
        fed = _feed(nodes, feeds)
        names = {t: fed.get(t, t) for t in wanted if t.node in nodes}
        graph_def = self._extract(nodes, [t.node for t in [*names.values(), *fed.values()]], fed.values())
        with tf.Graph().as_default() as graph:
            try:
                tf.import_graph_def(graph_def, name="")
                found = {tensor: graph.get_tensor_by_name(str(name)) for tensor, name in names.items()}
                found = {t: x for t, x in found.items() if x.dtype.is_numeric or x.dtype.is_bool}
                with tf.compat.v1.Session(config=_plain_cpu()) as session:
                    session.run(*self._assignments(graph))
                    copies = {str(fed[t]): np.copy(x) for t, x in feeds.items()}
                    results = session.run(list(found.values()), copies)
            except (tf.errors.OpError, ValueError) as error:
                cause = getattr(error, "message", str(error)).strip().partition("\n\n")[0]
                raise Error(f"TensorFlow cannot run the model: {cause}") from None
        return dict(zip(found, map(np.asarray, results)))

    def _flatten(self, tensors: Collection[Tensor]) -> Nodes:
        """Expands only the calls that hold one of these tensors, or an op that must be cut out."""
        scopes = {t.node[:i] for t in tensors for i, letter in enumerate(t.node) if letter == "/"}
        nodes = {node.name: _copy(node) for node in self._graph_def.node}
        roots = [t.node[:i] for t in tensors for i, letter in enumerate(t.node + "/") if letter == "/"]
        pending = [nodes[name] for name in _needed(nodes, roots)]
        for node in pending:
            callee = node.attr["f"].func.name if node.op in CALL_OPS else node.op
            if callee in self._functions and (node.name in scopes or self._refusal(node)):
                body = self._expand(node, callee, nodes)
                nodes.update({inner.name: inner for inner in body})
                pending += body
        return nodes

    def _expand(self, call: NodeDef, callee: str, taken: Collection[str]) -> list[NodeDef]:
        """The nodes that stand for a call, under the names that our own inlining gives them."""
        function, definition = self._graph.functions[callee], self._functions[callee]
        prefix = f"{call.name}/"
        while any(prefix + name in taken for name in function.nodes):
            prefix = prefix[:-1] + "_/"
        arguments = dict(zip(function.params, call.input))
        gate = [edge for edge in call.input if edge.startswith("^")]

        def edges(tensors: Iterable[Tensor], after: Iterable[str]) -> list[str]:
            data = [arguments.get(tensor) or f"{prefix}{tensor}" for tensor in tensors]
            return [*data, *(f"^{prefix}{name}" for name in after), *gate]

        body = list(map(_copy, definition.node_def))
        for inner in body:
            node = function.nodes[inner.name]
            inner.name, inner.input[:] = prefix + node.name, edges(node.inputs, node.after)
        done = tf.compat.v1.NodeDef(name=call.name, op="IdentityN" if function.results else "NoOp")
        done.input[:] = edges(function.results, awaited(call.op, function))
        for result in definition.signature.output_arg:
            done.attr["T"].list.type.append(result.type)
        return [*body, done]

    def _extract(self, nodes: Nodes, roots: Sequence[str], fed: Collection[Tensor]) -> Any:
        """A GraphDef of what the roots need. Nothing waits for a node that must not or cannot run."""
        needed, users = _needed(nodes, roots), collections.defaultdict(list)
        for name in needed:
            for edge in nodes[name].input:
                users[Tensor.parse(edge).node].append(name)  # A control edge keeps its "^", and is no use.
        refusals = {name: self._refusal(nodes[name]) for name in needed if Tensor(name) not in fed}
        blocked = set(postorder([name for name, op in refusals.items() if op], users.__getitem__))
        for node in map(nodes.__getitem__, needed):
            node.input[:] = [edge for edge in node.input if edge[:1] != "^" or edge[1:] not in blocked]
        kept = [nodes[name] for name in _needed(nodes, roots)]
        for node in kept:
            if op := refusals.get(node.name):
                raise UnsupportedOpError(
                    f"TensorFlow would need {op} for node {node.name!r}, and gets only ops that translate"
                )
            if name := self._variable_name(node):  # The names in a file may collide.
                node.attr["shared_name"].s = f"variable {name}".encode("utf-8", "surrogateescape")
        graph_def = tf.compat.v1.GraphDef(node=kept, versions=self._graph_def.versions)
        graph_def.library.function.extend(self._functions[name] for name in self._closure(kept))
        for node in [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]:
            node.device = ""
            for attr in set(_DROPPED_ATTRS).intersection(node.attr):
                del node.attr[attr]
        return graph_def

    def _refusal(self, node: NodeDef) -> str | None:
        """An op that the node would run, and must not."""
        ops = {node.op}.union(*map(self._ops_of, self._closure([node])))
        known = {op for op in ops if op in KERNELS or op.removeprefix("Ref") in _TF1_CONTROL_FLOW}
        return min(ops - (known - PLACEHOLDER_OPS) - self._functions.keys(), default=None)

    def _closure(self, nodes: Iterable[NodeDef]) -> list[str]:
        """The functions that these nodes may run."""

        def named_by(nodes: Iterable[NodeDef]) -> Iterator[str]:
            for node in nodes:
                functions = [f for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
                yield from filter(self._functions.__contains__, [node.op, *(f.name for f in functions)])

        return postorder(named_by(nodes), lambda name: named_by(self._functions[name].node_def))

    def _assignments(self, graph: Any) -> tuple[list[Any], dict[Any, np.ndarray]]:
        assigns, values = [], {}
        for op in graph.get_operations():
            if (value := self._variables.get(self._variable_name(op))) is not None:
                source = tf.compat.v1.placeholder(value.dtype)
                values[source] = np.copy(value)
                assigns.append(
                    tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=source)
                    if op.type == "VarHandleOp"
                    else tf.raw_ops.Assign(ref=op.outputs[0], value=source, validate_shape=False).op
                )
        return assigns, values

    def _variable_name(self, node: Any) -> str:
        ours = self._graph.nodes.get(node.name)
        return variable_name(ours) if ours and ours.op in VARIABLE_OPS else ""


def _feed(nodes: Nodes, feeds: Mapping[Tensor, np.ndarray]) -> dict[Tensor, Tensor]:
    """Makes the users of each fed tensor read a new placeholder."""
    names = Names(nodes)
    fed = {tensor: Tensor(names.claim("feed")) for tensor in feeds}
    for node in nodes.values():
        node.input[:] = [str(fed.get(Tensor.parse(edge), edge)) for edge in node.input]
    for tensor, (name, _) in fed.items():
        nodes[name] = tf.compat.v1.NodeDef(name=name, op="Placeholder")
        nodes[name].attr["dtype"].type = tf.as_dtype(feeds[tensor].dtype).as_datatype_enum
    return fed


def _needed(nodes: Nodes, roots: Iterable[str]) -> list[str]:
    def sources(name: str) -> Iterator[str]:
        names = (Tensor.parse(edge.removeprefix("^")).node for edge in nodes[name].input)
        return filter(nodes.__contains__, names)

    return postorder(filter(nodes.__contains__, roots), sources)


def _copy(node: NodeDef) -> NodeDef:
    copy = tf.compat.v1.NodeDef()
    copy.CopyFrom(node)
    return copy


def _plain_cpu() -> Any:
    """Each node runs as the file has it, with no rewrite of TensorFlow's in between."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config
