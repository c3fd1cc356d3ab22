"""The part of a graph's init op that a model needs."""

import dataclasses
from collections.abc import Iterable

from tf2xla_py import dtypes
from tf2xla_py.graph import (
    IDENTITY_OPS,
    PLACEHOLDER_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Function,
    Node,
    table_name,
    variable_name,
)
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.prune import prune
from tf2xla_py.registry import schema_of

INIT_OP = "init op"
"""The name of its function."""

Resources = set[tuple[str, str]]
"""Variables and tables, by kind and name."""


def needed_initializers(
    main: Function, main_library: Library, library: Library, known: Iterable[tuple[str, str]] = ()
) -> Function:
    """The updates of what `main` uses but for the `known`, and of what these use in turn.

    They are a function in `library`. One that needs a placeholder is for the model's author to run. So is
    one that `main` runs itself, in a bare GraphDef, where no init op is declared.
    """
    graph = library.graph
    needed = _opened(main_library.closure(main)).difference(known)
    roots = graph.initializers if needed else ()
    in_order = {name: graph.nodes[name] for name in roots} | graph.nodes
    whole = library.finish(library.flatten(Function(INIT_OP, {}, in_order, (), roots)))
    nodes = whole.nodes

    def sources(name: str) -> Iterable[str]:
        return (tensor.node for tensor in nodes[name].inputs)

    handles: dict[str, Resources] = {}  # What a node's outputs may be the handles of.
    uses: dict[str, Resources] = {}
    writes: dict[str, Resources] = {}
    unfed: set[str] = set()
    for name, node in nodes.items():
        inner = [f for callee in library.callees(node) for f in library.closure(callee)]
        uses[name] = _opened(inner).union(_opened_by(node), *map(handles.__getitem__, sources(name)))
        handles[name] = uses[name] if _may_give_handles(node) else set()
        if node.op in PLACEHOLDER_OPS or not unfed.isdisjoint(sources(name)):
            unfed.add(name)
        elif library.has_effect(node) and not (graph.kind == "GraphDef" and name in main.nodes):
            writes[name] = uses[name] if inner else set().union(*map(handles.__getitem__, _by_handle(node)))

    chosen: set[str] = set()
    while more := [name for name in writes if name not in chosen and not needed.isdisjoint(writes[name])]:
        chosen.update(more)
        needed.update(*map(uses.__getitem__, postorder(more, sources)))
    effects = tuple(name for name in nodes if name in chosen)
    return prune(dataclasses.replace(whole, effects=effects), lambda node: node.name in chosen)


def _opened(functions: Iterable[Function]) -> Resources:
    return {x for function in functions for node in function.nodes.values() for x in _opened_by(node)}


def _opened_by(node: Node) -> Resources:
    if node.op in TABLE_OPS:
        return {("table", table_name(node))}
    return {("variable", variable_name(node))} if node.op in VARIABLE_OPS else set()


def _may_give_handles(node: Node) -> bool:
    schema = schema_of(node.op)
    if (
        schema is None
        or node.op in IDENTITY_OPS
        or node.functions()
        or any(arg.is_ref for arg in schema.outputs)
    ):
        return True
    return not {dtypes.RESOURCE, dtypes.UNKNOWN}.isdisjoint(node.output_types())


def _by_handle(node: Node) -> list[str]:
    """The nodes whose results it may take as handles, and not for their values."""
    if (schema := schema_of(node.op)) is None or any(arg.is_list for arg in schema.inputs):
        return [tensor.node for tensor in node.inputs]
    return [x.node for x, arg in zip(node.inputs, schema.inputs) if arg.is_ref or arg.dtype == "resource"]
