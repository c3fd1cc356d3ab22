"""ParseExample in all its versions, and Examples from JSON."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.formats import protos
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.parsing import layouts
from tf2xla_py.kernels.parsing.features import FEATURES, KINDS, CellError, Column, Reader
from tf2xla_py.kernels.text.arrays import as_bytes, map_or_refuse, shaped_like
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.kernel import register_vectorized
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context

Arrays = list[np.ndarray]
Types = tuple[np.dtype, ...]
Shapes = tuple[Shape, ...]
Keys = np.ndarray | Iterable[np.ndarray | str]
Group = tuple[tuple[Any, ...], ...]
"""Keys and their types, then the shapes of dense features or the split types of ragged ones."""
_JSON_LIMIT = "The JSON must be strict. The Example is TensorFlow's, but its bytes may be in another order."


class Batch:
    """Serialized Examples, or a single one, and their names for refusals."""

    def __init__(self, serialized: np.ndarray, names: np.ndarray | None = None) -> None:
        require(serialized.ndim <= 1, "serialized must be a scalar or a vector")
        self.names = names if names is not None and names.size else None
        require(self.names is None or self.names.shape == serialized.shape, "each Example must have one name")
        self.reader = Reader(serialized.ravel().tolist())
        self.shape, self.are_single = serialized.shape, not serialized.ndim

    @classmethod
    def of_singles(cls, serialized: Sequence[np.ndarray]) -> "Batch":
        batch = cls(np.stack(serialized))
        batch.are_single = True
        return batch

    def refusal(self, key: bytes, index: int, problem: str) -> InvalidArgumentError:
        name = "" if self.names is None else f"Name: {_show(self.names.flat[index])}, "
        return InvalidArgumentError(f"{name}Key: {_show(key)}, Index: {index}. {problem}")


def _show(text: bytes) -> str:
    return repr(text)[2:-1]


class Wanted:
    """The features that an op asks for: the sparse ones, then the dense ones, then the ragged ones."""

    def __init__(self, sparse: Group, dense: Group, ragged: Group = ((), (), ())) -> None:
        is_whole = all(len(set(map(len, group))) == 1 for group in (sparse, dense, ragged))
        require(is_whole, "each key must have one type and one shape")
        self.keys, self.shapes, self.split_types = sparse[0] + dense[0] + ragged[0], dense[2], ragged[2]
        require(len(set(self.keys)) == len(self.keys), "a key may be asked for only once")
        ends = itertools.accumulate((len(group[0]) for group in (sparse, dense, ragged)), initial=0)
        self.sparse, self.dense, self.ragged = itertools.starmap(range, itertools.pairwise(ends))
        self.dense_keys = dense[0]
        self.kinds = tuple(KINDS[dtype] for dtype in sparse[1] + dense[1] + ragged[1])


wanted_features = functools.lru_cache(256)(Wanted)


def keys_of(keys: Keys) -> tuple[bytes, ...]:
    """The ops take their keys as a vector, as a list of scalars or as an attribute."""
    if isinstance(keys, np.ndarray):
        return tuple(keys.ravel().tolist())
    try:
        return tuple([as_bytes(x) if isinstance(x, str) else x.item() for x in keys])
    except ValueError:
        raise InvalidArgumentError("each key must be a scalar") from None


def parse_features(
    batch: Batch, wanted: Wanted, defaults: Arrays, is_context: bool = False
) -> tuple[Arrays, Arrays, Arrays, Arrays, Arrays, Arrays]:
    """The results of ParseExampleV2. A Feature with no list counts as missing, except in a context."""
    keys = wanted.keys
    prefer_filled = () if is_context else keys if batch.are_single else wanted.dense_keys
    cells = batch.reader.cells(FEATURES, keys, prefer_filled)
    try:
        columns = batch.reader.columns(cells, wanted.kinds, (cells.shape[1],) * len(keys))
    except CellError as error:
        position, row, problem = error.args
        raise batch.refusal(keys[position], row, problem) from None
    sparse = [layouts.sparse(batch.shape, columns[i].lengths) for i in wanted.sparse]
    return (
        [indices for indices, _ in sparse],
        [columns[i].values for i in wanted.sparse],
        [shape for _, shape in sparse],
        [
            _dense(batch, keys[i], cells[i], columns[i], shape, default, is_context)
            for i, shape, default in zip(wanted.dense, wanted.shapes, defaults)
        ],
        [columns[i].values for i in wanted.ragged],
        [
            columns[i].lengths.splits(dtype) if batch.shape else np.zeros(() if is_context else 0, dtype)
            for i, dtype in zip(wanted.ragged, wanted.split_types)
        ],
    )


def as_ragged(sparse: Group, dense: Group) -> Wanted:
    """The same features, in a layout that is quick to cut into Examples."""
    return wanted_features(((), ()), dense, (*sparse, (np.int64,) * len(sparse[0])))


def parse_each(batch: Batch, wanted: Wanted, defaults: Arrays, is_context: bool = False) -> list[Any]:
    """For each sparse and dense result of a single Example's op, a sequence with that of each."""
    require(not any(None in (shape or ()) for shape in wanted.shapes), "a batch would be padded")
    tensors, *ragged = parse_features(batch, wanted, defaults, is_context)[3:]
    return [*layouts.sparse_rows(*ragged), *([x[row, ...] for row in range(len(x))] for x in tensors)]


def _dense(
    batch: Batch,
    key: bytes,
    cells: np.ndarray,
    column: Column,
    shape: Shape,
    default: np.ndarray,
    is_context: bool,
) -> np.ndarray:
    if shape and shape[0] is None and not is_context:
        return _variable_length(batch, key, column, known_shape(shape[1:]), default)
    (values, lengths), shape = column, known_shape(shape)
    if default.size and default.shape != shape:
        raise InvalidArgumentError(f"the default of {_show(key)} has shape {default.shape}, not {shape}")
    size = math.prod(shape)
    if not lengths.all_are(size):
        counts, is_missing = lengths.counts, cells[:, 0] == 0
        for row in ((counts != size) & ~(is_missing & bool(default.size))).nonzero()[0]:
            if is_missing[row]:
                raise batch.refusal(key, row, "The feature is required but could not be found.")
            raise batch.refusal(key, row, wrong_count(counts[row], shape))
        values = layouts.padded(values, counts, size, default.ravel())
    return values.reshape(batch.shape + shape)


def _variable_length(
    batch: Batch, key: bytes, column: Column, inner: tuple[int, ...], padding: np.ndarray
) -> np.ndarray:
    require(padding.size == 1, "the default of a variable-length feature must be a single padding element")
    (values, (counts, _, width)), stride = column, math.prod(inner)
    for row in (counts % stride).nonzero()[0]:
        raise batch.refusal(key, row, f"Number of values ({counts[row]}) is not a multiple of {stride}.")
    return layouts.padded(values, counts, width, padding.ravel()).reshape(
        *batch.shape, width // stride, *inner
    )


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
    dense_shapes: Shapes,
) -> tuple[Arrays, ...]:
    wanted = wanted_features(
        (keys_of(sparse_keys), sparse_types),
        (keys_of(dense_keys), Tdense, dense_shapes),
        (keys_of(ragged_keys), ragged_value_types, ragged_split_types),
    )
    return parse_features(Batch(serialized, names), wanted, dense_defaults)


@register_vectorized("ParseExampleV2", "serialized")
def _each_example(ctx: Context, attrs: Any, serialized: Arrays, names: Static, *inputs: Any) -> list[Any]:
    sparse, dense, ragged = map(keys_of, inputs[:3])
    require(not ragged, "a single Example has no row splits")
    wanted = as_ragged((sparse, attrs["sparse_types"]), (dense, attrs["Tdense"], attrs["dense_shapes"]))
    return parse_each(Batch.of_singles(serialized), wanted, inputs[3])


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
    dense_shapes: Shapes,
) -> tuple[Arrays, ...]:
    require_rank(1, serialized=serialized)
    wanted = wanted_features(
        (keys_of(sparse_keys), sparse_types), (keys_of(dense_keys), Tdense, dense_shapes)
    )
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
    dense_shapes: Shapes,
) -> tuple[Arrays, ...]:
    require_rank(0, serialized=serialized)
    wanted = wanted_features(
        (keys_of(sparse_keys), sparse_types), (keys_of(dense_keys), Tdense, dense_shapes)
    )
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
