"""If and Case."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, Error, InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.graph import FunctionRef, Node
from tf2xla_py.jaxprs.unstable import eval_jaxpr
from tf2xla_py.registry import Opaque, Value, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, dtype_of, is_static
from tf2xla_py.translator.control import frames
from tf2xla_py.translator.control.counting import if_known
from tf2xla_py.translator.control.forms import Unused, hole, zeros
from tf2xla_py.translator.control.frames import Frame
from tf2xla_py.translator.values import PaddedArray, is_symbolic, is_traced

T = TypeVar("T")
_CHOICE = "the choice of a branch"


@register_op("If", "StatelessIf", "XlaIf", ignores=["output_shapes"])
def if_(
    ctx: Context, cond: Value, input: list[Value], *, then_branch: FunctionRef, else_branch: FunctionRef
) -> list[Value]:
    return _choose(ctx, to_bool(ctx, cond), [else_branch, then_branch], input)


@register_op("Case", "StatelessCase", ignores=["output_shapes"])
def case(
    ctx: Context, branch_index: Value, input: list[Value], *, branches: tuple[FunctionRef, ...]
) -> list[Value]:
    index = ctx.dereference(branch_index)
    require(index.ndim == 0, f"branch_index must be a scalar, got shape {index.shape}")
    return _choose(ctx, ctx.array(index) if is_symbolic(index) else index, branches, input)


@register_op("ToBool")
def to_bool(ctx: Context, input: Value) -> Value:
    """A scalar is true unless it is zero or "", and anything else unless it is empty."""
    if isinstance(input := ctx.dereference(input), PaddedArray):
        return ctx.op("NotEqual", ctx.op("Size", input), np.array(0, np.int32))
    if isinstance(input, Opaque):
        raise InvalidArgumentError(f"a {dtypes.name(input.dtype)} is neither true nor false")
    if input.ndim:
        return np.array(input.size > 0)
    if input.dtype == bool:
        return input
    if not dtypes.is_numeric(dtype_of(input)):
        return np.array(bool(input.item()))
    zero = np.zeros((), dtype_of(input))
    return ctx.run(Node(ctx.node.name, "NotEqual"), [input, zero])[0]


@register_op("DeviceIndex", limit="It picks the implementation for the CPU, on any device.")
def device_index(*, device_names: tuple[str, ...]) -> np.ndarray:
    return np.array([*device_names, "CPU"].index("CPU"), np.int32)


@register_op("FakeParam")
def fake_param(*, dtype: np.dtype, shape: Shape) -> np.ndarray:
    return zeros(tuple(size or 0 for size in shape or ()), dtype).view(Unused)


def _choose(ctx: Context, choice: Value, branches: Sequence[FunctionRef], args: list[Value]) -> list[Value]:
    if not is_static(choice):
        choice = if_known(ctx, choice, from_feeds=True) if ctx.follows_feeds else ctx.peek(choice)
    if is_static(choice):
        return frames.call(ctx, _pick(choice, branches), args)

    def in_python(ctx: Context, inputs: Sequence[Value]) -> list[Value]:
        return frames.call(ctx, _pick(ctx.known(inputs[0], _CHOICE), branches), inputs[1:])

    traces = []
    for position, branch in enumerate(branches):
        with ctx.assuming(choice, position):
            traces.append(_Trace(ctx, branch, frames.enter(ctx, args)))
    try:
        forms = _join(traces)
    except UnsupportedOpError as error:
        try:
            trace = _pick(ctx.known(choice, _CHOICE), traces)
        except DynamicShapeError:
            raise _needs_host(error) from None
        if trace.error:
            raise trace.error from None
        return in_python(ctx, [choice, *args])

    last = np.int32(len(branches) - 1)
    index = choice.astype(np.int32) if choice.dtype == bool else lax.select(choice < 0, last, choice)
    arrays = lax.switch(index, [functools.partial(trace.replay, forms) for trace in traces])
    outputs = frames.leave(ctx, frames.fill_frame(forms, arrays))
    for position, trace in enumerate(traces):
        if isinstance(trace.error, InvalidArgumentError):
            frames.fail_if(ctx, lax.min(index, last) == position, trace.error)
    frames.allow_folding(ctx, [choice, *args], outputs, in_python)
    return outputs


def _pick(choice: np.ndarray, options: Sequence[T]) -> T:
    return options[position if 0 <= (position := int(choice)) < len(options) else -1]


class _Trace:
    """A branch, translated once. What it must return is clear only after the others are translated too."""

    def __init__(self, ctx: Context, branch: FunctionRef, frame: Frame) -> None:
        self._ctx = ctx
        self.forms: Frame = {}
        self.error: Error | None = None
        outer = set(map(id, jax.tree.leaves(list(frame.values()))))

        def is_inner(x: Any) -> bool:
            return is_traced(x) and id(x) not in outer

        def translate() -> list[jax.Array]:
            after = frames.run(ctx, functools.partial(frames.call, ctx, branch), frame)
            self.forms = {
                k: jax.tree.map(lambda x: hole(x) if is_inner(x) else x, v) for k, v in after.items()
            }
            return list(filter(is_inner, jax.tree.leaves(list(after.values()))))

        try:
            self._jaxpr = jax.make_jaxpr(translate)()
        except (InvalidArgumentError, UnsupportedOpError) as error:
            self.error = error

    def replay(self, forms: Frame) -> list[jax.Array]:
        arrays = [] if self.error else eval_jaxpr(self._jaxpr.jaxpr, self._jaxpr.consts)
        return frames.take_frame(self._ctx, frames.fill_frame(self.forms, arrays), forms)


def _join(traces: Sequence[_Trace]) -> Frame:
    for trace in traces:
        if isinstance(trace.error, UnsupportedOpError):
            raise trace.error
    if not (whole := [trace.forms for trace in traces if not trace.error]):
        raise DynamicShapeError(f"every branch fails, such as with: {traces[0].error}")
    counts = sorted({sum(isinstance(key, int) for key in forms) for forms in whole})
    require(len(counts) == 1, f"the branches must have as many results, but have {counts}")
    return functools.reduce(frames.join_frames, whole, whole[0])


def _needs_host(error: UnsupportedOpError) -> DynamicShapeError:
    """On the host only the branch that is taken has to translate."""
    if isinstance(error, DynamicShapeError):
        return error
    return DynamicShapeError(f"data decides whether a branch runs that does not translate. {error}")
