"""Graphs as plain data, and the builder that makes them in code."""

from tf2xla_py.graph.builder import Graph
from tf2xla_py.graph.data import (
    CALL_OPS,
    COMPILED,
    IDENTITY_OPS,
    OVERRIDE,
    PLACEHOLDER_OPS,
    SAVED_GRADIENT,
    STATIC_TABLE_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Function,
    GraphData,
    Node,
    Signature,
    Tensor,
    TensorSpec,
    named_table_op,
    table_name,
    variable_name,
)
from tf2xla_py.registry.schema import FunctionRef

__all__ = [
    "CALL_OPS",
    "COMPILED",
    "IDENTITY_OPS",
    "OVERRIDE",
    "PLACEHOLDER_OPS",
    "SAVED_GRADIENT",
    "STATIC_TABLE_OPS",
    "TABLE_OPS",
    "VARIABLE_OPS",
    "Function",
    "FunctionRef",
    "Graph",
    "GraphData",
    "Node",
    "Signature",
    "Tensor",
    "TensorSpec",
    "named_table_op",
    "table_name",
    "variable_name",
]
