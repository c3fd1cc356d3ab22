"""What TensorFlow runs when it loads a model, once the checkpoint is restored."""

import re

from tf2xla_py.formats import protos
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import STATIC_TABLE_OPS, GraphData, Node, Tensor

INIT_SIGNATURE = "__saved_model_init_op"
MAIN_OP = "saved_model_main_op"
_INIT_ALL_TABLES = re.compile(r"(.*/)?init_all_tables(_\d+)?")


def find(graph: GraphData, meta_graph: Message) -> tuple[str, ...]:
    """The init op, else what initializes local variables and tables."""
    if INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    else:
        names = _listed(meta_graph, MAIN_OP) or _listed(meta_graph, "legacy_init_op")
    if not names:
        names = [x.initializer_name for x in variable_defs(meta_graph, "local_variables").values()]
        names += _listed(meta_graph, "table_initializer") or [
            name for name, node in graph.nodes.items() if _initializes_tables(node, graph)
        ]
    nodes = (Tensor.parse(name).node for name in names)
    return tuple(name for name in nodes if name in graph.nodes)  # A graph may have been stripped of some.


def _initializes_tables(node: Node, graph: GraphData) -> bool:
    """A frozen graph has no collections to say so."""
    if node.op.startswith("LookupTableImport") and node.inputs:
        return getattr(graph.nodes.get(node.inputs[0].node), "op", None) in STATIC_TABLE_OPS
    is_group = node.op == "NoOp" and _INIT_ALL_TABLES.fullmatch(node.name)
    return bool(is_group) or node.op.startswith("InitializeTable")


def variable_defs(meta_graph: Message, key: str) -> dict[str, Message]:
    """A collection's VariableDefs, by node."""
    if key not in meta_graph.collection_def:
        return {}
    found = [protos.parse("VariableDef", data) for data in meta_graph.collection_def[key].bytes_list.value]
    found += [
        protos.new("VariableDef", variable_name=name, initializer_name=f"{Tensor.parse(name).node}/Assign")
        for name in _listed(meta_graph, key)
    ]
    return {Tensor.parse(variable_def.variable_name).node: variable_def for variable_def in found}


def _listed(meta_graph: Message, key: str) -> list[str]:
    return list(meta_graph.collection_def[key].node_list.value) if key in meta_graph.collection_def else []
