"""Replaces function calls by their bodies, so that any tensor can be named, fed or pruned."""

import dataclasses
import functools
from collections.abc import Iterator

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import CALL_OPS, Function, FunctionRef, GraphData, Node, Tensor
from tf2xla_py.passes.effects import awaited, has_enclosed_effect
from tf2xla_py.passes.gradients import connect_gradients
from tf2xla_py.passes.marks import marked
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1 import has_control_flow


def callee(node: Node, graph: GraphData) -> str | None:
    """The function that the node calls, if it is a call."""
    if node.op in CALL_OPS:
        return next((ref.name for ref in node.functions()), "")
    return node.op if node.op in graph.functions else None


def check_size(function: Function, graph: GraphData) -> None:
    """Refuses recursion, and calls that would multiply past the limits, before any is expanded."""

    @functools.cache
    def uses(node: Node) -> list[str]:
        if (name := callee(node, graph)) is not None and name not in graph.functions:
            raise ModelFileError(f"Node {node.name!r} calls the function {name!r}, which the graph lacks")
        return [name] if name else [ref.name for ref in node.functions() if ref.name in graph.functions]

    def lookup(name: str) -> Function:
        return function if name == function.name else graph.functions[name]

    callers: dict[str, str] = {}

    def needs(name: str) -> Iterator[str]:
        for node in lookup(name).nodes.values():
            for used in uses(node):
                callers[used] = node.name
                yield used

    def label(name: str) -> str:
        return f"{name!r} (called by node {callers[name]!r})"

    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for user in map(
        lookup, postorder([function.name], needs, "XLA cannot compile recursive functions", label)
    ):
        used = [(node, name) for node in user.nodes.values() for name in uses(node)]
        sizes[user.name] = len(user.nodes) + sum(sizes[name] for _, name in used)
        depths[user.name] = max((depths[name] + (not callee(node, graph)) for node, name in used), default=0)
        limits.enforce("max_nodes", sizes[user.name], "The number of nodes after inlining")
        limits.enforce("max_depth", depths[user.name], "The nesting depth of loops and conditionals")


def inline(function: Function, graph: GraphData) -> Function:
    """A node `inner` of the function that node `call` calls becomes `call/inner`."""
    nodes: dict[str, Node] = {}
    taken = set(function.nodes)
    moved: dict[Tensor, Tensor] = {}
    has_frames = has_control_flow(function.nodes)
    pending = [(node, has_frames) for node in reversed(list(function.nodes.values()))]
    while pending:
        node, has_frames = pending.pop()
        if (name := callee(node, graph)) is None:
            nodes[node.name] = node
        elif name in graph.gradients or (node.op == name and has_enclosed_effect(graph.functions[name])):
            # Stays a call, so that its kernel can attach the gradient, or runs what no edge can wait for.
            nodes[node.name] = node if node.op in CALL_OPS else _as_call(node, graph.functions[name])
        else:
            body, outputs = _expand(node, connect_gradients(graph.functions[name], graph), taken, has_frames)
            moved.update({old: new for old, new in outputs.items() if old not in function.params})
            has_frames = has_frames or has_control_flow(graph.functions[name].nodes)
            pending += [(inner, has_frames) for inner in reversed(body)]
    if not moved:
        return dataclasses.replace(function, nodes=nodes)
    for name, node in nodes.items():
        if any(tensor in moved for tensor in node.inputs):
            nodes[name] = dataclasses.replace(node, inputs=tuple(moved.get(t, t) for t in node.inputs))
    return dataclasses.replace(
        function, nodes=nodes, results=tuple(moved.get(t, t) for t in function.results)
    )


def _as_call(node: Node, function: Function) -> Node:
    attrs = {"f": FunctionRef(function.name), "Tout": (dtypes.UNKNOWN,) * len(function.results)}
    return dataclasses.replace(node, op="StatefulPartitionedCall", attrs=attrs)


def _expand(
    call: Node, function: Function, taken: set[str], has_frames: bool
) -> tuple[list[Node], dict[Tensor, Tensor]]:
    """The nodes that stand for a call, and where its outputs went."""
    if len(call.inputs) != len(function.params):
        counts = f"{len(call.inputs)} inputs to {function.name!r}, which takes {len(function.params)}"
        raise ModelFileError(f"Node {call.name!r} passes {counts}")
    exits = [f"return_{port}" for port in range(len(function.results))]
    prefix = call.name + "/"
    while any(prefix + name in taken for name in [*function.nodes, *exits]):
        prefix = prefix[:-1] + "_/"
    taken.update(prefix + name for name in [*function.nodes, *exits])
    arguments = dict(zip(function.params, call.inputs))

    def outer(tensor: Tensor) -> Tensor:
        return arguments.get(tensor) or Tensor(prefix + tensor.node, tensor.port)

    # In a TF1 loop or branch, a node belongs to the frame of what it waits for.
    gate = call.after + tuple(tensor.node for tensor in call.inputs if has_frames)
    body = []
    for node in function.nodes.values():
        after = tuple(prefix + name for name in node.after if name in function.nodes)
        if not after and all(tensor in arguments for tensor in node.inputs):
            after = gate
        attrs = marked(node, function, call)
        if "frame_name" in attrs:
            attrs = {**attrs, "frame_name": prefix + attrs["frame_name"]}
        body.append(Node(prefix + node.name, node.op, tuple(map(outer, node.inputs)), attrs, after))
    done = [prefix + name for name in awaited(call.op, function)]
    body.append(Node(call.name, "NoOp", after=(*gate, *done)))
    types = call.attrs.get("Tout") or [dtypes.UNKNOWN] * len(exits)
    for name, result, dtype in zip(exits, function.results, types):
        body.append(Node(prefix + name, "Identity", (outer(result),), {"T": dtype}, (call.name,)))
    return body, {Tensor(call.name, port): Tensor(prefix + name) for port, name in enumerate(exits)}
