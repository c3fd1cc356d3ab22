"""Passes that give a jaxpr the forms that XLA runs fastest on a CPU. `backends.pipeline` orders them."""

from tf2xla_py.cpu.im2col import im2col_conv2d
from tf2xla_py.cpu.options import compiler_options

__all__ = ["compiler_options", "im2col_conv2d"]
