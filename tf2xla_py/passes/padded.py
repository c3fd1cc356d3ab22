"""Gives XlaRemoveDynamicDimensionSize back the padding that XlaSetDynamicDimensionSize cut off.

That padding is whatever the nodes in between make of the uncut array, so they are copied to run on it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.passes.prune import prune

SET_SIZE, _REMOVE_SIZE = "XlaSetDynamicDimensionSize", "XlaRemoveDynamicDimensionSize"
RESTORED = "_padding_restored"
"""The attribute that marks a node whose input has its padding."""
_INT32 = np.dtype(np.int32)


def restore_padding(function: Function, has_effect: Callable[[Node], bool]) -> Function:
    """Takes a pruned function, and returns one."""
    if all(node.op != _REMOVE_SIZE for node in function.nodes.values()):
        return function
    nodes: dict[str, Node] = {}
    copied: set[str] = set()

    def uncut(tensor: Tensor) -> Tensor:
        is_cut = tensor.node in copied and tensor not in function.params
        return tensor._replace(node=f"{tensor.node}/uncut") if is_cut else tensor

    for name, node in function.nodes.items():
        inputs = tuple(map(uncut, node.inputs))
        if node.op == _REMOVE_SIZE and inputs[:1] != node.inputs[:1] and len(inputs) == 2:
            nodes |= _restore(node, inputs[0])
        else:
            nodes[name] = node
        if node.op in (SET_SIZE, _REMOVE_SIZE):
            copy = Node(f"{name}/uncut", "Identity", inputs[:1])
        else:
            copy = dataclasses.replace(node, name=f"{name}/uncut", inputs=inputs)
        if node.op == SET_SIZE or (inputs != node.inputs and not has_effect(node)):
            nodes[copy.name] = copy
            copied.add(name)
    return prune(dataclasses.replace(function, nodes=nodes), has_effect)


def _restore(node: Node, uncut: Tensor) -> dict[str, Node]:
    nodes: dict[str, Node] = {}

    def add(op: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        name = f"{node.name}/{op}_{len(nodes)}"
        nodes[name] = Node(name, op, inputs, attrs)
        return Tensor(name)

    cut, axis = node.inputs
    sizes, bounds = add("Shape", cut), add("Shape", uncut)
    zero, one = (add("Const", value=np.array(n, _INT32), dtype=_INT32) for n in (0, 1))
    is_axis = add("Equal", add("Range", zero, add("Rank", cut), one), axis)
    origin = add("ZerosLike", sizes)
    whole = add("XlaDynamicUpdateSlice", uncut, cut, origin)
    padded = add("Slice", whole, origin, add("SelectV2", is_axis, bounds, sizes))
    return nodes | {node.name: dataclasses.replace(node, inputs=(padded, axis), attrs={RESTORED: True})}
