"""What a TF2 SavedModel's object graph says about the nodes of its graph."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tf2xla_py.formats import protos, traces
from tf2xla_py.formats.graph_def import ExtraAttrs
from tf2xla_py.formats.lazy import Lazy
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.traces import Trace
from tf2xla_py.graph import Tensor

_FUNCTION_KINDS = ("function", "bare_concrete_function")
_INTERNAL = re.compile(r"_(?!_call__$).*|keras_api|signatures")


class Objects:
    """Empty for a graph of TF1."""

    def __init__(self, meta_graph: Message) -> None:
        object_graph, graph_def = protos.detached(meta_graph.object_graph_def), meta_graph.graph_def
        self._objects, self._functions = dict(enumerate(object_graph.nodes)), object_graph.concrete_functions
        self._known_children: dict[int, dict[str, int]] = {}
        self._variables = {
            id: saved.variable for id, saved in self._objects.items() if saved.HasField("variable")
        }
        self._gradients = [gradient.gradient_func for gradient in graph_def.library.registered_gradients]
        self._assets = dict(enumerate(asset.tensor_info.name for asset in meta_graph.asset_file_def))
        node_defs = graph_def.node if self._objects else ()
        self._handles = {node_def.name for node_def in node_defs if node_def.op == "VarHandleOp"}
        bound = [pair for node_def in node_defs for pair in self._bindings(node_def)]
        self._bound = [(id, x.node) for id, x in bound if id in self._variables and x.node in self._handles]
        self._nodes = dict(sorted(dict(self._bound).items()))
        self._resources = {id: x for id, x in bound if "_create_resource" in self._children(id)}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def settle(self, keys: Mapping[Tensor, str]) -> None:
        """What no signature is bound to goes by the key that it has in the checkpoint, or else by name."""
        free = self._handles - {node for _, node in self._bound}
        keyed = [(self._saved_under(key), tensor) for tensor, key in keys.items()] if self else []
        for id, tensor in keyed:
            if "_create_resource" in self._children(id):
                self._resources.setdefault(id, tensor)
        named = [(id, variable.name) for id, variable in self._variables.items()]
        for id, node in [*sorted((id, tensor.node) for id, tensor in keyed), *named]:
            if id in self._variables and id not in self._nodes and node in free:
                free.remove(node)
                self._nodes[id] = node

    def names(self) -> dict[str, str]:
        """The name that each variable node had in Python. Those that signatures use come first."""
        return {node: self._variables[id].name or node for id, node in self._nodes.items()}

    def replicas(self) -> dict[str, str]:
        """For each further node of a mirrored variable, the first. The checkpoint has one value for all."""
        firsts = set(self._nodes.values())
        return {node: self._nodes[id] for id, node in self._bound if node not in firsts}

    def trainable(self) -> set[str]:
        """The nodes of the trainable variables. Keras freezes a layer in its lists, and leaves the flags."""
        lists = self._children(0)
        frozen: set[int] = set()
        if "variables" in lists and "trainable_variables" in lists:
            frozen.update(self._children(lists["variables"]).values())
            frozen.difference_update(self._children(lists["trainable_variables"]).values())
        return {
            node for id, node in self._nodes.items() if self._variables[id].trainable and id not in frozen
        }

    def tensor(self, id: int) -> Tensor | None:
        """The graph's own tensor for a variable, a constant, an asset or a resource, if that is known."""
        saved = self._objects.get(id)
        if saved and saved.HasField("constant"):
            return Tensor(saved.constant.operation)
        if saved and saved.HasField("asset") and saved.asset.asset_file_def_index in self._assets:
            return Tensor.parse(self._assets[saved.asset.asset_file_def_index])
        return Tensor(self._nodes[id]) if id in self._nodes else self._resources.get(id)

    def functions(self) -> dict[str, int]:
        """The public ones, each object's under its shortest path."""
        found, paths = {}, {0: ""}
        for id in (order := [0]):
            for name, child in self._children(id).items():
                if _INTERNAL.fullmatch(name):
                    continue
                if self._is_function(child):
                    found[paths[id] + name] = child
                elif child not in paths:
                    paths[child] = f"{paths[id]}{name}."
                    order.append(child)
        return found

    def function_at(self, path: str) -> int | None:
        """The function with this path of attributes, or the `__call__` of the object that has it."""
        id, rest = 0, f"{path}."
        while rest:
            children = self._children(id)  # A dict's key may have a dot in it.
            if not (name := max((x for x in children if rest.startswith(f"{x}.")), key=len, default="")):
                return None
            id, rest = children[name], rest[len(name) + 1 :]
        return next(filter(self._is_function, [id, self._children(id).get("__call__", -1)]), None)

    def traces(self, id: int) -> list[Trace]:
        return traces.read(self._objects[id], self._functions) if id in self._objects else []

    def method(self, id: int, name: str) -> Trace | None:
        return next(iter(self.traces(self._children(id).get(name, -1))), None)

    def path(self, id: int) -> str:
        """A name for the object: the attribute that first holds it, with its number."""
        names = (k for parent in self._objects for k, child in self._children(parent).items() if child == id)
        return f"{next(names, 'object')}_{id}"

    def gradient_attrs(self) -> ExtraAttrs:
        """How to call each custom gradient's function, which takes one cotangent for each IdentityN port.

        "captures" has the source of each further argument: a function ("" for the graph) and a tensor in it.
        "ports" has the port that each result is the gradient of; the others have none.
        """
        names = filter(self._functions.__contains__, self._gradients)
        return Lazy({name: functools.partial(self._gradient, self._functions[name]) for name in names})

    def _gradient(self, function: Message) -> dict[str, Any]:
        items = [*function.output_signature.list_value.values, *function.output_signature.tuple_value.values]
        return {
            "captures": tuple(map(self._source, function.bound_inputs)),
            "ports": tuple(port for port, item in enumerate(items) if not item.HasField("none_value")),
        }

    def _source(self, id: int) -> tuple[str, Tensor] | None:
        saved = self._objects.get(id)
        if saved and saved.HasField("captured_tensor"):
            return saved.captured_tensor.concrete_function, Tensor.parse(saved.captured_tensor.name)
        return ("", tensor) if (tensor := self.tensor(id)) else None

    def _bindings(self, call: Message) -> Iterator[tuple[int, Tensor]]:
        """A signature's call ends with the tensors of the objects bound to it."""
        is_call = call.op == "StatefulPartitionedCall" and "f" in call.attr
        if is_call and (name := call.attr["f"].func.name) in self._functions:
            inputs = [Tensor.parse(edge) for edge in call.input if not edge.startswith("^")]
            yield from zip(reversed(self._functions[name].bound_inputs), reversed(inputs))

    def _saved_under(self, key: str) -> int:
        """A checkpoint's key is its object's path. A slot has its variable's, then its optimizer's."""
        path, is_slot, slot_path = key.partition("/.ATTRIBUTES/")[0].partition("/.OPTIMIZER_SLOT/")
        if not is_slot:
            return self._follow(path)
        optimizer_path, _, slot_name = slot_path.rpartition("/")
        optimizer, wanted = self._objects.get(self._follow(optimizer_path)), self._follow(path)
        for slot in optimizer.slot_variables if optimizer else ():
            if (slot.original_variable_node_id, slot.slot_name) == (wanted, _unescaped(slot_name)):
                return slot.slot_variable_node_id
        return -1

    def _follow(self, path: str) -> int:
        id = 0
        for name in filter(None, path.split("/")):
            id = self._children(id).get(_unescaped(name), -1)
        return id

    def _is_function(self, id: int) -> bool:
        return id in self._objects and self._objects[id].WhichOneof("kind") in _FUNCTION_KINDS

    def _children(self, id: int) -> dict[str, int]:
        if id not in self._known_children:
            children = self._objects[id].children if id in self._objects else ()
            self._known_children[id] = {child.local_name: child.node_id for child in children}
        return self._known_children[id]


def _unescaped(name: str) -> str:
    return re.sub(r"\.[.S]", lambda match: "/" if match[0] == ".S" else ".", name)
