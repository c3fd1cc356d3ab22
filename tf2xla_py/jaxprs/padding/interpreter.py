"""Evaluates a jaxpr on padded arrays, with a rule for each primitive.

A rule masks no more than its result needs. That is too little for a gradient, in which a cotangent of zero
meets a NaN in the padding. So a derivative is taken of a second evaluation, which masks every operand.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.jaxprs.padding.arrays import Padded, Sizes, fit
from tf2xla_py.jaxprs.padding.bounds import Bounds, Dim
from tf2xla_py.jaxprs.padding.tensordots import keep_rows_apart
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.sizes import Size
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal, jaxprs_in_params, source_info_util

Rule = Callable[..., Any]
"""From a `Step`, the `Padded` operands and the parameters, to arrays with any amount of padding."""

RULES: dict[str, Rule] = {}


class NoRuleError(DynamicShapeError):
    """The jaxpr has to be specialized to its sizes."""


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def pad(closed: ClosedJaxpr, bounds: Bounds) -> ClosedJaxpr:
    """A static jaxpr of the symbols' values, in the order of `bounds.symbols`, and then of the operands."""
    count = len(bounds.symbols)

    def padded(*args: Array) -> list[Array]:
        return call(keep_rows_apart(closed), Sizes(bounds, dict(zip(bounds.symbols, args))), args[count:])

    operands = [jax.ShapeDtypeStruct(bounds.shape(x.shape), x.dtype) for x in closed.in_avals]
    with tracing():
        return jax.make_jaxpr(padded)(*[jax.ShapeDtypeStruct((), np.int32)] * count, *operands)


def call(closed: ClosedJaxpr, sizes: Sizes, args: Sequence[Any]) -> list[Array]:
    """Evaluates it in the current trace. The `args` may have any amount of padding."""

    def run(masks_all: bool, values: Mapping[str, Any], consts: Sequence[Any], args: Sequence[Any]) -> Any:
        return Interpreter(sizes.bounds, values, masks_all).run(closed.jaxpr, consts, args)

    lean = jax.custom_jvp(functools.partial(run, False))
    lean.defjvp(functools.partial(jvp_of_moving, functools.partial(run, True)), symbolic_zeros=True)
    return lean(dict(sizes.values), list(closed.consts), list(args))


def jvp_of_moving(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, by the arguments whose tangents are not symbolic zeros."""
    (leaves, tree), all_tangents = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    moving = {i: t for i, t in enumerate(all_tangents) if type(t) is not jax.custom_derivatives.SymbolicZero}

    def of_moving(values: dict[int, Any]) -> Any:
        return function(*jax.tree.unflatten(tree, [values.get(i, x) for i, x in enumerate(leaves)]))

    with tracing():
        return jax.jvp(of_moving, [{i: leaves[i] for i in moving}], [moving])


class Interpreter(Sizes):
    def __init__(self, bounds: Bounds, values: Mapping[str, Any], masks_all: bool) -> None:
        super().__init__(bounds, values)
        self.masks_all = masks_all

    def call(self, closed: Any, *args: Any) -> list[Array]:
        return self.run(getattr(closed, "jaxpr", closed), getattr(closed, "consts", ()), args)

    def run(self, jaxpr: Any, consts: Sequence[Any], args: Sequence[Any]) -> list[Array]:
        env: dict[Any, Any] = {}

        def write(variables: Sequence[Any], arrays: Sequence[Any]) -> None:
            env.update((var, fit(x, self.bounds.shape(var.aval.shape))) for var, x in zip(variables, arrays))

        def read(atom: Any) -> Padded:
            array = atom.val if isinstance(atom, Literal) else env[atom]
            array = array if isinstance(array, Array) else jnp.asarray(array, atom.aval.dtype)
            x = Padded(array, self.dims(atom.aval.shape))
            return x._replace(array=self.mask(x)) if self.masks_all and has_tangent(array) else x

        env.update(zip(jaxpr.constvars, consts))
        write(jaxpr.invars, list(map(jnp.asarray, args)))
        for eqn in jaxpr.eqns:
            names = source_info_util.current_name_stack() + eqn.source_info.name_stack
            with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
                write(eqn.outvars, Step(self, eqn).apply(list(map(read, eqn.invars))))
        return [read(atom).array for atom in jaxpr.outvars]

    def dims(self, sizes: Sequence[Any]) -> tuple[Dim, ...]:
        return tuple(map(self.bounds.dim, sizes))


class Step(Interpreter):
    """One equation."""

    def __init__(self, outer: Interpreter, eqn: JaxprEqn) -> None:
        super().__init__(outer.bounds, outer.values, outer.masks_all)
        self.eqn, self.name, self._params = eqn, eqn.primitive.name, eqn.params
        self.avals: list[Any] = [var.aval for var in eqn.outvars]

    @property
    def out(self) -> tuple[Dim, ...]:
        """The shape of the first result."""
        return self.dims(self.avals[0].shape)

    @property
    def padded_out(self) -> tuple[int, ...]:
        return self.bounds.shape(self.out)

    def apply(self, operands: Sequence[Padded]) -> Sequence[Any]:
        if not _is_symbolic(self.eqn):
            results = self.bind(*(x.array for x in operands))
        elif self.name not in RULES or self.eqn.effects:
            raise self.refusal()
        elif all(0 in self.bounds.shape(aval.shape) for aval in self.avals):
            return [jnp.zeros(self.bounds.shape(aval.shape), aval.dtype) for aval in self.avals]
        else:
            self._params = {name: self._plain(value) for name, value in self._params.items()}
            results = RULES[self.name](self, *operands, **self._params)
        return results if self.eqn.primitive.multiple_results else [results]

    def bind(self, *arrays: Any, **changes: Any) -> Any:
        """The equation's own primitive."""
        primitive = self.eqn.primitive
        return primitive.bind(*arrays, **primitive.get_bind_params(self._params | changes))

    def refusal(self, case: str = "") -> NoRuleError:
        return NoRuleError(f"{self.name}{case and ' '}{case} cannot run on padded arrays")

    def _plain(self, param: Any) -> Any:
        if type(param) in (tuple, list):
            return tuple(map(self._plain, param))
        return self.bounds.dim(param) if isinstance(param, Size) else param


def has_tangent(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, np.inexact)


def _is_symbolic(eqn: JaxprEqn) -> bool:
    shapes = [getattr(x.aval, "shape", ()) for x in (*eqn.invars, *eqn.outvars)]
    inner = (inner for body in jaxprs_in_params(eqn.params) for inner in body.eqns)
    return _has_size([shapes, *eqn.params.values()]) or any(map(_is_symbolic, inner))


def _has_size(value: Any) -> bool:
    return any(map(_has_size, value)) if isinstance(value, tuple | list) else isinstance(value, Size)
