"""Ragged tensors as variants, which is how their rows pass through lists and `tf.map_fn`."""

import itertools
import math

import jax.numpy as jnp
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.array.selection import on_host
from tf2xla_py.kernels.core.variants import Batch, Blank, Ragged, items_of
from tf2xla_py.kernels.helpers.arguments import valid_shape, vector
from tf2xla_py.kernels.sparse.coordinates import joined
from tf2xla_py.kernels.sparse.splits import nested_lengths, row_lengths, splits_of, uniform_splits
from tf2xla_py.registry import MaybeStatic, Static, Value, register_op
from tf2xla_py.translator import dtype_of
from tf2xla_py.translator.values import describe, is_traced


@register_op("RaggedTensorToVariant", host=True)
def to_variant(rt_nested_splits: list[Static], rt_dense_values: MaybeStatic, *, batched_input: bool) -> Value:
    values = on_host(rt_dense_values)
    if not batched_input:
        return Ragged(tuple(rt_nested_splits), values)
    require(values.ndim, "rt_dense_values must not be a scalar")
    if not rt_nested_splits:
        return Batch(tuple(Ragged((), values[i, ...]) for i in range(len(values))), values.shape[:1])
    nested_lengths(rt_nested_splits, None)
    outer, *inner = rt_nested_splits
    require(rt_nested_splits[-1][-1] <= len(values), "row splits must not point past the values")
    levels = []
    for splits in inner:
        levels.append([splits[a : b + 1] - splits[a] for a, b in itertools.pairwise(outer.tolist())])
        outer = splits[outer]
    if is_traced(values):  # One split, where a slice for each row would each be compiled.
        rows: list[MaybeStatic] = list(jnp.split(values, outer[1:])[:-1])
    else:
        rows = [values[a:b] for a, b in itertools.pairwise(outer.tolist())]
    return Batch(tuple(Ragged(tuple(splits), row) for row, *splits in zip(rows, *levels)), (len(rows),))


@register_op("RaggedTensorFromVariant", dynamic=True, sized_by=lambda _: {"encoded_ragged": -1})
def from_variant(
    encoded_ragged: Value,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: np.dtype,
    Tsplits: np.dtype,
) -> tuple[list[np.ndarray], MaybeStatic]:
    shape, rank = encoded_ragged.shape, output_ragged_rank and output_ragged_rank - len(encoded_ragged.shape)
    require(
        rank >= 0 and input_ragged_rank in (-1, rank),
        f"output_ragged_rank must be input_ragged_rank plus the rank of the variants, {len(shape)}",
    )
    parts = [_checked(x, i, rank, Tvalues, Tsplits) for i, x in enumerate(items_of(encoded_ragged))]
    values = [on_host(part.values) for part in parts]
    require(not output_ragged_rank or all(x.ndim for x in values), "the values must not be scalars")
    if not shape:
        return list(parts[0].splits), values[0]
    if not output_ragged_rank:
        return [], _concatenate([x[None] for x in values], Tvalues)
    counts = [len(part.splits[0]) - 1 if rank else len(part.values) for part in parts]
    levels = [
        np.concatenate([row_lengths(part.splits[i]) for part in parts] or [np.empty(0)]) for i in range(rank)
    ]
    nested = [splits_of(np.array(lengths, Tsplits), Tsplits) for lengths in (counts, *levels)]
    # TensorFlow splits each axis by the one before it alone, though from the third on that is too few rows.
    outer = [splits for pair in itertools.pairwise(shape) for splits in uniform_splits(pair, Tsplits)]
    return outer + nested, _concatenate(values, Tvalues)


@register_op("RaggedTensorToVariantGradient", dynamic=True)
def to_variant_gradient(
    encoded_ragged_grad: Value, row_splits: Static, dense_values_shape: Static, *, Tvalues: np.dtype
) -> MaybeStatic:
    shape = valid_shape(vector(dense_values_shape, "dense_values_shape"), "dense_values_shape")
    items = items_of(encoded_ragged_grad)
    lengths = row_lengths(row_splits).tolist() if row_splits.ndim else [1] * len(items)
    pieces: list[MaybeStatic] = []
    for i, item in enumerate(items):
        if isinstance(item, Blank):
            require(i < len(lengths) and shape, f"nothing gives the size of the blank variant {i}")
            pieces.append(np.zeros(valid_shape([lengths[i], *shape[1:]], "a row's shape"), Tvalues))
        else:
            pieces.append(on_host(_checked(item, i, None, Tvalues, None).values))
    if len(pieces) == 1:
        return pieces[0]
    flat = _concatenate([piece.ravel() for piece in pieces], Tvalues)
    require(flat.size == math.prod(shape), f"the variants have {flat.size} values, but the shape is {shape}")
    return flat.reshape(shape)


def _checked(x: Value, index: int, rank: int | None, values: np.dtype, splits: np.dtype | None) -> Ragged:
    if not isinstance(x, Ragged):
        problem = f"must hold a ragged tensor, got {describe(x)}"
    elif rank not in (None, len(x.splits)):
        problem = f"must have ragged rank {rank}, got {len(x.splits)}"
    elif dtype_of(x.values) != values:
        problem = f"must have {dtypes.name(values)} values, got {describe(x.values)}"
    elif splits is not None and any(part.dtype != splits or part.ndim != 1 for part in x.splits):
        problem = f"must have vectors of {splits} splits, got {', '.join(map(describe, x.splits))}"
    else:
        return x
    raise InvalidArgumentError(f"variant {index} {problem}")


def _concatenate(parts: list[MaybeStatic], dtype: np.dtype) -> MaybeStatic:
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise InvalidArgumentError(f"the items of the variants must have one shape, got {sorted(shapes)[:4]}")
    return joined(parts) if parts else np.empty(0, object if dtype == dtypes.STRING else dtype)
