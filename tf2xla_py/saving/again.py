"""Saves a loaded SavedModel as its own files with a new checkpoint, so that all else in it stays."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.formats import (
    checkpoint_writer,
    graph_file,
    meta_graph,
    protos,
    saver,
    slices,
    tables,
    tensors,
)
from tf2xla_py.formats.checkpoint import Checkpoint
from tf2xla_py.formats.checkpoint_writer import Encoded
from tf2xla_py.formats.files import created
from tf2xla_py.formats.graph_writer import to_graph_def
from tf2xla_py.formats.initializers import INIT_SIGNATURE, MAIN_OP
from tf2xla_py.formats.locate import variables_of
from tf2xla_py.formats.origin import Origin
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import GraphData, Node, Tensor, table_name, variable_name
from tf2xla_py.runtime.family import Family
from tf2xla_py.saving import nodes
from tf2xla_py.saving.state import arrays
from tf2xla_py.translator.state import Key, Kind, key_of

_SCOPE = "saved_state"


def write(folder: Path, family: Family, origin: Origin) -> bool:
    """False, with nothing written, if the graph has to change but is text, of which we read only part."""
    graph, state = family.graph, family.shared.state
    stored = _stored(graph, origin)
    data, unstored = origin.file.read(), _unstored(family, origin, stored)
    is_text = graph_file.is_text(data)
    if unstored or family.thawed:
        if is_text and origin.objects:
            raise UnsupportedOpError(
                "A saved_model.pbtxt of TF2 cannot be saved once thawed. Load a binary one"
            )
        if is_text:
            return False
        saved_model = protos.parse("SavedModel", data)
        chosen = meta_graph.choose(saved_model.meta_graphs, origin.tags)
        _freeze(chosen.graph_def, family)
        if unstored:
            _extend_init_op(chosen, graph, {key: arrays(key, state[key]) for key in unstored})
        data = protos.serialized(saved_model)

    values = dict(origin.weights)
    for key in family.shared.changed.intersection(stored):
        values.update(zip(stored[key], arrays(key, state[key])))
    if makers := _checkpoint(origin, values):
        checkpoint_writer.write(variables_of(folder), makers)
    for name, file in origin.other_files().items():
        with created(folder / name) as copy:
            copy.write(file.read())
    with created(folder / ("saved_model.pbtxt" if is_text else "saved_model.pb")) as copy:
        copy.write(data)
    return True


def _stored(graph: GraphData, origin: Origin) -> dict[Key, tuple[str, ...]]:
    """For what has a place of its own in the checkpoint, the names under which `origin.entries` has it."""
    users = collections.Counter(origin.entries.values())
    stored: dict[Key, tuple[str, ...]] = {
        Key(Kind.VARIABLE, name): (name,) for name, entry in origin.entries.items() if users[entry] == 1
    }
    for handle, sources in tables.restored(graph).items():
        names = tuple(variable_name(graph.nodes[source]) for source in sources)
        if (found := saver.table_behind(graph, handle)) and origin.entries.keys() >= set(names):
            stored[Key(Kind.TABLE, table_name(found[0]))] = names
    return stored


def _unstored(family: Family, origin: Origin, stored: Iterable[Key]) -> list[Key]:
    """The state that a checkpoint cannot bring back: it has no place there, or the init op overwrites it."""
    graph, state, changed = family.graph, family.shared.state, family.shared.changed
    init_ops = set(graph.initializers).difference(tables.restore_ops(graph))
    kept = {*stored, *(Key(Kind.VARIABLE, name) for name in family.thawed)}
    kept -= {key_of(graph.nodes[name]) for name in saver.updated(graph, init_ops)}
    kept -= {key_of(node) for node in saver.filled(graph, init_ops)}
    lost = [key for key in state if key in changed and key not in kept]
    if not origin.objects:
        # The init op may compute a number from a variable that has changed. A string is an asset's path.
        numbers = [key for key, x in state.items() if key.kind is Kind.VARIABLE and x.dtype.kind != "O"]
        return list(dict.fromkeys([*lost, *(key for key in numbers if changed and key not in kept)]))
    for key in lost:
        if not getattr(state[key], "is_static", False):  # A call that fills such a table does so every time.
            raise UnsupportedOpError(
                f"The {key} has changed, but TensorFlow would not restore it from this model's checkpoint. "
                "To save the signatures alone, take the model from tx.translate(tx.read_graph(path))"
            )
    return []


def _checkpoint(origin: Origin, values: Mapping[str, np.ndarray]) -> dict[str, Callable[[], Encoded]]:
    """The old one's tensors, with these variables' values in their places."""
    old, parts = origin.checkpoint, collections.defaultdict(list)
    keys = list(old) if old.files or not values.keys() >= origin.entries.keys() else []
    makers: dict[str, Callable[[], Encoded]] = {
        key: functools.partial(checkpoint_writer.copied, old, key) for key in keys
    }
    for name in values.keys() & origin.entries.keys():
        parts[origin.entries[name].key].append((origin.entries[name].spec, values[name]))
    for key, items in parts.items():
        makers[key] = functools.partial(_updated, old if key in makers else None, key, items)
    return makers


def _updated(old: Checkpoint | None, key: str, parts: list[tuple[str, np.ndarray]]) -> Encoded:
    """The parts of a partitioned variable become one tensor, of which TensorFlow can restore any slice."""
    spec, value = parts[0]
    if spec:
        value = np.array(old.read(key)) if old else np.empty(slices.parse_spec(spec)[0], value.dtype)
        for spec, part in parts:
            value[slices.index(spec)] = part
    enum = old.stored(key)[0] if old else dtypes.to_enum(dtypes.as_dtype(value.dtype))
    return checkpoint_writer.encoded(value, enum)


def _freeze(graph_def: Message, family: Family) -> None:
    """A thawed constant is one again, with its new value."""
    bodies = {function.signature.name: function.node_def for function in graph_def.library.function}
    node_defs = {(key, x.name): x for key, body in {**bodies, "": graph_def.node}.items() for x in body}
    for name, place in family.thawed.items():
        key = Key(Kind.VARIABLE, name)
        (value,) = arrays(key, family.shared.state.get(key, family.graph.variables[name]))
        tensor = node_defs[place].attr["value"].tensor
        dtype = tensor.dtype  # It may be quantized.
        tensor.CopyFrom(tensors.to_constant(value))
        tensor.dtype = dtype


def _extend_init_op(chosen: Message, graph: GraphData, state: Mapping[Key, tuple[np.ndarray, ...]]) -> None:
    """The new init op runs the old one, and then assigns constants. It takes over from an earlier save's."""
    handles = {key: node for node in reversed(graph.nodes.values()) if (key := key_of(node))}
    start = f"{_SCOPE}/start"
    init_ops = tuple(name for name in graph.initializers if name not in tables.restore_ops(graph))
    added = [] if start in graph.nodes else [Node(start, "NoOp", after=init_ops)]
    done = [*graph.nodes[_SCOPE].after] if start in graph.nodes else []
    for key, values in state.items():
        if (handle := handles.get(key)) is None:
            raise UnsupportedOpError(f"The {key} cannot be saved, as only a function of the graph opens it")
        name = f"{_SCOPE}/{handle.name}"
        types = enumerate(zip(values, nodes.types_in(handle)))
        sources = [nodes.constant(f"{name}/value_{index}", value, dtype) for index, (value, dtype) in types]
        added += [*sources, nodes.assignment(name, handle, [Tensor(x.name) for x in sources], (start,))]
        done.append(name)
    added.append(Node(_SCOPE, "NoOp", after=tuple(dict.fromkeys(done))))

    new = {node.name: node for node in added}
    others = {name: Node(name, "NoOp") for node in added for name in node.predecessors()}
    node_defs = {x.name: x for x in to_graph_def(GraphData(others | new)).node if x.name in new}
    for node_def in chosen.graph_def.node:
        if node_def.name in node_defs:
            node_def.CopyFrom(node_defs.pop(node_def.name))
    chosen.graph_def.node.extend(node_defs.values())
    if INIT_SIGNATURE in chosen.signature_def:
        for info in chosen.signature_def[INIT_SIGNATURE].outputs.values():
            info.name = _SCOPE
    else:
        chosen.collection_def.pop("legacy_init_op", None)
        chosen.collection_def[MAIN_OP].node_list.value[:] = [_SCOPE]
