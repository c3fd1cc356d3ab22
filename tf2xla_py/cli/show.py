"""`tf2xla show`: what a model takes, gives, holds and needs, also if it cannot run."""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping

from tf2xla_py import dtypes
from tf2xla_py.builder import Graph
from tf2xla_py.builder.reading import inlined
from tf2xla_py.cli import plan
from tf2xla_py.cli.request import Request
from tf2xla_py.cli.terminal import explain, printable, progress, table
from tf2xla_py.errors import DynamicShapeError, Error, InvalidArgumentError
from tf2xla_py.formats import saved_functions
from tf2xla_py.graph import VARIABLE_OPS, GraphData, Node, Signature, Tensor, TensorSpec, variable_name
from tf2xla_py.passes.ends import choose_signature, cut
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.support import obstacles, unsupported


def sections(request: Request) -> Iterator[str]:
    whole, args = request.whole, request.args
    if whole.signatures or whole.kind == "SavedModel":
        rows = [
            (k, f"({', '.join(s.inputs)}) -> ({', '.join(s.outputs)})") for k, s in whole.signatures.items()
        ]
        yield table("Signatures", rows)
    if functions := saved_functions.listed(whole):
        traces = [(name, str(trace)) for name, saved in functions.items() for trace in saved]
        yield table("Functions", dict.fromkeys(traces))
    try:
        graph = request.graph
    except InvalidArgumentError:
        if args.function or args.arguments:
            raise
        graph = whole
    if graph.kind == "SavedModel" and not (graph.signatures or args.signature or args.output):
        yield _variables(graph, list(graph.nodes.values()))
        ways = "the trace that --function and --arguments name, or " * bool(functions)
        yield f"With no signature, it runs only {ways}the tensors of its graph that --output names.\n"
        return
    library = Library(graph)
    try:
        ends = cut(library, **request.ends)
    except InvalidArgumentError as error:
        if args.signature or args.output or request.names_inputs or not graph.signatures:
            raise
        yield f"{printable(str(error))} with --signature.\n"
        return
    is_supported = not obstacles(ends.main, library)
    optional = ends.optional.union(ends.defaults)
    yield table("Inputs", [(k, spec, "has a default" * (k in optional)) for k, spec in ends.inputs.items()])
    yield table("Outputs", (_outputs(request) if is_supported else ends.outputs).items())

    nodes = [node for function in library.closure(ends.main) for node in function.nodes.values()]
    yield _variables(graph, nodes)
    counts = collections.Counter(node.op for node in nodes)
    yield table(f"Ops ({len(nodes):,} nodes)", sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    if is_supported:
        runner = request.model.runner
        yield plan.summary(runner.plan, runner.source.library)
        yield "Every op is supported.\n"
    else:
        yield table(
            "Unsupported", [(line,) for line in explain(unsupported(ends.main, library)).splitlines()]
        )


def nodes(request: Request) -> str:
    """With the shapes that follow from the flags. The nodes that only other signatures run are left out."""
    graph, args = Graph(inlined(request.graph)), request.args
    data = graph.snapshot()
    chosen = choose_signature(data, request.ends["signature"], needed=False)

    def needs(signatures: Iterable[Signature]) -> set[str]:
        roots = [name for signature in signatures for name in signature.nodes()]
        return set(postorder(roots, lambda x: data.nodes[x].predecessors() if x in data.nodes else ()))

    others = needs(data.signatures.values()) - needs([chosen]) if chosen.outputs else ()
    for name, shape in request.given_shapes().items():
        graph.draft.assume(chosen.inputs.get(name) or Tensor.parse(graph[name]), shape)
    with progress("inferring shapes"):
        rows = [
            (node.name, node.op, ", ".join(str(graph.facts(x)) for x in node.outputs))
            for node in graph.find(name=args.nodes)
            if node.name not in others
        ]
    return table(f"Nodes ({len(rows):,} of {len(data.nodes) - len(others):,})", rows)


def _outputs(request: Request) -> Mapping[str, TensorSpec]:
    """With the sizes that follow from the flags, if the graph is one static program."""
    model = request.model
    if not request.names_inputs or model.runner.plan.steps != [model.runner.whole]:
        return model.outputs
    try:
        results = model.program(request.shapes)[0].results
    except DynamicShapeError:
        with contextlib.suppress(Error):  # Only a call finds the host steps that the plan lacks.
            model.dry_run(request.arrays)
        return model.outputs
    return dict(zip(model.outputs, map(TensorSpec.of, results)))


def _variables(graph: GraphData, nodes: list[Node]) -> str:
    specs = {
        variable_name(node): TensorSpec(node.attrs.get("shape"), node.attrs.get("dtype", dtypes.UNKNOWN))
        for node in nodes
        if node.op in VARIABLE_OPS
    }
    size = sum(math.prod(size or 0 for size in spec.shape or ()) for spec in specs.values())
    rows = [(name, spec, "trainable" if name in graph.trainable else "") for name, spec in specs.items()]
    return table(f"Variables ({size:,} values)" if rows else "Variables", rows)
