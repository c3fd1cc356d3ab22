"""Keeps 64-bit types exact under a caller's 32-bit transformations.

JAX lowers, batches and transposes a function long after it has left any `enable_x64` scope. So the function
goes inside a primitive of its own, whose every rule enters the scope again. That is `tracing`, so the
caller's other settings do not reach the function either.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from tf2xla_py.jaxprs import rematerialization
from tf2xla_py.jaxprs.primitives import has_guarded_loop
from tf2xla_py.jaxprs.settings import are_default, tracing
from tf2xla_py.jaxprs.unstable import (
    ClosedJaxpr,
    Primitive,
    ad,
    batching,
    ir,
    is_local,
    jaxpr_as_fun,
    mapped_aval,
    mlir,
    stablehlo,
)

Function = Callable[..., Sequence[Any]]


class Passes(Protocol):
    def run(self, closed: ClosedJaxpr, platform: str, *, is_local: bool) -> ClosedJaxpr: ...
    def rematerializes(self, platform: str) -> bool: ...


class X64Function:
    """A function from arrays to a list of arrays that always runs in 64-bit mode. It holds no tracer.

    `passes` rewrite its jaxpr, and those of its derivatives, when they are lowered.
    """

    def __init__(self, function: Function, passes: Passes | None = None) -> None:
        self.jitted = jax.jit(function)
        self.passes = passes
        self.eager = jax.jit(lambda *args: _call_p.bind(*args, f=self))
        # Without this, a gradient outside of jit would compile on every call.
        self._derived: dict[Hashable, Any] = {}

    def __call__(self, *args: Any) -> list[Any]:
        # A weakly typed float32 would turn into a float64 inside the scope.
        strong = [jnp.asarray(x, jax.typeof(x).dtype) if jax.typeof(x).weak_type else x for x in args]
        with jax.enable_x64(True):
            return _call_p.bind(*strong, f=self)

    def __repr__(self) -> str:
        return "model"

    def like(self, function: Function) -> "X64Function":
        """Another function, which runs in the same ways."""
        return X64Function(function, self.passes)

    def derive(self, make: Callable[..., Any], *key: Hashable) -> Any:
        if (make, key) not in self._derived:
            self._derived[make, key] = make(self, *key)
        return self._derived[make, key]


def jit(function: Function, **options: Any) -> Any:
    """`jax.jit`, for calls too frequent to enter more than `enable_x64`.

    JAX traces again when a setting changes, so only a trace has to look at them.
    """
    shielded = X64Function(function)

    @functools.wraps(function)
    def either(*args: Any) -> Sequence[Any]:
        return (function if are_default() else shielded)(*args)

    return jax.jit(either, **options)


def _run(*args: Any, f: X64Function) -> Sequence[Any]:
    with tracing():
        return f.eager(*args)


def _result_types(*avals: Any, f: X64Function) -> list[Any]:
    with tracing():
        return list(f.jitted.trace(*avals).jaxpr.out_avals)


def _lower(ctx: mlir.LoweringRuleContext, *args: Any, f: X64Function) -> Any:
    int64 = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    ctx = ctx.replace(dim_var_values=[stablehlo.convert(int64, size) for size in ctx.dim_var_values])
    with tracing():
        platform = ",".join(ctx.platforms or ctx.module_context.platforms)
        jaxpr = f.jitted.trace(*ctx.avals_in).jaxpr
        jaxpr = f.passes.run(jaxpr, platform, is_local=is_local(ctx)) if f.passes else jaxpr
        return mlir.lower_fun(jaxpr_as_fun(jaxpr))(ctx, *args)


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, f: X64Function) -> tuple[list[Any], list[int]]:
    results = f.derive(_batched, tuple(axes))(*args)
    return results, [0] * len(results)


def _batched(f: X64Function, axes: tuple[int | None, ...]) -> X64Function:
    mapped = {i: axis for i, axis in enumerate(axes) if axis is not None}

    def batched(*args: Any) -> Any:
        """`vmap` runs both branches of a `cond` on every row, though a loop in one may never end on some."""
        types = [mapped_aval(args[i].shape[axis], axis, jax.typeof(args[i])) for i, axis in mapped.items()]
        if not any(map(has_guarded_loop, f.jitted.trace(*replaced(args, [*mapped], types)).jaxpr.eqns)):
            return jax.vmap(f.jitted, axes)(*args)
        rows = [jnp.moveaxis(args[i], axis, 0) for i, axis in mapped.items()]
        return jax.lax.map(lambda row: f.jitted(*replaced(args, [*mapped], row)), rows)

    return f.like(batched)


def _jvp(args: Sequence[Any], tangents: Sequence[Any], *, f: X64Function) -> tuple[list[Any], list[Any]]:
    live = tuple(i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)
    with tracing():
        forward, linear, count, moving = f.derive(_linearized, tuple(map(jax.typeof, args)), live)
    outputs = forward(*args)
    results, residuals = outputs[:count], outputs[count:]
    found = dict(zip(moving, linear(*residuals, *[tangents[i] for i in live])))
    with tracing():
        zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [found.get(i, zero) for i, zero in enumerate(zeros)]


def _linearized(
    f: X64Function, avals: tuple[Any, ...], live: tuple[int, ...]
) -> tuple[X64Function, X64Function, int, list[int]]:
    """Splits off the linear part, so that reverse mode runs the forward pass once."""
    types = f.jitted.trace(*avals).jaxpr.out_avals
    moving = [i for i, aval in enumerate(types) if jnp.issubdtype(aval.dtype, jnp.inexact)]
    trees: list[Any] = []

    def forward(*args: Any) -> list[Any]:
        def of_live(*values: Any) -> tuple[list[Any], Any]:
            results = f.jitted(*replaced(args, live, values))
            return [results[i] for i in moving], results

        _, tangent_map, results = jax.linearize(of_live, *[args[i] for i in live], has_aux=True)
        residuals, tree = jax.tree.flatten(tangent_map)
        trees[:] = [tree]
        return [*results, *residuals]

    saves = f.passes is not None and f.passes.rematerializes(jax.default_backend())
    lean, remake = rematerialization.split(forward, avals, len(types)) if saves else (forward, lambda *x: x)

    def linear(*args: Any) -> list[Any]:
        return trees[0].unflatten(remake(*args[: -len(live)]))(*args[-len(live) :])

    return f.like(lean), f.like(linear), len(types), moving


def _transpose(cotangents: Sequence[Any], *args: Any, f: X64Function) -> list[Any]:
    linear = {i: arg.aval for i, arg in enumerate(args) if ad.is_undefined_primal(arg)}
    live = tuple(i for i, cotangent in enumerate(cotangents) if type(cotangent) is not ad.Zero)
    transposed = f.derive(_transposed, len(args), tuple(linear.items()), live)
    fixed = [arg for i, arg in enumerate(args) if i not in linear]
    found = dict(zip(linear, transposed(*fixed, *[cotangents[i] for i in live])))
    return [found.get(i) for i in range(len(args))]


def _transposed(
    f: X64Function, count: int, linear: tuple[tuple[int, Any], ...], live: tuple[int, ...]
) -> X64Function:
    positions, avals = zip(*linear)
    fixed = [i for i in range(count) if i not in positions]

    def transposed(*args: Any) -> list[Any]:
        def of_linear(*values: Any) -> list[Any]:
            results = f.jitted(*replaced([None] * count, [*fixed, *positions], args[: len(fixed)] + values))
            return [results[i] for i in live]

        specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return list(jax.linear_transpose(of_linear, *specs)(list(args[len(fixed) :])))

    return f.like(transposed)


def replaced(items: Sequence[Any], positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    return list((dict(enumerate(items)) | dict(zip(positions, values))).values())


_call_p = Primitive("x64_call")
_call_p.multiple_results = True
_call_p.def_impl(_run)
_call_p.def_abstract_eval(_result_types)
mlir.register_lowering(_call_p, _lower)
batching.primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose
