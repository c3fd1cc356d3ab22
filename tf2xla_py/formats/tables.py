"""Gives a meta graph's tables their names, and binds them to a checkpoint."""

import dataclasses

from tf2xla_py import dtypes
from tf2xla_py.formats import saver
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.saver import Entry
from tf2xla_py.graph import (
    CALL_OPS,
    STATIC_TABLE_OPS,
    TABLE_OPS,
    GraphData,
    Node,
    Tensor,
    named_table_op,
    table_name,
)
from tf2xla_py.graph.names import Names

_RESTORES = "_restores_table"


def bind(graph: GraphData, meta_graph: Message) -> None:
    """Nodes with one shared name share a table. But where a SavedModel initializes each of them,
    `tf.saved_model.load` keeps them apart, and so do we.
    """
    is_tf2 = meta_graph.HasField("object_graph_def")
    if is_tf2 and any(op.name.startswith("Anonymous") for op in meta_graph.meta_info_def.stripped_op_list.op):
        _name_anonymous(graph)
    initialized = {
        tensor.node
        for node in (graph.nodes.values() if meta_graph.signature_def else ())
        if node.op.startswith(("InitializeTable", "LookupTableImport")) or (is_tf2 and node.op in CALL_OPS)
        for tensor in node.inputs
    }
    nodes = [node for node in graph.nodes.values() if node.op in TABLE_OPS]
    shared = {
        node for node in nodes if node.attrs.get("shared_name") or node.attrs.get("use_node_name_sharing")
    }
    names, filled = Names(map(table_name, shared)), set()
    for node in nodes:
        name, is_filled = table_name(node), node.op in STATIC_TABLE_OPS and node.name in initialized
        if node not in shared or (is_filled and name in filled):
            attrs = {**node.attrs, "container": "", "shared_name": names.claim(name)}
            graph.nodes[node.name] = dataclasses.replace(node, attrs=attrs)
        elif is_filled:
            filled.add(name)


def _name_anonymous(graph: GraphData) -> None:
    """TF2 makes each of its resources once, at load, by a node of the graph itself or a call."""
    for name, node in list(graph.nodes.items()):
        if node.op in CALL_OPS and node.attrs.get("Tout") == (dtypes.RESOURCE,):
            found = saver.table_behind(graph, Tensor(name))
            if found and not found[0].attrs.get("shared_name"):
                put(graph, name, *found)
        elif node.op.startswith("Anonymous") and (op := named_table_op(node.op)):
            graph.nodes[name] = dataclasses.replace(node, op=op)


def put(graph: GraphData, name: str, table: Node, marks: list[Node]) -> None:
    """Copies a table's node into the graph, with the constants that mark a dense table's free buckets."""
    inputs = []
    for mark in marks:
        inputs.append(Tensor(copy := Names(graph.nodes).claim(f"{name}/mark")))
        graph.nodes[copy] = Node(copy, mark.op, attrs=mark.attrs)
    graph.nodes[name] = Node(name, table.op, tuple(inputs), table.attrs)


def restore(graph: GraphData, restore_op: str) -> dict[str, Entry | Node]:
    """Adds an initializer for each table in the checkpoint, which imports it from two new variables.

    Returns the entries of these. Like any variable, they are read only if they are needed.
    """
    names, entries, imports = Names(graph.nodes), {}, []
    for node, handle, sources in list(saver.imports(graph, restore_op)):
        inputs = [handle]
        for part, type_attr, source in zip(("keys", "values"), ("Tin", "Tout"), sources):
            name = names.claim(f"{handle.node}/{part}")
            attrs = {"dtype": node.attrs.get(type_attr), "shape": None}
            graph.nodes[name], entries[name] = Node(name, "VariableV2", attrs=attrs), source
            inputs.append(Tensor(name))
        imports.append(name := names.claim(f"{handle.node}/restore"))
        graph.nodes[name] = Node(name, node.op, tuple(inputs), {**node.attrs, _RESTORES: True})
    graph.initializers = (*imports, *graph.initializers)
    return entries


def restore_ops(graph: GraphData) -> list[str]:
    """The initializers that `restore` has added."""

    return [
        name for name in graph.initializers if name in graph.nodes and _RESTORES in graph.nodes[name].attrs
    ]


def restored(graph: GraphData) -> dict[Tensor, tuple[str, str]]:
    """By a table's handle, the nodes of the two variables that it is imported from."""
    imports = (graph.nodes[name].inputs for name in restore_ops(graph))
    return {handle: (keys.node, values.node) for handle, keys, values in imports}
