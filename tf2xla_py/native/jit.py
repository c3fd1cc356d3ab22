"""Compiles LLVM IR into this process."""

import functools
import itertools
import platform
import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tf2xla_py.native import ir

IS_X86 = platform.machine() == "x86_64"
_NUMBERS, _LOCK = itertools.count(), threading.Lock()


class Code(NamedTuple):
    """A function that LLVM has been given, and compiles when its address is first asked for."""

    engine: Any
    symbol: str

    def address(self) -> int:
        return self.engine.get_function_address(self.symbol)


def submit(
    functions: Sequence[ir.Function], passes: Sequence[str], without: tuple[str, ...] = (), level: int = 1
) -> list[Code]:
    """The functions may call one another. `without` names features of x86."""
    from llvmlite import binding as llvm

    module = llvm.parse_assembly(ir.module(*functions), llvm.create_context())
    symbols = [f"{f.name}.{next(_NUMBERS)}" for f in functions]  # An engine's modules share their names.
    for f, symbol in zip(functions, symbols):
        module.get_function(f.name).name = symbol
    manager = llvm.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    with _LOCK:
        machine, engine = _engine(without, level)
        manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        engine.add_module(module)
    return [Code(engine, symbol) for symbol in symbols]


def addresses(codes: Collection[Code]) -> dict[Code, int]:
    """Compiles them in one call of LLVM, which spares a thread in the background its waits for the GIL."""
    for engine in {code.engine for code in codes}:
        engine.finalize_object()
    return {code: code.address() for code in codes}


@functools.cache
def _engine(without: tuple[str, ...], level: int) -> tuple[Any, Any]:
    """It owns the code, which may be called for as long as the process lives."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, host = llvm.Target.from_triple(llvm.get_process_triple()), []
    if IS_X86:
        host = [llvm.get_host_cpu_name(), ",-".join([llvm.get_host_cpu_features().flatten(), *without])]
    machine = target.create_target_machine(*host, opt=level, jit=True)
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
