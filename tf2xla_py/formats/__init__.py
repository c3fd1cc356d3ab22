"""From TensorFlow's files and objects to `GraphData`, without TensorFlow."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import (
    assets,
    concrete,
    graph_file,
    graph_writer,
    locate,
    meta_graph,
    protos,
    tables,
    weights,
)
from tf2xla_py.formats.checkpoint import Checkpoint
from tf2xla_py.formats.files import Held, about, opened, replacing
from tf2xla_py.formats.origin import Origin
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import GraphData

__all__ = ["as_path", "convert", "read", "read_graph_def", "with_weights", "write_graph_def"]


def read(
    path: str | os.PathLike,
    tags: Collection[str] | str | None = None,
    checkpoint: str | os.PathLike | None = None,
    with_shapes: bool = False,
) -> GraphData:
    """Reads a SavedModel, a GraphDef or a meta graph. `checkpoint` replaces the model's own.

    `with_shapes`, nodes keep the `_output_shapes` that TensorFlow has inferred.
    """
    file, prefix = locate.graph_file(as_path(path))
    kind, chosen = _parse(file, tags)
    if checkpoint is not None and not weights.are_in(checkpoint):
        prefix = locate.checkpoint_prefix(as_path(checkpoint))
    elif kind == "SavedModel":
        prefix = locate.variables_of(file.parent)
    elif kind == "MetaGraphDef":
        prefix = prefix or file.with_suffix("")
    stored = None if prefix is None else Checkpoint(prefix.absolute())
    others, origin = assets.Assets(file.parent), None
    if kind == "SavedModel" and stored is not None:
        others.hold()
        origin = functools.partial(Origin, file=Held(file), checkpoint=stored, other_files=others.files)
    graph = meta_graph.to_graph(chosen, str(file), stored, with_shapes, origin)
    graph.kind = kind
    with about(file):
        assets.bind(graph, chosen, others)
    return with_weights(graph, checkpoint)


def with_weights(graph: GraphData, checkpoint: str | os.PathLike | None) -> GraphData:
    """If the checkpoint is an .npz or a safetensors file, the graph with its values."""
    return weights.applied(graph, as_path(checkpoint)) if weights.are_in(checkpoint) else graph


def read_graph_def(path: str | os.PathLike, tags: Collection[str] | str | None, graph: GraphData) -> bytes:
    """The GraphDef that `read` made `graph` from, serialized, with the nodes that call a saved function."""
    file, _ = locate.graph_file(as_path(path))
    proto = _parse(file, tags)[1].graph_def
    own = {node_def.name for node_def in proto.node}
    if any(name not in own for signature in graph.signatures.values() for name in signature.nodes()):
        own.update(*tables.restored(graph).values(), tables.restore_ops(graph))
        added = {name: node for name, node in graph.nodes.items() if name not in own}
        proto.node.extend(graph_writer.to_graph_def(GraphData(added)).node)
    return proto.SerializeToString()


def write_graph_def(graph: GraphData, path: str | os.PathLike) -> None:
    """As text, if the name ends in .pbtxt."""
    file = as_path(path)
    with replacing(file) as stream:
        stream.write(protos.serialized(graph_writer.to_graph_def(graph), file.suffix.lower() == ".pbtxt"))


def convert(source: object) -> GraphData:
    """Reads GraphDef bytes, a GraphDef message or a concrete tf.function."""
    if hasattr(source, "captured_inputs") and hasattr(source, "graph"):
        return concrete.to_graph(source)
    data = _serialized(source)
    with about("The GraphDef"):
        _, meta_graphs = graph_file.parse(data)
        chosen = meta_graph.choose(meta_graphs, None)
    del data  # It may be large, and decoding copies the constants once more.
    return meta_graph.to_graph(chosen, "The GraphDef", None)


def _parse(file: Path, tags: Collection[str] | str | None) -> tuple[str, Message]:
    with opened(file) as stream:
        kind, meta_graphs = graph_file.parse(graph_file.contents(stream))
        return kind, meta_graph.choose(meta_graphs, tags)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgumentError(f"Expected a path, got {type(path).__name__}. For a graph, use translate")
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise InvalidArgumentError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))


def _serialized(source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "SerializeToString"):
        return source.SerializeToString()
    if hasattr(source, "get_concrete_function"):
        advice = "Give it input types first: pass `function.get_concrete_function(tf.TensorSpec(...))`"
    elif hasattr(source, "signatures"):
        advice = "Pass one of its `signatures`, or load its folder"
    elif hasattr(source, "as_graph_def"):
        advice = "Pass `graph.as_graph_def()`"
    elif isinstance(source, str | os.PathLike):
        advice = "For a file, use load"
    elif callable(source):
        advice = (
            "For a Keras model or a function, pass `tf.function(f).get_concrete_function(tf.TensorSpec(...))`"
        )
    else:
        advice = "Pass a Graph, GraphDef bytes, a GraphDef message or a concrete tf.function"
    raise InvalidArgumentError(f"A {type(source).__name__} is not a graph. {advice}")
