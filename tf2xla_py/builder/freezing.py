"""A graph that needs no other file: its variables become constants, and its tables are filled from such."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import (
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

_SAVERS = ("Save", "Restore", "MergeV2Checkpoints")
_SOURCES = ("Placeholder", "IteratorGetNext", "QueueDequeue")
_READS = ("Identity", "ReadVariableOp", "IsVariableInitialized", "VarIsInitializedOp")


def freeze(graph: GraphData, key: str | None, outputs: Ends, added: Collection[str]) -> GraphData:
    """What `outputs` need. Else the signature and the `added` nodes, or with none, all but the training."""
    library, signature = Library(graph), choose_signature(graph, key, needed=outputs is None)
    if outputs is not None:
        ends = named(outputs, signature.outputs, Lookup(library, signature))
        keys = {k: x for k, x in ends.items() if isinstance(outputs, Mapping) or k in signature.outputs}
        roots = [tensor.node.removeprefix("^") for tensor in ends.values()]
        signature = Signature(signature.inputs, keys)
    elif graph.signatures:
        roots = [*(tensor.node for tensor in signature.outputs.values()), *signature.effects, *added]
    else:
        roots = [*graph.nodes] if graph.kind == "Graph" else [*_without_training(graph), *added]
    nodes, inputs = _with_inputs(graph.nodes, signature.inputs)
    main = reachable(Function("", {}, nodes, (), (*roots, *inputs * (outputs is None))))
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
    nodes |= {node.name: node for node in _table_initializers(nodes, state)}
    for name, tensor in signature.outputs.items():
        nodes.setdefault(name, Node(name, "Identity", (tensor,), after=signature.effects))
    return GraphData(nodes, reads.functions, graph.gradients)


def _with_inputs(
    graph: Mapping[str, Node], inputs: Mapping[str, Tensor]
) -> tuple[dict[str, Node], list[str]]:
    """A GraphDef has no signature, so each input becomes a placeholder under its key, if that is free."""
    nodes, names, moved = dict(graph), Names(graph), {}
    for key, tensor in inputs.items():
        node = graph[tensor.node]
        is_single, dtype = len(node.output_types()) == 1, node.output_types()[tensor.port]
        moved[tensor] = Tensor(name := node.name if is_single and key in graph else names.claim(key))
        if node.op.startswith("Placeholder"):
            nodes[name] = dataclasses.replace(node, name=name)
        else:
            nodes[name] = Node(name, "Placeholder", attrs={"dtype": dtype, "shape": None})
        if is_single and name != node.name:  # The old name can be fed too.
            nodes[node.name] = Node(node.name, "Identity", (Tensor(name),), {"T": dtype})
    ports = {old: new for old, new in moved.items() if len(graph[old.node].output_types()) > 1}
    for node in list(nodes.values()) if ports else ():
        nodes[node.name] = dataclasses.replace(node, inputs=tuple(ports.get(x, x) for x in node.inputs))
    return nodes, [tensor.node for tensor in moved.values()]


def _without_training(graph: GraphData) -> list[str]:
    """Leaves out savers, initializers, the updates of variables, and all that waits for these."""
    nodes, reads, readers = graph.nodes, Reads(graph), collections.defaultdict(list)
    reads.of_values(nodes)
    for node in nodes.values():
        for name in node.predecessors():
            readers[name].append(node.name)

    def following(ops: tuple[str, ...], others: Iterable[str] = ()) -> set[str]:
        first = [*(name for name, node in nodes.items() if node.op.startswith(ops)), *others]
        return set(postorder(first, readers.__getitem__))

    def only_reads(node: Node) -> bool:
        source = nodes.get(node.inputs[0].node, node) if node.inputs and node.op in _READS else node
        return source.op in VARIABLE_OPS

    fed, training = following(_SOURCES), following(_SAVERS, reads.updates)
    final = {
        x for x, node in nodes.items() if not readers[x] and node.output_types() and not only_reads(node)
    }
    results = {name for name in fed & final if name not in reads.updates}
    if results and results <= training:
        return sorted(results)  # Each needs an update, which is then refused.
    return [name for name in nodes if (name in fed or name in final) and name not in training]


def _constant(node: Node, state: State) -> Node:
    key = Key(Kind.VARIABLE, variable_name(node))
    require(key in state, f"The {key} has no value to freeze. Read the graph with its `checkpoint`")
    return _const(node.name, np.asarray(state[key]), node.after, node.attrs.get("dtype"))


def _const(name: str, value: np.ndarray, after: tuple[str, ...] = (), dtype: np.dtype | None = None) -> Node:
    attrs = {"value": value, "dtype": dtypes.as_dtype(value.dtype) if dtype is None else dtype}
    return Node(name, "Const", attrs=attrs, after=after)


def _table_initializers(nodes: Mapping[str, Node], state: State) -> list[Node]:
    """They run with "init_all_tables", as is the custom for a frozen graph."""
    names, constants, fills = Names(nodes), [], []
    for name, node in {table_name(x): x for x in nodes.values() if x.op in TABLE_OPS}.items():
        if (table := state.get(Key(Kind.TABLE, name))) is None:
            continue
        for part, array in zip(("keys", "values"), table.as_arrays()):
            constants.append(_const(names.claim(f"{node.name}/{part}"), array))
        op = "InitializeTable" if table.is_static else "LookupTableInsert"
        inputs = tuple(Tensor(x.name) for x in (node, *constants[-2:]))
        fills.append(Node(names.claim(f"{node.name}/init"), op + "V2" * node.op.endswith("V2"), inputs))
    group = Node(names.claim("init_all_tables"), "NoOp", after=tuple(x.name for x in fills))
    return [*constants, *fills, group] if fills else []
