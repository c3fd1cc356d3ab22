"""Reads a serialized StableHLO module, and fits it to one call. All of it needs an active MLIR context."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import mlir as artifacts
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.kernels.xla.emitting import tensor_type

_DIALECTS = ("builtin", "func", "stablehlo", "chlo", "sdy")
_HOST_TRANSFERS = ("stablehlo.send", "stablehlo.recv", "stablehlo.infeed", "stablehlo.outfeed")
_TOKEN = "!stablehlo.token"


def read(serialized: bytes) -> ir.Module:
    try:
        module = artifacts.deserialize_portable_artifact(serialized)
        module.operation.verify()
    except (jax.errors.JaxRuntimeError, ValueError, ir.MLIRError) as error:
        raise InvalidArgumentError(
            f"the module is damaged, or was written by a JAX newer than {jax.__version__}: {error}"
        ) from None
    require("main" in ir.SymbolTable(module.operation), "the module has no function 'main'")
    for op in operations(module):
        if op.name.partition(".")[0] not in _DIALECTS or op.name in _HOST_TRANSFERS:
            raise UnsupportedOpError(f"the module has a {op.name}, which is not a computation in StableHLO")
    return module


def operations(module: ir.Module) -> list[ir.Operation]:
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def custom_calls(module: ir.Module) -> Iterator[tuple[str, ir.Operation]]:
    calls = (op for op in operations(module) if op.name == "stablehlo.custom_call")
    return ((ir.StringAttr(op.attributes["call_target_name"]).value, op) for op in calls)


def main_of(module: ir.Module) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def attribute(op: ir.Operation, name: str, default: Any) -> Any:
    """An attribute that holds a number or a flag."""
    return op.attributes[name].value if name in op.attributes else default


def is_token(kind: ir.Type) -> bool:
    return str(kind) == _TOKEN


def spec_of(kind: Any) -> jax.ShapeDtypeStruct:
    require(
        isinstance(kind, ir.RankedTensorType) and kind.has_static_shape, f"{kind} is no array of known shape"
    )
    for dtype in filter(dtypes.is_numeric, map(dtypes.from_enum, range(1, 34))):
        if mlir.dtype_to_ir_type(dtype) == kind.element_type:
            return jax.ShapeDtypeStruct(kind.shape, dtype)
    raise UnsupportedOpError(f"TensorFlow has no type for {kind}")


def specialize(
    module: ir.Module, platform_index: int | None, args: Sequence[Any], refine: bool, assertions: bool
) -> bytes:
    """The module with static shapes, and a `main` from arrays like `args` to arrays. Consumes `module`."""
    _drop_shardings(module)
    inner = main_of(module)
    ir.SymbolTable.set_symbol_name(inner, "polymorphic_main")
    inner.attributes["sym_visibility"] = ir.StringAttr.get("private")
    kinds = list(inner.type.inputs)
    leading = [] if platform_index is None else kinds[:1]
    wanted = [kind for kind in kinds[len(leading) :] if not is_token(kind)]
    given = list(map(tensor_type, args))
    require(
        len(given) == len(wanted) and all(map(_fits, given, wanted)),
        f"the module takes ({', '.join(map(str, wanted))}), got ({', '.join(map(str, given))})",
    )
    results = [kind for kind in inner.type.results if not is_token(kind)]
    main = func.FuncOp("main", (given, results), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(main.add_entry_block()):
        values = iter(
            [
                *(mlir.ir_constant(np.array(platform_index, spec_of(x).dtype)) for x in leading),
                *main.arguments,
            ]
        )
        operands = [stablehlo.create_token() if is_token(x) else _as_type(next(values), x) for x in kinds]
        func.ReturnOp([x for x in func.CallOp(inner, operands).results if not is_token(x.type)])
    bytecode = mlir.module_to_bytecode(module)
    if not refine:
        return bytecode
    try:
        return artifacts.refine_polymorphic_shapes(
            bytecode, enable_shape_assertions=assertions, validate_static_shapes=True, enable_shardy=True
        )
    except jax.errors.JaxRuntimeError as error:
        raise InvalidArgumentError(f"the module does not accept these shapes: {error}") from None


def _fits(given: Any, wanted: Any) -> bool:
    return (
        isinstance(wanted, ir.RankedTensorType)
        and (given.element_type, given.rank) == (wanted.element_type, wanted.rank)
        and all(wanted.is_dynamic_dim(i) or size == wanted.shape[i] for i, size in enumerate(given.shape))
    )


def _as_type(value: Any, kind: ir.Type) -> Any:
    return value if value.type == kind else stablehlo.convert(kind, value)


def _drop_shardings(module: ir.Module) -> None:
    """They name the devices that the module was written on, and change no result."""
    ops, calls = operations(module), list(custom_calls(module))
    if any(op.name == "sdy.manual_computation" for op in ops) or any(t.startswith("SPMD") for t, _ in calls):
        if (count := attribute(module.operation, "mhlo.num_partitions", 1)) > 1:
            raise UnsupportedOpError(f"the module is partitioned by hand over {count} devices")
        return
    for op in ops:
        for name in {"sdy.sharding", "mhlo.sharding", "mhlo.frontend_attributes"}.intersection(op.attributes):
            del op.attributes[name]
        if op.name == "func.func":
            for name in {"arg_attrs", "res_attrs"}.intersection(op.attributes):
                op.attributes[name] = ir.ArrayAttr.get(list(map(_without_sharding, op.attributes[name])))
    hints = [op for target, op in calls if target == "Sharding"]
    for op in hints + [op for op in ops if op.name.startswith("sdy.")]:
        for result, operand in zip(op.results, op.operands):
            result.replace_all_uses_with(operand)
        op.erase()


def _without_sharding(attributes: Any) -> ir.DictAttr:
    return ir.DictAttr.get({x.name: x.attr for x in attributes if not x.name.endswith(".sharding")})
