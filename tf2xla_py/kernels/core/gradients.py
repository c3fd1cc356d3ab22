"""The ops that change what the gradient is, or that compute one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError, require
from tf2xla_py.graph import SAVED_GRADIENT, FunctionRef, Node
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context, Variable, dtype_of
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.gradients import has_gradient, refuse_gradient
from tf2xla_py.translator.state import RNG, State, reachable
from tf2xla_py.translator.values import PaddedArray, is_traced

Pullback = Callable[[Context, list[Value], list[Value]], list[Value]]
"""From saved values and the results' gradients to the sources' gradients."""


@register_op("StopGradient")
def stop_gradient(ctx: Context, input: Value) -> Value:
    return _stopped(ctx.dereference(input))


@register_op("PreventGradient")
def prevent_gradient(ctx: Context, input: Value, *, message: str) -> Value:
    refusal = f"Node {ctx.node.name!r} disables its gradient. Reason: {message}"
    return refuse_gradient(ctx.dereference(input), forward=refusal, reverse=refusal)


@register_op("IdentityN", limit="A saved tf.custom_gradient has no forward mode.")
def identity_n(ctx: Context, input: list[Value]) -> list[Value]:
    """With a custom gradient it passes a function's results and arguments, then what the gradient reads."""
    if SAVED_GRADIENT not in ctx.node.attrs:
        return input
    name = ctx.node.attrs[SAVED_GRADIENT]
    attrs = ctx.library.graph.functions[name].attrs
    count = len(input) - len(attrs["captures"])
    results = list(map(ctx.dereference, input[:count]))

    def pull(ctx: Context, captured: list[Value], gradients: list[Value]) -> list[Value]:
        return ctx.call(FunctionRef(name), [*gradients, *captured])

    sources = [results[port] for port in attrs["ports"]]
    return [*_with_gradient(ctx, results, sources, input[count:], pull), *input[count:]]


@register_op(
    "PartitionedCall", "StatefulPartitionedCall", ignores=["config", "config_proto", "executor_type"]
)
def call(ctx: Context, args: list[Value], *, f: FunctionRef) -> list[Value]:
    """Only a function with a gradient function of its own is not inlined."""
    results = ctx.call(f, args)
    if (name := ctx.library.graph.gradients.get(f.name)) is None:
        return results

    def pull(ctx: Context, args: list[Value], gradients: list[Value]) -> list[Value]:
        return ctx.call(FunctionRef(name), [*args, *gradients])

    return _with_gradient(ctx, results, list(map(ctx.contents, args)), args, pull)


@register_op("SymbolicGradient", heavy=True)
def symbolic_gradient(
    ctx: Context, input: list[Value], *, f: FunctionRef, Tout: tuple[np.dtype, ...]
) -> list[Value]:
    """From the arguments of `f` and its results' gradients, to its arguments' gradients."""
    if name := ctx.library.graph.gradients.get(f.name):
        return ctx.call(FunctionRef(name), input)
    if PaddedArray in map(type, input):
        raise DynamicShapeError("it takes no size that depends on data")
    args, gradients = list(map(ctx.dereference, input[: len(Tout)])), input[len(Tout) :]
    points = list(map(ctx.contents, args))
    moving = [position for position, x in enumerate(points) if _is_float(x)]
    # A host step cannot be differentiated from within.
    inner = Context(ctx.source, ctx.state, ctx.checks)
    inner.failures, inner.origins = ctx.failures, ctx.origins
    live: list[int] = []

    def forward(*arrays: Array) -> tuple[list[Array], State]:
        values = list(args)
        for position, x in zip(moving, arrays):
            if isinstance(args[position], Variable):
                inner.write(args[position], x)
            else:
                values[position] = x
        before, op = dict(inner.state), Node(ctx.node.name, f.name, attrs=f.attrs)
        results = inner.call(f, values) if f.name in ctx.library else inner.run(op, values)
        count = len(results)
        require(count == len(gradients), f"{f.name} has {count} results, but got {len(gradients)} gradients")
        live.extend(position for position, x in enumerate(results) if _is_float(x))
        updates = {name: x for name, x in inner.state.items() if x is not before.get(name)}
        return [inner.array(results[position]) for position in live], updates

    results, pull, updates = jax.vjp(forward, *(ctx.array(points[i]) for i in moving), has_aux=True)
    ctx.state.update(updates)
    found = dict(zip(moving, pull([_conform(ctx, gradients[i], x) for i, x in zip(live, results)])))
    return [
        jnp.conj(found[position]) if position in found else forms.zeros(getattr(x, "shape", ()), dtype)
        for position, (x, dtype) in enumerate(zip(points, Tout))
    ]


def _with_gradient(
    ctx: Context, results: Sequence[Value], sources: Sequence[Value], saved: Sequence[Value], pull: Pullback
) -> list[Value]:
    """`results`, whose gradient goes to `sources` through `pull`, and nowhere else."""
    if PaddedArray in map(type, [*results, *sources, *saved]):
        refusal = f"The custom gradient of node {ctx.node.name!r} takes no size that depends on data"
        return refuse_gradient(list(results), forward=refusal, reverse=refusal, sources=sources)
    results = list(map(_stopped, results))
    live = [position for position, x in enumerate(results) if _is_float(x)]
    moving = [position for position, x in enumerate(sources) if has_gradient(x)]
    if not live or not moving:
        return results
    # The backward pass is traced later, if ever, so it must hold no tracer but its own arguments.
    kept = list(saved), reachable(ctx.state, saved, [RNG])
    form = jax.tree.map(lambda x: forms.hole(x) if is_traced(x) else x, kept)
    types = [forms.hole(x) if forms.is_array(x) else forms.Hole((), np.float32) for x in results]
    wanted = [forms.hole(sources[position]) for position in moving]
    source, node, count = ctx.source, ctx.node.name, len(sources)

    @jax.custom_vjp
    def attach(outputs: list[Array], inputs: list[Array], arrays: list[Array]) -> list[Array]:
        return outputs

    def backward(arrays: list[Array], gradients: list[Array]) -> tuple[None, list[Array], None]:
        saved, state = forms.fill(form, arrays)
        alone, given = Context(source, state, checks=False), dict(zip(live, map(jnp.conj, gradients)))
        with tracing():
            found = pull(
                alone, saved, [given.get(i, forms.zeros(x.shape, x.dtype)) for i, x in enumerate(types)]
            )
            if alone.state.get(RNG) is not state.get(RNG):
                raise UnsupportedOpError(f"The custom gradient of node {node!r} draws random numbers")
            require(len(found) == count, f"The gradient of {node!r} has {len(found)} results, not {count}")
            return None, [_conform(alone, found[i], x) for i, x in zip(moving, wanted)], None

    attach.defvjp(lambda outputs, inputs, arrays: (outputs, arrays), backward)
    refusal = f"Node {node!r} has a custom gradient, which defines only reverse mode; use jax.grad or jax.vjp"
    inputs = refuse_gradient([sources[position] for position in moving], forward=refusal)
    arrays = list(filter(is_traced, jax.tree.leaves(kept)))
    attached = dict(zip(live, attach([ctx.array(results[position]) for position in live], inputs, arrays)))
    return [attached.get(position, x) for position, x in enumerate(results)]


def _conform(ctx: Context, gradient: Value, like: Any) -> Array:
    """One of TensorFlow's gradients as one of JAX's, or the other way: they are each other's conjugates."""
    message = f"a gradient must have the shape {like.shape} of its tensor, got {gradient.shape}"
    require(gradient.shape == like.shape, message)
    return jnp.conj(ctx.array(gradient)).astype(like.dtype)


_stopped = functools.partial(jax.tree.map, lambda x: lax.stop_gradient(x) if has_gradient(x) else x)


def _is_float(value: Value) -> bool:
    return forms.is_array(value) and dtypes.is_inexact(dtype_of(value))
