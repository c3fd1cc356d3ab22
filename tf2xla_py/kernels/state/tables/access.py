"""The ops that read and write a table. Only a lookup among numbers is ever compiled."""

import itertools
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.kernels.state.tables.contents import Table, as_array
from tf2xla_py.kernels.state.tables.handles import table_of
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import Context, Variable, check, dtype_of
from tf2xla_py.translator.values import SMALL, is_symbolic, is_traced


@register_op("LookupTableFind", "LookupTableFindV2", read_only=True)
def find(ctx: Context, table_handle: Variable, keys: MaybeStatic, default_value: MaybeStatic) -> MaybeStatic:
    table = _ready(ctx, table_handle)
    shape = _shape_of_values(table, keys, default_value)
    if default_value.shape not in (table.value_shape, shape):
        raise InvalidArgumentError(
            f"Expected shape {list(table.value_shape)} or {list(shape)} for default value, "
            f"got {list(default_value.shape)}"
        )
    # Static and dense tables take a default for each key, but use only the first.
    if (
        default_value.shape != table.value_shape
        and (table.is_static or table.reserved)
        and default_value.size
    ):
        default_value = default_value.reshape(-1, *table.value_shape)[0, ...]
    if table.is_searchable and (is_traced(keys) or is_symbolic(keys) or is_traced(default_value)):
        return _search(ctx, table, ctx.array(keys), lax.stop_gradient(ctx.array(default_value)))
    wanted = _keys(table, ctx.known(keys, "keys", from_feeds=False))
    defaults = table.values_in(ctx.known(default_value, "default_value"))
    found = table.find(wanted, itertools.cycle(defaults))
    if table.value_shape or table.value_dtype == dtypes.STRING:
        return as_array(list(found), table.value_dtype, shape)
    return np.fromiter(found, table.value_dtype, len(wanted)).reshape(shape)


def _search(ctx: Context, table: Table, keys: Array, default: Array) -> Array:
    """A binary search, in which the table is a constant of the program."""
    for key, name in table.reserved.items():
        check(keys != key, f"Using the {name} as a table key is not allowed")
    if not table.size:
        return jnp.broadcast_to(default, keys.shape + table.value_shape)
    held, values = map(ctx.array, table.sorted_arrays)
    places = jnp.searchsorted(held, keys, method="compare_all" if table.size <= SMALL else "scan_unrolled")
    is_found = jnp.take(held, places, mode="clip") == keys
    is_found = is_found[..., None] if table.value_shape else is_found
    return jnp.where(is_found, jnp.take(values, places, 0, mode="clip"), default)


@register_op("LookupTableSize", "LookupTableSizeV2", read_only=True)
def size(ctx: Context, table_handle: Variable) -> np.ndarray:
    return np.array(table_of(ctx, table_handle).size, np.int64)


@register_op(
    "LookupTableExport",
    "LookupTableExportV2",
    dynamic=True,
    host=True,
    read_only=True,
    limit="Entries come in the order in which they were added. A dense table's buckets are not exported.",
)
def export(
    ctx: Context, table_handle: Variable, *, Tkeys: np.dtype, Tvalues: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    table = _ready(ctx, table_handle)
    _check_type("Key", table.key_dtype, Tkeys)
    _check_type("Value", table.value_dtype, Tvalues)
    if table.reserved:
        raise UnsupportedOpError("a dense table has no buckets here to export; read it from model.tables")
    return table.as_arrays()


@register_op("LookupTableInsert", "LookupTableInsertV2", host=True)
def insert(ctx: Context, table_handle: Variable, keys: Static, values: Static) -> None:
    table = _mutable(ctx, table_handle)
    _check_shape(values, _shape_of_values(table, keys, values))
    ctx.write(table_handle, table.updated(dict(zip(_keys(table, keys), table.values_in(values)))))


@register_op("LookupTableRemoveV2", host=True)
def remove(ctx: Context, table_handle: Variable, keys: Static) -> None:
    table = _mutable(ctx, table_handle)
    _shape_of_values(table, keys)
    ctx.write(table_handle, table.updated(dict.fromkeys(_keys(table, keys))))


@register_op("LookupTableImport", "LookupTableImportV2", host=True)
def import_(ctx: Context, table_handle: Variable, keys: Static, values: Static) -> None:
    table = table_of(ctx, table_handle)
    if table.reserved:  # It comes as its buckets, with a row for each, in use or not.
        _check_type("Key", table.key_dtype, dtype_of(keys))
        _check_type("Value", table.value_dtype, dtype_of(values))
        require(keys.ndim == 2, f"a dense table's keys must be a matrix, got shape {keys.shape}")
        _check_shape(keys, (len(keys), *(table.key_shape or [1])), "key")
        _check_shape(values, (len(keys), *(table.value_shape or [1])))
    else:
        _check_shape(values, _shape_of_values(table, keys, values))
    if table.is_static:
        return fill(ctx, table_handle, table.keys_in(keys), table.values_in(values))
    entries = dict(zip(table.keys_in(keys), table.values_in(values)))
    for key in table.reserved:
        entries.pop(key, None)
    ctx.write(table_handle, table.filled(entries))


@register_op("InitializeTable", "InitializeTableV2", host=True)
def initialize(ctx: Context, table_handle: Variable, keys: Static, values: Static) -> None:
    initializable(ctx, table_handle)
    require(keys.ndim == 1, f"Keys must be a vector, but received {list(keys.shape)}")
    import_(ctx, table_handle, keys, values)


def initializable(ctx: Context, handle: Variable) -> Table:
    require((table := table_of(ctx, handle)).is_static, f"Table {handle.name!r} is not initializable")
    return table


def fill(ctx: Context, handle: Variable, keys: list[Hashable], values: list[Any], item: str = "item") -> None:
    """Initializes a static table. Of one that is so already, TensorFlow compares only the size."""
    table = table_of(ctx, handle)
    require(keys, "keys and values cannot be empty tensors")
    if table.size:
        return require(table.size == len(keys), "Table was already initialized with different data")
    entries = dict(zip(keys, values))
    if len(entries) < len(keys):
        firsts: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if (first := firsts.setdefault(key, index)) != index and values[first] != values[index]:
                raise InvalidArgumentError(
                    f"HashTable has different value for same key. Key {key!r} has {values[first]!r} "
                    f"in {item} {first + 1} and {values[index]!r} in {item} {index + 1}"
                )
    ctx.write(handle, table.filled(entries))


def _ready(ctx: Context, handle: Variable) -> Table:
    if (table := table_of(ctx, handle)).is_static and not table.size:
        raise InvalidArgumentError(f"Table not initialized: no init op of the model fills {handle.name!r}")
    return table


def _mutable(ctx: Context, handle: Variable) -> Table:
    if (table := table_of(ctx, handle)).is_static:
        raise InvalidArgumentError(f"Table {handle.name!r} is static, so it cannot be changed")
    return table


def _keys(table: Table, keys: np.ndarray) -> list[Hashable]:
    items = table.keys_in(keys)
    for key, name in table.reserved.items():
        require(key not in items, f"Using the {name} as a table key is not allowed")
    return items


def _shape_of_values(table: Table, keys: MaybeStatic, values: MaybeStatic | None = None) -> tuple[int, ...]:
    """The shape that goes with these keys, if they and the values are of the table's types."""
    _check_type("Key", table.key_dtype, dtype_of(keys))
    if values is not None:
        _check_type("Value", table.value_dtype, dtype_of(values))
    batch = keys.shape[: keys.ndim - len(table.key_shape)]
    if table.reserved:
        if keys.shape[len(batch) :] != table.key_shape:
            raise InvalidArgumentError(
                f"Input key shape {list(keys.shape)} must end with "
                f"the table's key shape {list(table.key_shape)}"
            )
        if keys.ndim and keys.size != keys.shape[0] * (table.key_shape or [1])[0]:
            expected = [keys.shape[0], *table.key_shape]
            raise InvalidArgumentError(f"Expected key shape {expected} got {list(keys.shape)}")
    return batch + table.value_shape


def _check_type(what: str, wanted: np.dtype, got: np.dtype) -> None:
    if got is not wanted and got != wanted:
        raise InvalidArgumentError(f"{what} must be type {dtypes.name(wanted)} but got {dtypes.name(got)}")


def _check_shape(array: np.ndarray, shape: tuple[int, ...], what: str = "value") -> None:
    if array.shape != shape:
        raise InvalidArgumentError(f"Expected shape {list(shape)} for {what}, got {list(array.shape)}")
