"""XLA's operations that apply a function of scalars: reductions, scatters and sorts."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.graph import FunctionRef
from tf2xla_py.kernels.xla import messages
from tf2xla_py.kernels.xla.arrays import vectors_last
from tf2xla_py.kernels.xla.emitting import emit, emit_jaxpr, tensor_type, trace_apart, xla_shape_rules
from tf2xla_py.registry import Static, StaticInt, StaticInts, register_op
from tf2xla_py.translator import Context

_BOOL = np.dtype(bool)


@register_op("XlaReduce", heavy=True)
def reduce(
    ctx: Context,
    input: Array,
    init_value: Array,
    *,
    dimensions_to_reduce: Sequence[int],
    reducer: FunctionRef,
) -> list[Array]:
    return variadic_reduce(
        ctx, [input], [init_value], dimensions_to_reduce=dimensions_to_reduce, reducer=reducer
    )


@register_op("XlaVariadicReduce", "XlaVariadicReduceV2", heavy=True)
def variadic_reduce(
    ctx: Context,
    inputs: list[Array],
    init_values: list[Array],
    *,
    dimensions_to_reduce: Sequence[int],
    reducer: FunctionRef,
) -> list[Array]:
    axes, types = tuple(dimensions_to_reduce), [x.dtype for x in inputs]
    _require_one_shape(inputs)
    require(all(x.ndim == 0 for x in init_values), "the initial values must be scalars")
    require(
        len(set(axes) & set(range(inputs[0].ndim))) == len(axes),
        f"dimensions_to_reduce must be distinct axes below {inputs[0].ndim}, got {axes}",
    )
    combine = _of_scalars(ctx, reducer, types * 2, types)
    count, shape = len(inputs), [size for axis, size in enumerate(inputs[0].shape) if axis not in axes]
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in types]

    def write(rule: mlir.LoweringRuleContext, *args: Any) -> Any:
        op = stablehlo.ReduceOp(list(map(tensor_type, results)), args[:count], args[count:], axes)
        return _with_regions(rule, op, combine)

    return emit(write, [*inputs, *init_values], results)


@register_op("XlaReduceWindow", heavy=True)
def reduce_window(
    ctx: Context,
    input: Array,
    init_value: Array,
    window_dimensions: StaticInts,
    window_strides: StaticInts,
    base_dilations: StaticInts,
    window_dilations: StaticInts,
    padding: Static,
    *,
    computation: FunctionRef,
) -> Array:
    sizes = window_dimensions, window_strides, base_dilations, window_dilations
    window = _window(input, init_value, padding, *sizes)
    combine = _of_scalars(ctx, computation, [input.dtype] * 2, [input.dtype])

    def write(rule: mlir.LoweringRuleContext, input: ir.Value, init_value: ir.Value) -> Any:
        op = stablehlo.ReduceWindowOp(
            [tensor_type(window)],
            [input],
            [init_value],
            window_dimensions,
            window_strides=window_strides,
            base_dilations=base_dilations,
            window_dilations=window_dilations,
            padding=_padding(padding),
        )
        return _with_regions(rule, op, combine)

    return emit(write, [input, init_value], [window])[0]


@register_op("XlaSelectAndScatter", heavy=True)
def select_and_scatter(
    ctx: Context,
    operand: Array,
    window_dimensions: StaticInts,
    window_strides: StaticInts,
    padding: Static,
    source: Array,
    init_value: Array,
    *,
    select: FunctionRef,
    scatter: FunctionRef,
) -> Array:
    shape = _window(operand, init_value, padding, window_dimensions, window_strides).shape
    require(source.shape == shape, f"source must have the windows' shape {shape}, got {source.shape}")
    pair = [operand.dtype] * 2
    functions = _of_scalars(ctx, select, pair, [_BOOL]), _of_scalars(ctx, scatter, pair, pair[:1])

    def write(rule: mlir.LoweringRuleContext, *args: Any) -> Any:
        op = stablehlo.SelectAndScatterOp(
            args[0].type,
            *args,
            window_dimensions=window_dimensions,
            window_strides=window_strides,
            padding=_padding(padding),
        )
        return _with_regions(rule, op, *functions)

    return emit(write, [operand, source, init_value], [operand])[0]


@register_op("XlaScatter", heavy=True)
def scatter(
    ctx: Context,
    operand: Array,
    scatter_indices: Array,
    updates: Array,
    *,
    update_computation: FunctionRef,
    dimension_numbers: str,
    indices_are_sorted: bool,
) -> Array:
    numbers, vector_axis = messages.scatter_dimensions(dimension_numbers)
    indices, batch = vectors_last(scatter_indices, vector_axis, numbers.scatter_indices_batching_dims)
    numbers = numbers._replace(scatter_indices_batching_dims=batch)
    with xla_shape_rules():
        jax.eval_shape(lambda: lax.scatter(operand, indices, updates, numbers))
    combine = _of_scalars(ctx, update_computation, [operand.dtype] * 2, [operand.dtype])

    def write(rule: mlir.LoweringRuleContext, operand: Any, where: Any, updates: Any) -> Any:
        dimensions = stablehlo.ScatterDimensionNumbers.get(
            update_window_dims=numbers.update_window_dims,
            inserted_window_dims=numbers.inserted_window_dims,
            input_batching_dims=numbers.operand_batching_dims,
            scatter_indices_batching_dims=batch,
            scattered_dims_to_operand_dims=numbers.scatter_dims_to_operand_dims,
            index_vector_dim=indices.ndim - 1,
        )
        op = stablehlo.ScatterOp(
            [operand.type], [operand], where, [updates], dimensions, indices_are_sorted=indices_are_sorted
        )
        return _with_regions(rule, op, combine)

    return emit(write, [operand, indices, updates], [operand])[0]


@register_op(
    "XlaSort", "XlaKeyValueSort", limit="Equal keys keep their order, which XLA leaves open.", heavy=True
)
def sort(keys: Array, values: Array | None = None) -> list[Array]:
    arrays = [keys] if values is None else [keys, values]
    require(keys.ndim > 0, "the input must not be a scalar")
    require(keys.dtype.kind != "c", "complex numbers have no order")
    _require_one_shape(arrays)
    if not dtypes.is_inexact(keys.dtype):
        return list(lax.sort(arrays))
    # XLA's order is total: -NaN comes first, and -0.0 before 0.0. Those are the bits as sign and magnitude.
    bits = lax.bitcast_convert_type(keys, f"i{keys.dtype.itemsize}")
    ranks = lax.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return list(lax.sort([ranks, *arrays])[1:])


@register_op("XlaVariadicSort", heavy=True)
def variadic_sort(
    ctx: Context, inputs: list[Array], dimension: StaticInt, *, comparator: FunctionRef, is_stable: bool
) -> list[Array]:
    _require_one_shape(inputs)
    require(-1 <= dimension < inputs[0].ndim > 0, f"dimension {dimension} is out of range")
    precedes = _of_scalars(ctx, comparator, [x.dtype for x in inputs for _ in range(2)], [_BOOL])

    def write(rule: mlir.LoweringRuleContext, *args: Any) -> Any:
        op = stablehlo.SortOp([x.type for x in args], args, dimension=dimension, is_stable=is_stable)
        return _with_regions(rule, op, precedes)

    return emit(write, inputs, inputs)


def _require_one_shape(arrays: Sequence[Array]) -> None:
    shapes = [x.shape for x in arrays]
    require(len(set(shapes)) == 1, f"the inputs must have one shape, got {shapes}")


def _window(x: Array, init_value: Array, padding: np.ndarray, *sizes: StaticInts) -> jax.ShapeDtypeStruct:
    """The type of an array with one element for each window."""
    require(init_value.ndim == 0, f"init_value must be a scalar, got shape {init_value.shape}")
    require(padding.shape == (x.ndim, 2), f"padding must have shape {(x.ndim, 2)}, got {padding.tolist()}")
    require(
        all(len(each) == x.ndim and min(each, default=1) > 0 for each in sizes),
        f"the window's dimensions, strides and dilations must each be {x.ndim} positive sizes, got {sizes}",
    )
    pairs = list(map(tuple, padding.tolist()))
    with xla_shape_rules():
        shape = lax.reduce_window_shape_tuple(x.shape, sizes[0], sizes[1], pairs, *sizes[2:])
    return jax.ShapeDtypeStruct(shape, x.dtype)


def _padding(pairs: np.ndarray) -> ir.DenseElementsAttr:
    return ir.DenseIntElementsAttr.get(np.ascontiguousarray(pairs, np.int64), shape=pairs.shape)


def _of_scalars(
    ctx: Context, function: FunctionRef, takes: Sequence[np.dtype], gives: Sequence[np.dtype]
) -> ClosedJaxpr:
    jaxpr = trace_apart(
        ctx.source, function, [jax.ShapeDtypeStruct((), dtype) for dtype in takes], ctx.checks
    )
    got, wanted = [x.str_short() for x in jaxpr.out_avals], [f"{dtype}[]" for dtype in gives]
    require(got == wanted, f"function {function.name!r} must return {wanted}, got {got}")
    return jaxpr


def _with_regions(rule: mlir.LoweringRuleContext, op: ir.OpView, *functions: ClosedJaxpr) -> Any:
    for region, jaxpr in zip(op.regions, functions):
        block = region.blocks.append(*map(tensor_type, jaxpr.in_avals))
        with ir.InsertionPoint(block):
            stablehlo.return_(emit_jaxpr(rule, jaxpr, list(block.arguments)))
    return op.results
