"""The primitive that stands for a generated kernel in a jaxpr. Lowering it compiles the kernel."""

import functools
import hashlib
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py.backends.cpu.codegen import machine, nest, tasks, threads
from tf2xla_py.backends.cpu.codegen.nest import Nest, Tile
from tf2xla_py.backends.cpu.codegen.tiles import Reducer
from tf2xla_py.jaxprs.unstable import Primitive, ShapedArray, mlir

_COMPILING = threading.Lock()


class Kernel(NamedTuple):
    nests: tuple[Nest, ...]
    """Between them, they give each element of the result once."""
    shape: tuple[int, ...]
    columns: int
    tile: Tile
    reducer: Reducer | None
    epilogue: tasks.Epilogue = tasks.Epilogue()

    @property
    def is_ragged(self) -> bool:
        return not self.tile.is_dense and self.columns % self.tile.width > 0

    def plan(self, w: Sequence[int]) -> np.ndarray:
        """Given the shape of the second operand, which pooling does not read."""
        kinds, w = self.epilogue.operands, (1, 1, 1, self.columns) if self.reducer else w
        residual = 2 + kinds.index("element") if "element" in kinds else 0
        return nest.plan(self.nests, self.columns, w, self.tile, residual)

    def __repr__(self) -> str:
        return "dense" if self.tile.is_dense else "pooling" if self.reducer else "depthwise"


def is_available() -> bool:
    return bool(machine.registers() and threads.ffi_version())


def run(
    nests: Sequence[Nest], x: Array, w: Array | Reducer, shape: Sequence[int], is_dense: bool = False
) -> Array:
    """`w` is [outer, rows, groups, columns]."""
    registers: Any = machine.registers()
    reducer, w = (w, x) if isinstance(w, Reducer) else (None, w)
    tile = nest.choose_tile(nests[0], w.shape[-1], registers.vector(x.dtype), registers.number, is_dense)
    kernel = Kernel(tuple(nests), tuple(shape), w.shape[-1], tile, reducer)
    return kernel_p.bind(x, packed(w, 1) if tile.is_narrow else w, kernel=kernel)


def packed(w: Array, width: int) -> Array:
    """In panels of so many columns, each of which a dense kernel reads from start to end."""
    if spare := -w.shape[3] % width:
        w = lax.pad(w, np.zeros((), w.dtype), [(0, 0, 0)] * 3 + [(0, spare, 0)])
    return lax.transpose(lax.reshape(w, (*w.shape[:3], w.shape[3] // width, width)), (0, 2, 3, 1, 4))


def _lower(ctx: Any, *operands: Any, kernel: Kernel) -> Any:
    with _COMPILING:
        name = _target(kernel.tile, kernel.reducer, kernel.is_ragged, kernel.epilogue)
    return jax.ffi.ffi_lowering(name)(ctx, *operands, plan=kernel.plan(ctx.avals_in[1].shape))


@functools.cache
def _target(tile: Tile, reducer: Reducer | None, is_ragged: bool, epilogue: tasks.Epilogue) -> str:
    """Its name says what it computes, as JAX's compile cache may hand it to another process."""
    name = "tf2xla_" + hashlib.sha256(repr((tile, reducer, is_ragged, epilogue)).encode()).hexdigest()[:16]
    threads.register(name, tasks.task(tile, reducer, is_ragged), tasks.epilogue(tile.vector, epilogue))
    return name


kernel_p = Primitive("cpu_kernel")
kernel_p.def_abstract_eval(lambda x, *_, kernel: ShapedArray(kernel.shape, x.dtype))
mlir.register_lowering(kernel_p, _lower, platform="cpu")
