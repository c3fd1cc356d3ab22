"""The primitive that stands for a generated kernel in a jaxpr."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py.backends.cpu.codegen import epilogue, machine, panels, sweeps, targets, tasks, threads
from tf2xla_py.backends.cpu.codegen.epilogue import Epilogue
from tf2xla_py.backends.cpu.codegen.nest import Nest, View, count
from tf2xla_py.backends.cpu.codegen.parts import cut
from tf2xla_py.backends.cpu.codegen.sweeps import Reducer
from tf2xla_py.backends.cpu.codegen.tiling import Tile, choose_tile
from tf2xla_py.native.jit import Code

_SHALLOW, _LARGE = 256, 1 << 16
"""With sums so short and so many, an inlined epilogue is worth its compile."""


class Kernel(NamedTuple):
    nests: tuple[Nest, ...]
    """Between them, they give each element of the result once."""
    shape: tuple[int, ...]
    columns: int
    w: tuple[int, ...]
    """Its shape."""
    tile: Tile
    reducer: Reducer | None
    epilogue: Epilogue = Epilogue()
    padding: str = "0"
    """As `float.hex` has it."""
    view: View = View()
    starts: tuple[int, ...] = ()
    """How many bytes into its buffer each operand starts, if any shares one."""
    skips_padding: bool = False
    """If so, a last operand is a float32 that is 1 if all of `w` is finite, and else 0."""

    @classmethod
    def of(cls, nests: Sequence[Nest], x: Any, w: Any, shape: Sequence[int], is_dense: bool) -> "Kernel":
        registers: Any = machine.registers()
        widths = [part.columns[1] for part in nests]
        reducer, sizes = (
            (w, (1, 1, 1, sum(widths) or shape[-1])) if isinstance(w, Reducer) else (None, w.shape)
        )
        tile = choose_tile(
            nests, widths[-1] or sizes[-1], registers.vector(x.dtype), registers.number, is_dense
        )
        return cls(tuple(nests), tuple(shape), sizes[-1], sizes, tile, reducer)

    @property
    def is_ragged(self) -> bool:
        return not self.tile.is_dense and any(
            (x.columns[1] or self.columns) % self.tile.width for x in self.nests
        )

    @property
    def pieces(self) -> int:
        """How many of its first operands are `x`. Only a concatenation has several."""
        return max([1, *(part.source + 1 for part in self.nests)])

    @property
    def arity(self) -> int:
        """Its operands before those of the epilogue."""
        return max(2, self.pieces)

    @property
    def result_bytes(self) -> int:
        return math.prod(self.shape) * self.tile.vector.itemsize

    @property
    def spec(self) -> tuple[Any, ...]:
        """All that its code depends on."""
        is_shallow = count([*self.nests[0].taps, self.nests[0].run]) <= _SHALLOW
        is_whole = self.columns >= self.tile.width and not self.tile.is_narrow
        is_inlined = is_shallow and is_whole and math.prod(self.shape) >= _LARGE and self.epilogue.is_short
        return self.tile, self.reducer, self.is_ragged, self.epilogue, is_inlined, self.view.step(1) != 1

    def code(self) -> list[Code]:
        """Its task, its two sweeps, its epilogue and what copies a panel."""
        tile, reducer, is_ragged, spec, is_inlined, transposes = self.spec
        whole = sweeps.sweep(tile._replace(last=0), reducer, is_ragged, spec if is_inlined else None)
        last = (
            sweeps.sweep(tile._replace(vectors=tile.last, last=0), None, False, None) if tile.last else whole
        )
        copy = panels.copier(tile.vector, transposes)
        return [tasks.task(tile.vector), whole, last, epilogue.from_memory(spec, tile.vector), copy]

    def plan(self, is_shared: bool = True) -> np.ndarray:
        """All that the code reads at run time. Tasks go round the parts in turn."""
        kinds = self.epilogue.operands
        residual = self.arity + kinds.index("element") if "element" in kinds else 0
        parts = cut(self.nests, self.columns, self.w, self.view, self.tile, is_shared)
        itemsize = self.tile.vector.itemsize
        padding = np.full(8 // itemsize, float.fromhex(self.padding), f"f{itemsize}").view(np.int64).item()
        flag = self.arity + len(kinds) if self.skips_padding else 0
        parts = [part._replace(residual=residual, is_finite=flag, padding=padding) for part in parts]
        number = max((part.tasks for part in parts), default=0) * len(parts)
        header = threads.header(number, len(parts), self.result_bytes, self.starts, self.arity)
        return np.array([*header, *jax.tree.leaves(parts)], np.int64)

    def __repr__(self) -> str:
        return "dense" if self.tile.is_dense else "pooling" if self.reducer else "depthwise"


def is_available() -> bool:
    return bool(machine.registers() and threads.ffi_version())


def run(nests: Sequence[Nest], x: Array, w: Array, shape: Sequence[int], is_dense: bool = False) -> Array:
    """`w` is [outer, rows, groups, columns]."""
    kernel = Kernel.of(nests, x, w, shape, is_dense)
    w = packed(w, 1) if kernel.tile.is_narrow else w
    return kernel_p.bind(x, w, kernel=kernel._replace(w=w.shape))


def packed(w: Array, width: int) -> Array:
    """In panels of so many columns, each of which a dense kernel reads from start to end."""
    if spare := -w.shape[3] % width:
        w = lax.pad(w, np.zeros((), w.dtype), [(0, 0, 0)] * 3 + [(0, spare, 0)])
    return lax.transpose(lax.reshape(w, (*w.shape[:3], w.shape[3] // width, width)), (0, 2, 3, 1, 4))


kernel_p = targets.primitive("cpu_kernel")
