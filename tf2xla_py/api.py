"""The public names. Importing this registers the kernels."""

from tf2xla_py import kernels  # noqa: F401
from tf2xla_py.bounds import limits
from tf2xla_py.builder import Graph, Tensor, read_graph
from tf2xla_py.errors import (
    DynamicShapeError,
    Error,
    InvalidArgumentError,
    LimitError,
    ModelFileError,
    UnsupportedOpError,
    require,
)
from tf2xla_py.graph import TensorSpec
from tf2xla_py.model import Model, load, translate
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, StaticInts, register_op, supported_ops
from tf2xla_py.runtime.ops import ops
from tf2xla_py.translator import Context, check

__all__ = [
    "Context",
    "DynamicShapeError",
    "Error",
    "Graph",
    "InvalidArgumentError",
    "LimitError",
    "MaybeStatic",
    "Model",
    "ModelFileError",
    "Static",
    "StaticInt",
    "StaticInts",
    "Tensor",
    "TensorSpec",
    "UnsupportedOpError",
    "check",
    "limits",
    "load",
    "ops",
    "read_graph",
    "register_op",
    "require",
    "supported_ops",
    "translate",
]
