"""What a graph's restore and init ops do to its variables, found without running them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.graph import CALL_OPS, VARIABLE_OPS, Function, FunctionRef, GraphData, Node, Tensor

_ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
_UPDATES = _ASSIGNS | {"AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"}
_RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})


class Entry(NamedTuple):
    """Where a checkpoint has a variable's value."""

    key: str
    spec: str = ""
    """The slice, for one part of a partitioned variable."""


def restored(graph: GraphData, restore_op: str) -> dict[str, Entry | Node]:
    """By variable node: its entry or, if its value is not simply read, the node that computes it."""
    walk = _Walk(graph)
    found: dict[str, Entry | Node] = {}
    for scope, assign, variable in walk.updates([restore_op]):
        scope, source, port = walk.origin(scope, assign.inputs[1])
        entry = walk.entry(scope, source, port) if source and assign.op in _ASSIGNS else None
        found[variable] = entry or source or assign
    return found


def updated(graph: GraphData, init_ops: Iterable[str]) -> set[str]:
    """The variable nodes that these ops assign to."""
    return {variable for _, _, variable in _Walk(graph).updates(init_ops)}


@dataclasses.dataclass(frozen=True, eq=False)
class _Scope:
    """The graph itself, or one call of a function."""

    nodes: Mapping[str, Node]
    arguments: Mapping[Tensor, Tensor] = dataclasses.field(default_factory=dict)
    caller: "_Scope | None" = None


class _Walk:
    def __init__(self, graph: GraphData) -> None:
        self._graph = graph
        self._steps = 0

    def updates(self, roots: Iterable[str]) -> Iterator[tuple[_Scope, Node, str]]:
        """The assignments that running `roots` leads to, each with its variable's node."""
        top = _Scope(self._graph.nodes)
        stack, seen = [(top, Tensor.parse(root).node) for root in roots], set()
        while stack:
            scope, name = place = stack.pop()
            if place in seen or (node := scope.nodes.get(name)) is None:
                continue
            seen.add(place)
            self._step(len(node.inputs) + len(node.after))
            stack += [(scope, name) for name in node.predecessors()]
            if call := self._enter(scope, node):
                stack += [(call[0], name) for name in call[1].nodes]
            elif node.op in _UPDATES and len(node.inputs) == 2:
                owner, variable, _ = self.origin(scope, node.inputs[0])
                if variable and variable.op in VARIABLE_OPS and owner is top:
                    yield scope, node, variable.name

    def origin(self, scope: _Scope, tensor: Tensor) -> tuple[_Scope, Node | None, int]:
        """The node and port that make a tensor, looking through identities, arguments and calls."""
        seen = set()
        while (scope, tensor) not in seen:
            seen.add((scope, tensor))
            self._step()
            if scope.caller and tensor in scope.arguments:
                scope, tensor = scope.caller, scope.arguments[tensor]
            elif (node := scope.nodes.get(tensor.node)) is None:
                break
            elif node.op in ("Identity", "IdentityN") and tensor.port < len(node.inputs):
                tensor = node.inputs[tensor.port]
            elif (call := self._enter(scope, node)) and tensor.port < len(call[1].results):
                scope, tensor = call[0], call[1].results[tensor.port]
            else:
                return scope, node, tensor.port
        return scope, None, 0

    def entry(self, scope: _Scope, restore: Node, port: int) -> Entry | None:
        """What one output of a restore op reads, if that is what the node is and it reads a constant key."""
        strings = []
        for tensor in restore.inputs[1:3] if restore.op in _RESTORES else ():
            node = self.origin(scope, tensor)[1]
            value = node.attrs.get("value") if node and node.op == "Const" else None
            if not (isinstance(value, np.ndarray) and value.dtype.hasobject and port < value.size):
                return None
            strings.append(value[np.unravel_index(port, value.shape)].decode("utf-8", "surrogateescape"))
        return Entry(*strings) if strings else None

    def _enter(self, scope: _Scope, node: Node) -> tuple[_Scope, Function] | None:
        callee = node.attrs.get("f") if node.op in CALL_OPS else None
        name = callee.name if isinstance(callee, FunctionRef) else node.op
        if name not in self._graph.functions:
            return None
        function = self._graph.functions[name]
        self._step(len(function.nodes) + len(node.inputs))
        return _Scope(function.nodes, dict(zip(function.params, node.inputs)), scope), function

    def _step(self, count: int = 1) -> None:
        """Ends the walk of a recursive function, or of calls that multiply."""
        self._steps += count
        limits.enforce("max_nodes", self._steps, "The number of steps that restore and initialize variables")
