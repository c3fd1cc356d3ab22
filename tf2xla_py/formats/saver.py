"""What a graph's restore and init ops do to its variables and tables, found without running them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.graph import VARIABLE_OPS, Function, GraphData, Node, Tensor, named_table_op, variable_name
from tf2xla_py.registry import schema_of

_ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
_RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
_RESTORE_OP = re.compile(r"(.*/)?restore_all(_\d+)?")
_FILLS = re.compile(r"InitializeTable|LookupTable(Import|Insert|Remove)")
_PASSES_ON = re.compile(r"(Ref)?(Identity|Switch|Enter)")
_ONLY_READS = re.compile(r"_?ReadVariables?Op|ResourceGather(Nd)?|VariableShape|VarIsInit.*|IsVariableInit.*")


class Entry(NamedTuple):
    """Where a checkpoint has a variable's value."""

    key: str
    spec: str = ""
    """The slice, for one part of a partitioned variable."""


def restore_ops(graph: GraphData) -> list[str]:
    """One for each saver that the graph was built with."""
    return [name for name, node in graph.nodes.items() if node.op == "NoOp" and _RESTORE_OP.fullmatch(name)]


def restored(graph: GraphData, restore_op: str) -> dict[str, Entry | Node]:
    """By variable node: its entry or, if its value is not simply read, the node that computes it."""
    walk = _Walk(graph)
    found: dict[str, Entry | Node] = {}
    for scope, assign, variable in walk.updates([restore_op]):
        found[variable] = assign
        if assign.op in _ASSIGNS and len(assign.inputs) == 2:
            found[variable] = walk.source(scope, assign.inputs[1]) or assign
    return found


def imports(graph: GraphData, restore_op: str) -> Iterator[tuple[Node, Tensor, list[Entry | Node]]]:
    """Each node that restores a table, the graph's own handle of that, and where its keys and values are."""
    walk = _Walk(graph)
    for scope, node in walk.runs([restore_op]):
        if node.op.startswith("LookupTableImport") and len(node.inputs) == 3:
            if (handle := walk.outermost(scope, node.inputs[0])) is None:
                raise UnsupportedOpError(f"node {node.name!r} restores a table that only its function opens")
            yield node, handle, [walk.source(scope, tensor) or node for tensor in node.inputs[1:]]


def table_behind(graph: GraphData, handle: Tensor) -> tuple[Node, list[Node]] | None:
    """The node that opens a table, even in a function, with the op that does so by name; and its sources."""
    walk = _Walk(graph)
    scope, node, _ = walk.origin(walk.top, handle)
    if node is None or (op := named_table_op(node.op)) is None:
        return None
    sources = [walk.origin(scope, tensor)[1] or node for tensor in node.inputs]
    return dataclasses.replace(node, op=op), sources


def updated(graph: GraphData, init_ops: Iterable[str]) -> set[str]:
    """The variable nodes that these ops may change."""
    return {variable for _, _, variable in _Walk(graph).updates(init_ops)}


def filled(graph: GraphData, init_ops: Iterable[str]) -> list[Node]:
    """The nodes that open the tables that these ops may change."""
    walk = _Walk(graph)
    runs = [(scope, node) for scope, node in walk.runs(init_ops) if _FILLS.match(node.op) and node.inputs]
    return [table for scope, node in runs if (table := walk.origin(scope, node.inputs[0])[1])]


def _written(node: Node) -> Iterable[Tensor]:
    """The inputs that the node may change, if they are a variable's reference or handle."""
    if _PASSES_ON.fullmatch(node.op) or node.op == "IdentityN" or _ONLY_READS.fullmatch(node.op):
        return ()
    if (schema := schema_of(node.op)) is None or node.op in ("Merge", "RefMerge"):
        return node.inputs
    return [x for x, arg in zip(node.inputs, schema.inputs) if arg.is_ref or arg.dtype == "resource"]


@dataclasses.dataclass(frozen=True, eq=False)
class _Scope:
    """The graph itself, or one call of a function."""

    nodes: Mapping[str, Node]
    arguments: Mapping[Tensor, Tensor] = dataclasses.field(default_factory=dict)
    caller: "_Scope | None" = None


class _Walk:
    def __init__(self, graph: GraphData) -> None:
        self._graph = graph
        self.top = _Scope(graph.nodes)
        self._steps = 0

    def runs(self, roots: Iterable[str]) -> Iterator[tuple[_Scope, Node]]:
        """The nodes that running `roots` may lead to, with the functions' own in place of calls."""
        stack, seen = [(self.top, Tensor.parse(root).node) for root in roots], set()
        while stack:
            scope, name = place = stack.pop()
            if place in seen or (node := scope.nodes.get(name)) is None:
                continue
            seen.add(place)
            self._step(len(node.inputs) + len(node.after))
            stack += [(scope, name) for name in node.predecessors()]
            if calls := self._enter(scope, node):
                stack += [(inner, name) for inner, function in calls for name in function.nodes]
            else:
                yield scope, node

    def updates(self, roots: Iterable[str]) -> Iterator[tuple[_Scope, Node, str]]:
        """The updates among those, each with its variable's node."""
        for scope, node in self.runs(roots):
            for tensor in _written(node):
                owner, variable, _ = self.origin(scope, tensor)
                if variable and variable.op in VARIABLE_OPS:
                    names = [variable.name] if owner is self.top else self._sharing(variable)
                    yield from ((scope, node, name) for name in names)

    def _sharing(self, variable: Node) -> list[str]:
        """The graph's own nodes for a variable that a function opens by name."""
        nodes = [node for node in self._graph.nodes.values() if node.op in VARIABLE_OPS]
        return [node.name for node in nodes if variable_name(node) == variable_name(variable)]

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
            elif _PASSES_ON.fullmatch(node.op) and node.inputs:
                tensor = node.inputs[0]
            elif node.op in ("IdentityN", "While") and tensor.port < len(node.inputs):
                tensor = node.inputs[tensor.port]  # A loop returns a handle as it got it.
            elif len(calls := self._enter(scope, node)) == 1 and tensor.port < len(calls[0][1].results):
                scope, tensor = calls[0][0], calls[0][1].results[tensor.port]
            else:
                return scope, node, tensor.port
        return scope, None, 0

    def outermost(self, scope: _Scope, tensor: Tensor) -> Tensor | None:
        """The tensor of the graph itself that a function's tensor is, if it is one."""
        while scope.caller:
            self._step()
            if tensor in scope.arguments:
                scope, tensor = scope.caller, scope.arguments[tensor]
            elif (node := scope.nodes.get(tensor.node)) and node.op == "Identity" and node.inputs:
                tensor = node.inputs[0]
            else:
                return None
        return tensor

    def source(self, scope: _Scope, tensor: Tensor) -> Entry | Node | None:
        """The entry that a tensor is read from, else the node that computes it."""
        scope, node, port = self.origin(scope, tensor)
        return (node and self._entry(scope, node, port)) or node

    def _entry(self, scope: _Scope, restore: Node, port: int) -> Entry | None:
        """What one output of a restore op reads, if that is what the node is and it reads a constant key."""
        strings = []
        for tensor in restore.inputs[1:3] if restore.op in _RESTORES else ():
            node = self.origin(scope, tensor)[1]
            value = node.attrs.get("value") if node and node.op == "Const" else None
            if not (isinstance(value, np.ndarray) and value.dtype.hasobject and port < value.size):
                return None
            strings.append(value[np.unravel_index(port, value.shape)].decode("utf-8", "surrogateescape"))
        return Entry(*strings) if strings else None

    def _enter(self, scope: _Scope, node: Node) -> list[tuple[_Scope, Function]]:
        """The functions that a call, a branch or a loop runs. They take the last of the node's inputs."""
        names = [ref.name for ref in node.functions()] or [node.op]
        functions = [self._graph.functions[name] for name in names if name in self._graph.functions]
        self._step(sum(len(function.nodes) + len(node.inputs) for function in functions))
        return [
            (_Scope(f.nodes, dict(zip([*f.params][::-1], node.inputs[::-1])), scope), f) for f in functions
        ]

    def _step(self, count: int = 1) -> None:
        """Ends the walk of a recursive function, or of calls that multiply."""
        self._steps += count
        limits.enforce("max_nodes", self._steps, "The number of steps that restore and initialize variables")
