"""Rewrites the nodes that take a variable's handle or reference, so that they take its value."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from tf2xla_py.graph import (
    IDENTITY_OPS,
    VARIABLE_OPS,
    Function,
    FunctionRef,
    GraphData,
    Node,
    Tensor,
    variable_name,
)
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1.frames import forward_edges
from tf2xla_py.registry import schema_of

Held = dict[Tensor, Node]
"""The variable's node, for each tensor that is its handle or its reference."""

_PASS_ON = IDENTITY_OPS | {"Enter", "Exit", "Merge", "NextIteration", "Switch", "_SwitchN"}
_ON_VALUES = {"ReadVariableOp": "Identity", "ResourceGatherNd": "GatherNd", "VariableShape": "Shape"}
# The writer works the types out again.
_OUTDATED = frozenset({"T", "Tin", "Tout", "dtype", "output_shapes", "_read_only_resource_inputs"})


class Reads:
    """
    Attributes:
        functions: The graph's, and the copies that take values.
        updates: The nodes that cannot do with a value, and the name of the variable that each changes.
    """

    def __init__(self, graph: GraphData) -> None:
        self.functions = collections.ChainMap[str, Function]({}, graph.functions)  # type: ignore[arg-type]
        self.updates: dict[str, str] = {}
        self._names = Names(graph.functions)

    def of_values(
        self, nodes: Mapping[str, Node], held: Held | None = None, caller: str = ""
    ) -> dict[str, Node]:
        """The nodes of the variables themselves stay. In a function, the `caller` answers for an update."""
        held, names, nodes = {} if held is None else held, Names(nodes), _in_order(nodes)
        return {
            x.name: x
            for node in nodes.values()
            for x in self._rewritten(node, held, names, caller or node.name)
        }

    def _rewritten(self, node: Node, held: Held, names: Names, blamed: str) -> list[Node]:
        variables = [held.get(tensor) for tensor in node.inputs]
        if node.op in VARIABLE_OPS:
            held[Tensor(node.name)] = node
        if not any(variables):
            return [node]
        op, attrs = node.op.removeprefix("Ref"), {k: x for k, x in node.attrs.items() if k not in _OUTDATED}
        if op in _PASS_ON:
            passed = (
                variables[:1] * len(node.output_types())
                if "Switch" in op
                else variables[:1]
                if op == "Merge"
                else variables
            )
            held.update(
                (Tensor(node.name, port), x)
                for port, x in enumerate(passed)
                if x and (op != node.op or _is_resource(x))
            )
            return [dataclasses.replace(node, op=op, attrs=attrs)]
        if node.functions():
            attrs = {key: self._copied(value, node, variables, held, blamed) for key, value in attrs.items()}
            return [dataclasses.replace(node, attrs=attrs)]
        if node.op in _ON_VALUES:
            return [dataclasses.replace(node, op=_ON_VALUES[node.op], attrs=attrs)]
        if node.op == "ResourceGather":
            batch_dims = node.attrs.get("batch_dims", 0)
            axis = _scalar(names.claim(f"{node.name}/axis"), np.int32(batch_dims), node.inputs[1].node)
            return [
                axis,
                Node(
                    node.name,
                    "GatherV2",
                    (*node.inputs, Tensor(axis.name)),
                    {"batch_dims": batch_dims},
                    node.after,
                ),
            ]
        if node.op in ("IsVariableInitialized", "VarIsInitializedOp"):
            return [_scalar(node.name, np.True_, node.inputs[0].node)]
        if node.op == "DisableCopyOnRead":
            return [Node(node.name, "NoOp", after=node.after)]
        args = getattr(schema_of(node.op), "inputs", ())
        for position, variable in enumerate(variables):
            if variable and (_is_resource(variable) or any(x.is_ref for x in args[position : position + 1])):
                self.updates.setdefault(blamed, variable_name(variable))
        return [node]

    def _copied(
        self, attr: object, node: Node, variables: list[Node | None], held: Held, blamed: str
    ) -> object:
        """A function's parameters are the last inputs of the node that runs it."""
        if isinstance(attr, tuple):
            return tuple(self._copied(item, node, variables, held, blamed) for item in attr)
        if not isinstance(attr, FunctionRef) or (function := self.functions.get(attr.name)) is None:
            return attr
        inner = {t: x for t, x in zip(reversed([*function.params]), reversed(variables)) if x}
        params = {t: inner[t].attrs["dtype"] if t in inner else dtype for t, dtype in function.params.items()}
        name, nodes = self._names.claim(function.name), self.of_values(function.nodes, inner, blamed)
        self.functions[name] = dataclasses.replace(function, name=name, params=params, nodes=nodes)
        held.update(
            (Tensor(node.name, port), inner[t]) for port, t in enumerate(function.results) if t in inner
        )
        return dataclasses.replace(attr, name=name)


def _in_order(nodes: Mapping[str, Node]) -> dict[str, Node]:
    return {name: nodes[name] for name in postorder(nodes, lambda x: forward_edges(nodes[x], nodes, {}))}


def _is_resource(variable: Node) -> bool:
    return variable.op == "VarHandleOp"


def _scalar(name: str, value: np.generic, after: str) -> Node:
    """It waits for a node, so as to be in the same frame of a TF1 loop."""
    return Node(name, "Const", attrs={"value": np.asarray(value), "dtype": value.dtype}, after=(after,))
