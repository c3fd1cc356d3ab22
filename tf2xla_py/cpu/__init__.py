"""What a program or a custom kernel may want on the CPU. The CPU's passes are in `backends.cpu`."""

from tf2xla_py.backends.cpu.options import compiler_options
from tf2xla_py.cpu.im2col import im2col_conv2d

__all__ = ["compiler_options", "im2col_conv2d"]
