"""`Graph`: build one in code or read one from a file, look into it, edit it and save it."""

from tf2xla_py.builder.graph import Graph
from tf2xla_py.builder.reading import read_graph
from tf2xla_py.builder.tensors import Tensor

__all__ = ["Graph", "Tensor", "read_graph"]
