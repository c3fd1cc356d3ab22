"""The nested arguments and results of a saved function, as plain values."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.tensors import Budget, partial_shape, to_array
from tf2xla_py.graph import TensorSpec

_SPARSE, _RAGGED = 1, 3  # Of TensorFlow's TypeSpecClass.
_INT64 = np.dtype(np.int64)


class Slot(NamedTuple):
    """The place of one dense tensor."""

    spec: TensorSpec
    name: str = ""


class Composite(dict[str, Slot]):
    """The dense tensors of a sparse or ragged one, or the like, under the names that a signature's get."""


def decode(proto: Message) -> Any:
    """A named tuple becomes a dict. Each dict is in the order in which TensorFlow flattens it."""
    kind = proto.WhichOneof("kind")
    value: Any = getattr(proto, kind) if kind else None
    match kind:
        case "none_value":
            return None
        case "list_value" | "tuple_value":
            return list(map(decode, value.values))
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            return {pair.key: decode(pair.value) for pair in value.values}
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return Slot(TensorSpec(partial_shape(value.shape), dtypes.from_enum(value.dtype)), value.name)
        case "type_spec_value":
            return _composite(value)
        case "tensor_shape_value":
            return partial_shape(value)
        case "tensor_dtype_value":
            return dtypes.from_enum(value)
        case "tensor_value" | "numpy_value":
            return to_array(value, Budget())
    return value


def _composite(proto: Message) -> Composite:
    match proto.type_spec_class, state := decode(proto.type_state):
        case kind, [tuple() | None as shape, np.dtype() as dtype] if kind == _SPARSE:
            rank = None if shape is None else len(shape)
            return Composite(
                indices=Slot(TensorSpec((None, rank), _INT64)),
                values=Slot(TensorSpec((None,), dtype)),
                dense_shape=Slot(TensorSpec((rank,), _INT64)),
            )
        case kind, [tuple() | None as shape, np.dtype() as dtype, int(rank), np.dtype() as splits] if (
            kind == _RAGGED and rank < 64
        ):
            values = TensorSpec(None if shape is None else (None, *shape[rank + 1 :]), dtype)
            specs = [values, *[TensorSpec((None,), splits)] * rank]
        case _:
            specs = [slot.spec for _, slot in slots(state)]
            if 0 < proto.num_flat_components != len(specs) or not specs:
                specs = [TensorSpec(None, dtypes.UNKNOWN)] * min(proto.num_flat_components or 1, 1 << 16)
    return Composite((f"component_{index}", Slot(spec)) for index, spec in enumerate(specs))


def parts(value: Any) -> dict[str, Any] | None:
    """The items of a dict, a named tuple or a sequence, by key."""
    if isinstance(value, Slot):
        return None
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return {str(index): item for index, item in enumerate(value)} if isinstance(value, list | tuple) else None


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its keys, joined by slashes."""
    if (items := parts(value)) is None:
        yield path, value
    for key, item in (items or {}).items():
        yield from leaves(item, f"{path}/{key}" if path else key)


def slots(value: Any) -> list[tuple[str, Slot]]:
    return [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, Slot)]


def spelled(value: Any) -> str:
    """As Python would, but with a tensor's type in its place."""
    if isinstance(value, Slot):
        return str(value.spec)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {spelled(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(spelled, value))}]" if isinstance(value, list) else repr(value)
