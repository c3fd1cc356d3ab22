"""Ragged tensors."""

import numpy as np
import tensorflow as tf

from oracle import compare, const, floats, ints, op, strings


def longs(values):
    return ints(values, np.int64)


nested, words = [longs([0, 2, 2, 3]), longs([0, 1, 4, 5])], strings(["a", "", b"\0", "d", "é"])
by_splits = {"row_partition_types": ["ROW_SPLITS"] * 2}

RAGGED = [
    op("RaggedRange", ints([2, 5, 8]), ints([3, 5, -3]), ints(-4)),
    op("RaggedRange", np.float32(0.5), np.float32([2, 0]), np.float32(0.4), Tsplits=tf.int32),
    op("RaggedRange", ints([0]), ints([1]), ints([0])).refused("must not hold 0"),
    op(
        "RaggedTensorToTensor",
        const(longs(-1)),
        floats(5, 2),
        floats(2),
        [longs([0, 2, 2, 3]), longs([0, 1, 4, 5])],
        row_partition_types=["ROW_SPLITS"] * 2,
    ).with_gradient(),
    op(
        "RaggedTensorToTensor",
        longs([5, 2]),
        ints([1, 2, 3, 4]),
        ints(-1),
        [longs(3), longs([0, 0, 0, 2])],
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
    op("RaggedRange", longs([-(2**62), 5]), longs([2**62, 5]), longs([2**61, -1])),
    op("RaggedRange", ints([0, 0]), ints(2**31 - 1), ints(1), Tsplits=tf.int32).refused("too many"),
    op("RaggedTensorToTensor", longs([2, 3, 2]), floats(5), floats(), nested, **by_splits).with_gradient(),
    op("RaggedTensorToTensor", longs([-1, 1, 4]), words, strings("?"), nested, **by_splits),
    op("RaggedTensorToTensor", longs([2, 2]), words, strings("?"), nested, **by_splits).refused("3 sizes"),
    op("RaggedGather", nested, floats(5, 2), ints([2, 0, 0]), OUTPUT_RAGGED_RANK=2).with_gradient(),
    op("RaggedGather", nested, words, longs([[[2, 0]], [[1, 0]]]), OUTPUT_RAGGED_RANK=4),
    op("RaggedGather", nested, words, ints(0), OUTPUT_RAGGED_RANK=1),
    op("RaggedGather", nested, words, ints([3]), OUTPUT_RAGGED_RANK=2).refused(r"in \[0, 3\), got \[3\]"),
    op("RaggedTensorToSparse", nested, floats(5, 2, 3)).with_gradient(),
    op("RaggedTensorToSparse", [ints([0, 0, 5])], words),
    op("RaggedTensorToSparse", nested, words[:4]).refused("must end with the number of items, 4"),
    op("RaggedFillEmptyRows", longs([3, 0, 3, 1, 0]), floats(5), longs(6), floats()).with_gradient(),
    op("RaggedFillEmptyRows", longs([0, 0, 1, 3, 3]), words, longs(4), strings("?")),
    op("RaggedFillEmptyRows", longs([-1]), floats(1), longs(4), floats()).refused(r"got \[-1\]"),
]

CASES = [case.dynamic() for case in RAGGED]

test_against_tensorflow = compare(CASES)
