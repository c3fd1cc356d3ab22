"""Turns SpaceToBatchND, a convolution and BatchToSpaceND back into the dilated convolution that they mean."""

import collections
import dataclasses

import numpy as np

from tf2xla_py.graph import Function, Node, Tensor

_CONVOLUTIONS = {"Conv2D": 2, "DepthwiseConv2dNative": 2, "Conv3D": 3}


def fuse_dilations(function: Function) -> Function:
    """The two ends stay, with blocks of size 1: all that is left of them is a pad and a crop."""
    ends = [node for node in function.nodes.values() if node.op == "BatchToSpaceND"]
    if not ends:
        return function
    matcher = _Matcher(function)
    replacements = {name: new for end in ends for name, new in matcher.rewrite(end).items()}
    nodes = [new for name, node in function.nodes.items() for new in replacements.get(name, [node])]
    return dataclasses.replace(function, nodes={node.name: node for node in nodes})


class _Matcher:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.uses = collections.Counter(tensor for node in function.nodes.values() for tensor in node.inputs)
        self.uses.update(function.results)

    def producer(self, tensor: Tensor) -> Node | None:
        return None if tensor in self.function.params else self.function.nodes.get(tensor.node)

    def before(self, node: Node | None) -> Node | None:
        """The node that makes the first input, if nothing else reads that."""
        return (
            self.producer(node.inputs[0]) if node and node.inputs and self.uses[node.inputs[0]] == 1 else None
        )

    def constant(self, node: Node) -> np.ndarray | None:
        """The node's second input."""
        source = self.producer(node.inputs[1]) if node.inputs[1:] else None
        return source.attrs.get("value") if source and source.op == "Const" else None

    def rewrite(self, end: Node) -> dict[str, list[Node]]:
        """The nodes that replace each node of the pattern that ends here."""
        conv = self.before(end)
        start, unit_axes = self.before(conv), []
        if conv and conv.op == "Squeeze":  # A 1-D convolution is a 2-D one of height 1.
            squeeze, conv, expand = conv, start, self.before(start)
            axis = self.constant(expand) if expand and expand.op == "ExpandDims" else None
            if (
                axis is None
                or axis.tolist() not in (1, -3)
                or squeeze.attrs.get("squeeze_dims") not in ((1,), (-3,))
            ):
                return {}
            start, unit_axes = self.before(expand), [1]
        if not (conv and start and start.op == "SpaceToBatchND" and _is_plain(conv)):
            return {}
        block = self.constant(start)
        if block is None or not np.array_equal(block, self.constant(end)) or (block < 1).any():  # type: ignore[arg-type]
            return {}
        if block.shape != (_CONVOLUTIONS[conv.op] - len(unit_axes),):
            return {}
        dilated = dataclasses.replace(
            conv, attrs={**conv.attrs, "dilations": (1, *unit_axes, *block.tolist(), 1)}
        )
        return {conv.name: [dilated], start.name: self.unblocked(start), end.name: self.unblocked(end)}

    def unblocked(self, node: Node) -> list[Node]:
        value = np.ones_like(self.constant(node))
        ones = Node(f"{node.name}:ones", "Const", attrs={"value": value, "dtype": value.dtype})
        return [ones, dataclasses.replace(node, inputs=(node.inputs[0], Tensor(ones.name), *node.inputs[2:]))]


def _is_plain(conv: Node) -> bool:
    attrs = conv.attrs
    return (
        conv.op in _CONVOLUTIONS
        and attrs.get("padding") == "VALID"
        and {*attrs.get("strides", ()), *attrs.get("dilations", ())} == {1}
        and attrs.get("data_format", "NHWC").endswith("C")
    )
