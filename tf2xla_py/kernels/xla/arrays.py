"""XLA's operations on whole arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from tf2xla_py.errors import require
from tf2xla_py.kernels.math.linalg import spectra
from tf2xla_py.kernels.math.linalg.matrices import adjoint_of, as_matrices
from tf2xla_py.kernels.math.matmul import einsum
from tf2xla_py.kernels.xla import messages
from tf2xla_py.kernels.xla.emitting import emit, tensor_type, xla_shape_rules
from tf2xla_py.registry import StaticInt, StaticInts, register_op

_ALGORITHMS = {1: "PHILOX", 2: "THREE_FRY", 3: "DEFAULT"}


@register_op("XlaBroadcastHelper")
def broadcast_helper(lhs: Array, rhs: Array, broadcast_dims: StaticInts) -> tuple[Array, Array]:
    low, high = sorted([lhs.ndim, rhs.ndim])
    if not broadcast_dims and low in (0, high):
        return lhs, rhs
    require(
        len(broadcast_dims) == low
        and list(broadcast_dims) == [a for a in range(high) if a in broadcast_dims],
        f"broadcast_dims must be {low} ascending axes below {high}, got {broadcast_dims}",
    )
    new = [axis for axis in range(high) if axis not in broadcast_dims]
    return (lax.expand_dims(lhs, new), rhs) if lhs.ndim < rhs.ndim else (lhs, lax.expand_dims(rhs, new))


@register_op("XlaDot", "XlaDotV2")
def dot(
    lhs: Array,
    rhs: Array,
    *,
    dimension_numbers: str,
    precision_config: str,
    preferred_element_type: np.dtype | None = None,
) -> Array:
    dtype = lhs.dtype if preferred_element_type is None else preferred_element_type
    if lhs.dtype != rhs.dtype:
        lhs, rhs = lhs.astype(dtype), rhs.astype(dtype)
    numbers, precision = messages.dot_dimensions(dimension_numbers), messages.precision(precision_config)
    with xla_shape_rules():
        return lax.dot_general(lhs, rhs, numbers, precision, jnp.promote_types(lhs.dtype, dtype)).astype(
            dtype
        )


@register_op("XlaEinsum")
def xla_einsum(a: Array, b: Array, *, equation: str) -> Array:
    return einsum([a, b], equation=equation)


@register_op("XlaDynamicSlice")
def dynamic_slice(input: Array, start_indices: Array, size_indices: StaticInts) -> Array:
    require(start_indices.shape == (input.ndim,), f"start_indices must hold {input.ndim} indices")
    with xla_shape_rules():
        return lax.dynamic_slice(input, list(start_indices), size_indices, allow_negative_indices=False)


@register_op("XlaDynamicUpdateSlice")
def dynamic_update_slice(input: Array, update: Array, indices: Array) -> Array:
    require(indices.shape == (input.ndim,), f"indices must hold {input.ndim} indices")
    with xla_shape_rules():
        return lax.dynamic_update_slice(input, update, list(indices), allow_negative_indices=False)


@register_op("XlaGather")
def gather(
    operand: Array,
    start_indices: Array,
    slice_sizes: StaticInts,
    *,
    dimension_numbers: str,
    indices_are_sorted: bool,
) -> Array:
    numbers, vector_axis = messages.gather_dimensions(dimension_numbers)
    indices, batch = vectors_last(start_indices, vector_axis, numbers.start_indices_batching_dims)
    numbers = numbers._replace(start_indices_batching_dims=batch)
    with xla_shape_rules():
        return lax.gather(
            operand, indices, numbers, slice_sizes, indices_are_sorted=indices_are_sorted, mode="clip"
        )


def vectors_last(indices: Array, vector_axis: int, batch: Sequence[int]) -> tuple[Array, tuple[int, ...]]:
    """Indices as JAX wants them, and the places to which that moves their `batch` axes."""
    require(0 <= vector_axis <= indices.ndim, f"index_vector_dim {vector_axis} is out of range")
    moved = indices[..., None] if vector_axis == indices.ndim else jnp.moveaxis(indices, vector_axis, -1)
    return moved, tuple(axis - (axis > vector_axis) for axis in batch)


@register_op("XlaReducePrecision")
def reduce_precision(operand: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    bits = exponent_bits, mantissa_bits
    require(max(bits) < 2**31, f"exponent_bits and mantissa_bits must fit in an int32, got {bits}")
    with xla_shape_rules():
        return lax.reduce_precision(operand, exponent_bits, mantissa_bits)


@register_op("XlaOptimizationBarrier")
def optimization_barrier(input: list[Array]) -> list[Array]:
    return lax.optimization_barrier(input)


@register_op("XlaDequantize")
def dequantize(
    input: Array, *, min_range: float, max_range: float, mode: str, transpose_output: bool
) -> Array:
    require(mode == "MIN_COMBINED", f"mode must be 'MIN_COMBINED', got {mode!r}")
    require(input.ndim > 0, "input must not be a scalar")
    levels = input[..., None] >> np.array([24, 16, 8, 0], np.uint32) & 0xFF
    levels = levels.reshape(*input.shape[:-1], 4 * input.shape[-1]).astype(ml_dtypes.bfloat16)
    low, high = np.array([min_range, max_range], levels.dtype)
    result = levels * (float(high - low) / 255) + low
    return result.T if transpose_output else result


@register_op("XlaRngBitGenerator")
def rng_bit_generator(
    algorithm: StaticInt, initial_state: Array, shape: StaticInts, *, dtype: np.dtype
) -> tuple[Array, Array]:
    require(algorithm in _ALGORITHMS, f"algorithm must be one of {_ALGORITHMS}, got {algorithm}")
    shapes = [(2,)] if _ALGORITHMS[algorithm] == "THREE_FRY" else [(2,), (3,)]
    require(initial_state.shape in shapes, f"initial_state must have a shape in {shapes}")
    require(all(size >= 0 for size in shape), f"shape must be non-negative, got {shape}")
    unsigned = np.dtype(f"u{dtype.itemsize}")

    def write(rule: mlir.LoweringRuleContext, state: Any) -> Any:  # JAX's own takes no state of 3 words.
        kind = stablehlo.RngAlgorithmAttr.get(_ALGORITHMS[algorithm])
        return stablehlo.RngBitGeneratorOp(*map(tensor_type, rule.avals_out), kind, state).results

    state, bits = emit(write, [initial_state], [initial_state, jax.ShapeDtypeStruct(shape, unsigned)])
    return state, lax.bitcast_convert_type(bits, dtype)


@register_op("XlaSelfAdjointEig", ignores=["max_iter", "epsilon"], limit=spectra.SIGNS)
def self_adjoint_eig(a: Array, *, lower: bool) -> spectra.Pair:
    as_matrices(a, "a")
    w, v = spectra.self_adjoint_eig(a if lower else adjoint_of(a))
    return w, v * lax.stop_gradient(spectra.phases_of(v))


@register_op("XlaSvd", ignores=["max_iter", "epsilon", "precision_config"], limit=spectra.SIGNS)
def svd(a: Array) -> spectra.Triplet:
    return spectra.svd(a, compute_uv=True, full_matrices=True)
