"""The processor's vector registers, and LLVM's compiler for it. llvmlite is imported on first use."""

import platform
import sys
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.backends.cpu import options
from tf2xla_py.backends.cpu.codegen import ir

IS_X86 = platform.machine() == "x86_64"
_ENGINES: list[Any] = []
"""They own the code, which XLA may call for as long as the process lives."""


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
    if IS_X86:
        return AVX512 if options.has_avx512() else AVX2 if options.has_avx2() else None
    return NEON if platform.machine() in ("aarch64", "arm64") else None


def compiled(*functions: ir.Function) -> int:
    """The address of the last function. Each may call those before it."""
    from llvmlite import binding as llvm

    module, engine = llvm.parse_assembly(ir.module(*functions), llvm.create_context()), _target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # The loops are already as they should be, so nothing else is worth its time.
    passes.run(module, llvm.create_pass_builder(engine, llvm.create_pipeline_tuning_options()))
    _ENGINES.append(engine := llvm.create_mcjit_compiler(module, engine))
    engine.finalize_object()
    return engine.get_function_address(functions[-1].name)


def _target_machine() -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten() if IS_X86 else ""
    if IS_X86 and not options.has_avx512():
        features += ",-avx512f"
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name() if IS_X86 else "", features, opt=2, jit=True
    )
