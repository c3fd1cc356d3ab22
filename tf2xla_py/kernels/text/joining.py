"""Putting strings together: across tensors, along axes, by segments and as n-grams."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import check_indices, only_element, valid_axis
from tf2xla_py.kernels.text.arrays import (
    as_bytes,
    checked_splits,
    flatten,
    items_of,
    shaped_like,
    splits_of_rows,
)
from tf2xla_py.registry import Static, register_op


@register_op("StringJoin", host=True)
def string_join(inputs: list[Static], *, separator: str) -> np.ndarray:
    like = next((x for x in inputs if x.ndim), np.empty(()))
    require(all(x.shape in ((), like.shape) for x in inputs), "the inputs must be scalars or of one shape")
    columns = [items_of(x) if x.ndim else [x.item()] * like.size for x in inputs] or [[b""]]
    return shaped_like(like, map(as_bytes(separator).join, zip(*columns)))


@register_op("ReduceJoin", host=True)
def reduce_join(inputs: Static, reduction_indices: Static, *, keep_dims: bool, separator: str) -> np.ndarray:
    """The axis that is named first is joined first."""
    axes = [valid_axis(axis, inputs.ndim, "reduction_indices") for axis in items_of(reduction_indices)]
    require(len(set(axes)) == len(axes), "reduction_indices must not repeat an axis")
    kept = [axis for axis in range(inputs.ndim) if axis not in axes]
    shape = [1 if axis in axes else n for axis, n in enumerate(inputs.shape) if keep_dims or axis in kept]
    count, length = math.prod(shape), math.prod(inputs.shape[axis] for axis in axes)
    rows = inputs.transpose(kept + axes[::-1]).reshape(count, length).tolist()
    return np.fromiter(map(as_bytes(separator).join, rows), object, count).reshape(shape)


@register_op("UnsortedSegmentJoin", dynamic=True)
def unsorted_segment_join(
    inputs: Static, segment_ids: Static, num_segments: Static, *, separator: str
) -> np.ndarray:
    count, rank = only_element(num_segments, "num_segments").item(), segment_ids.ndim
    require(count >= 0, f"num_segments must be non-negative, got {count}")
    require(rank, "segment_ids must not be a scalar")
    require(
        inputs.shape[:rank] == segment_ids.shape, "the shape of inputs must start with that of segment_ids"
    )
    check_indices(segment_ids, count, "segment_ids")
    width = math.prod(inputs.shape[rank:])
    limits.enforce("max_bytes", 8 * count * width, "The size in bytes of the segments")
    places = segment_ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)
    groups: list[list[bytes]] = [[] for _ in range(count * width)]
    for place, item in zip(items_of(places), items_of(inputs)):
        if item or groups[place]:  # TensorFlow puts no separator after what is still empty.
            groups[place].append(item)
    join = as_bytes(separator).partition(b"\0")[0].join
    return np.fromiter(map(join, groups), object, len(groups)).reshape(count, *inputs.shape[rank:])


@register_op("StringNGrams", dynamic=True)
def string_ngrams(
    data: Static,
    data_splits: Static,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[np.ndarray, np.ndarray]:
    require(min(ngram_widths, default=1) > 0, "ngram_widths must be positive")
    tokens = items_of(data)
    splits = checked_splits(data_splits, len(tokens), "data_splits") if data_splits.size else []
    if not (tokens and splits):
        return np.full(data.shape, b"", object), np.zeros_like(data_splits)
    margins = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    padding = sum(margin * width for margin, width in zip(margins, ngram_widths))
    padding += preserve_short_sequences * max(pad_width, 0)
    limits.enforce("max_bytes", 16 * len(splits) * padding, "The size in bytes of the padding of n-grams")
    join, left, right = as_bytes(separator).join, [as_bytes(left_pad)], [as_bytes(right_pad)]

    def ngrams(row: list[bytes]) -> list[bytes]:
        found: list[bytes] = []
        for width, margin in zip(ngram_widths, margins):
            padded = left * margin + row + right * margin
            if width <= len(padded):
                found += map(join, zip(*[padded[start:] for start in range(width)]))
        if found or not (row and preserve_short_sequences):
            return found
        if pad_width < 0:
            raise InvalidArgumentError("pad_width must be non-negative to preserve a short sequence")
        return [join(left * pad_width + row + right * pad_width)]

    rows = [ngrams(tokens[start:end]) for start, end in itertools.pairwise(splits)]
    return flatten(rows), splits_of_rows(rows, data_splits.dtype)
