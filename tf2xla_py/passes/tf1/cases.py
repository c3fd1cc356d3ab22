"""Turns each `_SwitchN`, which is what a lowered `Case` leaves, into a balanced tree of `Switch` nodes."""

import dataclasses
import functools
from typing import Any

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.graph.names import Names

SWITCH_N = "_SwitchN"
_UINT32 = np.dtype(np.uint32)


def make_binary(function: Function, names: Names) -> Function:
    nodes: dict[str, Node] = {}
    moved: dict[Tensor, Tensor] = {}

    def add(name: str, op: str, *inputs: Tensor, after: tuple[str, ...] = (), **attrs: Any) -> Tensor:
        name = names.claim(name)
        nodes[name] = Node(name, op, inputs, attrs, after)
        return Tensor(name)

    @functools.cache  # Nodes are in one branch if they follow the same predicates.
    def is_from(index: Tensor, port: int) -> Tensor:
        """An index out of range picks the last output, and so does a negative one, being large unsigned."""
        unsigned = add(f"{index.node}/unsigned", "Cast", index, DstT=_UINT32)
        value = np.array(port, _UINT32)
        first = add(f"{index.node}/port", "Const", after=(unsigned.node,), value=value, dtype=_UINT32)
        return add(f"{index.node}/is_from", "GreaterEqual", unsigned, first)

    def split(node: Node, data: Tensor, ports: range) -> None:
        if len(ports) == 1:
            moved[Tensor(node.name, ports[0])] = data
            return
        half = len(ports) // 2
        switch = add(f"{node.name}/Switch", "Switch", data, is_from(node.inputs[1], ports[half]))
        split(node, Tensor(switch.node, 0), ports[:half])
        split(node, Tensor(switch.node, 1), ports[half:])

    for name, node in function.nodes.items():
        if node.op != SWITCH_N:
            nodes[name] = node
            continue
        count = node.attrs.get("num_outs")
        if len(node.inputs) != 2 or not isinstance(count, int) or count < 1:
            raise ModelFileError(f"Node {name!r} ({SWITCH_N}) must have 2 inputs and a positive num_outs")
        limits.enforce("max_nodes", len(nodes) + 4 * count, f"The number of nodes after expanding {SWITCH_N}")
        nodes[name] = Node(name, "IdentityN", node.inputs, after=node.after)
        split(node, add(f"{name}/data", "Identity", node.inputs[0], after=(name,)), range(count))
    if not moved:
        return function

    def rewired(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(x if x in function.params else moved.get(x, x) for x in tensors)

    nodes = {name: dataclasses.replace(node, inputs=rewired(node.inputs)) for name, node in nodes.items()}
    return dataclasses.replace(function, nodes=nodes, results=rewired(function.results))
