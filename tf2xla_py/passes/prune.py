"""Keeps the nodes that a function's results and effects need, in an order in which they can run."""

import dataclasses
from collections.abc import Callable

from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import Function, Node
from tf2xla_py.passes.order import postorder


def reachable(function: Function) -> Function:
    """Drops the nodes that no edge leads from. It keeps the file's order, and allows TF1's cycles."""
    return _reach(function)[0]


def _reach(function: Function) -> tuple[Function, dict[str, list[str]]]:
    """The reachable part, and the nodes that each of its nodes needs."""
    needs: dict[str, list[str]] = {}
    pending = _roots(function)
    while pending:
        if (name := pending.pop()) not in needs:
            needs[name] = _needs(function, name)
            pending += needs[name]
    nodes = {name: node for name, node in function.nodes.items() if name in needs}
    return dataclasses.replace(function, nodes=nodes), needs


def prune(function: Function, has_effect: Callable[[Node], bool]) -> Function:
    """Sorts the nodes, and turns into a NoOp each one that is only waited for and has no effect."""
    function, needs = _reach(function)
    nodes, params = function.nodes, function.params
    order = postorder(nodes, needs.__getitem__, cycle="The graph has a cycle")
    fed = {tensor.node for tensor in params}
    needed = {tensor.node for tensor in function.results if tensor not in params}
    for name in reversed(order):
        if name in needed or (name not in fed and has_effect(nodes[name])):
            needed.add(name)
            needed.update(tensor.node for tensor in nodes[name].inputs if tensor not in params)

    kept: dict[str, Node] = {}
    for name in order:
        node = nodes[name]
        waits = node.after if name in needed else needs[name]
        after = tuple(other for other in dict.fromkeys(waits) if other in kept) if waits else ()
        if name in needed:
            kept[name] = node if after == node.after else dataclasses.replace(node, after=after)
        elif after:
            kept[name] = Node(name, "NoOp", after=after)
    return dataclasses.replace(function, nodes=kept, effects=tuple(e for e in function.effects if e in kept))


def _roots(function: Function) -> list[str]:
    roots = [tensor.node for tensor in function.results if tensor not in function.params]
    for name in [*roots, *function.effects]:
        if name not in function.nodes:
            raise ModelFileError(f"Function {function.name!r} returns node {name!r}, which it does not have")
    return [*roots, *function.effects]


def _needs(function: Function, name: str) -> list[str]:
    nodes, params = function.nodes, function.params
    node = nodes[name]
    others = [tensor.node for tensor in node.inputs if tensor not in params]
    for other in node.after:
        if other in nodes or not any(tensor.node == other for tensor in params):
            others.append(other)
    for other in others:
        if other not in nodes:
            raise ModelFileError(f"Node {name!r} ({node.op}) has the input {other!r}, which no node produces")
    return others
