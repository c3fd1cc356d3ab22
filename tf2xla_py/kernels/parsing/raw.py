"""Strings as the bytes of numbers or of a tensor."""

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, require
from tf2xla_py.formats import protos, tensors
from tf2xla_py.kernels.helpers.arguments import scalar
from tf2xla_py.registry import Static, register_op


@register_op("DecodeRaw", dynamic=True)
def decode_raw(bytes: Static, *, out_type: np.dtype, little_endian: bool) -> np.ndarray:
    items = bytes.ravel().tolist()
    size = len(items[0]) if items else 0
    if len(set(map(len, items))) > 1:
        index = next(i for i, item in enumerate(items) if len(item) != size)
        raise InvalidArgumentError(
            f"the strings must have one size, but item {index} has size {len(items[index])} != {size}"
        )
    return _numbers(items, bytes.shape, size, out_type, little_endian)


@register_op("DecodePaddedRaw", dynamic=True)
def decode_padded_raw(
    input_bytes: Static, fixed_length: Static, *, out_type: np.dtype, little_endian: bool
) -> np.ndarray:
    size = scalar(fixed_length, "fixed_length")
    require(size > 0, f"fixed_length must be greater than zero, got {size}")
    limits.enforce("max_bytes", size * input_bytes.size, "The number of bytes after padding")
    items = [item[:size].ljust(size, b"\0") for item in input_bytes.flat]
    return _numbers(items, input_bytes.shape, size, out_type, little_endian)


def _numbers(
    items: list[bytes], shape: tuple[int, ...], size: int, dtype: np.dtype, little_endian: bool
) -> np.ndarray:
    if size % dtype.itemsize:
        raise InvalidArgumentError(
            f"the length {size} is not a multiple of {dtype.itemsize}, the size of {dtype}"
        )
    values = np.frombuffer(b"".join(items), np.uint8 if dtype.kind == "b" else dtype)
    if not little_endian:
        values = values.view(f"u{values.real.itemsize}").byteswap().view(values.dtype)
    return values.astype(dtype, copy=False).reshape(*shape, size // dtype.itemsize)


@register_op("ParseTensor", dynamic=True)
def parse_tensor(serialized: Static, *, out_type: np.dtype) -> np.ndarray:
    try:
        proto = protos.parse("TensorProto", scalar(serialized, "serialized"))
        if (dtype := dtypes.from_enum(proto.dtype)) != out_type:
            found, wanted = dtypes.name(dtype), dtypes.name(out_type)
            raise InvalidArgumentError(f"Type mismatch between parsed tensor ({found}) and dtype ({wanted})")
        array = tensors.to_array(proto, tensors.Budget())
    except ModelFileError as error:
        raise InvalidArgumentError(f"Could not parse serialized as a tensor: {error}") from None
    limits.enforce("max_bytes", array.nbytes, "The number of bytes in a parsed tensor")
    return array


@register_op(
    "SerializeTensor", host=True, limit="A quantized type is written as the integer type that stores it."
)
def serialize_tensor(tensor: Static, *, T: np.dtype) -> np.ndarray:
    values = (
        {"string_val": tensor.ravel().tolist()}
        if T == dtypes.STRING
        else {"tensor_content": tensor.tobytes()}
    )
    proto = protos.new("TensorProto", dtype=dtypes.to_enum(T), **values)
    proto.tensor_shape.SetInParent()
    for size in tensor.shape:
        proto.tensor_shape.dim.add(size=size)
    return np.array(proto.SerializeToString(), object)
