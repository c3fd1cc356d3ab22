"""A graph that needs no other file: its variables become constants, and its tables are filled from such."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import (
    PLACEHOLDER_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Function,
    GraphData,
    Node,
    Signature,
    Tensor,
    table_name,
    variable_name,
)
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.ends import Ends, choose_signature, named
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.lookup import Lookup
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.prune import reachable
from tf2xla_py.passes.reads import Reads
from tf2xla_py.runtime.init import initial_state
from tf2xla_py.runtime.seeds import key_from_seed
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import Key, Kind, State

_SAVER_OPS = ("Save", "Restore", "MergeV2Checkpoints")


def freeze(graph: GraphData, key: str | None, outputs: Ends, added: Collection[str]) -> GraphData:
    """What `outputs` need. Else the signature and the `added` nodes, or with none, all but the training."""
    library, signature = Library(graph), choose_signature(graph, key, needed=outputs is None)
    if outputs is not None:
        ends = named(outputs, signature.outputs, Lookup(library, signature))
        keys = {k: x for k, x in ends.items() if isinstance(outputs, Mapping) or k in signature.outputs}
        roots = [tensor.node.removeprefix("^") for tensor in ends.values()]
        signature = Signature(signature.inputs, keys)
    else:
        roots = [*signature.nodes(), *added] if graph.signatures else [*_without_training(graph), *added]
    main = reachable(Function("", {}, graph.nodes, (), tuple(roots)))
    require(main.nodes, "The graph has no node to save")

    reads = Reads(graph)
    nodes = reads.of_values(main.nodes)
    for node, variable in reads.updates.items():
        raise InvalidArgumentError(
            f"Node {node!r} changes the variable {variable!r}, which a frozen graph cannot. "
            "Name `outputs` that do not need it, or write a SavedModel with tx.translate(g).save(folder)"
        )
    state = initial_state(main, Source(library), key_from_seed(None))
    nodes |= {name: _constant(node, state) for name, node in nodes.items() if node.op in VARIABLE_OPS}
    names = Names(nodes)
    nodes |= {
        node.name: node for node in [*_table_initializers(nodes, state, names), *_keys(nodes, signature)]
    }
    return GraphData(nodes, reads.functions, graph.gradients)


def _without_training(graph: GraphData) -> Iterable[str]:
    """Leaves out savers, initializers, what updates a variable, and the constants that only these read."""
    nodes, reads = graph.nodes, Reads(graph)
    if graph.kind == "Graph":
        return nodes
    reads.of_values(nodes)
    readers: dict[str, list[str]] = {name: [] for name in nodes}
    for node in nodes.values():
        for name in node.predecessors():
            readers.setdefault(name, []).append(node.name)
    savers = [name for name, node in nodes.items() if node.op.startswith(_SAVER_OPS)]
    saving = set(postorder(savers, readers.__getitem__))
    training = set(postorder(reads.updates, readers.__getitem__))
    fed = postorder([name for name, node in nodes.items() if node.op in PLACEHOLDER_OPS], readers.__getitem__)
    final = [name for name in nodes if not readers[name] and nodes[name].output_types()]
    # A result that needs an update stays, and so is refused.
    results = [
        x
        for x in final
        if x not in reads.updates
        and nodes[x].op not in (*VARIABLE_OPS, "IsVariableInitialized", "VarIsInitializedOp")
    ]
    return [x for x in [*results, *(x for x in fed if x not in training)] if x not in saving]


def _constant(node: Node, state: State) -> Node:
    key = Key(Kind.VARIABLE, variable_name(node))
    require(key in state, f"The {key} has no value to freeze. Read the graph with its `checkpoint`")
    return _const(node.name, np.asarray(state[key]), node.after, node.attrs.get("dtype"))


def _const(name: str, value: np.ndarray, after: tuple[str, ...] = (), dtype: np.dtype | None = None) -> Node:
    attrs = {"value": value, "dtype": dtypes.as_dtype(value.dtype) if dtype is None else dtype}
    return Node(name, "Const", attrs=attrs, after=after)


def _table_initializers(nodes: Mapping[str, Node], state: State, names: Names) -> list[Node]:
    """They run with "init_all_tables", as is the custom for a frozen graph."""
    made, fills = [], []
    for name, node in {table_name(x): x for x in nodes.values() if x.op in TABLE_OPS}.items():
        if (table := state.get(Key(Kind.TABLE, name))) is not None:
            parts = [
                _const(names.claim(f"{node.name}/{k}"), x)
                for k, x in zip(("keys", "values"), table.as_arrays())
            ]
            op = ("InitializeTable" if table.is_static else "LookupTableInsert") + "V2" * node.op.endswith(
                "V2"
            )
            inputs = tuple(Tensor(x.name) for x in (node, *parts))
            fills.append(names.claim(f"{node.name}/init"))
            made += [*parts, Node(fills[-1], op, inputs)]
    return [*made, Node(names.claim("init_all_tables"), "NoOp", after=tuple(fills))] if fills else []


def _keys(nodes: Mapping[str, Node], signature: Signature) -> list[Node]:
    """A GraphDef has no signature, so each key becomes a node's name if that is free. The old names stay."""
    made: dict[str, Node] = {}
    for key, tensor in signature.inputs.items():
        if key not in nodes and (node := nodes.get(tensor.node)) and node.op.startswith("Placeholder"):
            made[key] = dataclasses.replace(node, name=key)
            made[node.name] = Node(node.name, "Identity", (Tensor(key),), {"T": node.attrs["dtype"]})
    for key, tensor in signature.outputs.items():
        if key not in nodes and key not in made:
            made[key] = Node(key, "Identity", (tensor,), after=signature.effects)
    return list(made.values())
