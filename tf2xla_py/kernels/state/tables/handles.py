"""The ops that open a table."""

import dataclasses
import functools

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import TABLE_OPS, table_name
from tf2xla_py.kernels.state.lists.handles import create
from tf2xla_py.kernels.state.tables.contents import Table
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.state import Kind

_opens = functools.partial(
    register_op, ignores=["container", "shared_name", "use_node_name_sharing"], read_only=True
)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Handle(Variable):
    empty: Table | None = dataclasses.field(default=None, compare=False)
    """Stands for the table until the state has one, so that to open a table changes nothing."""


def table_of(ctx: Context, handle: Variable) -> Table:
    if not isinstance(table := ctx.state.get(handle.key, getattr(handle, "empty", None)), Table):
        raise InvalidArgumentError(f"{handle.name!r} is not a table")
    return table


def _open(ctx: Context, empty: Table) -> Variable:
    node, key_dtype = ctx.node, empty.key_dtype
    if key_dtype.kind != "i" and key_dtype != dtypes.STRING:
        raise InvalidArgumentError(f"a table's keys are integers or strings, not {dtypes.name(key_dtype)}")
    if node.op not in TABLE_OPS:  # An anonymous table is new with each run of its node.
        return create(ctx, empty)
    dtype = dtypes.RESOURCE if node.op.endswith("V2") else dtypes.STRING
    return Handle(table_name(node), dtype, Kind.TABLE, empty)


@_opens("HashTable", "HashTableV2", "AnonymousHashTable")
def static_table(ctx: Context, *, key_dtype: np.dtype, value_dtype: np.dtype) -> Variable:
    return _open(ctx, Table(key_dtype, value_dtype, is_static=True))


@_opens("MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable")
def mutable_table(ctx: Context, *, key_dtype: np.dtype, value_dtype: np.dtype) -> Variable:
    return _open(ctx, Table(key_dtype, value_dtype))


@_opens("MutableHashTableOfTensors", "MutableHashTableOfTensorsV2", "AnonymousMutableHashTableOfTensors")
def table_of_vectors(
    ctx: Context, *, key_dtype: np.dtype, value_dtype: np.dtype, value_shape: Shape
) -> Variable:
    if value_shape is None or len(value_shape) != 1 or value_shape[0] is None:
        raise InvalidArgumentError(f"Default value must be a vector, got shape {value_shape}")
    return _open(ctx, Table(key_dtype, value_dtype, value_shape=(value_shape[0],)))


@_opens("MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable", host=True)
def dense_table(
    ctx: Context,
    empty_key: Static,
    deleted_key: Static | None = None,
    *,
    key_dtype: np.dtype,
    value_dtype: np.dtype,
    value_shape: Shape,
    initial_num_buckets: int,
    max_load_factor: float,
) -> Variable:
    require(0 < max_load_factor < 1, f"max_load_factor must be between 0 and 1, got {max_load_factor}")
    require(
        initial_num_buckets >= 4 and initial_num_buckets.bit_count() == 1,
        f"Number of buckets must be at least 4 and a power of 2, got {initial_num_buckets}",
    )
    if value_shape is None or len(value_shape) > 1 or None in value_shape:
        raise InvalidArgumentError(f"Empty value must be a scalar or a vector, got shape {value_shape}")
    require(empty_key.ndim <= 1 and empty_key.size, "Empty key must be a scalar or a vector")
    table = Table(key_dtype, value_dtype, False, empty_key.shape, tuple(size or 0 for size in value_shape))
    reserved = {table.keys_in(empty_key)[0]: "empty_key"}
    if deleted_key is not None:
        require(empty_key.shape == deleted_key.shape, "Empty and deleted keys must have same shape")
        reserved[table.keys_in(deleted_key)[0]] = "deleted_key"
        require(len(reserved) == 2, "Empty and deleted keys cannot be equal")
    return _open(ctx, dataclasses.replace(table, reserved=reserved))
