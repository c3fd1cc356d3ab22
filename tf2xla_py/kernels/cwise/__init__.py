"""Coefficient-wise ops, and the helpers with which to write more of them."""

from tf2xla_py.kernels.cwise.broadcasting import BCast, binary_map_op, binary_op, broadcast

__all__ = ["BCast", "binary_map_op", "binary_op", "broadcast"]
