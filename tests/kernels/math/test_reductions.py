import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, each, floats, graph, ints, op, raw

inf, nan = np.inf, np.nan
x = floats(2, 3, 4)
ties = np.float32([[1, 3, 3, 0], [0, 0, -2, 5], [0, 0, 0, 0]])
gaps = np.float32([[nan, 1, 2], [1, nan, 0], [nan, nan, nan], [nan, -inf, -inf], [inf, nan, inf]])
bytes_ = ints([[100, 100, 27], [-128, -1, -3]], np.int8)
ALL = "Sum Mean Prod Max Min EuclideanNorm"

REDUCTIONS = [
    each(ALL, x, [0, -1]).with_gradient(),
    each(ALL, ties, 1, keep_dims=True).with_gradient(),
    each(ALL, gaps, ints(1, np.int64)),
    each(ALL, x, ints([])),
    each(ALL, floats(0, 2), 0),
    each(ALL, bytes_[:, :0], 1),
    each("Sum Mean Prod Max Min", bytes_, 1),
    op("EuclideanNorm", ints([[3, 4], [1, -2]]), 1),
    op("Mean", ints([2**31 - 1, 2**31 - 3]), 0),
    each("Sum Mean Prod EuclideanNorm", floats(2, 3, dtype=np.complex64), 0),
    each("Sum Mean", np.ones(5000, bfloat16), 0),
    each("Max Min", np.where(np.eye(200, 300, -100), nan, floats(200, 300)).astype(np.float32), 0),
    each("All Any", x > -1, 2, keep_dims=True),
    each("All Any", np.zeros((2, 0), bool), 1),
    op("Sum", x, ints([3])).refused(r"in \[-3, 3\), got 3"),
    op("Max", x, ints([0, -3])).refused("duplicate"),
    op("L2Loss", x).with_gradient(),
    each("ArgMax ArgMin", ties, 1),
    each("ArgMax ArgMin", gaps, -1, output_type=tf.int32),
    each("ArgMax ArgMin", x > 0, 0),
    op("ArgMax", floats(0, 2), ints(0)).refused("axis 0 is empty"),
    op("ArgMin", x, ints([0])).refused("must be a scalar"),
]

SCANS = [
    each("Cumsum Cumprod CumulativeLogsumexp", ties, 1).with_gradient(),
    each("Cumsum Cumprod", ties, -1, exclusive=True, reverse=True).with_gradient(),
    each("Cumsum Cumprod CumulativeLogsumexp", x.astype(np.float16), 0, exclusive=True),
    op("CumulativeLogsumexp", np.float32([inf, inf, 1, 200, -inf, -inf]), 0, reverse=True),
    each("Cumsum Cumprod", bytes_, 1),
    op("Cumsum", floats(0, 2), 0, exclusive=True),
    op("Cumsum", x, ints(3)).refused(r"in \[-3, 3\), got 3"),
]

row = np.float32([[-1, 0, 0, 2, 2, 2, 5], [0, 1, 2, 3, 4, 5, nan]])
sought = np.float32([[nan, -0.0, 2, 3, inf, -inf]] * 2)
scores = np.float32([[1, nan, 3], [1, 2, inf], [1, 2, 3], [1, 2, 3], [1, 1, 1], [1, 2, 3], [1, 2, 3]])

SORTING = [
    op("TopKV2", ties, 3).with_gradient().exactly(),
    op("TopKV2", np.float32([-0.0, 0, -1, 0, -0.0]), 4).exactly(),
    op("TopKV2", gaps[::2], 1),
    op("TopKV2", bytes_, ints(2, np.int64), index_type=tf.int16),
    op("TopKV2", x, 0),
    op("TopKV2", x, ints(5)).refused(r"k must be in \[0, 4\], got 5"),
    graph("folded TopKV2", lambda: raw("TopKV2", ties, 3)),
    op("ApproxTopK", x, k=2, aggregate_to_topk=False),
    op("ApproxTopK", x, k=2, is_max_k=False, reduction_dimension=1).on_bridge().with_gradient(),
    op("NthElement", ties, ints(2)).with_gradient(),
    op("NthElement", bytes_, 0, reverse=True),
    op("NthElement", ties, ints(4)).refused(r"n must be in \[0, 4\)"),
    op("InTopKV2", scores, ints([2, 1, -1, 3, 2, 1, 0]), ints(2)),
    op("InTopK", scores, ints([2, 1, -1, 3, 2, 1, 2], np.int64), k=1),
    op("InTopKV2", scores, ints([0]), 1).refused(r"targets must have shape \(7,\)"),
    each("LowerBound UpperBound", row, sought),
    each("LowerBound UpperBound", bytes_[:, :0], bytes_, out_type=tf.int64),
    op("LowerBound", row, sought[:1]).refused("same number of rows"),
    op("Bucketize", sought, boundaries=[0, 2, 2, 2.5]),
    op("Bucketize", ints([-1, 0, 1, 9]), boundaries=[-0.5, 0.5, 9]),
    op("Bucketize", sought, boundaries=[1, 0]).refused("must be sorted"),
]

CASES = [*REDUCTIONS, *SCANS, *SORTING]

test_against_tensorflow = compare(CASES)


@covers("TopK")
def test_top_k_with_k_as_an_attribute():
    # Today's TensorFlow cannot run this version, even in an old graph.
    for actual, expected in zip(tx.ops.TopK(ties, k=2), tf.math.top_k(ties, 2)):
        assert_same(actual, expected, exact=True)


def test_a_matrix_of_axes_is_refused():
    with pytest.raises(tx.InvalidArgumentError, match="must be a vector"):
        tx.ops.Sum(input=x, reduction_indices=ints([[0], [1]]))
