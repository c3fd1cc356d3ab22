"""Builds a graph in code."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.buffers import snapshot
from tf2xla_py.errors import require
from tf2xla_py.graph.data import Function, GraphData, Node, Tensor
from tf2xla_py.registry.arguments import natural_dtype, read_arguments
from tf2xla_py.registry.schema import FunctionRef, Shape


class Graph(GraphData):
    """A graph under construction. Each method checks its arguments against the op's schema at once."""

    def __init__(self) -> None:
        super().__init__(kind="Graph")
        self._types: dict[Tensor, np.dtype] = {}
        self._uses: collections.Counter[str] = collections.Counter()

    def op(
        self,
        op: str,
        /,
        *inputs: Any,
        name: str | None = None,
        after: Sequence[Tensor | str] = (),
        **attrs: Any,
    ) -> Any:
        """Adds a node, and returns its outputs as `tf.raw_ops` would, or its name if it has none.

        Inputs go by position or by name; arrays and numbers become constants. `after` lists the tensors
        and nodes that must be computed first.
        """
        call = read_arguments(op, inputs, attrs, self._dtype_of)
        predecessors = tuple(Tensor.parse(item).node for item in after)
        for node in predecessors:
            require(node in self.nodes, f"{op}: `after` names {node!r}, which is not in this graph")
        require(name not in self.nodes, f"{op}: the graph has a node named {name!r} already")
        name = name or self._unique(op)
        tensors = tuple(
            x if isinstance(x, Tensor) else self.constant(x, name=self._unique(f"{name}/input_{index}"))
            for index, x in enumerate(call.inputs)
        )
        self.nodes[name] = Node(name, op, tensors, call.attrs, predecessors)
        types = [dtype for output in call.output_types for dtype in output]
        outputs = [Tensor(name, port) for port in range(len(types))]
        self._types.update(zip(outputs, types))
        return call.package(outputs) if call.output_types else name

    def placeholder(self, name: str, shape: Shape, dtype: Any) -> Tensor:
        """Adds an input. None stands for an unknown size."""
        return self.op("Placeholder", name=name, shape=shape, dtype=dtype)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        array = self._array(value, dtype)
        return self.op("Const", name=name, value=array, dtype=array.dtype)

    def variable(self, name: str, value: Any, dtype: Any = None, trainable: bool = True) -> Tensor:
        """Adds a variable, which ops read as a tensor and `Assign` and its kin update."""
        array = self._array(value, dtype)
        tensor = self.op("VariableV2", name=name, shape=array.shape, dtype=array.dtype)
        self.variables = {**self.variables, name: snapshot(array)}
        self.trainable |= {name} if trainable and dtypes.is_inexact(array.dtype) else set()
        return tensor

    def function(self, name: str, body: "Graph", outputs: Sequence[Tensor]) -> FunctionRef:
        """Adds `body` as a function of its placeholders, for the attributes of `If`, `While` and calls."""
        require(name not in self.functions, f"the graph has a function named {name!r} already")
        params = {Tensor(n.name): n.attrs["dtype"] for n in body.nodes.values() if n.op == "Placeholder"}
        nodes = {key: node for key, node in body.nodes.items() if Tensor(key) not in params}
        self.functions = {
            **self.functions,
            **body.functions,
            name: Function(name, params, nodes, (*outputs,)),
        }
        return FunctionRef(name)

    def _array(self, value: Any, dtype: Any) -> np.ndarray:
        if dtype is None:
            dtype = value.dtype if hasattr(value, "dtype") else natural_dtype(value)
        return dtypes.convert(value, dtypes.as_dtype(dtype), "the value")

    def _dtype_of(self, value: Any) -> np.dtype | None:
        if isinstance(value, Tensor):
            require(value in self._types, f"{value} is not a tensor of this graph")
            return self._types[value]
        return dtypes.as_dtype(value.dtype) if hasattr(value, "dtype") else None

    def _unique(self, base: str) -> str:
        name = base
        while name in self.nodes:
            self._uses[base] += 1
            name = f"{base}_{self._uses[base]}"
        return name
