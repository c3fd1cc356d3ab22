"""A sparse tensor as three strings, each a TensorProto, or as three variants."""

import dataclasses
import itertools
import math

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, UnsupportedOpError, require
from tf2xla_py.formats import protos, tensors
from tf2xla_py.kernels.core.variants import Batch, HostVariant, items_of
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.sparse.coordinates import (
    Sparse,
    require_inside,
    require_ordered,
    require_parts,
    require_room,
    shape_of,
)
from tf2xla_py.kernels.sparse.splits import row_ids
from tf2xla_py.registry import Static, Value, register_op
from tf2xla_py.translator import Context, dtype_of
from tf2xla_py.translator.values import describe


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Boxed(HostVariant):
    tensor: np.ndarray


@register_op("SerializeSparse", host=True)
def serialize(
    sparse_indices: Static, sparse_values: Static, sparse_shape: Static, *, out_type: np.dtype
) -> Value:
    require_rank(2, sparse_indices=sparse_indices)
    require_rank(1, sparse_values=sparse_values, sparse_shape=sparse_shape)
    return _encode([sparse_indices, sparse_values, sparse_shape], (3,), out_type)


@register_op("SerializeManySparse", host=True, dynamic=True)
def serialize_many(
    sparse_indices: Static, sparse_values: Static, sparse_shape: Static, *, out_type: np.dtype
) -> Value:
    shape = shape_of(sparse_indices, sparse_values, sparse_shape, least_rank=2)
    require_inside(sparse_indices, shape, "sparse_indices")
    require_ordered(sparse_indices, "sparse_indices")
    require_room(32 * shape[0], "the serialized rows")
    rows = itertools.pairwise(sparse_indices[:, 0].searchsorted(np.arange(shape[0] + 1)).tolist())
    parts = [x for a, b in rows for x in (sparse_indices[a:b, 1:], sparse_values[a:b], sparse_shape[1:])]
    return _encode(parts, (shape[0], 3), out_type)


@register_op("DeserializeSparse", dynamic=True, sized_by=lambda _: {"serialized_sparse": -1})
def deserialize(ctx: Context, serialized_sparse: Value, *, dtype: np.dtype) -> Sparse:
    serialized = ctx.dereference(serialized_sparse)
    require(
        serialized.shape[-1:] == (3,), f"serialized_sparse must have 3 columns, got {describe(serialized)}"
    )
    batch, budget = serialized.shape[:-1], tensors.Budget()
    require(math.prod(batch), "there must be at least one serialized sparse tensor")
    items = items_of(serialized) if isinstance(serialized, Batch) else ctx.known(serialized, "it").ravel()
    parts = [_decode(items[3 * i : 3 * i + 3], i, dtype, budget) for i in range(math.prod(batch))]
    if not batch:
        return parts[0]
    indices, values, shapes = zip(*parts)
    for i, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]):
            raise InvalidArgumentError(
                f"sparse tensor {i} has rank {len(shape)}, but the first {len(shapes[0])}"
            )
    require(np.min(shapes, initial=0) >= 0, "the dense shapes must be non-negative")
    places = np.unravel_index(row_ids(np.array(list(map(len, values)))), batch)
    shape = np.array([*batch, *np.max(shapes, 0)], np.int64)
    return np.column_stack([*places, np.concatenate(indices)]), np.concatenate(values), shape


@register_op("DeserializeManySparse", dynamic=True)
def deserialize_many(ctx: Context, serialized_sparse: Static, *, dtype: np.dtype) -> Sparse:
    require_rank(2, serialized_sparse=serialized_sparse)
    return deserialize(ctx, serialized_sparse, dtype=dtype)


def _encode(parts: list[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> Value:
    if dtype == dtypes.VARIANT:
        return Batch(tuple(map(Boxed, parts)), shape)
    return np.array([tensors.from_array(x).SerializeToString() for x in parts], object).reshape(shape)


def _decode(items: Value, index: int, dtype: np.dtype, budget: tensors.Budget) -> Sparse:
    try:
        indices, values, shape = (_tensor(item, budget) for item in items)
        require(indices.dtype == shape.dtype == np.int64, "its indices and its shape must be int64")
        if dtype_of(values) != dtype:
            raise InvalidArgumentError(f"its values must be {dtypes.name(dtype)}, got {describe(values)}")
        require_parts(indices, values, shape)
    except (InvalidArgumentError, ModelFileError, UnsupportedOpError) as error:
        raise InvalidArgumentError(f"sparse tensor {index} cannot be read: {error}") from None
    return indices, values, shape


def _tensor(item: Value, budget: tensors.Budget) -> np.ndarray:
    if not isinstance(item, bytes):
        require(isinstance(item, Boxed), "a variant in it holds no tensor")
        return np.asarray(item.tensor)
    array = tensors.to_array(protos.parse("TensorProto", item), budget)
    if not any(array.strides):  # One value stands for all, until they are joined.
        budget.spend(array.nbytes, "serialized sparse tensors")
    return array
