"""What it takes to write StableHLO that `jax.lax` has no function for."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError
from tf2xla_py.graph import FunctionRef
from tf2xla_py.kernels.helpers.arguments import valid_shape
from tf2xla_py.registry.schema import tensorflow_schema
from tf2xla_py.translator import Context
from tf2xla_py.translator.context import CURRENT, Source
from tf2xla_py.translator.draws import NO_KEY, first_state
from tf2xla_py.translator.gradients import refuse_gradient
from tf2xla_py.translator.state import RNG, STATUS


@contextlib.contextmanager
def xla_shape_rules() -> Iterator[None]:
    """Around a `lax` function that is XLA's operation itself, so that what it refuses, XLA refuses."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        raise InvalidArgumentError(str(error)) from None


def trace_apart(source: Source, function: FunctionRef, args: Sequence[Any], checks: bool) -> ClosedJaxpr:
    """A function that XLA will call from within an operation, where no check or state can get out.

    An assertion is refused. Other ops act on bad values as they do in the bridge: an index is clamped.
    """
    library = source.library
    nodes = (node for f in library.closure(library[function.name]) for node in f.nodes.values())
    assertions = {node.name for node in nodes if checks and _may_assert(node.op)}

    def run(*args: Array) -> list[Array]:
        inner = Context(source, {RNG: first_state(NO_KEY, source.counters)}, checks=bool(assertions))
        results = inner.call(function, args)
        if failed := [failure.node for failure in inner.failures if failure.node in assertions]:
            raise UnsupportedOpError(
                f"function {function.name!r} has a check, node {failed[0]!r}, which cannot fail from "
                "within an XLA operation; load with checks=False to drop all checks"
            )
        if inner.updates().keys() - {STATUS}:
            raise UnsupportedOpError(f"function {function.name!r} has variables or random ops")
        return list(map(inner.array, results))

    return jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args))


def _may_assert(op: str) -> bool:
    return op in ("Assert", "CheckNumerics", "CheckNumericsV2") or tensorflow_schema(op) is None


def tensor_type(x: Any) -> ir.RankedTensorType:
    sizes = [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in x.shape]
    return ir.RankedTensorType.get(sizes, mlir.dtype_to_ir_type(x.dtype))


def emit_jaxpr(
    rule: mlir.LoweringRuleContext, jaxpr: ClosedJaxpr, args: Sequence[ir.Value]
) -> list[ir.Value]:
    rule = rule.replace(primitive=None, avals_in=jaxpr.in_avals, avals_out=jaxpr.out_avals)
    return list(mlir.lower_fun(jaxpr_as_fun(jaxpr))(rule, *args))


def emit(write: Callable[..., Sequence[ir.Value]], args: Sequence[Array], like: Sequence[Any]) -> list[Array]:
    """The results of what `write(rule_context, *args)` writes, with the shapes and dtypes of `like`.

    `vmap` runs it once for each item. It has no derivative, but fails only if one is really used: a
    gradient that was saved with the model may take its place further on.
    """
    node = CURRENT.get().node
    types = [jax.core.ShapedArray(valid_shape(x.shape, "the result's shape"), x.dtype) for x in like]
    return _emit_p.bind(*args, operation=_Operation(f"Node {node.name!r} = {node.op}", write, types))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Operation:
    location: str
    write: Callable[..., Sequence[ir.Value]]
    types: Sequence[jax.core.ShapedArray]

    def __repr__(self) -> str:
        return self.location


def _run(*args: Array, operation: _Operation) -> list[Array]:
    return jax.jit(functools.partial(_emit_p.bind, operation=operation))(*args)


def _lower(platform: str | None, rule: mlir.LoweringRuleContext, *args: Any, operation: _Operation) -> Any:
    return operation.write(rule.replace(platforms=[platform or rule.module_context.platforms[0]]), *args)


def _batch(args: Sequence[Array], axes: Sequence[int | None], *, operation: _Operation) -> Any:
    def one(items: dict[int, Array]) -> list[Array]:
        return _emit_p.bind(*(items.get(i, x) for i, x in enumerate(args)), operation=operation)

    results = lax.map(
        one, {i: jnp.moveaxis(args[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    )
    return results, [0] * len(results)


def _jvp(args: Sequence[Array], tangents: Sequence[Any], *, operation: _Operation) -> Any:
    """Gives tangents that depend on all of the arguments', and that raise if they are ever used."""
    refusal = f"{operation}: the op has no gradient, and none was saved with the model"
    guard = functools.partial(refuse_gradient, forward=refusal, reverse=refusal)
    link = jnp.stack([x.real.sum().astype(np.float32) for x in tangents if type(x) is not ad.Zero]).sum()
    results = _emit_p.bind(*args, operation=operation)
    return results, [
        jax.jvp(guard, [x], [jnp.full(x.shape, link, x.dtype)])[1]
        if dtypes.is_inexact(x.dtype)
        else ad.Zero(aval.to_tangent_aval())
        for x, aval in zip(results, operation.types)
    ]


_emit_p = Primitive("emit")
_emit_p.multiple_results = True
_emit_p.def_impl(_run)
_emit_p.def_abstract_eval(lambda *_, operation: operation.types)
for _platform in (None, "cpu", "cuda", "rocm", "tpu"):
    mlir.register_lowering(_emit_p, functools.partial(_lower, _platform), _platform)
batching.primitive_batchers[_emit_p] = _batch
ad.primitive_jvps[_emit_p] = _jvp
