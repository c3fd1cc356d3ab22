"""A graph to JAX operations."""

from tf2xla_py.translator.context import Context, as_array, check, known, known_entry
from tf2xla_py.translator.state import Variable
from tf2xla_py.translator.values import dtype_of, is_static, static_ints

__all__ = [
    "Context",
    "Variable",
    "as_array",
    "check",
    "dtype_of",
    "is_static",
    "known",
    "known_entry",
    "static_ints",
]
