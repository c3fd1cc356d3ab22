"""Meta graphs: a graph with its signatures and variables. A SavedModel holds one for each set of tags."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import graph_def, variables
from tf2xla_py.formats.files import about
from tf2xla_py.formats.objects import Objects
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.tensors import partial_shape
from tf2xla_py.graph import GraphData, Signature, Tensor, TensorSpec

_NOT_SIGNATURES = (variables.INIT_SIGNATURE, "__saved_model_train_op")
_INT64 = np.dtype(np.int64)


def choose(meta_graphs: Sequence[Message], tags: Collection[str] | str | None) -> Message:
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    wanted = (
        {"serve"} if tags is None else set(filter(None, tags.split(",")) if isinstance(tags, str) else tags)
    )
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == wanted:
            return meta_graph
    choices = " or ".join(f"tags={sorted(meta_graph.meta_info_def.tags)}" for meta_graph in meta_graphs)
    raise InvalidArgumentError(f"no meta graph has the tags {sorted(wanted)}. Pass {choices}")


def to_graph(meta_graph: Message, source: str, prefix: Path | None) -> GraphData:
    """`prefix` is that of the checkpoint that should hold the variables, if any should."""
    objects = Objects(meta_graph)
    op_defs = meta_graph.meta_info_def.stripped_op_list.op
    graph = graph_def.to_graph(meta_graph.graph_def, source, op_defs, objects.gradient_attrs())
    signatures = meta_graph.signature_def
    graph.signatures = {
        key: _signature(signatures[key]) for key in sorted(signatures) if key not in _NOT_SIGNATURES
    }
    with about(source):
        variables.bind(graph, meta_graph, objects, prefix)
    return graph


def _signature(signature_def: Message) -> Signature:
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    specs: dict[Tensor, TensorSpec] = {}
    for infos, tensors in (signature_def.inputs, inputs), (signature_def.outputs, outputs):
        for whole in sorted(infos):
            for key, name, spec in _components(whole, infos[whole]):
                tensors[key] = Tensor.parse(name)
                if spec.dtype != dtypes.UNKNOWN:
                    specs.setdefault(tensors[key], spec)
    return Signature(inputs, outputs, specs)


def _components(key: str, info: Message) -> Iterator[tuple[str, str, TensorSpec]]:
    """The key, name and type of each dense tensor that makes up an input or an output."""
    dtype = dtypes.from_enum(info.dtype)
    shape = partial_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    if info.HasField("coo_sparse"):
        sparse, rank = info.coo_sparse, None if shape is None else len(shape)
        yield f"{key}/indices", sparse.indices_tensor_name, TensorSpec((None, rank), _INT64)
        yield f"{key}/values", sparse.values_tensor_name, TensorSpec((None,), dtype)
        yield f"{key}/dense_shape", sparse.dense_shape_tensor_name, TensorSpec((rank,), _INT64)
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _components(f"{key}/component_{index}", component)
    else:
        yield key, info.name, TensorSpec(shape, dtype)
