"""Compiles LLVM IR into this process."""

import platform
from collections.abc import Sequence
from typing import Any

from tf2xla_py.native import ir

IS_X86 = platform.machine() == "x86_64"
_ENGINES: list[Any] = []
"""They own the code, which may be called for as long as the process lives."""


def compiled(functions: Sequence[ir.Function], passes: Sequence[str], without: Sequence[str] = ()) -> int:
    """The address of the last function, which may call the others. `without` names features of x86."""
    from llvmlite import binding as llvm

    module, machine = llvm.parse_assembly(ir.module(*functions), llvm.create_context()), _machine(without)
    manager = llvm.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    _ENGINES.append(engine := llvm.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    return engine.get_function_address(functions[-1].name)


def _machine(without: Sequence[str]) -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    if not IS_X86:
        return target.create_target_machine(opt=2, jit=True)
    features = ",-".join([llvm.get_host_cpu_features().flatten(), *without])
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)
