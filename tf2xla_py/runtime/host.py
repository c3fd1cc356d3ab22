"""Runs nodes on the host, through the same kernels that regions are translated with."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, FunctionRef, Node
from tf2xla_py.jaxprs.unstable import ArrayImpl, device_put
from tf2xla_py.registry import Value
from tf2xla_py.registry.binding import Binding, attrs_key
from tf2xla_py.registry.kernel import ON_HOST, Kernel
from tf2xla_py.runtime import derivatives
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.numpy_kernel import NumpyKernel, NumpyKernels, Specialization
from tf2xla_py.runtime.program import Options
from tf2xla_py.runtime.python_kernel import direct_call
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator.context import Context, Source
from tf2xla_py.translator.control import loops
from tf2xla_py.translator.gradients import has_gradient
from tf2xla_py.translator.state import Key, State, Variable
from tf2xla_py.translator.values import concrete, dtype_of, is_traced


@dataclasses.dataclass(slots=True)
class HostNode:
    """What a node of a host step keeps from call to call."""

    constants: Sequence[bool]
    """Which inputs never change."""
    may_skip_context: bool = False
    """Whether `code` may call a kernel in Python itself."""
    code: Specialization = lambda *_: None
    """What the step tries first. If that gives None, it asks the context."""
    served: tuple[Specialization, ...] = ()
    types: tuple[np.dtype, ...] | None = None
    binding: Binding | None = None
    kernel: NumpyKernel | None = None
    loop: loops.Loop | None = None

    def learn(self, code: Specialization) -> None:
        """Sizes of 0 and 1 often have code of their own, so a node keeps a few."""
        self.served = (*[old for old in self.served[-3:] if old is not code], code)
        self.code = functools.reduce(_either, self.served)


def _either(first: Specialization, second: Specialization) -> Specialization:
    return lambda *inputs: second(*inputs) or first(*inputs)


class HostCaches:
    """What the calls of one model share."""

    def __init__(self, source: Source) -> None:
        self.nodes: dict[Node, HostNode] = {}
        self.made_up: Cache[Node] = Cache(1 << 12)
        self.variables: dict[Key, tuple[jax.Array, np.ndarray]] = {}
        """Their latest values, and those in NumPy."""
        self.kernels = NumpyKernels(source)
        self.unsized: set[Node] = set()
        """The loops that a region has refused as their lists have no bound."""


class HostContext(Context):
    """One call of a plan. Values are real, unless the caller is transforming it with JAX."""

    visits_regions = False
    """Whether the call is made only to find what it may compile."""

    def __init__(
        self,
        source: Source,
        state: State,
        options: Options,
        caches: HostCaches,
        plan_of: Callable[[Function], Callable[..., list[Value]]],
    ) -> None:
        super().__init__(source, state, options.checks)
        self._rests: dict[int, tuple[Value, Value]] = {}
        self.options, self._caches, self._plan_of = options, caches, plan_of

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        return self._plan_of(self.resolve(function, args))(self, *args)

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        results, updates = region.run_part(
            [self._fork(x) if is_traced(x) else x for x in args], self.state, self.options
        )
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
        return value.copy() if value.dtype.hasobject else device_put(value)

    def check(self, ok: Any, message: str) -> None:
        found = concrete(ok) if self.checks and isinstance(ok, jax.Array) else None
        super().check(ok if found is None else found, message)

    def read(self, variable: Variable) -> Value:
        value, copies = super().read(variable), self._caches.variables
        if type(value) is not ArrayImpl:
            return value
        if (copy := copies.get(variable.key)) is None or copy[0] is not value:
            copy = copies[variable.key] = value, np.asarray(value)
        return copy[1]

    def op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        key = op, attrs_key(attrs), len(inputs)
        if not (node := self._caches.made_up.get(key)):
            node = self._caches.made_up.put(key, Node(op, op, attrs=attrs))
        bound = self._caches.nodes.get(node) or self._caches.nodes.setdefault(
            node, HostNode([False] * len(inputs))
        )
        return (bound.code(*inputs) or self._run(node, inputs))[0]

    def _run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        bound = self._caches.nodes.get(node) or HostNode([False] * len(inputs))  # As `tx.ops` makes nodes up.
        types = tuple(map(dtype_of, inputs))
        if bound.binding is None or types != bound.types:
            bound.binding, bound.types, bound.kernel = self.bind(node, types), types, None
        elif bound.may_skip_context and _is_python(bound.binding.kernel, inputs):
            bound.may_skip_context = False
            bound.learn(direct_call(node, bound.binding, inputs, bound.constants))
        return self._run_bound(bound, bound.binding, inputs)

    def _run_bound(self, bound: HostNode, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
        kernel = binding.kernel
        if kernel.function is loops.while_:
            bound.loop = bound.loop or loops.Loop.of(
                self, inputs, binding.attrs["cond"], binding.attrs["body"]
            )
            return bound.loop.in_python(self, inputs)
        if not (kernel.is_foldable or _is_host_function(kernel) or _reads_sizes(kernel, inputs)):
            return self.invoke(binding, self.read_references(binding, inputs))
        inputs = [x if type(x) is np.ndarray else to_host(self.dereference(x)) for x in inputs]
        if any(map(is_traced, inputs)) and not kernel.host:
            values = [concrete(x) if is_traced(x) else x for x in inputs]
            if any(x is None for x in values):
                return derivatives.staged(self, binding, inputs)
            outputs = self._run_bound(bound, binding, values)
            return derivatives.differentiable(
                self._caches.kernels, binding, [*map(self._fork, inputs)], outputs
            )
        if _is_host_function(kernel) or not all(type(x) is np.ndarray for x in inputs):
            return self.invoke(binding, inputs)
        if kernel in ON_HOST and (output := ON_HOST[kernel](*inputs, **binding.keywords)) is not None:
            return [output]
        if not (outputs := bound.code(*inputs) or []):
            bound.kernel = bound.kernel or self._caches.kernels.find(binding, inputs, bound.constants)
            outputs, code = bound.kernel(self, inputs)
            bound.learn(code)
        return outputs

    def _fork(self, x: Value) -> Value:
        """A copy for one reader, if `x` is being differentiated and has a value."""
        if not has_gradient(x) or (value := concrete(x)) is None:
            return x
        _, rest = self._rests.get(id(x), (x, x))
        mine, rest = derivatives.differentiable(self._caches.kernels, derivatives.FORK, [rest], [value] * 2)
        self._rests[id(x)] = x, rest
        return mine


def _is_host_function(kernel: Kernel) -> bool:
    return (kernel.dynamic or kernel.host) and not kernel.takes_values


def _reads_sizes(kernel: Kernel, inputs: Sequence[Value]) -> bool:
    return kernel.shape_only and all(type(x) is np.ndarray for x in inputs)


def _is_python(kernel: Kernel, inputs: Sequence[Value]) -> bool:
    """Whether the kernel itself runs on each call, and gives outputs that need no conversion."""
    is_traced_once = kernel.is_foldable or _reads_sizes(kernel, inputs)
    return not (is_traced_once or kernel.is_custom or kernel.function is loops.while_)


def to_host(value: Value) -> Value:
    """An array in NumPy, unless JAX is tracing it."""
    return np.asarray(value) if type(value) is ArrayImpl else value
