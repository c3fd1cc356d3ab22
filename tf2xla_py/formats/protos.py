"""The messages of tensorflow.proto, in a pool of their own so that they coexist with TensorFlow's."""

import functools
import re
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from tf2xla_py.errors import LimitError, ModelFileError

Message = Any
"""The classes are made at import, so a type checker cannot see their fields."""

MAX_SIZE = 1 << 31
"""Of any protobuf message."""

_POOL = descriptor_pool.DescriptorPool()
_COMPILED = resources.files(__package__).joinpath("tensorflow.binpb").read_bytes()
_POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file[0])
_TYPE_URL = re.compile(r"(?m)^([ \t]*)\[type\.googleapis\.com/(?:\w+\.)*(\w+)\]")


@functools.cache
def class_of(kind: str) -> type[Message]:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tf2xla_py.{kind}"))


def new(kind: str, **fields: Any) -> Message:
    return class_of(kind)(**fields)


def parse(target: str | Message, data: bytes) -> Message:
    """Fills a message, or a new one of the kind named, from its binary form."""
    target = new(target) if isinstance(target, str) else target
    try:
        target.ParseFromString(data)
    except message.DecodeError:
        raise ModelFileError(f"a {target.DESCRIPTOR.name} in it is truncated or damaged") from None
    return target


def parse_text(target: str | Message, data: bytes) -> Message:
    """The contents of an `Any` are read as a field named for their type, as the pool lacks most types."""
    target = new(target) if isinstance(target, str) else target
    try:
        text = str(data, "utf-8-sig")
        text = _TYPE_URL.sub(r"\1\2", text) if "[type.googleapis.com/" in text else text
        return text_format.Parse(text, target, allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise ModelFileError(
            f"it is not a {target.DESCRIPTOR.name} in protobuf's text format ({str(error)[:300]}). "
            "Correct it, or copy it again if it is cut short"
        ) from None


def serialized(source: Message, as_text: bool = False) -> bytes:
    """The same bytes for the same message."""
    try:
        data = source.SerializeToString(deterministic=True)
    except message.EncodeError:
        data = None
    if data is None or len(data) >= MAX_SIZE:
        raise LimitError(f"The {source.DESCRIPTOR.name} would be over 2 GB, which no protobuf message can be")
    return text_format.MessageToBytes(source) if as_text else data


def detached(part: Message) -> Message:
    """A copy of a submessage. The original keeps the whole file that it came from in memory."""
    copy = type(part)()
    copy.CopyFrom(part)
    return copy
