"""Which ops exist, what they take, and the kernel that translates each."""

from tf2xla_py.registry.inputs import MaybeStatic, Opaque, Static, StaticInt, StaticInts, Value
from tf2xla_py.registry.kernel import KERNELS, register_op, schema_of, supported_ops

__all__ = [
    "KERNELS",
    "MaybeStatic",
    "Opaque",
    "Static",
    "StaticInt",
    "StaticInts",
    "Value",
    "register_op",
    "schema_of",
    "supported_ops",
]
