"""A host node under the caller's JAX transformations.

JAX would trace and compile a derivative for each size. Here the derivatives of a kernel are kernels too, so
under `jax.grad` they run as NumPy code for any size. A primitive only tells JAX their types.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import Primitive, ShapedArray, ad, batching, device_put, jaxpr_as_fun, mlir
from tf2xla_py.jaxprs.x64 import X64Function, replaced
from tf2xla_py.registry import Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.inputs import STATIC_MODES, Mode, Parameter
from tf2xla_py.registry.kernel import Kernel
from tf2xla_py.runtime.numpy_kernel import NumpyKernels
from tf2xla_py.runtime.program import spec_of
from tf2xla_py.translator import Context
from tf2xla_py.translator.gradients import has_gradient
from tf2xla_py.translator.values import concrete, is_traced

Positions = tuple[int, ...]


def staged(ctx: Context, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
    """The kernel as a part of the caller's program, for inputs that have no values yet."""

    def known(position: int) -> np.ndarray:
        return ctx.known(inputs[position], binding.parameters[position].name)

    if any(p.mode is Mode.ARRAY and x.dtype == object for x, p in zip(inputs, binding.parameters)):
        raise DynamicShapeError("strings stay on the host, but its other inputs are traced data")
    operands = [
        known(i) if p.mode in STATIC_MODES else spec_of(x) if p.mode is Mode.ARRAY or is_traced(x) else x
        for i, (x, p) in enumerate(zip(inputs, binding.parameters))
    ]
    trace = ctx.trace_kernel(binding, operands, known)
    arrays = [ctx.array(x) for x, operand in zip(inputs, operands) if not isinstance(operand, np.ndarray)]
    return trace.unpack(X64Function(jaxpr_as_fun(trace.jaxpr), Pipeline(tune=False))(*arrays), ctx.check)


def differentiable(
    kernels: NumpyKernels, binding: Binding, inputs: Sequence[Value], outputs: Sequence[np.ndarray]
) -> list[Value]:
    """The `outputs` that the kernel gave for the values of `inputs`, with their derivatives."""
    modes = [parameter.mode for parameter in binding.parameters]
    places = tuple(i for i, x in enumerate(inputs) if has_gradient(x) and modes[i] not in STATIC_MODES)
    ports = tuple(i for i, y in enumerate(outputs) if dtypes.is_inexact(y.dtype))
    if not places or not ports:
        return list(outputs)
    results = [outputs[port] for port in ports]
    others = [None if i in places else concrete(x) for i, x in enumerate(inputs)]
    call = _Call(kernels, binding, others, ports, [ShapedArray(y.shape, y.dtype) for y in results], results)
    return replaced(outputs, ports, call(*[inputs[place] for place in places]))


@dataclasses.dataclass(eq=False)
class _Call:
    """The primitive's operands go where `inputs` has None, and its results are the outputs at `ports`."""

    kernels: NumpyKernels
    binding: Binding
    inputs: Sequence[np.ndarray | None]
    ports: Positions
    avals: Sequence[Any]
    results: Sequence[np.ndarray] | None = None
    transposed: Callable[[], Binding] | None = None
    """For a JVP, the VJP. It takes cotangents in place of the last operands."""

    def __call__(self, *operands: Any) -> list[Any]:
        with tracing():
            return _call_p.bind(*operands, call=self)

    @property
    def places(self) -> Positions:
        return tuple(i for i, x in enumerate(self.inputs) if x is None)

    def in_numpy(self, *operands: Any) -> list[jax.Array]:
        inputs = replaced(self.inputs, self.places, list(map(np.asarray, operands)))
        with tracing():
            return list(map(device_put, self.results or self.kernels.run(self.binding, inputs)))

    def in_jax(self, *operands: Any) -> list[Any]:
        with tracing():
            outputs = staged(self.kernels.ctx, self.binding, replaced(self.inputs, self.places, operands))
            return [self.kernels.ctx.array(outputs[port]) for port in self.ports]

    def derived(self, binding: Binding, kept: int, operands: int, avals: Sequence[Any]) -> "_Call":
        inputs = [*self.inputs[:kept], *[None] * operands]
        return _Call(self.kernels, binding, inputs, tuple(range(len(avals))), avals)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> tuple[list[Any], list[Any]]:
    live = {place: t for place, t in zip(call.places, tangents) if type(t) is not ad.Zero}
    derivative = functools.partial(_derivative, call.binding, tuple(live), call.ports)
    linear = call.derived(derivative(False), len(call.inputs), len(live), call.avals)
    linear.transposed = functools.partial(derivative, True)
    return call(*primals), linear(*primals, *live.values())


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call) -> list[Any]:
    assert call.transposed
    binding = call.transposed()
    count = len(binding.output_types)
    primals, tangents = operands[:-count], operands[-count:]
    avals = [t.aval if ad.is_undefined_primal(t) else jax.typeof(t) for t in tangents]
    given = [np.zeros(y.shape, y.dtype) if type(x) is ad.Zero else x for x, y in zip(cotangents, call.avals)]
    found = call.derived(binding, len(call.inputs) - count, len(given), avals)(*primals, *given)
    return [
        *[None] * len(primals),
        *(x if ad.is_undefined_primal(t) else None for x, t in zip(found, tangents)),
    ]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, call: _Call
) -> tuple[list[Any], list[int]]:
    return jax.vmap(call.in_jax, tuple(axes))(*operands), [0] * len(call.avals)


_call_p = Primitive("host_node")
_call_p.multiple_results = True
_call_p.def_impl(lambda *operands, call: call.in_numpy(*operands))
_call_p.def_abstract_eval(lambda *_, call: call.avals)
mlir.register_lowering(_call_p, mlir.lower_fun(lambda *operands, call: call.in_jax(*operands)))
batching.primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose


@dataclasses.dataclass(frozen=True, eq=False)
class _Derived(Binding):
    function: Callable[[Context, Sequence[Any]], Sequence[Any]]

    def __call__(self, context: Any, inputs: Sequence[Any]) -> list[Any]:
        context.checks = False  # The kernel itself has passed them.
        return list(self.function(context, inputs))


@functools.lru_cache(4096)
def _derivative(binding: Binding, places: Positions, ports: Positions, is_reverse: bool) -> Binding:
    """From the kernel's inputs and then tangents for those at `places`, or cotangents for the `ports`."""
    count = len(binding.parameters)

    def function(ctx: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        def kernel(*points: Any) -> list[jax.Array]:
            outputs = binding(ctx, replaced(inputs[:count], places, points))
            return [ctx.array(outputs[port]) for port in ports]

        points, directions = [inputs[place] for place in places], list(inputs[count:])
        return (
            jax.vjp(kernel, *points)[1](directions) if is_reverse else jax.jvp(kernel, points, directions)[1]
        )

    taken, given = (ports, places) if is_reverse else (places, ports)
    parameters = [*binding.parameters, *[Parameter("direction")] * len(taken)]
    return _Derived(binding.kernel, {}, {}, parameters, [dtypes.UNKNOWN] * len(given), function)


FORK = _Derived(Kernel("Fork", lambda x: (x, x)), {}, {}, [Parameter("x")], [], lambda _, xs: [*xs, *xs])
"""Its transpose adds two readers' cotangents, which JAX would do with a compile for each size."""
