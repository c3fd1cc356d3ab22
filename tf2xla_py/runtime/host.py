"""Runs nodes on the host, through the same kernels that regions are translated with."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, FunctionRef, Node
from tf2xla_py.jaxprs import numpy_code
from tf2xla_py.jaxprs.unstable import eval_context, jaxpr_as_fun
from tf2xla_py.jaxprs.x64 import X64Function
from tf2xla_py.registry import Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.inputs import STATIC_MODES, Mode
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.numpy_kernel import NumpyKernel, Specialization
from tf2xla_py.runtime.program import Options, spec_of
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator import fold
from tf2xla_py.translator.context import Context, Source
from tf2xla_py.translator.control import loops
from tf2xla_py.translator.state import State
from tf2xla_py.translator.values import SMALL, concrete, dtype_of, is_traced


@dataclasses.dataclass(slots=True)
class HostNode:
    """What a node of a host step keeps from call to call."""

    constants: Sequence[bool]
    """Which inputs never change."""
    code: Specialization = lambda *_: None
    """What served last. The step tries that first."""
    types: tuple[np.dtype, ...] | None = None
    binding: Binding | None = None
    kernel: NumpyKernel | None = None


class HostCaches:
    """What the calls of one model share."""

    def __init__(self) -> None:
        self.nodes: dict[Node, HostNode] = {}
        self.kernels: Cache[NumpyKernel] = Cache(1 << 16)
        self.transformable: Cache[tuple[fold.KernelTrace, X64Function]] = Cache(256)


class HostContext(Context):
    """One call of a plan. Values are real, unless the caller is transforming it with JAX."""

    def __init__(
        self,
        source: Source,
        state: State,
        options: Options,
        caches: HostCaches,
        plan_of: Callable[[Function], Callable[..., list[Value]]],
    ) -> None:
        super().__init__(source, state, options.checks)
        self.options, self._caches, self._plan_of = options, caches, plan_of

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        return self._plan_of(self.resolve(function, args))(self, *args)

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        results, updates = region.run_part(args, self.state, self.options)
        self.state.update(updates)
        return results

    def peek(self, value: Value) -> Value:
        return self.known(value, "the choice of a branch")

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        if (found := value if type(value) is np.ndarray else concrete(self.dereference(value))) is None:
            raise DynamicShapeError(f"{what} must be known at compile time, but depends on traced data")
        return found

    def array(self, value: Value) -> Any:
        if not isinstance(value := self.dereference(value), np.ndarray):
            return value
        if value.dtype.hasobject:
            return value.copy()
        with eval_context():
            return jax.device_put(value)

    def check(self, ok: Any, message: str) -> None:
        found = concrete(ok) if self.checks and isinstance(ok, jax.Array) else None
        super().check(ok if found is None else found, message)

    def _run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        bound = self._caches.nodes.get(node) or HostNode([False] * len(inputs))  # A kernel may make nodes up.
        types, binding = tuple(map(dtype_of, inputs)), bound.binding
        if binding is None or types != bound.types:
            bound.binding = binding = self.bind(node, types)
            bound.types, bound.kernel = types, None
        kernel = binding.kernel
        if kernel.function is loops.while_:
            return loops.Loop.of(self, inputs, **binding.keywords).in_python(self, inputs)
        only_sizes = kernel.shape_only and all(type(x) is np.ndarray for x in inputs)
        if not (kernel.is_foldable or only_sizes or (kernel.dynamic and not kernel.takes_values)):
            return self.invoke(binding, self.read_references(binding, inputs))
        inputs = [x if type(x) is np.ndarray else to_host(self.dereference(x)) for x in inputs]
        if any(map(is_traced, inputs)):
            if not any(
                p.mode is Mode.ARRAY and x == dtypes.STRING for x, p in zip(types, binding.parameters)
            ):
                return self._transformed(binding, inputs)
            inputs = [self.known(x, f"{p.name}, beside strings,") for x, p in zip(inputs, binding.parameters)]
        if kernel.dynamic:
            return self.invoke(binding, inputs)
        if not (outputs := bound.code(*inputs)):
            bound.kernel = bound.kernel or self._numpy_kernel(binding, inputs, bound.constants)
            outputs, bound.code = bound.kernel(self, inputs)
        return outputs

    def _numpy_kernel(
        self, binding: Binding, inputs: Sequence[Value], constants: Sequence[bool]
    ) -> NumpyKernel:
        baked = [
            is_constant
            and p.mode not in (Mode.ARRAY, Mode.VALUE)
            and x.size <= SMALL
            and not x.dtype.hasobject
            for is_constant, x, p in zip(constants, inputs, binding.parameters)
        ]
        key = binding, *[is_baked and (x.shape, x.dtype, x.tobytes()) for x, is_baked in zip(inputs, baked)]
        return self._caches.kernels.get(key) or self._caches.kernels.put(key, NumpyKernel(binding, baked))

    def _transformed(self, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
        """Under `jax.grad` the kernel and its derivatives run in NumPy, so a new size costs no compile."""
        operands = [
            self.known(x, p.name) if p.mode in STATIC_MODES else x if _stays_static(x, p.mode) else spec_of(x)
            for x, p in zip(inputs, binding.parameters)
        ]
        key: Hashable = binding, *map(fold.Operand.of, operands)
        if not (found := self._caches.transformable.get(key)):
            asked: list[int] = []

            def known(position: int) -> np.ndarray:
                asked.append(position)
                return self.known(inputs[position], binding.parameters[position].name)

            trace = self.trace_kernel(binding, operands, known)
            found = (
                trace,
                X64Function(jaxpr_as_fun(trace.jaxpr), Pipeline(tune=False), _in_numpy),
            )
            if not asked:
                self._caches.transformable.put(key, found)
        trace, function = found
        arrays = [
            self.array(x) for x, operand in zip(inputs, operands) if not isinstance(operand, np.ndarray)
        ]
        return trace.unpack(function(*arrays), self.check)


def to_host(value: Value) -> Value:
    """An array in NumPy, unless JAX is tracing it."""
    return np.asarray(value) if isinstance(value, jax.Array | np.ndarray) and not is_traced(value) else value


def _stays_static(x: Value, mode: Mode) -> bool:
    is_small = isinstance(x, np.ndarray) and (x.size <= SMALL or not dtypes.is_numeric(dtype_of(x)))
    return mode is Mode.MAYBE_STATIC and is_small


def _in_numpy(closed: Any) -> Callable[..., list[jax.Array]] | None:
    if not numpy_code.can_evaluate(closed):
        return None
    function = numpy_code.as_numpy(closed)
    return lambda *args: jax.device_put(function(*args))
