"""Machine code from Python, through llvmlite, which is imported on first use."""

from tf2xla_py.native.functions import native

__all__ = ["native"]
