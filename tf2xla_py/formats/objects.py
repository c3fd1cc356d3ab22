"""What a TF2 SavedModel's object graph says about the nodes of its graph."""

from collections.abc import Iterator

from tf2xla_py.formats.graph_def import ExtraAttrs
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import Tensor


class Objects:
    """Empty for a graph of TF1."""

    def __init__(self, meta_graph: Message) -> None:
        self._meta_graph = meta_graph
        self._objects = dict(enumerate(meta_graph.object_graph_def.nodes))
        self._variables = {
            id: saved.variable for id, saved in self._objects.items() if saved.HasField("variable")
        }
        self._bound = list(self._bindings()) if self._variables else []
        self._nodes = self._variable_nodes() if self._variables else {}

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

    def gradient_attrs(self) -> ExtraAttrs:
        """How to call each custom gradient's function, which takes one cotangent for each IdentityN port.

        "captures" has the source of each further argument: a function ("" for the graph) and a tensor in it.
        "ports" has the port that each result is the gradient of; the others have none.
        """
        functions = self._meta_graph.object_graph_def.concrete_functions
        attrs = {}
        for gradient in self._meta_graph.graph_def.library.registered_gradients:
            if (name := gradient.gradient_func) in functions:
                results = functions[name].output_signature
                items = [*results.list_value.values, *results.tuple_value.values]
                attrs[name] = {
                    "captures": tuple(map(self._source, functions[name].bound_inputs)),
                    "ports": tuple(
                        port for port, item in enumerate(items) if not item.HasField("none_value")
                    ),
                }
        return attrs

    def _source(self, id: int) -> tuple[str, Tensor] | None:
        saved = self._objects.get(id)
        if saved and saved.HasField("captured_tensor"):
            return saved.captured_tensor.concrete_function, Tensor.parse(saved.captured_tensor.name)
        if saved and saved.HasField("constant"):
            return "", Tensor(saved.constant.operation)
        return ("", Tensor(self._nodes[id])) if id in self._nodes else None

    def _bindings(self) -> Iterator[tuple[int, str]]:
        """A signature's call ends with the nodes of the objects bound to it. These are the variables'."""
        handles = self._handles()
        for node_def in self._meta_graph.graph_def.node:
            if node_def.op == "StatefulPartitionedCall" and "f" in node_def.attr:
                inputs = [Tensor.parse(edge).node for edge in node_def.input if not edge.startswith("^")]
                bound = zip(reversed(self._bound_inputs(node_def.attr["f"].func.name)), reversed(inputs))
                yield from ((id, node) for id, node in bound if id in self._variables and node in handles)

    def _handles(self) -> set[str]:
        return {node_def.name for node_def in self._meta_graph.graph_def.node if node_def.op == "VarHandleOp"}

    def _variable_nodes(self) -> dict[int, str]:
        """A variable that no signature is bound to goes by name."""
        nodes = dict(sorted(dict(self._bound).items()))
        handles = self._handles() - {node for _, node in self._bound}
        for id, variable in self._variables.items():
            if id not in nodes and variable.name in handles:
                handles.remove(variable.name)
                nodes[id] = variable.name
        return nodes

    def _bound_inputs(self, function: str) -> list[int]:
        functions = self._meta_graph.object_graph_def.concrete_functions
        return list(functions[function].bound_inputs) if function in functions else []

    def _children(self, id: int) -> dict[str, int]:
        children = self._objects[id].children if id in self._objects else ()
        return {child.local_name: child.node_id for child in children}
