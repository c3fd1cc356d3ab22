"""A concrete tf.function, read through its attributes so that TensorFlow is never imported."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import graph_def, live_tables, protos
from tf2xla_py.graph import COMPILED, GraphData, Node, Signature, Tensor, TensorSpec
from tf2xla_py.graph.names import Names


def to_graph(function: Any) -> GraphData:
    proto = protos.parse("GraphDef", function.graph.as_graph_def().SerializeToString())
    graph = graph_def.to_graph(proto, f"tf.function {function.graph.name!r}")
    count = len(function.inputs) - len(function.captured_inputs)
    live_tables.bind_shared(graph, proto)
    _bind_captures(graph, function, function.inputs[count:])
    attrs = function.function_def.attr
    if "_XlaMustCompile" in attrs and attrs["_XlaMustCompile"].b:
        for name, node in graph.nodes.items():
            graph.nodes[name] = dataclasses.replace(node, attrs={**node.attrs, COMPILED: True})

    arguments = function.inputs[:count]
    results = function.outputs[: len(function.function_type.flat_outputs)]
    signature = Signature(
        dict(zip(_input_keys(graph, arguments), map(_tensor, arguments))),
        dict(zip(_output_keys(function.structured_outputs, len(results)), map(_tensor, results))),
        {_tensor(tensor): _spec(tensor) for tensor in [*arguments, *results]},
        tuple(sorted(op.name for op in function.graph.control_outputs)),
        is_ordered=True,
    )
    graph.signatures = {"serving_default": signature}
    return graph


def _bind_captures(graph: GraphData, function: Any, placeholders: list[Any]) -> None:
    """Replaces the placeholder of each captured variable or tensor with a node that holds it."""
    by_handle = {id(variable.handle): variable for variable in function.variables}
    values: dict[str, np.ndarray] = {}
    names, trainable = Names(), set()
    for placeholder, captured in zip(placeholders, function.captured_inputs):
        name = placeholder.op.name
        variable = by_handle[id(captured)] if id(captured) in by_handle else _variable_behind(captured)
        if variable is not None:
            key = names.claim(Tensor.parse(variable.name).node)
            values[key], spec = _array(variable), _spec(variable)
            attrs = {"shared_name": key, "dtype": spec.dtype, "shape": spec.shape}
            graph.nodes[name] = Node(name, "VarHandleOp", attrs=attrs)
            if variable.trainable:
                trainable.add(key)
        elif (dtype := _spec(placeholder).dtype) in (dtypes.RESOURCE, dtypes.VARIANT):
            # No kernel has this name, so an iterator, say, is refused if the outputs need it.
            graph.nodes[name] = Node(name, f"Captured{dtypes.name(dtype).title()}")
            if creator := live_tables.creator(captured):
                live_tables.bind_captured(graph, name, captured, to_graph(creator))
        elif hasattr(captured, "numpy"):
            graph.nodes[name] = Node(name, "Const", attrs={"dtype": dtype, "value": _array(captured)})
        else:
            raise InvalidArgumentError(
                f"The function captures {captured.name!r}, a tensor of another graph. Pass it as an argument"
            )
    graph.variables, graph.trainable = values, frozenset(trainable)


def _variable_behind(handle: Any) -> Any:
    """A function does not list the variables that it reaches only by handle, such as an optimizer's slots."""
    contents = getattr(getattr(handle, "_handle_data", None), "shape_and_type", [])
    if _spec(handle).dtype != dtypes.RESOURCE or len(contents) != 1 or not hasattr(handle, "numpy"):
        return None
    tf = sys.modules["tensorflow"]  # The caller has imported it, to make the function.
    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=contents[0].dtype)
    return tf.Variable(value, trainable=False, name=Tensor.parse(getattr(handle, "_name", "Variable")).node)


def _input_keys(graph: GraphData, arguments: list[Any]) -> Iterator[str]:
    names = Names()
    for argument in arguments:
        node = graph.nodes[argument.op.name]
        key = node.attrs.get("_user_specified_name", node.name)
        if _spec(argument).dtype == dtypes.RESOURCE:
            raise InvalidArgumentError(f"Argument {key!r} is a variable. Let the function capture it instead")
        yield names.claim(key)


def _output_keys(structure: Any, count: int) -> list[str]:
    keys = list(_paths(structure, ())) if isinstance(structure, Mapping) else []
    return keys if len(set(keys)) == len(keys) == count else [f"output_{index}" for index in range(count)]


def _paths(structure: Any, path: tuple[str, ...]) -> Iterator[str]:
    """The path to each tensor in nested dicts and lists, in the order in which TensorFlow flattens them."""
    if isinstance(structure, Mapping):
        for key in sorted(structure):
            yield from _paths(structure[key], (*path, str(key)))
    elif isinstance(structure, list | tuple):
        for index, item in enumerate(structure):
            yield from _paths(item, (*path, str(index)))
    elif structure is not None:
        yield "/".join(path)


def _tensor(tensor: Any) -> Tensor:
    return Tensor.parse(tensor.name)


def _spec(tensor: Any) -> TensorSpec:
    return TensorSpec(None if tensor.shape.rank is None else tensor.shape.as_list(), tensor.dtype)


def _array(value: Any) -> np.ndarray:
    dtype = dtypes.as_dtype(value.dtype)
    return np.asarray(value.numpy(), object if dtype == dtypes.STRING else dtype)
