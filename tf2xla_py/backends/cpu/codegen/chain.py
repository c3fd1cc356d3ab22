"""Several kernels as one call. A task takes a band of the result through all of them, in its core's cache."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.backends.cpu.codegen import bands, machine, sweeps, targets, threads
from tf2xla_py.backends.cpu.codegen.call import Kernel
from tf2xla_py.native.ir import WORD, Function, Variable
from tf2xla_py.native.jit import Code

PREVIOUS = -1
"""In place of an operand of the call: the result of the stage before."""
_STAGES, _SCRATCH, _BANDS = range(threads.HEADER, threads.HEADER + 3)
"""The words of a plan after its header. From the last one on, it has each band's place in the plan."""


class Stage(NamedTuple):
    kernel: Kernel
    sources: tuple[int, ...]
    """For each of its operands, which of the call's it is."""


class Chain(NamedTuple):
    stages: tuple[Stage, ...]
    x_sizes: tuple[int, ...]
    """Of what the first stage reads as `x`: one array, or the pieces that it joins."""
    slabs: int
    """They are alike, and share one plan."""
    bands: int
    """Of each slab."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stages[-1].kernel.shape

    @property
    def spec(self) -> tuple[Any, ...]:
        return tuple(stage.kernel.spec for stage in self.stages)

    def band(self, index: int) -> list[tuple[Kernel, range]]:
        """What each stage does for a band of the first slab, and the part of its result that it writes."""
        kernels = [bands.first_slab(stage.kernel, self.slabs) for stage in self.stages]
        size, found = math.prod(kernels[-1].shape), list[tuple[Kernel, range]]()
        wanted = range(size * index // self.bands, size * (index + 1) // self.bands)
        for whole in reversed(kernels):
            kernel = bands.band(whole, wanted, is_exclusive=not found) if wanted else whole._replace(nests=())
            found.append((kernel, bands.hull(bands.writes(kernel, nest) for nest in kernel.nests)))
            wanted = bands.hull(bands.reads(kernel, nest) for nest in kernel.nests)
        return found[::-1]

    def plan(self) -> np.ndarray:
        """For each band and stage: two lengths, three words for each pointer, and the kernel's own plan."""
        found = list(map(self.band, range(self.bands)))
        itemsize = self.stages[0].kernel.tile.vector.itemsize
        half = -(-max(len(span) for band in found for _, span in band[:-1]) * itemsize // 64) * 64 or 64
        records = [np.concatenate(list(self._records(band, itemsize, half))) for band in found]
        places = _BANDS + self.bands + np.cumsum([0, *map(len, records[:-1])])
        header = threads.header(self.slabs * self.bands, self.bands, self.stages[-1].kernel.result_bytes)
        return np.concatenate([header, [len(self.stages), 2 * half], places, *records], dtype=np.int64)

    def _records(self, band: Sequence[tuple[Kernel, range]], itemsize: int, half: int) -> Iterator[Any]:
        """A pointer is a word of the job or 0 for the scratch memory, an offset, and a step between slabs."""
        previous = 0, 0, 0
        for index, ((whole, sources), (kernel, span)) in enumerate(zip(self.stages, band)):
            y_step = math.prod(whole.shape) // self.slabs * itemsize
            steps = [size // self.slabs * itemsize for size in self.x_sizes if not index]
            steps += [0] * (whole.arity - len(steps))
            steps += [y_step * (kind == "element") for kind in whole.epilogue.operands]
            steps += [0] * whole.skips_padding
            operands = [
                previous if source == PREVIOUS else (threads.OPERANDS + source, start, step)
                for source, start, step in zip(sources, whole.starts or [0] * len(sources), steps)
            ]
            # The nests keep the offsets of the whole array, so the pointer is to where that would start.
            previous = 0, index % 2 * half - span.start * itemsize, 0
            result = (threads.RESULT, 0, y_step) if index == len(band) - 1 else previous
            plan = kernel.plan(is_shared=False)
            yield [1 + len(operands), len(plan), *result, *np.ravel(operands), *plan]

    def code(self) -> list[Code]:
        """Its own task's, and then each stage's."""
        return [task(), *(code for stage in self.stages for code in stage.kernel.code())]

    def __repr__(self) -> str:
        return f"[{', '.join(repr(stage.kernel) for stage in self.stages)}] in {self.slabs * self.bands}"


def run_band() -> Function:
    """Takes a task's arguments, and the memory for what its stages hand on."""
    f = Function("band", 4)
    job, index, arrays, scratch = f.args
    plan, inner = job[threads.PLAN], f.stack(8 * (threads.OPERANDS + threads.MAX_OPERANDS))
    slab, record = index // plan[1], Variable(f, plan + 8 * plan[_BANDS + index % plan[1]])
    with f.loop(plan[_STAGES]) as stage:
        at = record.get()
        inner[threads.CODE] = code = job[threads.CODE] + 8 * (1 + sweeps.CODE_WORDS * stage)
        with f.loop(at[0]) as place:
            source, offset, step = (at[2 + 3 * place + field] for field in range(3))
            inner[threads.RESULT + place] = f.select(source > 0, job[source], scratch) + offset + slab * step
        inner[threads.PLAN] = own = at + 8 * (2 + 3 * at[0])
        with f.range(own[0]) as task:
            f.call(code[0], inner, task, arrays)
        record.set(own + 8 * at[1])
    return f


@functools.cache
def task() -> Code:
    """The allocator gives a thread the same memory each time, which is then in its cache."""
    band, f = run_band(), Function("task", 3)
    scratch = f.external("aligned_alloc", WORD, 64, f.args[0][threads.PLAN][_SCRATCH])
    with f.when(scratch.equals(0)):
        f.external("abort", None)
    f.call(band, *f.args, scratch)
    f.external("free", None, scratch)
    return machine.submit(band, f)


chain_p = targets.primitive("cpu_chain")
