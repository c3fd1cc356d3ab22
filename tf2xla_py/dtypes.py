"""TensorFlow's element types as NumPy dtypes."""

import functools
import operator
from typing import Any

import ml_dtypes
import numpy as np

from tf2xla_py.errors import InvalidArgumentError

# The types that XLA lacks are one-field records, so that every type is an np.dtype.
STRING = np.dtype([("string", object)])
RESOURCE = np.dtype([("resource", object)])
VARIANT = np.dtype([("variant", object)])
UNKNOWN = np.dtype([("unknown", object)])

# In the order of TensorFlow's DataType enum. A quantized type is the integer type that stores it.
_NAMES = """unknown float32 float64 int32 uint8 int16 int8 string complex64 int64 bool int8 uint8 int32
    bfloat16 int16 uint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn
    float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn"""
_REF_OFFSET = 100
_QUANTIZED = {"qint8": 11, "quint8": 12, "qint32": 13, "qint16": 15, "quint16": 16}
_OPAQUE = {"string": STRING, "resource": RESOURCE, "variant": VARIANT, "unknown": UNKNOWN}


def as_dtype(value: Any) -> np.dtype:
    """The dtype for a name, a NumPy or JAX type, or a `tf.DType`."""
    if hasattr(value, "as_datatype_enum"):
        return from_enum(value.as_datatype_enum)
    if isinstance(value, str) and value in _OPAQUE:
        return _OPAQUE[value]
    try:
        dtype = np.dtype(getattr(ml_dtypes, value, value) if isinstance(value, str) else value)
    except TypeError:
        raise InvalidArgumentError(f"{value!r} is not a dtype") from None
    if dtype.kind in "OSTU":
        return STRING
    return dtype if dtype.isnative and not dtype.metadata else np.dtype(dtype.name)


_BY_ENUM = dict(enumerate(map(as_dtype, _NAMES.split())))


def from_enum(number: int) -> np.dtype:
    """The dtype for a value of TensorFlow's DataType; a reference type gives the type it refers to."""
    return _BY_ENUM.get(number % _REF_OFFSET, UNKNOWN)


def declared(number: int) -> np.dtype:
    """As `from_enum`, but a quantized type remembers that it is one, for `to_enum`. `as_dtype` forgets."""
    dtype, number = from_enum(number), number % _REF_OFFSET
    return np.dtype(dtype, metadata={"enum": number}) if number in _QUANTIZED.values() else dtype


def if_quantized(value: Any) -> np.dtype | None:
    """The `declared` type for a quantized one of ours or of TensorFlow's."""
    dtype = declared(value.as_datatype_enum) if hasattr(value, "as_datatype_enum") else value
    return dtype if isinstance(dtype, np.dtype) and dtype.metadata else None


def to_enum(dtype: np.dtype) -> int:
    return dtype.metadata["enum"] if dtype.metadata else list(_BY_ENUM.values()).index(dtype)


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.names is None


@functools.cache
def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


@functools.cache
def name(dtype: np.dtype) -> str:
    """Cached, as NumPy takes microseconds to spell one."""
    return dtype.names[0] if dtype.names else dtype.name


def convert(value: Any, dtype: np.dtype, what: str) -> np.ndarray:
    """`value` as an array of `dtype`. Floats may round; any other change of value is refused."""
    if dtype == STRING:
        return _strings(value, what)
    try:
        source = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{what} is not an array: {error}") from None
    if source.dtype == dtype:
        return source
    if source.dtype.hasobject and source.size and all(isinstance(x, int | float) for x in source.flat):
        source = source.astype(float)  # Integers past 64 bits.
    if source.dtype.hasobject or source.dtype.kind in "STUMm" or not is_numeric(dtype):
        raise InvalidArgumentError(f"{what} must be {name(dtype)}, got {source.dtype.name} data")
    with np.errstate(all="ignore"):
        result = (source if dtype.kind == "c" else source.real).astype(dtype)
        if is_inexact(dtype):
            lost = np.isfinite(source) & ~np.isfinite(result) | (dtype.kind != "c" and source.imag != 0)
        else:
            lost = result != source
    if np.any(lost):
        raise InvalidArgumentError(f"{what} is {name(dtype)}, which cannot hold {source[lost].flat[0]}")
    return result


def _strings(value: Any, what: str) -> np.ndarray:
    """A new array of `bytes` objects. Text becomes UTF-8."""
    try:
        array = np.array(value, object)
        if operator.countOf(map(type, array.ravel().tolist()), bytes) < array.size:
            array = np.array(list(map(_bytes, array.flat)), object).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} must be an array of strings: {error}") from None
    return array


def _bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if not isinstance(item, bytes | bytearray | memoryview):
        raise TypeError(f"it holds a {type(item).__name__}")
    return bytes(item)
