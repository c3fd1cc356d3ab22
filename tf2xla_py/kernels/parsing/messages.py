"""DecodeProtoV2 and EncodeProto, for the message types that a graph carries in its own attributes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.formats.protos import Message
from tf2xla_py.kernels.parsing import layouts
from tf2xla_py.kernels.text.arrays import as_bytes
from tf2xla_py.registry import Static, register_op

_LIMIT = "The descriptors must be in the graph (`bytes://`). Groups are refused."
# The tensor types that can hold each of protobuf's C++ types. The first is its own.
_TYPES = {
    Field.CPPTYPE_INT32: ["int32", "int64"],
    Field.CPPTYPE_INT64: ["int64"],
    Field.CPPTYPE_UINT32: ["uint32", "uint64"],
    Field.CPPTYPE_UINT64: ["uint64"],
    Field.CPPTYPE_FLOAT: ["float32", "float64"],
    Field.CPPTYPE_DOUBLE: ["float64"],
    Field.CPPTYPE_BOOL: ["bool"],
    Field.CPPTYPE_ENUM: ["int32"],
    Field.CPPTYPE_STRING: ["string"],
    Field.CPPTYPE_MESSAGE: ["string"],
}
_PLAIN_TYPES = {
    Field.TYPE_STRING: Field.TYPE_BYTES,
    Field.TYPE_MESSAGE: Field.TYPE_BYTES,
    Field.TYPE_ENUM: Field.TYPE_INT32,
}


class _Column(NamedTuple):
    name: str
    """In the flat message."""
    is_repeated: bool
    default: Any
    dtype: np.dtype
    """That of the field's own values."""


class _Schema(NamedTuple):
    whole: type[Message]
    flat: type[Message]
    """The same bytes as lists of plain values: every field is repeated, and a submessage is left as bytes."""
    columns: list[_Column]


@functools.lru_cache(256)
def _schema(source: str, message_type: str, names: tuple[str, ...], types: tuple[np.dtype, ...]) -> _Schema:
    pool = _pool(source)
    require(len(names) == len(types), "there must be one type for each of field_names")
    try:
        whole = pool.FindMessageTypeByName(message_type)
        known = {x.full_name: x for x in pool.FindAllExtensions(whole)} | dict(whole.fields_by_name)
        fields = [known[name] for name in names]
    except (KeyError, UnicodeError) as error:
        raise InvalidArgumentError(
            f"the descriptors lack {message_type!r} or a field of it: {error}"
        ) from None

    file = descriptor_pb2.FileDescriptorProto(name="flat.proto")
    flat = file.message_type.add(name="Flat")
    for field in dict.fromkeys(fields):
        if field.type == Field.TYPE_GROUP:
            raise UnsupportedOpError(f"the group {field.full_name} is not implemented")
        kind: Any = _PLAIN_TYPES.get(field.type, field.type)
        added = flat.field.add(
            name=f"f{field.number}", number=field.number, type=kind, label="LABEL_REPEATED"
        )
        added.options.packed = field.is_packed
    own = descriptor_pool.DescriptorPool()
    own.Add(file)
    classes = map(message_factory.GetMessageClass, [whole, own.FindMessageTypeByName("Flat")])
    return _Schema(next(classes), next(classes), list(map(_column, fields, types)))


def _pool(source: str) -> descriptor_pool.DescriptorPool:
    if not source.startswith("bytes://"):
        raise UnsupportedOpError(
            f"descriptor_source must be in the graph, as 'bytes://...', not {source[:100]!r}"
        )
    pool, data = (
        descriptor_pool.DescriptorPool(),
        as_bytes(source.removeprefix("bytes://")),
    )
    try:
        for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
            pool.Add(file)
    except (DecodeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"descriptor_source is not a valid FileDescriptorSet: {error}") from None
    return pool


def _column(field: Any, dtype: np.dtype) -> _Column:
    allowed, default = _TYPES[field.cpp_type], field.default_value
    require(
        dtypes.name(dtype) in allowed,
        f"{field.full_name} must be {' or '.join(allowed)}, got {dtypes.name(dtype)}",
    )
    stored = np.dtype(object if dtype == dtypes.STRING else allowed[0])
    if (is_repeated := default == []) or default is None:
        default = field.enum_type.values[0].number if field.enum_type else layouts.zero(stored)
    return _Column(
        f"f{field.number}", is_repeated, default.encode() if isinstance(default, str) else default, stored
    )


@register_op("DecodeProtoV2", dynamic=True, limit=_LIMIT)
def decode_proto(
    bytes: Static,
    *,
    message_type: str,
    field_names: Sequence[str],
    output_types: Sequence[np.dtype],
    descriptor_source: str,
    message_format: str,
    sanitize: bool,
) -> tuple[np.ndarray, list[np.ndarray]]:
    schema = _schema(descriptor_source, message_type, tuple(field_names), tuple(output_types))
    require(message_format in ("binary", "text"), "message_format must be binary or text")
    require(bytes.size, "bytes must hold at least one message")
    messages = []
    for index, item in enumerate(bytes.flat):
        try:
            if message_format == "text":
                item = text_format.Parse(item, schema.whole()).SerializePartialToString(deterministic=True)
            elif sanitize:
                item = schema.whole.FromString(item).SerializePartialToString(deterministic=True)
            messages.append(schema.flat.FromString(item))
        except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
            raise InvalidArgumentError(f"Unable to parse message {index}: {str(error)[:200]}") from None

    sizes, results = np.empty((bytes.size, len(field_names)), np.int32), []
    for position, (column, dtype) in enumerate(zip(schema.columns, output_types)):
        rows = [getattr(message, column.name)[0 if column.is_repeated else -1 :] for message in messages]
        sizes[:, position] = counts = list(map(len, rows))
        values = np.array(
            [value for row in rows for value in row], object if dtype == dtypes.STRING else dtype
        )
        results.append(
            layouts.padded(values, counts, max(*counts, 1), column.default).reshape(*bytes.shape, -1)
        )
    return sizes.reshape(*bytes.shape, len(field_names)), results


@register_op("EncodeProto", host=True, limit=_LIMIT)
def encode_proto(
    sizes: Static,
    values: list[Static],
    *,
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: str,
    Tinput_types: Sequence[np.dtype],
) -> np.ndarray:
    schema = _schema(descriptor_source, message_type, tuple(field_names), tuple(Tinput_types))
    require(sizes.shape[-1:] == (len(values),), "sizes must end in an axis with an entry for each field")
    shape, counts = sizes.shape[:-1], sizes.reshape(-1, len(values))
    messages = [schema.flat() for _ in counts]
    for name, column, array, wanted in zip(field_names, schema.columns, values, counts.T):
        require(
            array.ndim and array.shape[:-1] == shape, f"the values of {name} must have one axis after {shape}"
        )
        require(
            wanted.max(initial=0) <= array.shape[-1],
            f"a size of {name} is more than its {array.shape[-1]} values",
        )
        rows = array.astype(column.dtype).reshape(len(counts), array.shape[-1]).tolist()
        for message, row, count in zip(messages, rows, wanted.tolist()):
            getattr(message, column.name).extend(row[: max(count, 0)])
    return np.array([message.SerializeToString() for message in messages], object).reshape(shape)
