"""The ops that data sizes, and those on sparse and ragged tensors."""

import numpy as np
import tensorflow as tf

from oracle import compare, const, floats, graph, ints, op, raw


def longs(values):
    return ints(values, np.int64)


odd = np.float32([2, np.nan, -0.0, 1, 0, np.nan, 2])
table = ints([[1, 0, 1], [2, 0, 2], [1, 0, 1]])
cells, shuffled = longs([[0, 1], [0, 3], [2, 0]]), longs([[2, 0], [0, 3], [0, 1]])
values, size = floats(3), const(longs([4, 5]))
seven = np.float32(7)


def products(indices, values, b):
    return [
        raw("SparseTensorDenseMatMul", indices, values, size.value, x, adjoint_a=a, adjoint_b=adjoint)
        for x, a, adjoint in [(b, False, False), (b[:4], True, False), (tf.transpose(b), False, True)]
    ]


SIZED_BY_DATA = [
    op("Where", odd),
    op("Where", floats(2, 3, 2) > 0),
    op("Where", np.zeros((2, 0), bool)),
    op("Unique", odd),
    op("Unique", ints([])),
    op("Unique", table).refused("x must be a vector"),
    op("UniqueV2", table, ints([-1]), out_idx=tf.int64),
    op("UniqueV2", table, ints([2])).refused(r"in \[-2, 2\)"),
    op("UniqueWithCounts", longs([5, 2**40, 5, -1, -1, 5])),
    op("UniqueWithCountsV2", table.astype(np.float32), ints([0])),
    op("ListDiff", ints([4, 1, 4, 2, 3]), ints([3, 1, 9]), out_idx=tf.int64),
    op("ListDiff", odd, np.float32([np.nan, 0])),
    op("DynamicPartition", floats(3, 3, 2), table, num_partitions=4).with_gradient(),
    op("DynamicPartition", floats(2), ints(1), num_partitions=2),
    op("DynamicPartition", floats(3, 3), table, num_partitions=2).refused(r"in \[0, 2\), got \[2, 2\]"),
    graph("masked", lambda x: tf.boolean_mask(x, x[:, 0] > 0), floats(6, 2)).with_gradient(),
    op("SparseFillEmptyRows", shuffled, values, size, seven).with_gradient(),
    op("SparseFillEmptyRows", cells[:0], values[:0], size, seven),
    op("SparseFillEmptyRows", cells, values, longs([2, 5]), seven).refused(r"in \[0, 2\), got \[2\]"),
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
]

SPARSE = [
    op("SparseToDense", cells, size, values, seven).with_gradient(),
    op("SparseToDense", ints([3, 1, 3]), [5], ints([1, 2, 3]), 0, validate_indices=False),
    op("SparseToDense", ints(1), [3], True, False),
    op("SparseToDense", shuffled, size, values, seven).refused("row-major order"),
    op("SparseToDense", ints([1, 1]), [3], seven, seven).refused("no repeats"),
    op("SparseToDense", ints([3]), [3], seven, seven, validate_indices=False).refused("within the shape"),
    op("SparseTensorDenseAdd", longs([[1, 1], [3, 0], [1, 1]]), values, size, floats(4, 5)).with_gradient(),
    op("SparseTensorDenseAdd", cells, values, size, floats(4, 4)).refused("must be b's shape"),
    graph("products", products, shuffled, values, floats(5, 2)).with_gradient(),
    graph(
        "complex_products", products, cells, floats(3, dtype=np.complex64), floats(5, 2, dtype=np.complex64)
    ),
    graph("half_products", products, cells, floats(3, dtype=np.float16), floats(5, 2, dtype=np.float16)),
    op("SparseTensorDenseMatMul", cells + 2, values, size, floats(5, 2)).refused("within the shape"),
    op("SparseTensorDenseMatMul", cells, values, size, floats(4, 2)).refused("got 5 and 4"),
    op("SparseReshape", cells, size, longs([2, -1, 2])),
    op("SparseReshape", cells, size, longs([3, -1])).refused("cannot reshape 20 elements"),
    op("SparseReorder", shuffled, values, size).with_gradient(),
    op("SparseFillEmptyRowsGrad", longs([3, 0, 1]), floats(5)),
]

CASES = [case.dynamic() for case in SIZED_BY_DATA] + SPARSE

test_against_tensorflow = compare(CASES)
