"""Runs a model's own graph in TensorFlow. This is the one module that imports it.

The file is data here too. TensorFlow gets only the nodes that the wanted tensors need, all of them ops that
have a kernel of ours. So it runs no restore op, and is handed what the checkpoint holds. Of the init op it
runs the part that we run. It opens no file: we read each vocabulary, and put it in TensorFlow's memory.
It gets copies of the variables and the feeds, because ops like InplaceAdd write into a fed array.
"""

import collections
import contextlib
import functools
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import Error, ModelFileError, UnsupportedOpError
from tf2xla_py.graph import (
    CALL_OPS,
    PLACEHOLDER_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    GraphData,
    Tensor,
    variable_name,
)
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
_READS_FILE = {"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"}
# Placement, shapes that may be stale, and the files or addresses that a printing op would write to.
_DROPPED_ATTRS = ("_class", "_output_shapes", "_kernel", "output_stream", "debug_urls")


class Reference:
    def __init__(self, graph_def: bytes, graph: GraphData, init: Sequence[str]) -> None:
        """`graph` is what we read from `graph_def`. The nodes of `init` run before each call."""
        self._graph_def = tf.compat.v1.GraphDef.FromString(graph_def)
        self._graph, self._init = graph, init
        for node in self._graph_def.node:
            _bind(node, graph)
        self._functions = {f.signature.name: f for f in self._graph_def.library.function}
        self._ops_of = functools.cache(lambda name: {node.op for node in self._functions[name].node_def})

    def run(self, feeds: Mapping[Tensor, Any], wanted: Collection[Tensor]) -> dict[Tensor, np.ndarray]:
        """The first call's values of those wanted tensors that the file has, and that are arrays."""
        nodes = self._flatten([*feeds, *wanted, *map(Tensor, self._init)])
        fed = _feed(nodes, feeds)
        names = {t: fed.get(t, t) for t in wanted if t.node in nodes}
        init = [name for name in self._init if name in nodes]
        roots = [*init, *(t.node for t in [*names.values(), *fed.values()])]
        graph_def = self._extract(nodes, roots, fed.values())
        files = _redirect_files(graph_def)
        with tf.Graph().as_default() as graph, contextlib.ExitStack() as stack:
            try:
                tf.import_graph_def(graph_def, name="")
                found = {tensor: graph.get_tensor_by_name(str(name)) for tensor, name in names.items()}
                found = {t: x for t, x in found.items() if _is_array(x.dtype)}
                with tf.compat.v1.Session(config=_plain_cpu()) as session:
                    session.run(*self._assignments(graph))
                    session.run(self._table_restores(graph))
                    copies: dict[str, Any] = {str(fed[t]): np.copy(x) for t, x in feeds.items()}
                    for placeholder, path in session.run(files, copies).items():
                        copies[placeholder] = stack.enter_context(self._in_memory(path))
                    session.run(init, copies)
                    results = session.run(list(found.values()), copies)
            except (tf.errors.OpError, ValueError) as error:
                cause = getattr(error, "message", str(error)).strip().partition("\n\n")[0]
                raise Error(f"TensorFlow cannot run the model: {cause}") from None
        return {t: np.asarray(x, object if type(x) is bytes else None) for t, x in zip(found, results)}

    @contextlib.contextmanager
    def _in_memory(self, path: bytes) -> Iterator[str]:
        if self._graph.read_asset is None:
            raise ModelFileError(f"The model needs the file {path!r}, but has no folder to read from")
        with tf.io.gfile.GFile(copy := f"ram://{uuid.uuid4()}", "wb") as file:
            file.write(self._graph.read_asset(os.fsdecode(path)))
        try:
            yield copy
        finally:
            tf.io.gfile.remove(copy)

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
                    f"TensorFlow would need {op} for node {node.name!r}, and is not given that op"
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
        inner = set().union(*map(self._ops_of, self._closure([node])))
        ops = {node.op, *inner}
        known = {op for op in ops if op in KERNELS or op.removeprefix("Ref") in _TF1_CONTROL_FLOW}
        known -= inner & _READS_FILE  # Inside a function, its path cannot be redirected.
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
            if (value := self._graph.variables.get(self._variable_name(op))) is not None:
                source = tf.compat.v1.placeholder(value.dtype)
                values[source] = np.copy(value)
                assigns.append(
                    tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=source)
                    if op.type == "VarHandleOp"
                    else tf.raw_ops.Assign(ref=op.outputs[0], value=source, validate_shape=False).op
                )
        return assigns, values

    def _table_restores(self, graph: Any) -> list[Any]:
        """The reader has added a node for each table in the checkpoint, which imports it from variables."""
        present, restores = {op.name for op in graph.get_operations()}, []
        for node in map(self._graph.nodes.get, set(self._init) - present):
            if node and node.op.startswith("LookupTableImport") and node.inputs[0].node in present:
                handle, *sources = node.inputs
                keys, values = (self._graph.variables[t.node] for t in sources)
                restore = getattr(tf.raw_ops, node.op)
                restores.append(
                    restore(table_handle=graph.as_graph_element(str(handle)), keys=keys, values=values)
                )
        return restores

    def _variable_name(self, node: Any) -> str:
        ours = self._graph.nodes.get(node.name)
        return variable_name(ours) if ours and ours.op in VARIABLE_OPS else ""


def _bind(node: NodeDef, graph: GraphData) -> None:
    """Does what loading does: an asset becomes its path, and an anonymous table lasts from call to call."""
    if (ours := graph.nodes.get(node.name)) is None:
        return
    value = ours.attrs.get("value") if ours.op == "Const" else None
    if ours.op in TABLE_OPS:
        node.op = ours.op
    elif isinstance(value, np.ndarray) and (value.dtype, value.shape) == (object, ()):
        node.op, node.input[:] = "Const", [edge for edge in node.input if edge.startswith("^")]
        node.attr.clear()
        node.attr["dtype"].type = dtypes.to_enum(dtypes.STRING)
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))


def _redirect_files(graph_def: Any) -> dict[str, str]:
    """Makes each node that reads a file take its path from a new placeholder. Gives these their old paths."""
    names, paths = Names(node.name for node in graph_def.node), {}
    for node in [node for node in graph_def.node if node.op in _READS_FILE and node.input[1:]]:
        placeholder = graph_def.node.add(name=names.claim("path"), op="Placeholder")
        placeholder.attr["dtype"].type = dtypes.to_enum(dtypes.STRING)
        paths[f"{placeholder.name}:0"], node.input[1] = str(Tensor.parse(node.input[1])), placeholder.name
    return paths


def _is_array(dtype: Any) -> bool:
    return dtype.is_numeric or dtype.is_bool or dtype == tf.string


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
