"""The processor's vector registers, and the compiler's settings for them."""

import platform
import sys
from typing import NamedTuple

import numpy as np

from tf2xla_py.backends.cpu import options
from tf2xla_py.native import ir, jit


class Registers(NamedTuple):
    size: int
    """In bytes."""
    number: int

    def vector(self, dtype: np.dtype) -> ir.Type:
        return ir.Type({4: "float", 8: "double"}[dtype.itemsize], self.size // dtype.itemsize)


AVX2, AVX512, NEON = Registers(32, 16), Registers(64, 32), Registers(16, 32)


def registers() -> Registers | None:
    """None on a processor or a system that the kernels are not made for."""
    if sys.platform not in ("linux", "darwin"):
        return None
    if jit.IS_X86:
        return AVX512 if options.has_avx512() else AVX2 if options.has_avx2() else None
    return NEON if platform.machine() in ("aarch64", "arm64") else None


def submit(*functions: ir.Function) -> jit.Code:
    """The last, which calls the others. The loops are as they should be, so no more passes pay."""
    return jit.submit(functions, ["sroa"], () if options.has_avx512() else ("avx512f",))[-1]
