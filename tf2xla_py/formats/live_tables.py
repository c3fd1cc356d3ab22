"""Copies the tables that a concrete tf.function uses, from the TensorFlow that its caller has imported."""

import copy
import dataclasses
import sys
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.formats import saver, tables
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import TABLE_OPS, GraphData, Node, Tensor, named_table_op, table_name
from tf2xla_py.graph.names import Names


def creator(handle: Any) -> Any:
    """A concrete function that would make the resource again. Saving traces it on a copy too."""
    owner: Any = getattr(handle, "_parent_trackable", lambda: None)()
    if not hasattr(owner, "_create_resource"):
        return None
    function = sys.modules["tensorflow"].function(
        lambda: copy.copy(owner)._create_resource(), autograph=False
    )
    return function.get_concrete_function()


def bind_captured(graph: GraphData, name: str, handle: Any, creator: GraphData) -> None:
    """Makes node `name` open a copy of what is behind `handle`, if its `creator` makes a table."""
    if found := saver.table_behind(creator, *creator.signatures["serving_default"].outputs.values()):
        node, marks = found
        taken = Names(table_name(other) for other in graph.nodes.values() if other.op in TABLE_OPS)
        attrs = {**node.attrs, "shared_name": taken.claim(node.name)}
        tables.put(graph, name, dataclasses.replace(node, attrs=attrs), marks)
        _copy(graph, graph.nodes[name], handle)


def bind_shared(graph: GraphData, proto: Message) -> None:
    """A function that was loaded from TF1 opens its tables by name."""
    functions = [f for f in proto.library.function if any(x.op in TABLE_OPS for x in f.node_def)]
    bodies = [graph.nodes, *(graph.functions[f.signature.name].nodes for f in functions)]
    found = {
        table_name(node): (node, [nodes.get(tensor.node, node) for tensor in node.inputs])
        for nodes in bodies
        for node in nodes.values()
        if node.op in TABLE_OPS and node.attrs.get("shared_name")
    }
    for shared_name, (node, marks) in found.items():
        if any(mark.op != "Const" for mark in marks):
            raise UnsupportedOpError(
                f"Table {shared_name!r} cannot be copied. Load the model from its folder"
            )
        name, op = Names(graph.nodes).claim(f"{node.name}/shared"), str(named_table_op(node.op))
        tables.put(graph, name, dataclasses.replace(node, op=op), marks)
        tf = sys.modules["tensorflow"]
        keywords = {k: _for_tensorflow(x) for k, x in node.attrs.items() if not k.startswith("_")}
        if marks:
            key_dtype = keywords.pop("key_dtype")
            keywords["empty_key"], keywords["deleted_key"] = (
                tf.constant(x.attrs["value"], key_dtype) for x in marks
            )
        _copy(graph, graph.nodes[name], getattr(tf.raw_ops, op)(**keywords))


def _copy(graph: GraphData, node: Node, handle: Any) -> None:
    """Adds the initializer that gives the node's table what TensorFlow's holds now."""
    ops, types = sys.modules["tensorflow"].raw_ops, (node.attrs["key_dtype"], node.attrs["value_dtype"])
    if int(ops.LookupTableSizeV2(table_handle=handle)):
        key_type, value_type = map(_for_tensorflow, types)
        contents = ops.LookupTableExportV2(table_handle=handle, Tkeys=key_type, Tvalues=value_type)
        inputs = Tensor(node.name), *(_constant(graph, f"{node.name}/contents", x) for x in contents)
        name = Names(graph.nodes).claim(f"{node.name}/import")
        graph.nodes[name] = Node(name, "LookupTableImportV2", inputs)
        graph.initializers += (name,)


def _constant(graph: GraphData, wanted: str, tensor: Any) -> Tensor:
    name, dtype = Names(graph.nodes).claim(wanted), dtypes.as_dtype(tensor.dtype)
    value = np.asarray(tensor.numpy(), object if dtype == dtypes.STRING else dtype)
    graph.nodes[name] = Node(name, "Const", attrs={"dtype": dtype, "value": value})
    return Tensor(name)


def _for_tensorflow(attr: Any) -> Any:
    return dtypes.name(attr) if isinstance(attr, np.dtype) else attr
