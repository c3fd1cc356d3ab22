"""ParseSequenceExample in all its versions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.parsing import layouts, wire
from tf2xla_py.kernels.parsing.examples import (
    Arrays,
    Batch,
    Keys,
    Shapes,
    Types,
    Wanted,
    as_ragged,
    keys_of,
    known_shape,
    parse_each,
    parse_features,
    wanted_features,
    wrong_count,
)
from tf2xla_py.kernels.parsing.features import FEATURE_LISTS, CellError, Column
from tf2xla_py.kernels.parsing.layouts import Lengths
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.kernel import register_vectorized
from tf2xla_py.translator import Context


def _parse_lists(batch: Batch, wanted: Wanted, may_be_missing: Sequence[bool]) -> tuple[Arrays, ...]:
    """`lengths` has the number of steps in each Example, and a column the number of values in each step."""
    keys, reader, lengths = wanted.keys, batch.reader, None
    cells = reader.cells(FEATURE_LISTS, keys)
    try:
        lists = reader.columns(cells, (wire.FEATURE_LIST,) * len(keys), (cells.shape[1],) * len(keys))
        lengths = [column.lengths for column in lists]
        steps = np.concatenate([column.values for column in lists]) if keys else cells
        columns = reader.columns(steps, wanted.kinds, tuple([x.total for x in lengths]))
    except CellError as error:
        i, index, problem = error.args
        if lengths is None:
            raise batch.refusal(keys[i], index, problem) from None
        raise _step_refusal(batch, keys[i], lengths[i], index, problem) from None
    for i, is_optional in zip(wanted.dense, may_be_missing):
        for row in () if is_optional else (cells[i, :, 0] == 0).nonzero()[0]:
            raise batch.refusal(keys[i], row, "The feature list is required but could not be found.")
    sparse = [layouts.sparse(batch.shape, lengths[i], columns[i].lengths) for i in wanted.sparse]
    ragged = list(zip(wanted.ragged, wanted.split_types))
    return (
        [indices for indices, _ in sparse],
        [columns[i].values for i in wanted.sparse],
        [shape for _, shape in sparse],
        [
            _dense(batch, keys[i], lengths[i], columns[i], known_shape(shape))
            for i, shape in zip(wanted.dense, wanted.shapes)
        ],
        [lengths[i].counts.reshape(batch.shape) for i in wanted.dense],
        [columns[i].values for i in wanted.ragged],
        [lengths[i].splits(dtype) for i, dtype in ragged],
        [columns[i].lengths.splits(dtype) for i, dtype in ragged],
    )


def _dense(batch: Batch, key: bytes, lengths: Lengths, column: Column, shape: tuple[int, ...]) -> np.ndarray:
    (values, steps), size = column, math.prod(shape)
    if not steps.all_are(size):
        step = int((steps.counts != size).argmax())
        raise _step_refusal(batch, key, lengths, step, wrong_count(steps.counts[step], shape))
    matrix = layouts.padded(values, lengths.counts * size, lengths.width * size, layouts.zero(values.dtype))
    return matrix.reshape(*batch.shape, lengths.width, *shape)


def _step_refusal(
    batch: Batch, key: bytes, lengths: Lengths, step: int, problem: str
) -> InvalidArgumentError:
    starts = lengths.splits()
    row = int(starts.searchsorted(step, "right")) - 1
    return batch.refusal(key, row, f"Step: {step - starts[row]}. {problem}")


@register_op("ParseSequenceExampleV2", dynamic=True)
def parse_sequence_example_v2(
    serialized: Static,
    debug_name: Static,
    context_sparse_keys: Static,
    context_dense_keys: Static,
    context_ragged_keys: Static,
    feature_list_sparse_keys: Static,
    feature_list_dense_keys: Static,
    feature_list_ragged_keys: Static,
    feature_list_dense_missing_assumed_empty: Static,
    context_dense_defaults: list[Static],
    *,
    context_sparse_types: Types,
    Tcontext_dense: Types,
    context_dense_shapes: Shapes,
    context_ragged_value_types: Types,
    context_ragged_split_types: Types,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Shapes,
    feature_list_ragged_value_types: Types,
    feature_list_ragged_split_types: Types,
) -> tuple[Arrays, ...]:
    context = wanted_features(
        (keys_of(context_sparse_keys), context_sparse_types),
        (keys_of(context_dense_keys), Tcontext_dense, context_dense_shapes),
        (keys_of(context_ragged_keys), context_ragged_value_types, context_ragged_split_types),
    )
    lists = wanted_features(
        (keys_of(feature_list_sparse_keys), feature_list_sparse_types),
        (keys_of(feature_list_dense_keys), feature_list_dense_types, feature_list_dense_shapes),
        (keys_of(feature_list_ragged_keys), feature_list_ragged_value_types, feature_list_ragged_split_types),
    )
    batch, optional = Batch(serialized, debug_name), feature_list_dense_missing_assumed_empty.ravel().tolist()
    require(len(optional) == len(lists.dense), "each dense feature list must say if it may be missing")
    return parse_features(batch, context, context_dense_defaults, True) + _parse_lists(batch, lists, optional)


@register_op("ParseSequenceExample", dynamic=True, ignores=["Ncontext_dense"])
def parse_sequence_example(
    serialized: Static,
    debug_name: Static,
    context_dense_defaults: list[Static],
    *,
    feature_list_dense_missing_assumed_empty: Keys,
    context_sparse_keys: Keys,
    context_dense_keys: Keys,
    feature_list_sparse_keys: Keys,
    feature_list_dense_keys: Keys,
    context_sparse_types: Types,
    Tcontext_dense: Types,
    context_dense_shapes: Shapes,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Shapes,
) -> tuple[Arrays, ...]:
    context = wanted_features(
        (keys_of(context_sparse_keys), context_sparse_types),
        (keys_of(context_dense_keys), Tcontext_dense, context_dense_shapes),
    )
    lists = wanted_features(
        (keys_of(feature_list_sparse_keys), feature_list_sparse_types),
        (keys_of(feature_list_dense_keys), feature_list_dense_types, feature_list_dense_shapes),
    )
    batch, named = Batch(serialized, debug_name), keys_of(feature_list_dense_missing_assumed_empty)
    found = parse_features(batch, context, context_dense_defaults, True)
    return found[:4] + _parse_lists(batch, lists, [key in named for key in lists.dense_keys])[:5]


@register_op("ParseSingleSequenceExample", dynamic=True)
def parse_single_sequence_example(
    serialized: Static,
    feature_list_dense_missing_assumed_empty: Static,
    context_sparse_keys: list[Static],
    context_dense_keys: list[Static],
    feature_list_sparse_keys: list[Static],
    feature_list_dense_keys: list[Static],
    context_dense_defaults: list[Static],
    debug_name: Static,
    *,
    context_sparse_types: Types,
    Tcontext_dense: Types,
    context_dense_shapes: Shapes,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Shapes,
) -> tuple[Arrays, ...]:
    require_rank(0, serialized=serialized)
    require_rank(1, feature_list_dense_missing_assumed_empty=feature_list_dense_missing_assumed_empty)
    return parse_sequence_example(
        serialized,
        debug_name,
        context_dense_defaults,
        feature_list_dense_missing_assumed_empty=feature_list_dense_missing_assumed_empty,
        context_sparse_keys=context_sparse_keys,
        context_dense_keys=context_dense_keys,
        feature_list_sparse_keys=feature_list_sparse_keys,
        feature_list_dense_keys=feature_list_dense_keys,
        context_sparse_types=context_sparse_types,
        Tcontext_dense=Tcontext_dense,
        context_dense_shapes=context_dense_shapes,
        feature_list_sparse_types=feature_list_sparse_types,
        feature_list_dense_types=feature_list_dense_types,
        feature_list_dense_shapes=feature_list_dense_shapes,
    )[:8]


@register_vectorized("ParseSequenceExampleV2", "serialized")
def _each_v2(ctx: Context, attrs: Any, serialized: Arrays, debug_name: Static, *inputs: Any) -> list[Any]:
    sparse, dense, ragged, sparse_lists, dense_lists, ragged_lists, optional = map(keys_of, inputs[:7])
    require(
        not (ragged or ragged_lists) and len(optional) == len(dense_lists), "only sparse and dense features"
    )
    return _parse_each(attrs, serialized, (sparse, dense, sparse_lists, dense_lists), inputs[7], optional)


@register_vectorized("ParseSingleSequenceExample", "serialized")
def _each_single(ctx: Context, attrs: Any, serialized: Arrays, *inputs: Any) -> list[Any]:
    named, *keys = map(keys_of, inputs[:5])
    found = _parse_each(attrs, serialized, keys, inputs[5], [key in named for key in keys[3]])
    return found[: len(found) - len(keys[3])]


def _parse_each(
    attrs: Any, serialized: Arrays, keys: Sequence[Any], defaults: Arrays, optional: Sequence[Any]
) -> list[Any]:
    context = as_ragged(
        (keys[0], attrs["context_sparse_types"]),
        (keys[1], attrs["Tcontext_dense"], attrs["context_dense_shapes"]),
    )
    lists = as_ragged(
        (keys[2], attrs["feature_list_sparse_types"]),
        (keys[3], attrs["feature_list_dense_types"], attrs["feature_list_dense_shapes"]),
    )
    padded, lengths, *ragged = _parse_lists(batch := Batch.of_singles(serialized), lists, optional)[3:]
    return [
        *parse_each(batch, context, defaults, True),
        *layouts.sparse_rows(*ragged),
        *([row[:n] for row, n in zip(x, counts.tolist())] for x, counts in zip(padded, lengths)),
        *(list(map(np.asarray, counts)) for counts in lengths),
    ]
