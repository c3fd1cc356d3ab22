"""Gives a meta graph's tables their names, and binds them to a checkpoint."""

import dataclasses

from tf2xla_py.formats import saver
from tf2xla_py.formats.saver import Entry
from tf2xla_py.graph import TABLE_OPS, GraphData, Node, Tensor, table_name
from tf2xla_py.graph.names import Names


def bind(graph: GraphData, is_tf2: bool) -> None:
    """Keeps a table that has no shared name apart from one whose shared name is that of its node."""
    if is_tf2:  # There even an anonymous table is made once, when the model is loaded.
        for name, node in graph.nodes.items():
            if node.op.startswith("Anonymous") and (op := f"{node.op[9:]}V2") in TABLE_OPS:
                graph.nodes[name] = dataclasses.replace(node, op=op)
    nodes = [node for node in graph.nodes.values() if node.op in TABLE_OPS]
    names = Names(table_name(node) for node in nodes if node.attrs.get("shared_name"))
    for node in nodes:
        if not (node.attrs.get("shared_name") or node.attrs.get("use_node_name_sharing")):
            attrs = {**node.attrs, "container": "", "shared_name": names.claim(node.name)}
            graph.nodes[node.name] = dataclasses.replace(node, attrs=attrs)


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
        graph.nodes[name] = Node(name, node.op, tuple(inputs), node.attrs)
    graph.initializers = (*imports, *graph.initializers)
    return entries
