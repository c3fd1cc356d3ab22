"""Tensor maps, which are values as lists are. Keys are known on the host; what they map to may be traced."""

import dataclasses
from collections.abc import Hashable

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.kernels.state.tables.contents import as_array
from tf2xla_py.registry import MaybeStatic, Opaque, Static, register_op
from tf2xla_py.translator import dtype_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TensorMap(Opaque):
    entries: dict[tuple[str, tuple[int, ...], tuple[Hashable, ...]], MaybeStatic]
    """By the key's type, shape and elements."""

    dtype = dtypes.VARIANT
    shape = ()


def _hashable(key: np.ndarray) -> tuple[str, tuple[int, ...], tuple[Hashable, ...]]:
    return dtypes.name(dtype_of(key)), key.shape, tuple(key.ravel().tolist())


@register_op("EmptyTensorMap")
def empty() -> TensorMap:
    return TensorMap({})


@register_op("TensorMapSize")
def size(input_handle: TensorMap) -> np.ndarray:
    return np.array(len(input_handle.entries), np.int32)


@register_op("TensorMapHasKey", host=True)
def has_key(input_handle: TensorMap, key: Static) -> np.ndarray:
    return np.array(_hashable(key) in input_handle.entries)


@register_op("TensorMapInsert", host=True)
def insert(input_handle: TensorMap, key: Static, value: MaybeStatic) -> TensorMap:
    return TensorMap(input_handle.entries | {_hashable(key): value})


@register_op("TensorMapLookup", dynamic=True, host=True)
def lookup(input_handle: TensorMap, key: Static) -> MaybeStatic:
    require(has_key(input_handle, key), "Trying to lookup non-existent key")
    return input_handle.entries[_hashable(key)]


@register_op("TensorMapErase", host=True, ignores=["value_dtype"])
def erase(input_handle: TensorMap, key: Static) -> TensorMap:
    require(has_key(input_handle, key), "Trying to erase non-existent item")
    entries = dict(input_handle.entries)
    del entries[_hashable(key)]
    return TensorMap(entries)


@register_op("TensorMapStackKeys", dynamic=True, host=True, limit="The keys come sorted.")
def stack_keys(input_handle: TensorMap, *, key_dtype: np.dtype) -> np.ndarray:
    require(input_handle.entries, "TensorMapStackKeys cannot be called on empty map")
    names, shapes, elements = zip(*sorted(input_handle.entries))
    require(set(names) == {dtypes.name(key_dtype)}, "Key does not match requested dtype")
    require(len(set(shapes)) == 1, "Keys must all have the same shape")
    return as_array(list(elements), key_dtype, (len(elements), *shapes[0]))
