"""Saves any graph as a SavedModel of TF1's kind: nodes, signatures, and a saver that restores their state."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import Error
from tf2xla_py.formats import checkpoint_writer, protos, saver, signatures
from tf2xla_py.formats.files import created
from tf2xla_py.formats.graph_writer import legal_names, to_graph_def
from tf2xla_py.formats.initializers import MAIN_OP
from tf2xla_py.formats.locate import variables_of
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import Function, GraphData, Node, Signature, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.library import Library
from tf2xla_py.runtime.family import Family
from tf2xla_py.runtime.init import initial_state
from tf2xla_py.runtime.seeds import key_from_seed
from tf2xla_py.saving import nodes
from tf2xla_py.saving.serving import for_serving, in_functions
from tf2xla_py.saving.state import arrays
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import Key, Kind, State, key_of

_RUN_AT_LOAD = (MAIN_OP, "legacy_init_op", "table_initializer", "variables", "local_variables")


def write(folder: Path, family: Family, ends: Signature) -> None:
    graph = for_serving(family.graph, ends)
    openers = collections.defaultdict(list)
    for node in [*graph.nodes.values(), *in_functions(graph)]:
        if key := key_of(node):
            openers[key].append(node)
    state = _state(family, {key: found[0] for key, found in openers.items()})

    saving = _Saver(graph)
    for key, value in state.items():
        saving.add(key, openers[key], arrays(key, value))
    saved_model = protos.new("SavedModel", saved_model_schema_version=1)
    saving.finish(meta_graph := saved_model.meta_graphs.add(meta_info_def={"tags": ["serve"]}))
    meta_graph.graph_def.CopyFrom(to_graph_def(graph))
    names = legal_names(graph.nodes)
    for name, signature in graph.signatures.items():
        signatures.write(meta_graph.signature_def[name], signature, names)
    for name, members in graph.collections.items():
        if name not in (*_RUN_AT_LOAD, *meta_graph.collection_def) and all(
            Tensor.parse(member).node in names for member in members
        ):
            meta_graph.collection_def[name].node_list.value.extend(members)

    checkpoint_writer.write(variables_of(folder), saving.tensors)
    with created(folder / "saved_model.pb") as file:
        file.write(protos.serialized(saved_model))


def _state(family: Family, openers: Mapping[Key, Node]) -> State:
    """What no model has used yet is as it would be loaded. What cannot be loaded has no value to keep."""
    graph, state = family.graph, dict(family.shared.state)
    initialized = {key_of(graph.nodes[name]) for name in saver.updated(graph, graph.initializers)}
    for key in openers.keys() - family.shared.loaded:
        with contextlib.suppress(Error):
            if key.kind is Kind.VARIABLE and key not in initialized:
                state |= {key: graph.variables[key.name]} if key.name in graph.variables else {}
            else:
                main = Function("", {}, {"": openers[key]}, ())
                state |= initial_state(main, Source(Library(graph, family.kernels)), key_from_seed(None))
    return {key: state[key] for key in openers if key in state}


class _Saver:
    """Adds to a graph the ops that save and restore its state."""

    def __init__(self, graph: GraphData) -> None:
        self._graph, self._names = graph, Names(graph.nodes)
        self._scope = Names(name.partition("/")[0] for name in graph.nodes).claim("save")
        self._keys, self._restore = Names(), self._name("RestoreV2")
        self._types: list[np.dtype] = []
        self._reads: list[Tensor] = []
        self._assigns: list[Node] = []
        self._variables: list[tuple[bool, Message]] = []
        self.tensors: dict[str, functools.partial[checkpoint_writer.Encoded]] = {}

    def add(self, key: Key, openers: list[Node], values: tuple[np.ndarray, ...]) -> None:
        handle, start = self._handle(openers[0]), len(self._types)
        parts = [""] if key.kind is Kind.VARIABLE else ["/keys", "/values"]
        for part, value, dtype in zip(parts, values, nodes.types_in(handle)):
            encode = functools.partial(checkpoint_writer.encoded, value, dtypes.to_enum(dtype))
            self.tensors[self._keys.claim(key.name + part)] = encode
            self._types.append(dtype)
        sources = [Tensor(self._restore, start + port) for port in range(len(parts))]
        self._assigns.append(assign := nodes.assignment(self._name("assign"), handle, sources))
        read = self._put(nodes.reading(self._name("read"), handle))
        self._reads += [Tensor(read, port) for port in range(len(parts))]
        if key.kind is Kind.VARIABLE:
            variable_def = protos.new(
                "VariableDef",
                variable_name=handle.name,
                initializer_name=assign.name,
                snapshot_name=f"{read}:0",
                is_resource=handle.op == "VarHandleOp",
                trainable=key.name in self._graph.trainable,
            )
            # TensorFlow 2 moves a global variable out of the graph, where its other nodes would not find it.
            self._variables.append((openers == [handle], variable_def))

    def finish(self, meta_graph: Message) -> None:
        meta_graph.collection_def[MAIN_OP].node_list.value.append(self._put(Node(self._name("init"), "NoOp")))
        if not self.tensors:
            return
        default = Tensor(self._put(nodes.constant(self._name("default"), np.array(b"model", object))))
        attrs = {"dtype": dtypes.STRING, "shape": ()}
        prefix = Tensor(self._put(Node(self._name("prefix"), "PlaceholderWithDefault", (default,), attrs)))
        keys = np.array([key.encode("utf-8", "surrogateescape") for key in self.tensors], object)
        lists = {"keys": keys, "slices": np.full(len(keys), b"", object)}
        inputs = prefix, *(Tensor(self._put(nodes.constant(self._name(k), x))) for k, x in lists.items())
        types = {"dtypes": tuple(self._types)}
        self._put(Node(self._restore, "RestoreV2", inputs, types))
        save = self._put(Node(self._name("SaveV2"), "SaveV2", (*inputs, *self._reads), types))
        saved = self._put(Node(self._name("saved"), "Identity", (prefix,), after=(save,)))
        restore = self._put(Node(self._name("restore_all"), "NoOp", after=(*map(self._put, self._assigns),)))

        saver_def = meta_graph.saver_def
        saver_def.filename_tensor_name, saver_def.save_tensor_name = str(prefix), f"{saved}:0"
        saver_def.restore_op_name, saver_def.version = restore, saver_def.V2
        names = legal_names(self._graph.nodes)
        for is_global, variable_def in self._variables:
            variable_def.variable_name = f"{names[variable_def.variable_name]}:0"
            for name, is_in in ("variables", is_global), ("trainable_variables", variable_def.trainable):
                if is_in:
                    meta_graph.collection_def[name].bytes_list.value.append(variable_def.SerializeToString())

    def _handle(self, opener: Node) -> Node:
        """One that waits for nothing: the opener may lie in a function, a loop or a branch."""
        if self._graph.nodes.get(opener.name) is opener and not opener.after:
            return opener
        return self._graph.nodes[self._put(dataclasses.replace(opener, name=self._name("handle"), after=()))]

    def _name(self, name: str) -> str:
        return self._names.claim(f"{self._scope}/{name}")

    def _put(self, node: Node) -> str:
        self._graph.nodes[node.name] = node
        return node.name
