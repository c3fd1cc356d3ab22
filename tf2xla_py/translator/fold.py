"""Constant folding: a kernel is traced once for each set of shapes, and the trace is evaluated in NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py.jaxprs import inline_calls, numpy_code
from tf2xla_py.jaxprs.rounding import round_each_result
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, InconclusiveDimensionOperation, eval_context, jaxpr_as_fun
from tf2xla_py.translator import dimensions
from tf2xla_py.translator.values import dtype_of, fits, is_static, is_symbolic

Check = Callable[[Any, str], None]


@dataclasses.dataclass(frozen=True)
class Operand:
    """A kernel's input as a cache key: its type, and its value if the kernel may look at that."""

    shape: tuple[int, ...]
    dtype: np.dtype
    content: object
    value: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, value: np.ndarray | jax.ShapeDtypeStruct) -> "Operand":
        content: object = None
        if is_static(value):
            # Dimensions of different exports print alike, but do not mix.
            items = ((repr(x), id(getattr(x, "scope", None))) for x in value.flat)
            content = tuple(items) if value.dtype.hasobject else value.tobytes()
        return cls(value.shape, dtype_of(value), content, value)


@dataclasses.dataclass(frozen=True)
class KernelTrace:
    jaxpr: ClosedJaxpr
    """From the kernel's array inputs to its traced outputs, then the conditions of its checks."""
    outputs: list[np.ndarray | None]
    """Those that the kernel gave in NumPy."""
    messages: list[str]

    @functools.cached_property
    def in_numpy(self) -> bool:
        return numpy_code.can_evaluate(self.jaxpr)

    @functools.cached_property
    def evaluate(self) -> Callable[..., list[np.ndarray]]:
        if self.in_numpy:
            return numpy_code.as_numpy(self.jaxpr)
        compiled = jax.jit(jaxpr_as_fun(round_each_result(inline_calls(self.jaxpr))))

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            with eval_context():
                return list(map(np.asarray, compiled(*arrays)))

        return run

    def fits(self, limit: int) -> bool:
        shapes = [aval.shape for aval in self.jaxpr.out_avals]
        return all(fits(shape, limit) for shape in shapes + [x.shape for x in self.outputs if x is not None])

    def fold(
        self, inputs: Sequence[np.ndarray], arrays: Sequence[np.ndarray], check: Check
    ) -> list[Any] | None:
        """The kernel's outputs, or None if symbolic dimensions among its `inputs` leave them open."""
        if not any(map(is_symbolic, inputs)):
            return self.unpack(self.evaluate(*arrays), check)
        try:
            return self.unpack(dimensions.evaluate(self.jaxpr, arrays), check) if self.in_numpy else None
        except InconclusiveDimensionOperation:
            return None

    def unpack(self, results: Sequence[Any], check: Check) -> list[Any]:
        """The kernel's outputs, given the jaxpr's results."""
        rest = iter(results)
        outputs = [next(rest) if output is None else output for output in self.outputs]
        for condition, message in zip(rest, self.messages):
            check(condition, message)
        return outputs
