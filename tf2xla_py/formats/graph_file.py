"""Tells a SavedModel, a meta graph and a GraphDef apart by their content, binary or text."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import BinaryIO

from tf2xla_py.errors import ModelFileError
from tf2xla_py.formats import protos
from tf2xla_py.formats.files import COPY_AGAIN, refuse_foreign, require_whole
from tf2xla_py.formats.protos import Message

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_WRAPPER_FIELD = re.compile(rb"(?m)^[^#\"'\n]*?\b(meta_graphs|graph_def)\s*[:{<]")


def contents(file: BinaryIO) -> bytes:
    if (size := os.fstat(file.fileno()).st_size) >= protos.MAX_SIZE:
        refuse_foreign(file.read(512))
        raise ModelFileError("it is over 2 GB, which no graph can be. Pass the graph, not its weights")
    data = file.read(size)
    require_whole(len(data), size)
    return data


def parse(data: bytes) -> tuple[str, list[Message]]:
    """The kind of message in `data`, and its meta graphs. A GraphDef gives one that has only the graph."""
    try:
        return _parse_text(data) if is_text(data) else _parse_binary(data)
    except ModelFileError:
        refuse_foreign(data[:512])
        raise


def is_text(data: bytes) -> bool:
    return not _CONTROL_BYTE.search(data, 0, 1 << 16)


def _parse_text(data: bytes) -> tuple[str, list[Message]]:
    wrapper = _WRAPPER_FIELD.search(data)
    kind = "GraphDef" if not wrapper else "SavedModel" if wrapper[1] == b"meta_graphs" else "MetaGraphDef"
    if meta_graphs := _meta_graphs(kind, data, protos.parse_text):
        return kind, meta_graphs
    raise ModelFileError("it is text, but has no graph nodes. Pass a SavedModel, a GraphDef or a .meta file")


def _parse_binary(data: bytes) -> tuple[str, list[Message]]:
    # Only a SavedModel starts with a number, its schema version.
    for kind in ["SavedModel"] if data[0] == 0x08 else ["GraphDef", "MetaGraphDef", "SavedModel"]:
        with contextlib.suppress(ModelFileError):
            if meta_graphs := _meta_graphs(kind, data, protos.parse):
                return kind, meta_graphs
    raise ModelFileError(f"it is truncated or damaged, or is not a TensorFlow graph. {COPY_AGAIN}")


def _meta_graphs(kind: str, data: bytes, parse_into: Callable[[Message, bytes], Message]) -> list[Message]:
    """Nothing, if `data` parses as this kind of message only by having no nodes."""
    if kind == "SavedModel":
        meta_graphs = list(parse_into(protos.new(kind), data).meta_graphs)
    else:
        meta_graphs = [protos.new("MetaGraphDef")]
        parse_into(meta_graphs[0].graph_def if kind == "GraphDef" else meta_graphs[0], data)
    firsts = [node for meta_graph in meta_graphs for node in meta_graph.graph_def.node[:1]]
    return meta_graphs if any(node.op.isprintable() and (node.op or node.name) for node in firsts) else []
