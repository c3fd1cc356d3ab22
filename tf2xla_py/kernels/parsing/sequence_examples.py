"""ParseSequenceExample in all its versions."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.parsing import layouts
from tf2xla_py.kernels.parsing.examples import (
    Arrays,
    Batch,
    Group,
    Types,
    Wanted,
    keys_of,
    known_shape,
    parse_features,
    wrong_count,
)
from tf2xla_py.kernels.parsing.features import MISSING, CellError, Cells, read_cells, read_columns, read_steps
from tf2xla_py.registry import Static, register_op
from tf2xla_py.registry.schema import Shape


class _FeatureList(NamedTuple):
    """One key's steps in all the Examples of a batch."""

    batch: Batch
    key: bytes
    cells: Cells
    lengths: list[int]
    """The number of steps in each Example."""
    values: np.ndarray
    counts: list[int]
    """The number of values in each step."""

    @classmethod
    def read(cls, batch: Batch, key: bytes, cells: Cells, dtype: np.dtype) -> "_FeatureList":
        try:
            steps, lengths = read_steps(cells)
        except CellError as error:
            raise batch.refusal(key, *error.args[1:]) from None
        try:
            return cls(batch, key, cells, lengths, *read_columns([steps], [dtype])[0])
        except CellError as error:
            raise _step_refusal(batch, key, lengths, *error.args[1:]) from None

    def indices(self) -> np.ndarray:
        steps, places = layouts.coordinates(self.counts).T
        return np.column_stack([layouts.coordinates(self.lengths)[steps, self.batch.is_single :], places])

    def shape(self) -> np.ndarray:
        return np.array(
            [*self.batch.shape, max(self.lengths, default=0), max(self.counts, default=0)], np.int64
        )

    def dense(self, shape: tuple[int, ...], may_be_missing: bool) -> np.ndarray:
        for row, cell in enumerate(() if may_be_missing else self.cells):
            if cell is MISSING:
                raise self.batch.refusal(
                    self.key, row, "The feature list is required but could not be found."
                )
        size, longest = math.prod(shape), max(self.lengths, default=0)
        if self.counts.count(size) < len(self.counts):
            step, count = next(x for x in enumerate(self.counts) if x[1] != size)
            raise _step_refusal(self.batch, self.key, self.lengths, step, wrong_count(count, shape))
        sizes = [length * size for length in self.lengths]
        matrix = layouts.padded(self.values, sizes, longest * size, layouts.zero(self.values.dtype))
        return matrix.reshape(*self.batch.shape, longest, *shape)


def _step_refusal(
    batch: Batch, key: bytes, lengths: list[int], step: int, problem: str
) -> InvalidArgumentError:
    starts = layouts.splits(lengths).tolist()
    row = bisect.bisect(starts, step) - 1
    return batch.refusal(key, row, f"Step: {step - starts[row]}. {problem}")


def _parse_lists(batch: Batch, wanted: Wanted, may_be_missing: Sequence[bool]) -> tuple[Arrays, ...]:
    keys, types = wanted.columns()
    cells = read_cells("MergedFeatureLists", batch.items, keys)
    lists = map(_FeatureList.read, itertools.repeat(batch), keys, cells, types)
    sparse, dense, ragged = (list(itertools.islice(lists, len(group.keys))) for group in wanted)
    return (
        [x.indices() for x in sparse],
        [x.values for x in sparse],
        [x.shape() for x in sparse],
        list(map(_FeatureList.dense, dense, map(known_shape, wanted.dense.forms), may_be_missing)),
        [np.array(x.lengths, np.int64).reshape(batch.shape) for x in dense],
        [x.values for x in ragged],
        [layouts.splits(x.lengths, dtype) for x, dtype in zip(ragged, wanted.ragged.forms)],
        [layouts.splits(x.counts, dtype) for x, dtype in zip(ragged, wanted.ragged.forms)],
    )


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
    context_dense_shapes: Sequence[Shape],
    context_ragged_value_types: Types,
    context_ragged_split_types: Types,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Sequence[Shape],
    feature_list_ragged_value_types: Types,
    feature_list_ragged_split_types: Types,
) -> tuple[Arrays, ...]:
    context = Wanted(
        Group(context_sparse_keys, context_sparse_types),
        Group(context_dense_keys, Tcontext_dense, context_dense_shapes),
        Group(context_ragged_keys, context_ragged_value_types, context_ragged_split_types),
    )
    lists = Wanted(
        Group(feature_list_sparse_keys, feature_list_sparse_types),
        Group(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes),
        Group(
            feature_list_ragged_keys,
            feature_list_ragged_value_types,
            feature_list_ragged_split_types,
        ),
    )
    batch, optional = Batch(serialized, debug_name), feature_list_dense_missing_assumed_empty.ravel().tolist()
    require(len(optional) == len(lists.dense.keys), "each dense feature list must say if it may be missing")
    return parse_features(batch, context, context_dense_defaults, True) + _parse_lists(batch, lists, optional)


@register_op("ParseSequenceExample", dynamic=True, ignores=["Ncontext_dense"])
def parse_sequence_example(
    serialized: Static,
    debug_name: Static,
    context_dense_defaults: list[Static],
    *,
    feature_list_dense_missing_assumed_empty: Sequence[str],
    context_sparse_keys: Sequence[str],
    context_dense_keys: Sequence[str],
    feature_list_sparse_keys: Sequence[str],
    feature_list_dense_keys: Sequence[str],
    context_sparse_types: Types,
    Tcontext_dense: Types,
    context_dense_shapes: Sequence[Shape],
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Sequence[Shape],
) -> tuple[Arrays, ...]:
    context = Wanted(
        Group(context_sparse_keys, context_sparse_types),
        Group(context_dense_keys, Tcontext_dense, context_dense_shapes),
        Group(),
    )
    lists = Wanted(
        Group(feature_list_sparse_keys, feature_list_sparse_types),
        Group(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes),
        Group(),
    )
    batch, named = Batch(serialized, debug_name), keys_of(feature_list_dense_missing_assumed_empty)
    found = parse_features(batch, context, context_dense_defaults, True)
    return found[:4] + _parse_lists(batch, lists, [key in named for key in lists.dense.keys])[:5]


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
    context_dense_shapes: Sequence[Shape],
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    feature_list_dense_shapes: Sequence[Shape],
) -> tuple[Arrays, ...]:
    require_rank(0, serialized=serialized)
    require_rank(1, feature_list_dense_missing_assumed_empty=feature_list_dense_missing_assumed_empty)
    context = Wanted(
        Group(context_sparse_keys, context_sparse_types),
        Group(context_dense_keys, Tcontext_dense, context_dense_shapes),
        Group(),
    )
    lists = Wanted(
        Group(feature_list_sparse_keys, feature_list_sparse_types),
        Group(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes),
        Group(),
    )
    batch, named = Batch(serialized, debug_name), keys_of(feature_list_dense_missing_assumed_empty)
    found = parse_features(batch, context, context_dense_defaults, True)
    return found[:4] + _parse_lists(batch, lists, [key in named for key in lists.dense.keys])[:4]
