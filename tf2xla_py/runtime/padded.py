"""A region traced with symbols for the sizes that vary, and its programs for sizes up to some bounds."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import collector
from tf2xla_py.buffers import aligned_empty
from tf2xla_py.jaxprs import numpy_code, padding, work
from tf2xla_py.jaxprs.sizes import Guards, Size, substituted
from tf2xla_py.jaxprs.unstable import device_put, eval_context
from tf2xla_py.runtime.executable import Executable
from tf2xla_py.runtime.program import Known, Program, Results
from tf2xla_py.translator.context import CURRENT
from tf2xla_py.translator.state import State
from tf2xla_py.translator.values import dtype_of, is_symbolic, is_traced, static_ints

Sizes = tuple[int, ...]
"""A value for each symbol."""

PREFIX = "size_"
"""Of the symbols' names."""


class SymbolicProgram:
    """It is right for all sizes that pass the guards."""

    def __init__(self, program: Program, symbols: Sequence[str], guards: Guards) -> None:
        self.program, self.symbols, self.guards = program, symbols, guards
        self._has_lists = PREFIX in str(jax.tree.structure(program.result_shapes()))
        """Whether it gives lists that have a symbol among their facts."""
        self._known = {
            position: (self._function(x.value.tolist()), dtype_of(x.value))
            for position, x in enumerate(program.results)
            if isinstance(x, Known) and is_symbolic(x.value)
        }
        jaxpr = program.jaxpr.jaxpr
        self.shapes = self._function([aval.shape for aval in program.jaxpr.out_avals])
        copied = [x.size for x in (*program.jaxpr.in_avals, *program.jaxpr.out_avals) if _varies(x)]
        self.work = self._function(work.in_xla(jaxpr) + sum(copied))
        overhead = (3 + len(copied) // 4) * work.DISPATCH + sum(copied)
        self._lead_of_numpy = self._function(overhead - work.in_numpy(jaxpr) if program.suits_numpy else 0)

    def _function(self, value: Any) -> Callable[..., Any]:
        """From the symbols' values to that of a size, or of nested sequences of sizes."""
        code = numpy_code.Code()
        code.lines.append(f"return {code.spell(value)}")
        return code.function(self.symbols)

    def is_tiny(self, sizes: Sizes) -> bool:
        """Whether NumPy would be done in the time that it takes to pad, dispatch and cut."""
        return self._lead_of_numpy(*sizes) > 0

    def in_numpy(self, sizes: Sizes, leaves: Sequence[Any]) -> Results:
        return self.unpack(sizes, self._numpy_function(*leaves, **dict(zip(self.symbols, sizes))))

    @functools.cached_property
    def _numpy_function(self) -> Callable[..., list[np.ndarray]]:
        return numpy_code.as_numpy(self.program.jaxpr, self.symbols)

    def unpack(self, sizes: Sizes, outputs: Sequence[Any]) -> Results:
        return self._with_sizes(sizes, *self.program.unpack(outputs))

    def result_shapes(self, sizes: Sizes) -> Results:
        return self._with_sizes(sizes, *self.program.result_shapes(self.shapes(*sizes)))

    def _with_sizes(self, sizes: Sizes, results: list[Any], updates: State) -> Results:
        for position, (value, dtype) in self._known.items():
            results[position] = static_ints(value(*sizes), dtype)
        if not self._has_lists:
            return results, updates
        return substituted((results, updates), dict(zip(self.symbols, sizes)))


class SizeClass:
    """One compiled program for all sizes up to `bounds`. Its operands are padded, and its results cut."""

    def __init__(self, symbolic: SymbolicProgram, bounds: Sizes) -> None:
        self.symbolic, self.bounds, self.work = symbolic, bounds, symbolic.work(*bounds)
        self.compile_seconds: float | None = None
        self._lock = threading.Lock()
        program, spans = symbolic.program, {name: (1, n) for name, n in zip(symbolic.symbols, bounds)}
        with eval_context(), collector.paused():
            closed = padding.pad(program.jaxpr, padding.Bounds(spans, symbolic.guards))
        fixed = [False] * len(bounds) + program.fixed
        self._executable = Executable(closed, fixed, program.options.pipeline, None)
        self._operands = _padded_shapes(program.jaxpr.in_avals, closed.in_avals[len(bounds) :])
        self._results = _padded_shapes(program.jaxpr.out_avals, closed.out_avals)

    def compile(self, leaves: Sequence[Any]) -> None:
        with self._lock:
            if self.compile_seconds is None:
                start, operands = time.perf_counter(), list(leaves)
                for place, shape in self._operands.items():
                    operands[place] = jax.ShapeDtypeStruct(shape, leaves[place].dtype)
                self._executable.lower([*map(np.int32, self.bounds), *operands]).compile()
                self.compile_seconds = time.perf_counter() - start

    def __call__(self, sizes: Sizes, leaves: Sequence[Any], pure: bool) -> Results:
        operands, executable = list(leaves), self._executable
        for place, shape in self._operands.items():
            operands[place] = _padded(leaves[place], shape)
        args = [*map(np.int32, sizes), *operands]
        outputs = list(executable.apply(args) if pure else executable.with_fixed(args)(args))
        if outputs and not pure:
            outputs[0].block_until_ready()
        shapes, is_whole = self.symbolic.shapes(*sizes), self.symbolic.program.is_whole
        for place in self._results:
            outputs[place] = _cut(outputs[place], shapes[place], is_whole)
        return self.symbolic.unpack(sizes, outputs)


def _varies(aval: Any) -> bool:
    return Size in map(type, aval.shape)


def _padded_shapes(symbolic: Sequence[Any], padded: Sequence[Any]) -> dict[int, tuple[int, ...]]:
    return {i: y.shape for i, (x, y) in enumerate(zip(symbolic, padded)) if _varies(x)}


# The host pads and cuts, as on the device each size would cost a compile.


def _padded(x: Any, shape: tuple[int, ...]) -> Any:
    if x.shape == shape:
        return x
    if is_traced(x):
        return CURRENT.get().op("Pad", x, np.array([(0, m - n) for m, n in zip(shape, x.shape)], np.int32))
    padded = aligned_empty(shape, x.dtype)
    padded.fill(0)  # Leftovers could be denormals, which are slow, or NaN, which `jax_debug_nans` would find.
    padded[tuple(map(slice, x.shape))] = x
    return _beside(padded, x) if getattr(x, "committed", False) else padded


def _cut(y: Any, shape: tuple[int, ...], to_device: bool) -> Any:
    if y.shape == shape:
        return y
    if is_traced(y):
        return CURRENT.get().op("Slice", y, np.zeros(y.ndim, np.int32), np.array(shape, np.int32))
    part = np.asarray(y)[tuple(map(slice, shape))]
    return _beside(part.copy(), y) if to_device else part


def _beside(array: np.ndarray, other: jax.Array) -> jax.Array:
    if not other.committed:
        return device_put(array)
    with jax.enable_x64(True), eval_context():
        return jax.device_put(array, other.sharding)
