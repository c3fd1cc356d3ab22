"""Turns TF1's control flow into `While` and `If` nodes.

TF1 has no functions for it. A loop is a frame of nodes with a cycle in it (frames.py). A conditional is a
`Switch`, one of whose outputs is dead, as is all that depends on it up to a `Merge` (liveness.py). The nodes
that are live on the same terms make a branch (branches.py).
"""

import dataclasses
import functools
from collections.abc import Mapping

from tf2xla_py.graph import Function, Node
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.prune import reachable
from tf2xla_py.passes.tf1.branches import Add, make_branches
from tf2xla_py.passes.tf1.cases import SWITCH_N, make_binary
from tf2xla_py.passes.tf1.frames import forward_edges, make_loops

_PLAIN = {
    prefix + op: op for prefix in ("", "Ref") for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
} | {SWITCH_N: SWITCH_N}


def has_control_flow(nodes: Mapping[str, Node]) -> bool:
    return any(node.op in _PLAIN for node in nodes.values())


def enclosed(nodes: Mapping[str, Node]) -> set[str]:
    """The nodes inside the loops and conditionals that TensorFlow's own functions build."""
    if not has_control_flow(nodes):
        return set()
    steps = {"Enter": 1, "Switch": 1, SWITCH_N: 1, "Merge": -1, "Exit": -2}
    depths: dict[str, int] = {}
    for name in postorder(nodes, lambda name: forward_edges(nodes[name], nodes, {})):
        node = nodes[name]
        is_loop = any(
            t.node in nodes and _PLAIN.get(nodes[t.node].op) == "NextIteration" for t in node.inputs
        )
        step = 0 if is_loop else steps.get(_PLAIN.get(node.op, ""), 0)
        depths[name] = max((depths.get(other, 0) for other in node.predecessors()), default=0) + step
    return {name for name, depth in depths.items() if depth > 0}


def make_functional(function: Function, add: Add) -> Function:
    """`add` is given each function that the new nodes call, after those that it calls itself."""
    if not has_control_flow(function.nodes):
        return function
    function = reachable(function)
    # A reference passes through any node that does not read it, so the Ref forms need nothing of their own.
    nodes = {
        name: dataclasses.replace(node, op=_PLAIN[node.op]) if node.op in _PLAIN else node
        for name, node in function.nodes.items()
    }
    names = Names([*nodes, *(tensor.node for tensor in function.params)])
    branch = functools.partial(make_branches, names=names, add=add)
    function = make_binary(dataclasses.replace(function, nodes=nodes), names)
    return branch(make_loops(function, names, lambda f: add(branch(f))))
