"""An array kernel as NumPy code for any size.

It is traced for the first sizes that it meets. Once a size has changed, it is traced with a symbol for that.
Each trace becomes a function that checks its guards and then computes, so a later call traces nothing.
A kernel that NumPy cannot run becomes a region instead, whose sizes share padded programs.
"""

import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import Error
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.jaxprs.denormals import xla_arithmetic
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.jaxprs.sizes import Guards, Size
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.inputs import STATIC_MODES, Mode
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.program import Options
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator import Context, static_ints
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.fold import KernelTrace, Operand
from tf2xla_py.translator.values import SMALL, is_symbolic, traced_type

Specialization = Callable[..., list[np.ndarray] | None]
"""Gives the kernel's outputs, or None if a guard or one of the kernel's checks fails."""

_MAX_SPECIALIZATIONS = 64
_MAX_MEMOIZED = 256
_FEW = 8


class NumpyKernels:
    """Those of one model."""

    def __init__(self, source: Source) -> None:
        self.ctx = Context(source, {}, checks=False)
        self._kernels: Cache[NumpyKernel] = Cache(1 << 16)

    def find(
        self, binding: Binding, inputs: Sequence[np.ndarray], constants: Sequence[bool]
    ) -> "NumpyKernel":
        baked = [
            is_constant and p.mode not in (Mode.ARRAY, Mode.VALUE) and x.size <= SMALL and x.dtype != object
            for is_constant, x, p in zip(constants, inputs, binding.parameters)
        ]
        scalars = tuple([is_constant and not x.ndim for is_constant, x in zip(constants, inputs)])
        key = binding, scalars, *[is_baked and Operand.of(x) for x, is_baked in zip(inputs, baked)]
        return self._kernels.get(key) or self._kernels.put(key, NumpyKernel(binding, baked, scalars))

    def run(self, binding: Binding, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """With no checks. What a `dynamic` kernel is specialized to is data, so its code is not kept."""
        kernel = self.find(binding, inputs, [False] * len(inputs))
        with xla_arithmetic():
            if binding.kernel.dynamic:
                return _Specializer(kernel, self.ctx, inputs, symbols=()).run(self.ctx)
            return kernel(self.ctx, inputs)[0]


class NumpyKernel:
    """Serves all the nodes that have one binding, and the same `constants` where the kernel may look.

    The `scalars` are constants too, of any value, and so keep their types and shapes.
    """

    def __init__(self, binding: Binding, constants: Sequence[bool], scalars: Sequence[bool]) -> None:
        self.binding, self.constants, self.scalars = binding, constants, scalars
        self._specializations: list[Specialization] = []
        self._seen: dict[Hashable, int | None] = {}
        """Each size and each static integer, or None once it has changed."""
        self._has_region = False

    def __call__(self, ctx: Context, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Specialization]:
        for code in self._specializations:
            if outputs := code(*inputs):
                return outputs, code
        # Real sizes come first, so that a refusal shows those.
        exact = _Specializer(self, ctx, inputs, symbols=())
        if exact.changed and not (exact.trace.in_numpy or self._has_region):
            self._has_region = ctx.library.kernels.get(self.binding.kernel.op) is self.binding.kernel
            if self._has_region:
                self._specializations.append(_as_region(ctx.source, self.binding, inputs))
                return self(ctx, inputs)
        outputs = exact.run(ctx)
        code = (exact.trace.in_numpy and self._generalized(ctx, inputs, exact.changed)) or exact.function()
        self._specializations = [code, *self._specializations[: _MAX_SPECIALIZATIONS - 1]]
        return outputs, code

    def _generalized(
        self, ctx: Context, inputs: Sequence[np.ndarray], changed: set[str]
    ) -> Specialization | None:
        """Not every kernel can take symbols. What one really refuses, it has refused by now."""
        for symbols in filter(None, dict.fromkeys([frozenset(changed), frozenset(changed - {"entry"})])):
            with contextlib.suppress(Exception):
                return _Specializer(self, ctx, inputs, symbols).function()
        return None

    def has_changed(self, key: Hashable, number: int) -> bool:
        if self._seen.setdefault(key, number) != number:
            self._seen[key] = None
        return self._seen[key] is None


def _as_region(source: Source, binding: Binding, examples: Sequence[np.ndarray]) -> Specialization:
    params = {Tensor("input", port): dtypes.UNKNOWN for port in range(len(examples))}
    node, types = Node(op := binding.kernel.op, op, tuple(params), binding.attrs), [x.dtype for x in examples]
    results = tuple(Tensor(op, port) for port in range(len(binding.output_types)))
    region = Region(source, Function(op, params, {op: node}, results), whole=False)
    region.expected.add(node)

    def run(*inputs: Any) -> list[np.ndarray] | None:
        if all(type(x) is np.ndarray and x.dtype == dtype for x, dtype in zip(inputs, types)):
            with contextlib.suppress(Error):  # The exact trace words it for the real node.
                return list(map(np.asarray, region.run_part(list(inputs), {}, Options())[0]))
        return None

    return run


class _Specializer:
    """One trace. `symbols` may hold "size" and "entry": the kinds of changing numbers that get symbols."""

    def __init__(
        self, kernel: NumpyKernel, ctx: Context, inputs: Sequence[np.ndarray], symbols: Collection[str]
    ) -> None:
        self._kernel, self._inputs, self._symbols = kernel, inputs, symbols
        self._code, self._guards = Code(), Guards()
        self.changed: set[str] = set()
        operands = [self._operand(position) for position in range(len(inputs))]
        self._arrays = [position for position, x in enumerate(operands) if not isinstance(x, np.ndarray)]
        with self._guards:
            self.trace: KernelTrace = ctx.trace_kernel(kernel.binding, operands, self._static)

    def run(self, ctx: Context) -> list[np.ndarray]:
        arrays = [self._inputs[position] for position in self._arrays]
        return self.trace.unpack(self.trace.evaluate(*arrays), ctx.check if ctx.checks else lambda *_: None)

    def function(self) -> Specialization:
        code, trace, arrays = self._code, self.trace, [f"x{position}" for position in self._arrays]
        guards_at = len(code.lines)
        if trace.in_numpy:
            results = code.call(trace.jaxpr, arrays)
        else:
            code.lines.append(f"results = {code.spell(trace.evaluate)}({', '.join(arrays)})")
            results = [f"results[{index}]" for index in range(len(trace.jaxpr.out_avals))]
        rest = iter(results)
        outputs = [next(rest) if x is None else self._spell_static(x) for x in trace.outputs]
        code.lines += [f"if 0 in {ok}.tobytes(): return None" for ok in rest]
        code.lines.append(f"outputs = [{', '.join(outputs)}]")
        if self._is_shape_arithmetic():
            self._memoize(guards_at)
        code.lines.append("return outputs")
        if self._guards:
            code.lines.insert(guards_at, f"if not ({' and '.join(self._guards)}): return None")
        return code.function([f"x{position}" for position in range(len(self._inputs))])

    def _is_shape_arithmetic(self) -> bool:
        """Whether a few integers give a few integers. Such inputs recur, and a lookup beats a NumPy call."""
        jaxpr = self.trace.jaxpr
        if not jaxpr.jaxpr.eqns or (self._symbols and self.changed) or not self.trace.fits(_FEW):
            return False
        return all(x.dtype.kind in "ib" and x.size <= _FEW for x in jaxpr.in_avals)

    def _memoize(self, start: int) -> None:
        code, memo = self._code, self._code.define({})
        key = ", ".join(f"x{position}.tobytes()" for position in self._arrays)
        code.lines.insert(start, f"if outputs := {memo}.get(key := ({key})): return outputs")
        code.lines.append(f"if len({memo}) < {_MAX_MEMOIZED}: {memo}[key] = [x.copy() for x in outputs]")

    def _operand(self, position: int) -> Any:
        x, code = self._inputs[position], self._code
        if self._kernel.constants[position]:
            return x
        name, kind, dtype = f"x{position}", code.spell(np.ndarray), code.spell(x.dtype)
        if self._kernel.scalars[position] and self._kernel.binding.parameters[position].mode is Mode.ARRAY:
            code.lines.append(f"if type({name}) is not {kind}: return None")
            return jax.ShapeDtypeStruct((), traced_type(x))
        code.lines.append(f"if type({name}) is not {kind} or {name}.dtype != {dtype}: return None")
        if self._kernel.binding.parameters[position].mode in STATIC_MODES:
            return self._static(position)
        sizes = self._unpack("size", position, f"{name}.shape", x.shape)
        return jax.ShapeDtypeStruct(sizes, traced_type(x))

    def _static(self, position: int) -> np.ndarray:
        x, code = self._inputs[position], self._code
        code.lines.append(f"if x{position}.shape != {x.shape}: return None")
        if x.dtype.kind != "i" or x.size > SMALL:
            contents = "tolist" if x.dtype.hasobject else "tobytes"
            code.lines.append(
                f"if x{position}.{contents}() != {code.spell(getattr(x, contents))}(): return None"
            )
            return x
        source = f"x{position}{'.ravel()' * (x.ndim != 1)}.tolist()"
        entries = self._unpack("entry", position, source, x.ravel().tolist())
        return static_ints(entries, x.dtype).reshape(x.shape)

    def _unpack(self, kind: str, position: int, source: str, numbers: Sequence[int]) -> list[Any]:
        """The numbers, with a symbol for each that has changed. A symbol is a size, so never negative."""
        parameter = self._kernel.binding.parameters[position].name  # The items of a list change together.
        names, found = [f"{kind}{position}_{index}" for index in range(len(numbers))], list[Any](numbers)
        for index, (name, number) in enumerate(zip(names, numbers)):
            if self._kernel.has_changed((kind, parameter, len(numbers), index), number):
                self.changed.add(kind)
                if kind in self._symbols and number >= 0:
                    found[index] = Size(name, number, self._guards)
        if not any(isinstance(x, Size) for x in found):
            self._code.lines.append(f"if {source} != {self._code.define(numbers)}: return None")
            return found
        if kind == "size":
            self._code.lines.append(f"if x{position}.ndim != {len(numbers)}: return None")
        self._code.lines.append(f"[{', '.join(names)}] = {source}")
        for name, x in zip(names, found):
            if not isinstance(x, Size) or kind == "entry":
                self._guards[f"{name} >= 0" if isinstance(x, Size) else f"{name} == {x}"] = None
        return found

    def _spell_static(self, x: np.ndarray) -> str:
        if not is_symbolic(x):
            return self._code.spell(x)
        return f"np.array({self._code.spell(x.tolist())}, {self._code.spell(traced_type(x))})"
