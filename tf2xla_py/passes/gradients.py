"""Connects each saved `tf.custom_gradient` to the tensors that its gradient function closes over."""

import dataclasses
import re

from tf2xla_py.graph import (
    OVERRIDE,
    SAVED_GRADIENT,
    VARIABLE_OPS,
    Function,
    GraphData,
    Node,
    Tensor,
    variable_name,
)
from tf2xla_py.passes.order import postorder


def connect_gradients(function: Function, graph: GraphData) -> Function:
    """They become further inputs of its IdentityN. One that cannot be connected is left to be refused."""
    nodes = dict(function.nodes)
    for node in function.nodes.values() if graph.gradients else ():
        name = graph.gradients.get(node.attrs.get(OVERRIDE, ""), "")
        if (
            node.op != "IdentityN"
            or name not in graph.functions
            or "ports" not in graph.functions[name].attrs
        ):
            continue
        captures = graph.functions[name].attrs["captures"]
        found = [x for source in captures if source and (x := _find(function, nodes, source, graph))]
        if len(found) == len(captures):
            inputs = (*node.inputs, *found)
            nodes[node.name] = Node(node.name, node.op, inputs, {SAVED_GRADIENT: name}, node.after)
    return dataclasses.replace(function, nodes=nodes)


def _find(
    function: Function, nodes: dict[str, Node], source: tuple[str, Tensor], graph: GraphData
) -> Tensor | None:
    """What `function` calls a tensor of another function. A variable or constant is added to `nodes`."""
    home, tensor = source
    if not home:
        if (node := graph.nodes.get(tensor.node)) is None or node.inputs:
            return None
        attrs = {**node.attrs, "shared_name": variable_name(node)} if node.op in VARIABLE_OPS else node.attrs
        nodes[f"captured:{node.name}"] = Node(f"captured:{node.name}", node.op, attrs=attrs)
        return Tensor(f"captured:{node.name}")
    if home not in graph.functions:
        return None
    outer = graph.functions[home]
    if tensor.node not in outer.nodes:  # TensorFlow respells the names of arguments.
        tensor = Tensor(re.sub(r"^[^a-z]+(?=[a-z])", "", re.sub(r"[^a-z0-9]", "_", tensor.node.lower())))
        if tensor not in outer.params:
            return None

    def passed_on(place: tuple[str, Tensor]) -> list[tuple[str, Tensor]]:
        """The parameters that receive the tensor, which are the last inputs of a call, an If or a While."""
        return [
            (ref.name, param)
            for node in graph.functions[place[0]].nodes.values()
            for ref in node.functions()
            if place[1] in node.inputs and ref.name in graph.functions
            for param, given in zip(reversed([*graph.functions[ref.name].params]), reversed(node.inputs))
            if given == place[1]
        ]

    return dict(postorder([(home, tensor)], passed_on)).get(function.name)
