"""Meta graphs: a graph with its signatures and variables. A SavedModel holds one for each set of tags."""

from collections.abc import Callable, Collection, Sequence

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import graph_def, initializers, signatures, tables, variables
from tf2xla_py.formats.checkpoint import Checkpoint
from tf2xla_py.formats.files import about
from tf2xla_py.formats.objects import Objects
from tf2xla_py.formats.origin import Origin
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import GraphData


def choose(meta_graphs: Sequence[Message], tags: Collection[str] | str | None) -> Message:
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    by_tags = {frozenset(meta_graph.meta_info_def.tags): meta_graph for meta_graph in reversed(meta_graphs)}
    if tags is None:  # A Hub module's graph for inference has no tags.
        tags = [] if frozenset() in by_tags and frozenset(["serve"]) not in by_tags else ["serve"]
    wanted = frozenset(filter(None, tags.split(",")) if isinstance(tags, str) else tags)
    if wanted in by_tags:
        return by_tags[wanted]
    choices = " or ".join(f"tags={sorted(meta_graph.meta_info_def.tags)}" for meta_graph in meta_graphs)
    raise InvalidArgumentError(f"no meta graph has the tags {sorted(wanted)}. Pass {choices}")


def to_graph(
    meta_graph: Message,
    source: str,
    checkpoint: Checkpoint | None,
    with_shapes: bool = False,
    origin: Callable[..., Origin] | None = None,
) -> GraphData:
    """`origin` makes a SavedModel's from the fields that are known only here."""
    objects = Objects(meta_graph)
    op_defs = meta_graph.meta_info_def.stripped_op_list.op
    graph = graph_def.to_graph(meta_graph.graph_def, source, op_defs, objects.gradient_attrs(), with_shapes)
    with about(source):
        graph.signatures = signatures.read(meta_graph)
        graph.initializers = initializers.find(graph, meta_graph)
        tables.bind(graph, meta_graph)
        entries = variables.bind(graph, meta_graph, objects, checkpoint)
    graph.collections = {
        key: tuple(items.node_list.value)
        for key, items in meta_graph.collection_def.items()
        if items.HasField("node_list")
    }
    if origin:
        graph.origin = origin(tags=frozenset(meta_graph.meta_info_def.tags), objects=objects, entries=entries)
    return graph
