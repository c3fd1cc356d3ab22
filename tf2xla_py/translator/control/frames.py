"""Runs a branch or a loop's body on a copy of the state."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, LimitError
from tf2xla_py.graph import FunctionRef, Node
from tf2xla_py.passes.library import Library
from tf2xla_py.registry import Value, schema_of
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.context import Failure
from tf2xla_py.translator.control.forms import fill, is_array, join, same, take_each
from tf2xla_py.translator.origins import Step
from tf2xla_py.translator.state import Key, Kind, State, reachable

Frame = dict[int | Key, Any]
"""A function's arguments or results by position, and the state by name."""


def enter(ctx: Context, values: Sequence[Value]) -> Frame:
    return {**dict(enumerate(values)), **ctx.state}  # type: ignore[dict-item]


def leave(ctx: Context, frame: Frame) -> list[Value]:
    """Makes the frame's state the current one, and returns its values."""
    values, state = _split(frame)
    # An entry counts as updated if it is another object.
    ctx.state.update({name: x for name, x in state.items() if not same(ctx.state.get(name), x)})
    return values


def run(ctx: Context, function: Callable[[list[Value]], Sequence[Value]], frame: Frame) -> Frame:
    """The frame after `function`. The state of `ctx` is left as it was."""
    outer = ctx.state
    values, ctx.state = _split(frame)
    try:
        results = function(values)
        drop_temporaries(ctx, frame, results)
        if created := [key for key in ctx.state if key not in frame and key.kind is not Kind.TEMPORARY]:
            raise DynamicShapeError(f"whether {created[0]} gets a value depends on data")
        return enter(ctx, results)
    except RecursionError:
        raise LimitError(
            "control flow is nested too deep for Python's stack; see sys.setrecursionlimit"
        ) from None
    finally:
        ctx.state = outer


def call(ctx: Context, function: FunctionRef, args: Sequence[Value]) -> list[Value]:
    return [read_reference(ctx, x) for x in ctx.call(function, args)]


def read_reference(ctx: Context, value: Value) -> Value:
    """Unlike `ctx.dereference`, this spares the handles that old ops declare as strings."""
    return ctx.read(value) if isinstance(value, Variable) and dtypes.is_numeric(value.dtype) else value


def drop_temporaries(ctx: Context, before: Mapping[Any, object], results: Sequence[Value]) -> None:
    """Forgets the tensor arrays and stacks that were made since `before`, and that no handle leads to."""
    temporaries = [key for key in ctx.state if key.kind is Kind.TEMPORARY]
    if made := [key for key in temporaries if key not in before]:
        alive = reachable(ctx.state, results, (key for key in temporaries if key in before))
        for key in made:
            if key not in alive:
                del ctx.state[key]


def join_frames(a: Frame, b: Frame) -> Frame:
    joined: Frame = {}
    for key in a | b:
        try:
            joined[key] = join(a.get(key), b.get(key))
        except DynamicShapeError as error:
            what = f"output {key}" if isinstance(key, int) else str(key)
            raise DynamicShapeError(f"{what} has no one type: {error}") from None
    return joined


def take_frame(ctx: Context, frame: Frame, forms: Frame) -> list[jax.Array]:
    return list(map(ctx.array, take_each(map(frame.get, forms), forms.values())))


def fill_frame(forms: Frame, arrays: Sequence[Value]) -> Frame:
    return dict(zip(forms, fill(list(forms.values()), arrays)))


def _split(frame: Frame) -> tuple[list[Value], State]:
    values = [frame[position] for position in sorted(key for key in frame if isinstance(key, int))]
    return values, {key: x for key, x in frame.items() if isinstance(key, Key)}


def fail_if(ctx: Context, taken: Value, error: InvalidArgumentError) -> None:
    """Turns an error in translating a function into a failure of the calls that reach it."""
    if ctx.checks:
        ctx.fail_unless(~taken, Failure(error.node, str(error)))


def allow_folding(
    ctx: Context,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    in_python: Callable[[Context, Sequence[Value]], list[Value]],
) -> None:
    """Lets the node's outputs be worked out at compile time, should a shape turn out to need them."""
    node, source = ctx.node, ctx.source

    def fold(inputs: Sequence[Value]) -> list[np.ndarray]:
        if is_stateless(node, source.library):
            alone = Context(source, {})
            with contextlib.suppress(InvalidArgumentError):  # The node may be in a branch that is not taken.
                return [alone.known(x, f"an output of {node.name!r}") for x in in_python(alone, inputs)]
        raise DynamicShapeError(f"a shape depends on node {node.name!r}, which is computed at run time")

    if all(map(is_array, [*inputs, *outputs])):
        ctx.origins.add_step(Step(fold, inputs, outputs))


def is_stateless(node: Node, library: Library) -> bool:
    """Whether its inputs alone decide its results, and whether it fails."""
    inner = [x for f in library.callees(node) for g in library.closure(f) for x in g.nodes.values()]
    return all(
        x.op == "Assert"
        or any(x.functions())
        or not (library.has_effect(x) or getattr(schema_of(x.op), "stateful", True))
        for x in (node, *inner)
    )
