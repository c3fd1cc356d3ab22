"""From a model's files to a `Graph`."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from tf2xla_py import collector, formats
from tf2xla_py.builder.graph import Graph
from tf2xla_py.errors import Error
from tf2xla_py.formats import saved_functions
from tf2xla_py.graph import Function, GraphData, Signature, Tensor
from tf2xla_py.passes.ends import choose_signature
from tf2xla_py.passes.inline import callee
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder


@collector.paused()
def read_graph(
    path: str | os.PathLike[str],
    *,
    tags: Collection[str] | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    function: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Graph:
    """Reads whatever `load` does, with its variables and signatures. Function calls are inlined.

    A saved `function`, or with no signature `__call__`, becomes the graph's only signature.
    """
    data = formats.read(path, tags, checkpoint, with_shapes=True)
    data = inlined(saved_functions.chosen(data, None, function, arguments, has_outputs=True))
    values = {}
    for name in data.variables:
        with contextlib.suppress(Error):  # It is raised again if an output needs the variable.
            values[name] = data.variables[name]
    data.variables = collections.ChainMap(values, data.variables)  # type: ignore[arg-type]
    return Graph(data)


def inlined(graph: GraphData) -> GraphData:
    """Of a TF2 SavedModel, only what its signatures run: the rest is there to save and restore it."""
    default = choose_signature(graph, None, needed=False)
    whole = _inlined(graph, dict(graph.signatures))
    shapes: dict[Hashable, str] = {}
    signatures = {}
    for key in sorted(graph.signatures, key=lambda key: graph.signatures[key] is not default):
        # Keras 3 exports one function under two keys. With one copy, an edit holds for both.
        first = shapes.setdefault(_structure(whole, whole.signatures[key]), key)
        signatures[key] = graph.signatures[first]
    if len(shapes) == len(signatures):
        return whole
    return _inlined(graph, {key: signatures[key] for key in graph.signatures})


def _inlined(graph: GraphData, signatures: dict[str, Signature]) -> GraphData:
    has_calls = any(callee(node, graph) for node in graph.nodes.values())
    roots = [*graph.initializers, *(name for x in signatures.values() for name in x.nodes())]
    results = tuple(tensor for x in signatures.values() for tensor in x.outputs.values())
    nodes, moved = graph.nodes, {}
    if has_calls:
        is_tf2 = graph.kind == "SavedModel" and "saver_filename" in nodes and signatures
        flat = Library(graph).flatten(Function("", {}, nodes, results, tuple(roots if is_tf2 else nodes)))
        nodes, moved = dict(flat.nodes), dict(zip(results, flat.results))

    def rebound(signature: Signature) -> Signature:
        return dataclasses.replace(
            signature,
            outputs={key: moved.get(tensor, tensor) for key, tensor in signature.outputs.items()},
            specs={moved.get(tensor, tensor): spec for tensor, spec in signature.specs.items()},
        )

    return GraphData(
        dict(nodes),
        graph.functions,
        graph.gradients,
        {key: rebound(signature) for key, signature in signatures.items()},
        graph.variables,
        graph.trainable,
        graph.kind,
        graph.initializers,
        graph.read_asset,
        graph.collections,
    )


def _structure(graph: GraphData, signature: Signature) -> Hashable:
    """Equal for two signatures that differ only in the names of their own nodes."""
    nodes = graph.nodes
    order = postorder(signature.nodes(), lambda name: nodes[name].predecessors() if name in nodes else ())
    places = {name: place for place, name in enumerate(order)}

    def place(tensor: Tensor) -> tuple[int, int]:
        return places[tensor.node], tensor.port

    def value(attr: Any) -> Hashable:
        return id(attr) if isinstance(attr, np.ndarray) else repr(attr)

    described = [
        (x.op, *map(place, x.inputs), *map(places.get, x.after), *((k, value(v)) for k, v in x.attrs.items()))
        for x in map(nodes.get, order)
        if x
    ]
    ends = [
        (key, place(tensor)) for ends in (signature.inputs, signature.outputs) for key, tensor in ends.items()
    ]
    return *described, *ends, *map(value, signature.defaults.values())
