"""Removes sizes that only seem to depend on data, so that Keras's lookup and encoding layers compile."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.passes.prune import prune

_SIZE_INPUTS = {"Bincount": 1, "DenseBincount": 1, "RaggedBincount": 2, "SparseBincount": 3}
_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)


def settle_sizes(function: Function, has_effect: Callable[[Node], bool]) -> Function:
    """Takes a pruned function, and returns one. A new node still waits for what it no longer reads."""
    changed: dict[str, Node] = {}
    for node in function.nodes.values():
        if node.op in _SIZE_INPUTS:
            changed |= _with_fixed_bins(node, function)
        elif node.op == "Size" and len(node.inputs) == 1:
            changed |= _without_where(node, function)
    if not changed:
        return function
    return prune(dataclasses.replace(function, nodes={**function.nodes, **changed}), has_effect)


def _inputs_of(op: str, tensor: Tensor, function: Function) -> tuple[Tensor, ...]:
    """Nothing, unless a node of that op computes the tensor."""
    is_op = tensor not in function.params and function.nodes[tensor.node].op == op
    return function.nodes[tensor.node].inputs if is_op else ()


def _with_fixed_bins(node: Node, function: Function) -> dict[str, Node]:
    """`tf.math.bincount` has min(maxlength, max(minlength, x)) bins, and Keras makes both lengths equal."""

    def value(tensor: Tensor) -> Any:
        source = None if tensor in function.params else function.nodes[tensor.node]
        constant = source.attrs.get("value") if source and source.op == "Const" else None
        return constant.tolist() if isinstance(constant, np.ndarray) else tensor

    place, inputs = _SIZE_INPUTS[node.op], list(node.inputs)
    outer = _inputs_of("Minimum", inputs[place], function) if place < len(inputs) else ()
    inner = _inputs_of("Maximum", outer[1], function) if len(outer) == 2 else ()
    if not inner or value(inner[0]) != value(outer[0]):
        return {}
    after, inputs[place] = (*node.after, inputs[place].node), outer[0]
    return {node.name: dataclasses.replace(node, inputs=tuple(inputs), after=after)}


def _without_where(size: Node, function: Function) -> dict[str, Node]:
    """The size of `tf.where(x)` is the rank of x times the count of its true elements."""
    where, conditions = size.inputs[0].node, _inputs_of("Where", size.inputs[0], function)
    if len(conditions) != 1 or function.nodes[where].attrs.get("T", _BOOL) != _BOOL:
        return {}
    readers = (node for node in function.nodes.values() if size.inputs[0] in node.inputs)
    if size.inputs[0] in function.results or any(node.op != "Size" for node in readers):
        return {}
    nodes: dict[str, Node] = {}

    def add(op: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        name = f"{size.name}:{op}_{len(nodes)}"
        nodes[name] = Node(name, op, inputs, attrs)
        return Tensor(name)

    dtype = size.attrs.get("out_type", _INT32)
    zero, flat = (add("Const", value=np.array([n], _INT32), dtype=_INT32) for n in (0, -1))
    count = add("Sum", add("Cast", add("Reshape", *conditions, flat), DstT=dtype), zero)
    rank = add("Cast", add("Rank", *conditions), DstT=dtype)
    return nodes | {size.name: Node(size.name, "Mul", (count, rank), {"T": dtype}, (*size.after, where))}
