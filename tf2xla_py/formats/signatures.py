"""A meta graph's signatures."""

from collections.abc import Iterator, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.formats.initializers import INIT_SIGNATURE
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.tensors import Budget, from_shape, partial_shape, to_array, to_constant
from tf2xla_py.graph import Signature, Tensor, TensorSpec

_NOT_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")
_INT64 = np.dtype(np.int64)


def read(meta_graph: Message) -> dict[str, Signature]:
    defs, budget = meta_graph.signature_def, Budget()
    return {
        key: _signature(defs[key], meta_graph, budget) for key in sorted(defs) if key not in _NOT_SIGNATURES
    }


def write(signature_def: Message, signature: Signature, names: Mapping[str, str]) -> None:
    """`names` has what each node is called in the file."""
    signature_def.method_name = "tensorflow/serving/predict"
    for infos, tensors in (
        (signature_def.inputs, signature.inputs),
        (signature_def.outputs, signature.outputs),
    ):
        for key, tensor in tensors.items():
            spec, node = signature.specs[tensor], names[tensor.node]
            is_op = spec.dtype == dtypes.UNKNOWN and not tensor.port
            infos[key].name = node if is_op else f"{node}:{tensor.port}"
            infos[key].dtype = dtypes.to_enum(spec.dtype)
            infos[key].tensor_shape.CopyFrom(from_shape(spec.shape))
    for key, tensor in signature.inputs.items():
        if tensor in signature.defaults:
            signature_def.defaults[key].CopyFrom(to_constant(signature.defaults[tensor]))


def _signature(signature_def: Message, meta_graph: Message, budget: Budget) -> Signature:
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    specs: dict[Tensor, TensorSpec] = {}
    for infos, tensors in (signature_def.inputs, inputs), (signature_def.outputs, outputs):
        for whole in sorted(infos):
            for key, name, spec in _components(whole, infos[whole]):
                tensors[key] = Tensor.parse(name)
                if spec.dtype != dtypes.UNKNOWN:
                    specs.setdefault(tensors[key], spec)
    defaults = {
        inputs[k]: to_array(value, budget) for k, value in signature_def.defaults.items() if k in inputs
    }
    order = _argument_order(meta_graph, inputs) if len(inputs) > 1 else None
    inputs = {key: inputs[key] for key in order or inputs}
    return Signature(inputs, outputs, specs, defaults=defaults, is_ordered=order is not None)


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


def _argument_order(meta_graph: Message, inputs: Mapping[str, Tensor]) -> list[str] | None:
    """The keys in the order of the saved function's arguments, if the file has one.

    TF2 wraps that function in one that takes keywords, so its order shows in the call that the wrapper makes.
    """
    saved = meta_graph.object_graph_def.concrete_functions
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    keys = {tensor.node: key for key, tensor in inputs.items()}
    for call in meta_graph.graph_def.node if saved else ():
        if _callee(call) not in saved or _callee(call) not in functions or not keys.keys() <= set(call.input):
            continue
        wrapper = functions[_callee(call)]
        params = {arg.name: keys.get(edge) for arg, edge in zip(wrapper.signature.input_arg, call.input)}
        for inner in wrapper.node_def:
            order = [key for edge in inner.input if (key := params.get(edge))]
            if _callee(inner) not in functions or sorted(order) != sorted(inputs):
                continue
            source = _source(functions[_callee(inner)])
            traces = [
                saved[name] for name in saved if name in functions and _source(functions[name]) == source
            ]
            if any(_has_keywords(trace.canonicalized_input_signature) for trace in traces):
                return None
            # With no trace to show the arguments' structure, sorted ones may be the keys of a dict.
            return order if traces or order != sorted(order) else None
    return None


def _source(function: Message) -> tuple[str, list[str]]:
    """What the traces of one Python function share. Saving traces it again, under a new number."""
    return function.signature.name.rpartition("_")[0], [arg.name for arg in function.signature.input_arg]


def _callee(node_def: Message) -> str:
    return node_def.attr["f"].func.name if "f" in node_def.attr else ""


def _has_keywords(structure: Message) -> bool:
    """Whether some tensors are told apart only by their keys in a dict."""
    keyed = sum(map(_has_tensors, structure.dict_value.fields.values()))
    return keyed > 1 or any(map(_has_keywords, _items(structure)))


def _has_tensors(structure: Message) -> bool:
    is_tensor = structure.HasField("tensor_spec_value") or structure.HasField("type_spec_value")
    return is_tensor or any(map(_has_tensors, _items(structure)))


def _items(structure: Message) -> list[Message]:
    return [
        *structure.list_value.values,
        *structure.tuple_value.values,
        *structure.dict_value.fields.values(),
        *(pair.value for pair in structure.named_tuple_value.values),
    ]
