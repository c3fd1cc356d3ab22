"""Runs the StableHLO modules that jax2tf and Keras on JAX save, by merging them into the program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.graph import FunctionRef
from tf2xla_py.kernels.xla import modules
from tf2xla_py.kernels.xla.custom_calls import require_allowed
from tf2xla_py.kernels.xla.emitting import emit, emit_jaxpr, trace_apart
from tf2xla_py.registry import register_op
from tf2xla_py.translator import Context

_VERSIONS = range(4, 11)
_CALLS_TENSORFLOW = "tf.call_tf_function"


@register_op(
    "XlaCallModule",
    ignores=["Sout", "has_token_input_output", "use_shardy_partitioner"],
    limit="It needs static shapes, has only the gradient that was saved with it, and loops under vmap.",
    heavy=True,
)
def call_module(
    ctx: Context,
    args: list[Array],
    *,
    version: int,
    module: str,
    platforms: Sequence[str],
    function_list: Sequence[FunctionRef],
    disabled_checks: Sequence[str],
) -> list[Array]:
    if version not in _VERSIONS:
        raise UnsupportedOpError(f"version {version} is not among {_VERSIONS[0]} to {_VERSIONS[-1]}")
    if not all(isinstance(size, int) for x in args for size in x.shape):
        raise UnsupportedOpError("a module cannot be called with symbolic shapes")
    require(platforms or version < 6, "platforms must not be empty")
    source, node, serialized = ctx.source, ctx.node.name, module.encode("utf-8", "surrogateescape")
    types, checks = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args], ctx.checks

    @functools.cache
    def specialized(platform_index: int) -> bytes:
        with mlir.make_ir_context(), ir.Location.unknown():
            found = modules.read(serialized)
            for target in {target for target, _ in modules.custom_calls(found)} - {_CALLS_TENSORFLOW}:
                require_allowed(source, target)
            refine = version < 8 or modules.attribute(found.operation, "jax.uses_shape_polymorphism", False)
            index = platform_index if len(platforms) > 1 else None
            return modules.specialize(found, index, types, refine, "shape_assertions" not in disabled_checks)

    @functools.cache
    def callee(index: int, *args: jax.ShapeDtypeStruct) -> ClosedJaxpr:
        require(0 <= index < len(function_list), f"the module calls function {index} of {len(function_list)}")
        return trace_apart(source, function_list[index], args, checks)

    def write(rule: mlir.LoweringRuleContext, *operands: ir.Value) -> Any:
        platform = (rule.platforms or ())[0].upper()
        require(
            platform in platforms or not platforms or "platform" in disabled_checks,
            f"Node {node!r} = XlaCallModule: the module is for {list(platforms)}, not for {platform}",
        )
        bytecode = specialized(platforms.index(platform) if platform in platforms else 0)
        return _merge(rule, ir.Module.parse(bytecode), callee, operands)

    with mlir.make_ir_context():
        static = ir.Module.parse(specialized(0))
        for op in _calls_of_tensorflow(static):
            _function_of(op, callee)  # So that its errors come now, and name this node.
        results = list(map(modules.spec_of, modules.main_of(static).type.results))
    return emit(write, args, results)


def _calls_of_tensorflow(module: ir.Module) -> list[ir.Operation]:
    return [op for target, op in modules.custom_calls(module) if target == _CALLS_TENSORFLOW]


def _arrays(values: Any) -> list[Any]:
    return [x for x in values if not modules.is_token(x.type)]


def _function_of(op: Any, callee: Callable[..., ClosedJaxpr]) -> ClosedJaxpr:
    """What a call from the module back into the TensorFlow graph runs."""
    try:
        index = op.attributes["tf.backend_config"]["called_index"].value
    except KeyError:
        raise InvalidArgumentError(f"a {_CALLS_TENSORFLOW} in the module lacks its called_index") from None
    takes, gives = (
        [modules.spec_of(x.type) for x in _arrays(values)] for values in (op.operands, op.results)
    )
    jaxpr = callee(index, *takes)
    got = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jaxpr.out_avals]
    require(got == gives or not gives, f"the module wants {gives} of a function that returns {got}")
    return jaxpr


def _merge(
    rule: mlir.LoweringRuleContext, module: ir.Module, callee: Callable[..., ClosedJaxpr], operands: Any
) -> Any:
    if any(target.startswith("lapack_") for target, _ in modules.custom_calls(module)):
        _load_lapack()
    calls, results = _calls_of_tensorflow(module), modules.main_of(module).type.results
    program = rule.module_context
    name = mlir.merge_mlir_modules(program.module, "module", module, program.symbol_table)
    for op in calls:
        with ir.InsertionPoint(op):
            values = iter(emit_jaxpr(rule, _function_of(op, callee), _arrays(op.operands)))
        for result in op.results:
            result.replace_all_uses_with(op.operands[0] if modules.is_token(result.type) else next(values))
        op.erase()
    return func.CallOp(results, name, list(operands)).results


@functools.cache
def _load_lapack() -> None:
    """JAX loads LAPACK when it first lowers a call to it. Until then, such a call would crash."""
    matrix = jax.ShapeDtypeStruct((1, 1), np.float32)
    jax.jit(lax.linalg.cholesky).trace(matrix).lower(lowering_platforms=("cpu",))
