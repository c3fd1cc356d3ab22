"""Calls, custom derivatives, loops and branches."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from tf2xla_py.jaxprs.dataflow import assemble
from tf2xla_py.jaxprs.padding.arrays import Padded, fit, fit_axes
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Interpreter, Step, has_tangent, rule
from tf2xla_py.jaxprs.primitives import has_guarded_loop
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import Var, jaxpr_as_fun, scan_arity

Values = Mapping[str, Any]


@rule("jit")
def _inline(step: Step, *operands: Padded, jaxpr: Any, **_: Any) -> list[Array]:
    return step.call(jaxpr, *_arrays(operands))


@rule("checkpoint", "remat", "remat2")
def _checkpoint(step: Step, *operands: Padded, jaxpr: Any, prevent_cse: Any, policy: Any, **_: Any) -> Any:
    body = functools.partial(step.call, jaxpr)
    return jax.checkpoint(body, prevent_cse=bool(np.any(prevent_cse)), policy=policy)(*_arrays(operands))


@rule("custom_jvp_call")
def _custom_jvp(step: Step, *operands: Padded, call_jaxpr: Any, **_: Any) -> list[Array]:
    """The derivative is traced with the symbols too, and then padded."""
    if not step.masks_all:
        return step.call(call_jaxpr, *_arrays(operands))
    original, avals = _alone(step)

    def jvp(primals: tuple[Values, list[Array]], tangents: tuple[Any, list[Any]]) -> Any:
        moving = {i: t for i, t in enumerate(tangents[1]) if type(t) is not SymbolicZero}

        def derivative(args: list[Array], tangents: dict[int, Array]) -> Any:
            results, found = jax.jvp(_of_some(original, args), [{i: args[i] for i in moving}], [tangents])
            return results, [t for t, x in zip(found, results) if has_tangent(x)]

        types = avals, {i: avals[i] for i in moving}
        results, found = _padded(step, derivative, types, primals[0], (primals[1], moving))
        rest = iter(found)
        zeros = [SymbolicZero(jax.typeof(x).to_tangent_aval()) for x in results]
        return results, [next(rest) if has_tangent(x) else zero for x, zero in zip(results, zeros)]

    custom = jax.custom_jvp(_body(step, call_jaxpr))
    custom.defjvp(jvp, symbolic_zeros=True)
    return custom(dict(step.values), _arrays(operands))


@rule("custom_vjp_call")
def _custom_vjp(step: Step, *operands: Padded, call_jaxpr: Any, num_consts: int, **_: Any) -> list[Array]:
    if not step.masks_all:
        return step.call(call_jaxpr, *_arrays(operands))
    (original, avals), body = _alone(step), _body(step, call_jaxpr)
    moving = [i for i in range(num_consts, len(avals)) if has_tangent(avals[i])]
    outputs = {i: aval for i, aval in enumerate(step.avals) if has_tangent(aval)}

    def gradient(args: list[Array], cotangents: dict[int, Array]) -> dict[int, Array]:
        def inexact_results(some: dict[int, Array]) -> dict[int, Array]:
            return {i: x for i, x in enumerate(_of_some(original, args)(some)) if i in outputs}

        return jax.vjp(inexact_results, {i: args[i] for i in moving})[1](cotangents)[0]

    def backward(saved: tuple[Values, list[Array]], cotangents: list[Array]) -> Any:
        values, args = saved
        found = _padded(step, gradient, (avals, outputs), values, (args, {i: cotangents[i] for i in outputs}))
        return None, [fit(found[i], x.shape) if i in found else None for i, x in enumerate(args)]

    custom = jax.custom_vjp(body)
    custom.defvjp(lambda *args: (body(*args), args), backward)
    return custom(dict(step.values), _arrays(operands))


def _alone(step: Step) -> tuple[Callable[..., list[Array]], list[Any]]:
    """The equation as a function of arrays with symbolic sizes, and their types."""
    inputs: list[Any] = [Var(atom.aval) for atom in step.eqn.invars]
    closed = assemble(inputs, [], [], keep_unused=True)
    jaxpr = closed.jaxpr.replace(eqns=[step.eqn.replace(invars=inputs)], outvars=step.eqn.outvars)
    return jaxpr_as_fun(closed.replace(jaxpr=jaxpr)), [var.aval for var in inputs]


def _of_some(function: Callable[..., Any], args: Sequence[Array]) -> Callable[[dict[int, Array]], Any]:
    return lambda some: function(*[some.get(i, x) for i, x in enumerate(args)])


def _body(step: Step, closed: Any) -> Callable[[Values, list[Array]], list[Array]]:
    """It takes the symbols' values, as a function with a custom derivative may hold no tracer."""

    def body(values: Values, args: list[Array]) -> list[Array]:
        results = Interpreter(step.bounds, values, masks_all=True).call(closed, *args)
        return [fit(x, step.bounds.shape(aval.shape)) for x, aval in zip(results, step.avals)]

    return body


def _padded(step: Step, function: Callable[..., Any], types: Any, values: Values, args: Any) -> Any:
    with tracing():
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*types)
        results = Interpreter(step.bounds, values, masks_all=True).call(closed, *jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@rule("cond")
def _cond(
    step: Step, index: Padded, *operands: Padded, branches: Sequence[Any], **params: Any
) -> list[Array]:
    if params.get("branches_platforms"):
        raise step.refusal("on the platform")

    def branch(closed: Any, *args: Array) -> list[Array]:
        return [
            fit(x, step.bounds.shape(aval.shape)) for x, aval in zip(step.call(closed, *args), step.avals)
        ]

    return lax.switch(index.array, [functools.partial(branch, x) for x in branches], *_arrays(operands))


@rule("while")
def _while(
    step: Step, *operands: Padded, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> list[Array]:
    if cond_jaxpr.out_avals[0].shape:
        raise step.refusal("with a condition for each row")
    arrays, count = _arrays(operands), cond_nconsts + body_nconsts
    return lax.while_loop(
        lambda carry: step.call(cond_jaxpr, *arrays[:cond_nconsts], *carry)[0],
        lambda carry: _like(carry, step.call(body_jaxpr, *arrays[cond_nconsts:count], *carry)),
        arrays[count:],
    )


@rule("scan")
def _scan(
    step: Step, *operands: Padded, jaxpr: Any, length: Dim, reverse: bool, unroll: int, **_: Any
) -> Any:
    """A step in the padding leaves the carry as it is."""
    (fixed, carried), arrays, steps = scan_arity(step.eqn), _arrays(operands), step.bounds.bound(length)
    rows = [fit_axes(x, {0: steps}) for x in arrays[fixed + carried :]]

    def advance(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        results = step.call(jaxpr, *arrays[:fixed], *carry, *row)
        return _like(carry, results), results[carried:]

    def advance_or_wait(
        carry: list[Array], item: tuple[Array, list[Array]]
    ) -> tuple[list[Array], list[Array]]:
        is_live, row = item
        # On garbage, an inner loop need not end and a derivative need not be finite.
        if step.masks_all or has_guarded_loop(step.eqn, is_guarded=True):
            blank = [jnp.zeros(step.bounds.shape(x.shape), x.dtype) for x in jaxpr.out_avals[carried:]]
            return lax.cond(is_live, lambda: advance(carry, row), lambda: (carry, blank))
        after, outputs = advance(carry, row)  # No branch hides the matmuls from later passes.
        return [lax.select(is_live, new, old) for new, old in zip(after, carry)], outputs

    is_exact = isinstance(length, int)
    items: Any = rows if is_exact else (step.is_inside([steps], {0: length}), rows)
    body: Any = advance if is_exact else advance_or_wait
    carry, outputs = lax.scan(body, arrays[fixed : fixed + carried], items, steps, reverse, unroll)
    return [*carry, *outputs]


def _arrays(operands: Sequence[Padded]) -> list[Array]:
    return [x.array for x in operands]


def _like(carry: Sequence[Array], results: Sequence[Array]) -> list[Array]:
    return [fit(new, old.shape) for new, old in zip(results, carry)]
