"""ParseExample in all its versions, and Examples from JSON."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.formats import protos
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.parsing import layouts
from tf2xla_py.kernels.parsing.features import MISSING, CellError, Cells, Column, read_cells, read_columns
from tf2xla_py.kernels.text.arrays import as_bytes, map_or_refuse, shaped_like
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.schema import Shape

Arrays = list[np.ndarray]
Types = Sequence[np.dtype]
Keys = np.ndarray | Iterable[np.ndarray | str]
_JSON_LIMIT = "The JSON must be strict. The Example is TensorFlow's, but its bytes may be in another order."


class Batch:
    """Serialized Examples, or a single one, and their names for refusals."""

    def __init__(self, serialized: np.ndarray, names: np.ndarray | None = None) -> None:
        require(serialized.ndim <= 1, "serialized must be a scalar or a vector")
        self.names = names if names is not None and names.size else None
        require(self.names is None or self.names.shape == serialized.shape, "each Example must have one name")
        self.items: list[bytes] = serialized.ravel().tolist()
        self.shape, self.is_single = serialized.shape, not serialized.ndim

    def refusal(self, key: bytes, index: int, problem: str) -> InvalidArgumentError:
        name = "" if self.names is None else f"Name: {_show(self.names.flat[index])}, "
        return InvalidArgumentError(f"{name}Key: {_show(key)}, Index: {index}. {problem}")


def _show(text: bytes) -> str:
    return repr(text)[2:-1]


class Group:
    """Features of one layout. `forms` has the shapes of dense ones, or the types of ragged ones' splits."""

    def __init__(self, keys: Keys = (), types: Types = (), forms: Sequence[Any] | None = None) -> None:
        self.keys, self.types = keys_of(keys), types
        self.forms: Sequence[Any] = types if forms is None else forms
        require(len(self.keys) == len(types) == len(self.forms), "each key must have one type and one shape")


class Wanted(NamedTuple):
    """The features that an op asks for."""

    sparse: Group
    dense: Group
    ragged: Group

    def columns(self) -> tuple[list[bytes], list[np.dtype]]:
        """All keys, and their types."""
        keys = [key for group in self for key in group.keys]
        require(len(set(keys)) == len(keys), "a key may be asked for only once")
        return keys, [dtype for group in self for dtype in group.types]


def keys_of(keys: Keys) -> list[bytes]:
    """The ops take their keys as a vector, as a list of scalars or as an attribute."""
    if isinstance(keys, np.ndarray):
        return keys.ravel().tolist()
    try:
        return [as_bytes(x) if isinstance(x, str) else x.item() for x in keys]
    except ValueError:
        raise InvalidArgumentError("each key must be a scalar") from None


def parse_features(
    batch: Batch, wanted: Wanted, defaults: Arrays, is_context: bool = False
) -> tuple[Arrays, Arrays, Arrays, Arrays, Arrays, Arrays]:
    """The results of ParseExampleV2. A Feature with no list counts as missing, except in a context."""
    keys, types = wanted.columns()
    prefer_filled = () if is_context else keys if batch.is_single else wanted.dense.keys
    cells = read_cells("MergedExamples", batch.items, keys, prefer_filled)
    try:
        columns = read_columns(cells, types)
    except CellError as error:
        position, row, problem = error.args
        raise batch.refusal(keys[position], row, problem) from None

    first_dense, first_ragged = len(wanted.sparse.keys), len(keys) - len(wanted.ragged.keys)
    sparse, ragged, axes = columns[:first_dense], columns[first_ragged:], slice(batch.is_single, None)
    return (
        [layouts.coordinates(x.counts)[:, axes] for x in sparse],
        [x.values for x in sparse],
        [np.array((len(x.counts), max(x.counts, default=0))[axes], np.int64) for x in sparse],
        [
            _dense(batch, keys[i], cells[i], columns[i], shape, default, is_context)
            for i, (shape, default) in enumerate(zip(wanted.dense.forms, defaults), first_dense)
        ],
        [x.values for x in ragged],
        [
            np.zeros(() if is_context else 0, dtype) if batch.is_single else layouts.splits(x.counts, dtype)
            for x, dtype in zip(ragged, wanted.ragged.forms)
        ],
    )


def _dense(
    batch: Batch,
    key: bytes,
    cells: Cells,
    column: Column,
    shape: Shape,
    default: np.ndarray,
    is_context: bool,
) -> np.ndarray:
    if shape and shape[0] is None and not is_context:
        return _variable_length(batch, key, column, known_shape(shape[1:]), default)
    (values, counts), shape = column, known_shape(shape)
    if default.size and default.shape != shape:
        raise InvalidArgumentError(f"the default of {_show(key)} has shape {default.shape}, not {shape}")
    size = math.prod(shape)
    if counts.count(size) < len(counts):
        for row, (cell, count) in enumerate(zip(cells, counts)):
            if cell is MISSING or not (cell or is_context):
                if not default.size:
                    raise batch.refusal(key, row, "The feature is required but could not be found.")
            elif count != size:
                raise batch.refusal(key, row, wrong_count(count, shape))
        values = layouts.padded(values, counts, size, default.ravel())
    return values.reshape(batch.shape + shape)


def _variable_length(
    batch: Batch, key: bytes, column: Column, inner: tuple[int, ...], padding: np.ndarray
) -> np.ndarray:
    require(padding.size == 1, "the default of a variable-length feature must be a single padding element")
    stride = math.prod(inner)
    for row, count in enumerate(column.counts if stride > 1 else ()):
        if count % stride:
            raise batch.refusal(key, row, f"Number of values ({count}) is not a multiple of {stride}.")
    width = max(column.counts, default=0)
    return layouts.padded(*column, width, padding.ravel()).reshape(*batch.shape, width // stride, *inner)


def known_shape(shape: Shape) -> tuple[int, ...]:
    if shape is None or not all(shape):
        raise InvalidArgumentError(f"the shape of a dense feature must be known and not empty, got {shape}")
    return shape  # type: ignore[return-value]


def wrong_count(count: int, shape: Sequence[int]) -> str:
    return f"Number of values != expected. Values size: {count} but output shape: {list(shape)}"


@register_op("ParseExampleV2", dynamic=True)
def parse_example_v2(
    serialized: Static,
    names: Static,
    sparse_keys: Static,
    dense_keys: Static,
    ragged_keys: Static,
    dense_defaults: list[Static],
    *,
    Tdense: Types,
    sparse_types: Types,
    ragged_value_types: Types,
    ragged_split_types: Types,
    dense_shapes: Sequence[Shape],
) -> tuple[Arrays, ...]:
    ragged = Group(ragged_keys, ragged_value_types, ragged_split_types)
    wanted = Wanted(Group(sparse_keys, sparse_types), Group(dense_keys, Tdense, dense_shapes), ragged)
    return parse_features(Batch(serialized, names), wanted, dense_defaults)


@register_op("ParseExample", dynamic=True)
def parse_example(
    serialized: Static,
    names: Static,
    sparse_keys: list[Static],
    dense_keys: list[Static],
    dense_defaults: list[Static],
    *,
    Tdense: Types,
    sparse_types: Types,
    dense_shapes: Sequence[Shape],
) -> tuple[Arrays, ...]:
    require_rank(1, serialized=serialized)
    wanted = Wanted(Group(sparse_keys, sparse_types), Group(dense_keys, Tdense, dense_shapes), Group())
    return parse_features(Batch(serialized, names), wanted, dense_defaults)[:4]


@register_op("ParseSingleExample", dynamic=True)
def parse_single_example(
    serialized: Static,
    dense_defaults: list[Static],
    *,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    Tdense: Types,
    sparse_types: Types,
    dense_shapes: Sequence[Shape],
) -> tuple[Arrays, ...]:
    require_rank(0, serialized=serialized)
    wanted = Wanted(Group(sparse_keys, sparse_types), Group(dense_keys, Tdense, dense_shapes), Group())
    return parse_features(Batch(serialized), wanted, dense_defaults)[:4]


@register_op("DecodeJSONExample", host=True, limit=_JSON_LIMIT)
def decode_json_example(json_examples: Static) -> np.ndarray:
    return shaped_like(json_examples, map_or_refuse(_from_json, json_examples.flat))


def _from_json(text: bytes) -> bytes:
    from google.protobuf import json_format

    try:
        if not text.lstrip().startswith(b"{"):
            raise ValueError("it is not an object")
        return json_format.Parse(text, protos.new("Example")).SerializeToString(deterministic=True)
    except (json_format.ParseError, ValueError) as error:
        raise ValueError(f"Error while parsing JSON: {str(error)[:200]}") from None
