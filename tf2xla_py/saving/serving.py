"""Makes a graph one whose signatures TensorFlow can load and call."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from tf2xla_py import dtypes
from tf2xla_py.errors import Error
from tf2xla_py.formats import tables
from tf2xla_py.graph import PLACEHOLDER_OPS, Function, GraphData, Node, Signature, Tensor, TensorSpec
from tf2xla_py.graph.names import Names
from tf2xla_py.graph.types import Types
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.prune import reachable
from tf2xla_py.registry.schema import tensorflow_schema
from tf2xla_py.translator.state import key_of

_REPLACED = ("Save", "Restore", "MergeV2Checkpoints", "InitializeTable", "LookupTableImport")


def for_serving(graph: GraphData, ends: Signature) -> GraphData:
    """A copy in which `ends` is the default signature, unless it is one already."""
    graph = graph.snapshot()
    if not any(
        (x.inputs, x.outputs, {*x.effects}) == (ends.inputs, ends.outputs, {*ends.effects})
        for x in graph.signatures.values()
    ):
        ends = _fed_by_placeholders(graph, ends)
        graph.signatures = {**graph.signatures, "serving_default": ends}
    _drop_dispensable(graph)
    types = Types(graph, graph.nodes)
    graph.signatures = {key: _finished(graph, x, types) for key, x in graph.signatures.items()}
    for name, node in graph.nodes.items():
        if key := key_of(node):  # A node with no shared name would not be found again, or under another name.
            graph.nodes[name] = dataclasses.replace(
                node, attrs={**node.attrs, "container": "", "shared_name": key.name}
            )
    return graph


def in_functions(graph: GraphData, nodes: Iterable[Node] | None = None) -> Iterator[Node]:
    """The nodes of all the functions that the graph's nodes, or these, may run."""

    def callees(callers: Iterable[Node]) -> list[str]:
        names = (name for node in callers for name in [node.op, *(ref.name for ref in node.functions())])
        return [name for name in names if name in graph.functions]

    roots = callees(graph.nodes.values() if nodes is None else nodes)
    for name in postorder(roots, lambda name: callees(graph.functions[name].nodes.values())):
        yield from graph.functions[name].nodes.values()


def _fed_by_placeholders(graph: GraphData, ends: Signature) -> Signature:
    """Where the graph was cut, what the signature needs reads a placeholder from now on.

    The other signatures that share those nodes are dropped.
    """
    if any(name not in graph.nodes for name in ends.nodes()):  # It was cut inside a call.
        ends = _inline(graph, ends)
    cuts = [x for x in ends.inputs.values() if not graph.nodes[x.node].op.startswith("Placeholder")]
    if not cuts:
        return ends
    names = Names(graph.nodes)
    fed = {tensor: Tensor(names.claim(f"{tensor.node}/fed")) for tensor in cuts}
    needed = reachable(
        Function(
            "", dict.fromkeys(cuts, dtypes.UNKNOWN), graph.nodes, (*ends.outputs.values(),), ends.effects
        )
    ).nodes
    for name, node in needed.items():
        graph.nodes[name] = dataclasses.replace(node, inputs=tuple(fed.get(x, x) for x in node.inputs))
    ends = _moved(ends, fed)
    attrs = {x.node: {"dtype": ends.specs[x].dtype, "shape": ends.specs[x].shape} for x in fed.values()}
    graph.nodes = {name: Node(name, "Placeholder", attrs=attrs[name]) for name in attrs} | graph.nodes

    # Nothing waits any longer for what only the inputs that were cut away could compute.
    sources = [x.node for x in cuts]
    sources += [
        k
        for k, x in needed.items()
        if x.op in PLACEHOLDER_OPS and not x.after and Tensor(k) not in ends.inputs.values()
    ]
    orphans = _descendants(graph.nodes, sources, by_data=True)
    for name in needed:
        node = graph.nodes[name]
        graph.nodes[name] = dataclasses.replace(node, after=tuple(x for x in node.after if x not in orphans))
    graph.signatures = {k: x for k, x in graph.signatures.items() if _ancestors(graph, x).isdisjoint(attrs)}
    return dataclasses.replace(ends, effects=tuple(x for x in ends.effects if x not in orphans))


def _inline(graph: GraphData, ends: Signature) -> Signature:
    everything = [ends, *graph.signatures.values()]
    outer = [
        t for x in everything for t in [*x.inputs.values(), *x.outputs.values()] if t.node in graph.nodes
    ]
    flat = Library(graph).flatten(Function("", {}, graph.nodes, (*outer,), (*graph.nodes,)))
    moved = dict(zip(outer, flat.results))
    graph.nodes, graph.signatures = (
        dict(flat.nodes),
        {k: _moved(x, moved) for k, x in graph.signatures.items()},
    )
    return _moved(ends, moved)


def _moved(signature: Signature, moved: Mapping[Tensor, Tensor]) -> Signature:
    return dataclasses.replace(
        signature,
        inputs={key: moved.get(x, x) for key, x in signature.inputs.items()},
        outputs={key: moved.get(x, x) for key, x in signature.outputs.items()},
        specs={moved.get(x, x): spec for x, spec in signature.specs.items()},
        defaults={moved.get(x, x): value for x, value in signature.defaults.items()},
    )


def _drop_dispensable(graph: GraphData) -> None:
    """Of what no signature needs: the old savers and initializers, and what TensorFlow could not import."""

    def is_dispensable(node: Node) -> bool:
        try:
            inner = [node, *in_functions(graph, [node])]
        except Error:
            return True
        is_known = all(tensorflow_schema(x.op) or x.op in graph.functions for x in inner)
        is_whole = all(name in graph.nodes for name in node.predecessors())
        return not (is_known and is_whole) or any(x.op.startswith(_REPLACED) for x in inner)

    needed = {name for signature in graph.signatures.values() for name in _ancestors(graph, signature)}
    sources = [name for name, node in graph.nodes.items() if name not in needed and is_dispensable(node)]
    sources += [name for pair in tables.restored(graph).values() for name in pair]
    dropped = _descendants(graph.nodes, sources)
    graph.nodes = {name: node for name, node in graph.nodes.items() if name not in dropped}


def _finished(graph: GraphData, signature: Signature, types: Types) -> Signature:
    """Each tensor has a type. The results are no references, and wait for the effects."""
    tensors = [*signature.inputs.values(), *signature.outputs.values()]
    shapes = {
        x: graph.nodes[x.node].attrs.get("shape")
        for x in tensors
        if graph.nodes[x.node].op in PLACEHOLDER_OPS
    }
    shapes |= {tensor: spec.shape for tensor, spec in signature.specs.items()}
    specs = {tensor: TensorSpec(shapes.get(tensor), types[tensor]) for tensor in tensors}
    outputs, names = dict(signature.outputs), Names(graph.nodes)
    waits = (names.claim("effects"),) if signature.effects else ()
    graph.nodes |= {name: Node(name, "NoOp", after=signature.effects) for name in waits}
    for key, tensor in signature.outputs.items():
        schema = tensorflow_schema(graph.nodes[tensor.node].op)
        is_ref = schema and any(output.is_ref for output in schema.outputs)
        if waits or is_ref:
            op = "DeepCopy" if is_ref else "Identity"  # Or the next update would change this result too.
            outputs[key] = result = Tensor(names.claim("result"))
            graph.nodes[result.node] = Node(result.node, op, (tensor,), after=waits)
            specs[result] = specs[tensor]
    outputs = outputs or {name: Tensor(name) for name in waits}
    return dataclasses.replace(signature, outputs=outputs, specs=specs)


def _ancestors(graph: GraphData, signature: Signature) -> set[str]:
    return set(reachable(Function("", {}, graph.nodes, (), (*signature.nodes(),))).nodes)


def _descendants(nodes: Mapping[str, Node], sources: Collection[str], by_data: bool = False) -> set[str]:
    readers = collections.defaultdict(list)
    for node in nodes.values():
        for name in (x.node for x in node.inputs) if by_data else node.predecessors():
            readers[name].append(node.name)
    return set(postorder(sources, readers.__getitem__))
