"""Forms that XLA runs faster on a CPU, picked by shape. The kernels stay the direct translation."""

from tf2xla_py.cpu.im2col import im2col_conv2d
from tf2xla_py.cpu.options import compiler_options
from tf2xla_py.cpu.rewrite import tune

__all__ = ["compiler_options", "im2col_conv2d", "tune"]
