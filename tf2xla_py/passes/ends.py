"""Settles a model's inputs and outputs, and cuts the graph between them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, UnsupportedOpError, require, suggestion
from tf2xla_py.graph import (
    PLACEHOLDER_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Function,
    GraphData,
    Node,
    Signature,
    Tensor,
    TensorLike,
    TensorSpec,
)
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.lookup import Lookup, enclosing_calls
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.prune import prune
from tf2xla_py.passes.tf1 import enclosed

Ends = TensorLike | Iterable[TensorLike] | Mapping[str, TensorLike] | None
"""Tensors, by themselves or under names of the caller's choice."""

_WITH_DEFAULT = "PlaceholderWithDefault"
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_NEVER_FINAL = {
    *PLACEHOLDER_OPS,
    *TABLE_OPS,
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
    is_ordered: bool
    """Whether somebody chose the order of the inputs, so that they may be fed by position."""
    defaults: Mapping[str, np.ndarray]
    """The values of the inputs that a call may leave out."""
    optional: frozenset[str]
    """The other inputs that a call may leave out, which takes another cut."""
    unread: frozenset[str] = frozenset()
    """The inputs that the outputs do not read, which may be fed or not. Not all are among `inputs`."""
    signature: Signature | None = None
    """The tensors of the graph at which it was cut."""


def cut(library: Library, signature: str | None, inputs: Ends, outputs: Ends) -> Cut:
    graph = library.graph
    declared = choose_signature(graph, signature, needed=outputs is None)
    if outputs is not None and graph.collections:
        outputs = dict(_with_members(by_name(outputs), declared, graph))
    lookup = Lookup(library, declared)
    fetches = _usual_outputs(graph, declared) if outputs is None else named(outputs, declared.outputs, lookup)
    fetches, effects = _split_effects(fetches, graph)
    if not fetches or set(fetches.values()) & set(declared.outputs.values()):
        effects += declared.effects
    feeds = named(inputs, declared.inputs, lookup) if inputs is not None else dict(declared.inputs)
    require(len(set(feeds.values())) == len(feeds), f"inputs name one tensor twice: {list(feeds)}")

    # A name may lie inside a call, so the calls that it starts with are expanded first.
    ends = [*feeds.values(), *fetches.values()]
    calls = {call for tensor in ends for call in enclosing_calls(tensor.node, graph)}
    params = dict.fromkeys(feeds.values(), dtypes.UNKNOWN)
    outer = tuple(tensor for tensor in fetches.values() if tensor.node in graph.nodes)
    flat = library.flatten(Function("", params, graph.nodes, outer, (*effects, *sorted(calls))))
    nodes = {**flat.nodes, **graph.nodes}
    specs = {tensor: _spec(tensor, nodes, declared) for tensor in ends}
    moved = dict(zip(outer, flat.results))
    results = tuple(moved.get(tensor, tensor) for tensor in fetches.values())
    main = dataclasses.replace(flat, results=results, effects=effects)
    guarded = _guarded_placeholders(main)
    if inputs is not None or (declared.inputs and outputs is None):
        main = _left_unfed(main, guarded, library)
    main = library.finish(main)
    if inputs is not None:
        main = _without_orphaned_checks(main, library)

    unfed = [Tensor(name) for name, node in main.nodes.items() if node.op in PLACEHOLDER_OPS]
    if inputs is not None and unfed:
        raise InvalidArgumentError(f"The outputs need {[t.node for t in unfed]}, which `inputs` leaves out")
    used = {*main.results, *(tensor for node in main.nodes.values() for tensor in node.inputs), *unfed}
    offered = feeds if feeds or inputs is not None else _placeholders(graph)
    unread = frozenset(name for name, tensor in offered.items() if tensor not in used)
    if inputs is None and outputs is not None:
        feeds = {name: tensor for name, tensor in feeds.items() if tensor in used}
    for tensor in unfed:
        feeds[tensor.node], specs[tensor] = tensor, _spec(tensor, nodes, declared)
    main = dataclasses.replace(
        main,
        params={tensor: specs[tensor].dtype for tensor in feeds.values()},
        nodes={
            name: Node(name, "NoOp", after=node.after) if node.op in PLACEHOLDER_OPS else node
            for name, node in main.nodes.items()
        },
    )
    if inputs is not None:
        is_ordered = not isinstance(inputs, set | frozenset)
    else:
        is_ordered = graph.kind == "Graph" or (declared.is_ordered and not unfed)
    defaults = {k: declared.defaults.get(t, _constant_default(t, nodes)) for k, t in feeds.items()}
    optional = [k for k, t in feeds.items() if t.node in guarded or nodes[t.node].op == _WITH_DEFAULT]
    values = {k: value for k, value in defaults.items() if value is not None}
    return Cut(
        main,
        {k: specs[t] for k, t in feeds.items()},
        {k: specs[t] for k, t in fetches.items()},
        is_ordered,
        values,
        frozenset(optional).difference(unread, values),
        unread,
        Signature(
            feeds,
            fetches,
            specs,
            effects,
            {feeds[k]: x for k, x in values.items()},
            is_ordered,
            declared.aliases,
        ),
    )


def _placeholders(graph: GraphData) -> dict[str, Tensor]:
    return {name: Tensor(name) for name, node in graph.nodes.items() if node.op in PLACEHOLDER_OPS}


def _constant_default(tensor: Tensor, nodes: Mapping[str, Node]) -> np.ndarray | None:
    if nodes[tensor.node].op != _WITH_DEFAULT:
        return None

    def sources(node: Node) -> list[Node]:
        passes_on = node.op in (_WITH_DEFAULT, "Identity")
        return [nodes[t.node] for t in node.inputs if passes_on and t.node in nodes]

    source = postorder([nodes[tensor.node]], sources)[0]
    return source.attrs.get("value") if source.op == "Const" else None


def _guarded_placeholders(main: Function) -> set[str]:
    """Those made inside a TF1 branch or loop, which TensorFlow misses only if it gets there."""
    waiting = {name for name, node in main.nodes.items() if node.op in PLACEHOLDER_OPS and node.after}
    return waiting and waiting & enclosed(main.nodes)


def _left_unfed(main: Function, placeholders: set[str], library: Library) -> Function:
    """Hides each placeholder that is not fed in a call, which stays in its branch and fails if it runs."""
    nodes = dict(main.nodes)
    for name in sorted(placeholders - {tensor.node for tensor in main.params}):
        body = Function(name, {}, {name: dataclasses.replace(nodes[name], after=())}, (Tensor(name),))
        attrs = {"f": library.add(body), "Tout": tuple(nodes[name].output_types())}
        nodes[name] = Node(name, "PartitionedCall", attrs=attrs, after=nodes[name].after)
    return dataclasses.replace(main, nodes=nodes)


def _without_orphaned_checks(main: Function, library: Library) -> Function:
    """Drops the assertions about the placeholders that `inputs` has cut away."""
    orphans: set[str] = set()
    for name, node in main.nodes.items():
        if node.op in PLACEHOLDER_OPS or any(t.node in orphans and t not in main.params for t in node.inputs):
            orphans.add(name)

    def only_checks(node: Node) -> bool:
        inner = [n for function in library.callees(node) for n in function.nodes.values()]
        return all(map(only_checks, inner)) if inner else node.op in _CHECKS or not library.has_effect(node)

    def matters(node: Node) -> bool:
        return library.has_effect(node) and not (node.name in orphans and only_checks(node))

    return prune(main, matters) if orphans else main


def choose_signature(graph: GraphData, key: str | None, needed: bool) -> Signature:
    keys = list(graph.signatures)
    if key is not None:
        require(key in keys, f"There is no signature {key!r}{suggestion(key, keys)}; the model has {keys}")
        return graph.signatures[key]
    for default in ("serving_default", "default", *(keys if len(keys) == 1 else ())):
        if default in keys:
            return graph.signatures[default]
    require(not (keys and needed), f"The model has no default signature; choose one of {keys}")
    return Signature({}, {})


def by_name(ends: Ends) -> Mapping[str, TensorLike]:
    if isinstance(ends, TensorLike):
        ends = [ends]
    if not isinstance(ends, Mapping):
        ends = {end if isinstance(end, str) else _short_name(Tensor.parse(end)): end for end in ends or ()}
    return ends


def named(ends: Ends, keys: Mapping[str, Tensor], lookup: Lookup) -> dict[str, Tensor]:
    """A signature's keys may stand for their tensors."""
    return {name: keys.get(str(end)) or lookup.tensor(end) for name, end in by_name(ends).items()}


def _with_members(
    ends: Mapping[str, Any], declared: Signature, graph: GraphData
) -> Iterator[tuple[str, Any]]:
    """A TF1 collection stands for its members. Updates are run, and give no result."""
    collections = graph.collections.keys() - graph.nodes.keys() - declared.outputs.keys()
    for key, end in ends.items():
        if not (isinstance(end, str) and end in collections):
            yield key, end
            continue
        for member in graph.collections[end]:
            is_update = end in ("update_ops", "train_op") or ":" not in member
            yield member, f"^{Tensor.parse(member).node}" if is_update else member


def _split_effects(
    fetches: Mapping[str, Tensor], graph: GraphData
) -> tuple[dict[str, Tensor], tuple[str, ...]]:
    """A node with no outputs, such as a train op, or one spelled "^name", is run but gives no result."""
    tensors, effects = {}, []
    for key, tensor in fetches.items():
        name = tensor.node.removeprefix("^")
        if name != tensor.node or (
            name in graph.nodes and not (tensor.port or graph.nodes[name].output_types())
        ):
            require(name in graph.nodes, f"Node {name!r} is inside a call, so it runs only with that call")
            effects.append(name)
        else:
            tensors[key] = tensor
    return tensors, tuple(effects)


def _short_name(tensor: Tensor) -> str:
    return str(tensor) if tensor.port else tensor.node


def _usual_outputs(graph: GraphData, declared: Signature) -> Mapping[str, Tensor]:
    if graph.kind == "SavedModel" and not (declared.outputs or declared.effects):
        functions = [*graph.origin.objects.functions()] if graph.origin else []
        advice = (
            f"Pass one of {functions[:20]} as `function`" if functions else "Save it again with `signatures`"
        )
        raise UnsupportedOpError(
            f"The SavedModel has no signature or `__call__` to say what it computes. {advice}, "
            "or name tensors of its graph with `outputs`"
        )
    return declared.outputs if graph.signatures else final_tensors(graph)


def final_tensors(graph: GraphData) -> dict[str, Tensor]:
    """The numeric outputs of the nodes that nothing else uses. Failing that, their strings.

    Beside numbers, a final string is seldom a result: summaries and savers end in one.
    """
    used = {name for node in graph.nodes.values() for name in node.predecessors()}
    types = {
        Tensor(name, port): dtype
        for name, node in graph.nodes.items()
        if name not in used and node.op not in _NEVER_FINAL
        for port, dtype in enumerate(node.output_types())
    }
    tensors = [t for t, dtype in types.items() if dtypes.is_numeric(dtype) or dtype == dtypes.UNKNOWN]
    tensors = tensors or [t for t, dtype in types.items() if dtype == dtypes.STRING]
    if not tensors:
        raise ModelFileError("The graph has no final tensor; name the results with `outputs`")
    loose = enclosed(graph.nodes)  # A TF1 loop or branch leaves loose ends that are no results.
    return {_short_name(t): t for t in [t for t in tensors if t.node not in loose] or tensors}


def _spec(tensor: Tensor, nodes: Mapping[str, Node], declared: Signature) -> TensorSpec:
    if (node := nodes.get(tensor.node)) is None:
        raise InvalidArgumentError(f"The graph has no node {tensor.node!r}")
    if tensor in declared.specs:
        return declared.specs[tensor]
    types = node.output_types()
    if types == [dtypes.UNKNOWN]:
        return TensorSpec(None, dtypes.UNKNOWN)
    require(
        tensor.port < len(types), f"Node {node.name!r} ({node.op}) has {len(types)} outputs, so no {tensor}"
    )
    shape = node.attrs.get("shape") if node.op in (*PLACEHOLDER_OPS, _WITH_DEFAULT) else None
    return TensorSpec(shape, types[tensor.port])
