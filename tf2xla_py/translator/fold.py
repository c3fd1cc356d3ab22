"""Runs a kernel at compile time: traces it once for each set of shapes, and evaluates the trace in NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, InconclusiveDimensionOperation, jaxpr_as_fun

from tf2xla_py.jaxprs import host
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.inputs import Mode
from tf2xla_py.translator.values import dtype_of, fits, is_static, is_symbolic

Tracing = Callable[[Binding, Sequence[Any]], tuple[list[Any], list[tuple[Any, str]]]]
"""Runs a kernel, and returns its outputs and its checks as (condition, message)."""


@dataclasses.dataclass(frozen=True)
class _Operand:
    """An input as a cache key: its type, and its value if the kernel may look at that."""

    shape: tuple[int, ...]
    dtype: np.dtype
    content: object
    value: np.ndarray | None = dataclasses.field(compare=False)

    @classmethod
    def of(cls, value: np.ndarray, mode: Mode) -> "_Operand":
        if mode is Mode.ARRAY:
            return cls(value.shape, dtype_of(value), None, None)
        content = tuple(map(str, value.flat)) if is_symbolic(value) else value.tobytes()
        # Dimensions of different exports print alike, but do not mix.
        scopes = [id(getattr(item, "scope", None)) for item in value.flat] if is_symbolic(value) else []
        return cls(value.shape, dtype_of(value), (content, *scopes), value)


@dataclasses.dataclass(frozen=True)
class Plan:
    jaxpr: ClosedJaxpr
    """From the kernel's array inputs to its traced outputs, then the conditions of its checks."""
    outputs: list[np.ndarray | None]
    """Those that the kernel gave in NumPy."""
    messages: list[str]
    in_numpy: bool

    def fits(self, limit: int) -> bool:
        shapes = [aval.shape for aval in self.jaxpr.out_avals]
        return all(fits(shape, limit) for shape in shapes + [x.shape for x in self.outputs if x is not None])

    def run(self, arrays: Sequence[np.ndarray], check: Callable[[Any, str], None]) -> list[np.ndarray] | None:
        """The kernel's outputs, or None if symbolic dimensions leave them open."""
        try:
            results = host.evaluate(self.jaxpr, arrays) if self.in_numpy else self._compile_and_run(arrays)
        except InconclusiveDimensionOperation:
            return None
        rest = iter(results)
        outputs = [next(rest) if output is None else output for output in self.outputs]
        for condition, message in zip(rest, self.messages):
            check(condition, message)
        return outputs

    def _compile_and_run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if any(map(is_symbolic, arrays)):
            raise InconclusiveDimensionOperation("XLA cannot compute with symbolic dimensions")
        with jax.core.eval_context():
            return list(map(np.asarray, self._compiled(*arrays)))

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return jax.jit(jaxpr_as_fun(self.jaxpr))


def plan(trace: Tracing, binding: Binding, inputs: Sequence[np.ndarray]) -> tuple[Plan, list[np.ndarray]]:
    """How to fold the kernel, and the inputs to run that plan on."""
    operands = tuple(_Operand.of(x, parameter.mode) for x, parameter in zip(inputs, binding.parameters))
    small = all(operand.value is None or operand.value.size <= 256 for operand in operands)
    made = (_plan if small else _plan.__wrapped__)(trace, binding, operands)
    return made, [x for x, operand in zip(inputs, operands) if operand.value is None]


@functools.lru_cache(4096)
def _plan(trace: Tracing, binding: Binding, operands: tuple[_Operand, ...]) -> Plan:
    static_outputs: list[np.ndarray | None] = []
    messages: list[str] = []

    def traced(*arrays: jax.Array) -> list[Any]:
        rest = iter(arrays)
        outputs, checks = trace(binding, [next(rest) if x.value is None else x.value for x in operands])
        static_outputs.extend(x if is_static(x) else None for x in outputs)
        messages.extend(message for _, message in checks)
        return [x for x in outputs if not is_static(x)] + [condition for condition, _ in checks]

    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands if x.value is None]
    jaxpr = jax.make_jaxpr(traced)(*specs)
    return Plan(jaxpr, static_outputs, messages, host.can_evaluate(jaxpr))
