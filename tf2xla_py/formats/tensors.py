"""TensorProtos and raw tensor bytes as NumPy arrays."""

import itertools
import math
import sys

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import ModelFileError, UnsupportedOpError
from tf2xla_py.formats.protos import Message, new
from tf2xla_py.registry.schema import Shape

_MAX_RANK = 64  # NumPy's.

# The field that lists a type's values, and the type that has their bits. Other integers are in int_val.
_FIELDS_BY_NAME = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
}
_FIELDS = {dtypes.as_dtype(name): where for name, where in _FIELDS_BY_NAME.items()}


class Budget:
    """Adds up the bytes that one file describes without holding them."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, size: int, what: str) -> None:
        limits.enforce("max_bytes", self._spent + size, f"The number of bytes in {what}")
        self._spent += size


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise ModelFileError("a length in it is cut short")


def partial_shape(proto: Message) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple([None if dim.size < 0 else dim.size for dim in proto.dim])


def full_shape(proto: Message) -> tuple[int, ...]:
    shape = tuple([dim.size for dim in proto.dim])
    if (
        proto.unknown_rank
        or len(shape) > _MAX_RANK
        or min(shape, default=0) < 0
        or math.prod(filter(None, shape)) > sys.maxsize // 16
    ):
        raise ModelFileError(f"a tensor cannot have the shape {list(shape[:_MAX_RANK]) or 'unknown'}")
    return shape


def storage_type(dtype: np.dtype) -> np.dtype:
    """The dtype of the array that holds a tensor of this type."""
    if dtype == dtypes.STRING:
        return np.dtype(object)
    if not dtypes.is_numeric(dtype):
        raise UnsupportedOpError(f"a stored tensor of type {dtypes.name(dtype)} cannot be read")
    return dtype


def check_size(size: int, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if size != (needed := math.prod(shape) * dtype.itemsize):
        raise ModelFileError(f"a {dtype.name} tensor of shape {list(shape)} needs {needed} bytes, not {size}")


def split_strings(data: bytes, shape: tuple[int, ...], gap: int = 0) -> np.ndarray:
    """Reads every string's length, skips `gap` bytes, then reads the strings."""
    lengths, position = [], 0
    for _ in range(math.prod(shape)):
        length, position = varint(data, position)
        lengths.append(length)
    ends = list(itertools.accumulate(lengths, initial=position + gap))
    if ends[-1] != len(data):
        raise ModelFileError(f"the strings of a tensor need {ends[-1]} bytes, not {len(data)}")
    return np.array([data[start:end] for start, end in itertools.pairwise(ends)], object).reshape(shape)


def listed_values(proto: Message, dtype: np.dtype) -> np.ndarray:
    """The values in a TensorProto's typed field, flat."""
    if dtype.hasobject:
        return np.array(list(proto.string_val), object)
    if dtype in _FIELDS:
        field, bits = _FIELDS[dtype]
        values = np.array(getattr(proto, field), "int32" if field == "half_val" else bits)
        if dtype.kind == "c" and values.size % 2:
            raise ModelFileError(f"a complex tensor cannot have {values.size} real and imaginary parts")
        return values.astype(bits, copy=False).view(dtype)
    if dtypes.is_inexact(dtype):
        return np.frombuffer(proto.float8_val, dtype)
    return np.array(proto.int_val, np.int32).astype(dtype, copy=False)


def from_array(array: np.ndarray) -> Message:
    """A TensorProto with the values in `tensor_content`."""
    if array.dtype.hasobject:
        dtype, content = dtypes.STRING, b"".join([*map(as_varint, map(len, array.flat)), *array.flat])
    else:
        dtype, content = array.dtype, array.tobytes()
    shape = from_shape(array.shape)
    return new("TensorProto", dtype=dtypes.to_enum(dtype), tensor_shape=shape, tensor_content=content)


def to_constant(array: np.ndarray) -> Message:
    """A TensorProto as in a graph: strings are listed, and a value that only repeats is stored once."""
    if array.dtype.hasobject:
        listed = {"string_val": array.flat}
    elif array.size > 1 and not any(array.strides) and array.dtype in _FIELDS:
        field, bits = _FIELDS[array.dtype]
        listed = {field: array.flat[:1].view(bits).tolist()}
    else:
        return from_array(array)
    dtype = dtypes.to_enum(dtypes.as_dtype(array.dtype))
    return new("TensorProto", dtype=dtype, tensor_shape=from_shape(array.shape), **listed)


def from_shape(shape: Shape) -> Message:
    sizes = [{"size": -1 if size is None else size} for size in shape or ()]
    return new("TensorShapeProto", dim=sizes, unknown_rank=shape is None)


def as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + as_varint(number >> 7)


def to_array(proto: Message, budget: Budget) -> np.ndarray:
    dtype, shape = storage_type(dtypes.from_enum(proto.dtype)), full_shape(proto.tensor_shape)
    if content := proto.tensor_content:
        if dtype.hasobject:
            return split_strings(content, shape)
        check_size(len(content), dtype, shape)
        return np.frombuffer(content, dtype).reshape(shape)

    # A list that is too short repeats its last value, and an empty one stands for zeros.
    values, size = listed_values(proto, dtype), math.prod(shape)
    if values.size >= size:
        return values[:size].reshape(shape)
    if values.size == 0:
        values = np.array([b"" if dtype.hasobject else 0], dtype)
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    budget.spend((size - values.size) * dtype.itemsize, "constants that repeat their last value")
    result = np.full(size, values[-1:], dtype)
    result[: values.size] = values
    return result.reshape(shape)
