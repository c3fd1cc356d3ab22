"""Gives a meta graph's variables their names, and binds them to a checkpoint."""

import dataclasses
import functools
from collections.abc import Container, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import ModelFileError, UnsupportedOpError
from tf2xla_py.formats import saver, tables
from tf2xla_py.formats.checkpoint import Checkpoint, misfit
from tf2xla_py.formats.initializers import variable_defs
from tf2xla_py.formats.lazy import Lazy
from tf2xla_py.formats.objects import Objects
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.saver import Entry
from tf2xla_py.graph import VARIABLE_OPS, GraphData, Node, Tensor, TensorSpec, variable_name
from tf2xla_py.graph.names import Names


def bind(
    graph: GraphData, meta_graph: Message, objects: Objects, checkpoint: Checkpoint | None
) -> dict[str, Entry]:
    """Sets `graph.variables`, `graph.trainable` and the `shared_name` of every variable node.

    Returns where the checkpoint has each variable.
    """
    entries = {} if checkpoint is None else _entries(graph, meta_graph, checkpoint)
    handles = {keys: handle for handle, (keys, _) in tables.restored(graph).items()}
    objects.settle({handles.get(k, Tensor(k)): x.key for k, x in entries.items() if isinstance(x, Entry)})
    nodes = {name: node for name, node in graph.nodes.items() if node.op in VARIABLE_OPS}
    copies = _copies(graph.nodes, objects.names())
    copies |= {replica: copies.get(first, first) for replica, first in objects.replicas().items()}
    for copy, original in copies.items():
        if copy in entries:
            entries.setdefault(original, entries.pop(copy))
    names = _names({name: nodes[name] for name in nodes if name not in copies}, objects.names(), entries)
    names |= {copy: names[original] for copy, original in copies.items()}
    for name, node in nodes.items():
        graph.nodes[name] = dataclasses.replace(node, attrs={**node.attrs, "shared_name": names[name]})

    trainable = objects.trainable() | variable_defs(meta_graph, "trainable_variables").keys()
    graph.trainable = frozenset(names[node] for node in trainable if node in names)
    if checkpoint is not None:
        graph.variables = Lazy(
            {
                names[name]: functools.partial(_read, checkpoint, node, entries[name])
                for name, node in nodes.items()
                if name in entries
            }
        )
    return {names[name]: x for name, x in entries.items() if name in names and isinstance(x, Entry)}


def _entries(graph: GraphData, meta_graph: Message, checkpoint: Checkpoint) -> dict[str, Entry | Node]:
    """Where the checkpoint has each variable node that it should supply."""
    restore_op = meta_graph.saver_def.restore_op_name or _best_fit(graph, checkpoint)
    if restore_op and (restored := saver.restored(graph, restore_op) | tables.restore(graph, restore_op)):
        return restored
    # With no saver, TensorFlow makes one that saves each global variable under its node's name.
    if declared := variable_defs(meta_graph, "variables"):
        return {name: _default_entry(name, variable_def) for name, variable_def in declared.items()}
    local = saver.updated(graph, graph.initializers) | variable_defs(meta_graph, "local_variables").keys()
    nodes = [name for name, node in graph.nodes.items() if node.op in VARIABLE_OPS]
    return {name: Entry(name) for name in nodes if name not in local}


def _best_fit(graph: GraphData, checkpoint: Checkpoint) -> str | None:
    """The restore op of the saver that wrote the checkpoint. Another one may be there for a warm start."""
    savers = {name: saver.restored(graph, name) for name in saver.restore_ops(graph)}
    if len(savers) < 2 or not checkpoint.files:
        return next(iter(savers), None)
    stored = set(checkpoint)

    def fit(name: str) -> tuple[int, int]:
        keys = {entry.key for entry in savers[name].values() if isinstance(entry, Entry)}
        return len(keys & stored), -len(keys - stored)

    best = max(savers, key=fit)
    for name in savers:
        if fit(name) == fit(best) and fit(best)[0] and savers[name] != savers[best]:
            raise ModelFileError(
                f"the savers {best!r} and {name!r} both fit {checkpoint.prefix}, but restore it "
                "differently. Load the .meta file that was written with the checkpoint"
            )
    return best


def _copies(nodes: Mapping[str, Node], originals: Container[str]) -> dict[str, str]:
    """Keras 3 can leave a second node for a weight, initialized from the first, and restore only that."""
    copies = {}
    for assign in nodes.values():
        if assign.op == "AssignVariableOp" and len(assign.inputs) == 2:
            copy, read = (nodes.get(tensor.node) for tensor in assign.inputs)
            if copy and copy.op == "VarHandleOp" and read and read.op == "ReadVariableOp" and read.inputs:
                copies[copy.name] = read.inputs[0].node
    return {copy: source for copy, source in copies.items() if source in originals and source not in copies}


def _default_entry(name: str, variable_def: Message) -> Entry:
    part = variable_def.save_slice_info_def
    if not part.full_name:
        return Entry(name)
    box = ":".join(f"{start},{length}" for start, length in zip(part.var_offset, part.var_shape))
    return Entry(part.full_name, " ".join([*map(str, part.full_shape), box]))


def _names(
    nodes: Mapping[str, Node], preferred: Mapping[str, str], entries: Mapping[str, Entry | Node]
) -> dict[str, str]:
    """A name for each node. Nodes share one if TensorFlow would give them the same buffer and value."""
    names: dict[str, str] = {}
    unique = Names()
    buffers: dict[tuple[str, str], tuple[str, Entry | Node | None]] = {}
    rank = {name: index for index, name in enumerate(preferred)}
    for name in sorted(nodes, key=lambda name: (rank.get(name, len(rank)), name not in entries)):
        node, entry = nodes[name], entries.get(name)
        shared_name = variable_name(node) if isinstance(node.attrs.get("shared_name"), str) else name
        buffer = str(node.attrs.get("container", "")), shared_name
        if buffer in buffers and entry in (None, buffers[buffer][1]) and name not in preferred:
            names[name] = buffers[buffer][0]
        else:
            names[name] = unique.claim(preferred.get(name, shared_name))
            buffers.setdefault(buffer, (names[name], entry))
    return names


def _read(checkpoint: Checkpoint, node: Node, entry: Entry | Node) -> np.ndarray:
    if isinstance(entry, Node):
        raise UnsupportedOpError(
            f"Variable {node.name!r} is restored through {entry.op}, so the checkpoint does not hold its "
            "value. Freeze the graph in TensorFlow, and load that"
        )
    is_tensor_name = entry.key not in checkpoint and f"{entry.key}:0" in checkpoint
    value = checkpoint.read(f"{entry.key}:0" if is_tensor_name else entry.key, entry.spec)
    found = TensorSpec(value.shape, dtypes.STRING if value.dtype.hasobject else value.dtype)
    if wrong := mismatch(node, found):
        raise misfit(checkpoint.prefix, f"{entry.key!r} is {found}, but variable {node.name!r} has {wrong}")
    return value


def mismatch(node: Node, found: TensorSpec) -> str | None:
    dtype, shape, sizes = node.attrs.get("dtype"), node.attrs.get("shape"), found.shape or ()
    if isinstance(dtype, np.dtype) and dtype != found.dtype:
        return f"the type {dtypes.name(dtype)}"
    if not isinstance(shape, tuple) or (node.op == "Variable" and not shape):  # To that op, () is unknown.
        return None
    if len(shape) != len(sizes) or any(isinstance(a, int) and a != b for a, b in zip(shape, sizes)):
        return f"the shape {list(shape)}"
    return None
