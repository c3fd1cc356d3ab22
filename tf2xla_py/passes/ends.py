"""Settles a model's inputs and outputs, and cuts the graph between them."""

import dataclasses
from collections.abc import Iterable, Mapping

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, require, suggestion
from tf2xla_py.graph import VARIABLE_OPS, Function, GraphData, Node, Signature, Tensor, TensorSpec
from tf2xla_py.passes.inline import callee
from tf2xla_py.passes.library import Library

Ends = str | Tensor | Iterable[str | Tensor] | Mapping[str, str | Tensor] | None
"""Tensors, by themselves or under names of the caller's choice."""

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NEVER_FINAL = {
    *_PLACEHOLDERS,
    *VARIABLE_OPS,
    "Const",
    "Assign",
    "IsVariableInitialized",
    "VarIsInitializedOp",
}


@dataclasses.dataclass(frozen=True)
class Cut:
    """The part of a graph that a model runs."""

    main: Function
    inputs: Mapping[str, TensorSpec]
    """In the order of `main.params`."""
    outputs: Mapping[str, TensorSpec]
    """In the order of `main.results`."""


def cut(library: Library, signature: str | None, inputs: Ends, outputs: Ends) -> Cut:
    graph = library.graph
    declared = _choose_signature(graph, signature, needed=outputs is None)
    fetches = _named(outputs, declared.outputs) if outputs is not None else declared.outputs or _final(graph)
    feeds = _named(inputs, declared.inputs) if inputs is not None else dict(declared.inputs)
    require(len(set(feeds.values())) == len(feeds), f"inputs name one tensor twice: {list(feeds)}")

    # A name may lie inside a call, so the calls that it starts with are expanded first.
    ends = [*feeds.values(), *fetches.values()]
    scopes = {t.node[:i] for t in ends for i, letter in enumerate(t.node) if letter == "/"}
    calls = [name for name in scopes if name in graph.nodes and callee(graph.nodes[name], graph)]
    params = dict.fromkeys(feeds.values(), dtypes.UNKNOWN)
    outer = tuple(tensor for tensor in fetches.values() if tensor.node in graph.nodes)
    flat = library.flatten(Function("", params, graph.nodes, outer, (*declared.effects, *sorted(calls))))
    nodes = {**flat.nodes, **graph.nodes}
    specs = {tensor: _spec(tensor, nodes, declared) for tensor in ends}
    moved = dict(zip(outer, flat.results))
    results = tuple(moved.get(tensor, tensor) for tensor in fetches.values())
    main = library.finish(dataclasses.replace(flat, results=results, effects=declared.effects))

    unfed = [Tensor(name) for name, node in main.nodes.items() if node.op in _PLACEHOLDERS]
    if inputs is not None and unfed:
        raise InvalidArgumentError(f"The outputs need {[t.node for t in unfed]}, which `inputs` leaves out")
    if inputs is None and outputs is not None:
        used = {*main.results, *(tensor for node in main.nodes.values() for tensor in node.inputs)}
        feeds = {name: tensor for name, tensor in feeds.items() if tensor in used}
    for tensor in unfed:
        feeds[tensor.node], specs[tensor] = tensor, _spec(tensor, nodes, declared)
    main = dataclasses.replace(
        main,
        params={tensor: specs[tensor].dtype for tensor in feeds.values()},
        nodes={
            name: Node(name, "NoOp", after=node.after) if node.op in _PLACEHOLDERS else node
            for name, node in main.nodes.items()
        },
    )
    return Cut(main, {k: specs[t] for k, t in feeds.items()}, {k: specs[t] for k, t in fetches.items()})


def _choose_signature(graph: GraphData, key: str | None, needed: bool) -> Signature:
    keys = list(graph.signatures)
    if key is not None:
        require(key in keys, f"There is no signature {key!r}{suggestion(key, keys)}; the model has {keys}")
        return graph.signatures[key]
    for default in ("serving_default", "default", *(keys if len(keys) == 1 else ())):
        if default in keys:
            return graph.signatures[default]
    require(not (keys and needed), f"The model has no default signature; choose one of {keys}")
    return Signature({}, {})


def _named(ends: Ends, keys: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A signature's keys may stand for their tensors."""
    if isinstance(ends, str | Tensor):
        ends = [ends]
    if not isinstance(ends, Mapping):
        ends = {end if isinstance(end, str) else _short_name(end): end for end in ends or ()}
    return {name: keys[end] if end in keys else Tensor.parse(end) for name, end in ends.items()}


def _short_name(tensor: Tensor) -> str:
    require(isinstance(tensor, Tensor), f"expected a tensor or its name, got {tensor!r}")
    return str(tensor) if tensor.port else tensor.node


def _final(graph: GraphData) -> dict[str, Tensor]:
    """The numeric outputs of the nodes that nothing else uses."""
    used = {name for node in graph.nodes.values() for name in node.predecessors()}
    unused = [node for name, node in graph.nodes.items() if name not in used]
    # A TF1 loop or branch leaves loose ends that are no results.
    loose = {name for name, node in graph.nodes.items() if node.op == "Switch"}
    tensors = [
        Tensor(node.name, port)
        for node in unused
        if node.op not in _NEVER_FINAL
        and (
            node.op == "Exit" or not (node.op == "Identity" and node.inputs and node.inputs[0].node in loose)
        )
        for port, dtype in enumerate(node.output_types())
        if dtypes.is_numeric(dtype) or dtype == dtypes.UNKNOWN
    ]
    if not tensors:
        raise ModelFileError("The graph has no final numeric tensor; name the results with `outputs`")
    return {_short_name(tensor): tensor for tensor in tensors}


def _spec(tensor: Tensor, nodes: Mapping[str, Node], declared: Signature) -> TensorSpec:
    if (node := nodes.get(tensor.node)) is None:
        known = [*declared.inputs, *declared.outputs, *nodes]
        raise InvalidArgumentError(f"The graph has no node {tensor.node!r}{suggestion(tensor.node, known)}")
    if tensor in declared.specs:
        return declared.specs[tensor]
    types = node.output_types()
    if types == [dtypes.UNKNOWN]:
        return TensorSpec(None, dtypes.UNKNOWN)
    require(
        tensor.port < len(types), f"Node {node.name!r} ({node.op}) has {len(types)} outputs, so no {tensor}"
    )
    shape = node.attrs.get("shape") if node.op in (*_PLACEHOLDERS, "PlaceholderWithDefault") else None
    return TensorSpec(shape, types[tensor.port])
