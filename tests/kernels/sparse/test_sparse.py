"""The ops that data sizes, and those on sparse tensors."""

import jax
import numpy as np
import tensorflow as tf

from oracle import compare, const, covers, each, floats, graph, ints, op, raw, strings


def longs(values):
    return ints(values, np.int64)


odd = np.float32([2, np.nan, -0.0, 1, 0, np.nan, 2])
table = ints([[1, 0, 1], [2, 0, 2], [1, 0, 1]])
cells, shuffled = longs([[0, 1], [0, 3], [2, 0]]), longs([[2, 0], [0, 3], [0, 1]])
values, size = floats(3), const(longs([4, 5]))
seven, words, others = np.float32(7), strings(["b", b"\0", ""]), longs([[0, 0], [0, 3], [3, 4]])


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
    *(op("Unique", longs(np.arange(200) ** 2 % 61 * scale)) for scale in (1, -1, 2**20)),
    op("UniqueWithCounts", np.int8(np.arange(200) ** 2 % 61 - 9)),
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
    op("SparseFillEmptyRows", cells, words, size, strings("?")),
    op("SparseFillEmptyRows", longs([[1, 3], [0, 1], [1, 0]]), values, longs([2, 5]), seven),
    op("SparseFillEmptyRows", longs([[0], [1], [1]]), values, longs([2]), seven).with_gradient(),
    op("SparseConcat", [cells, shuffled], [values, -values], [size, size], concat_dim=-1),
    op("SparseConcat", [cells, cells[:0]], [words, words[:0]], [size, longs([2, 5])], concat_dim=0),
    op("SparseConcat", [cells] * 2, [values] * 2, [size, longs([3, 5])], concat_dim=1).refused("must agree"),
    op("SparseSlice", shuffled, values, size, longs([0, 1]), longs([9, 3])).with_gradient(),
    op("SparseSlice", cells, words, size, longs([2, 7]), longs([1, 1])),
    op("SparseSliceGrad", values[:2], cells, longs([0, 1]), longs([[0, 0], [0, 2]])),
    op("SparseSplit", longs(-1), shuffled, words, size, num_split=3),
    op("SparseSplit", longs(0), cells, values, size, num_split=5).refused(r"in \[1, 4\]"),
    op("SparseAdd", cells, values, size, others, floats(3, seed=1), size, np.float32(0)).with_gradient(),
    op("SparseAdd", cells, ints([1, 2, 3]), size, others, ints([1, -1, 9]), size, ints(2)),
    op("SparseAdd", shuffled, values, size, others, values, size, np.float32(0)),
    op("SparseAdd", cells, values, size, cells, values, longs([4, 6]), seven).refused("one shape"),
    op("SparseAddGrad", values, cells, others, longs([[0, 0], [0, 1], [2, 0]])),
    each("SparseSparseMaximum SparseSparseMinimum", cells, values, size, others, -values, size),
    each("SparseReduceSumSparse SparseReduceMaxSparse", shuffled, values, size, ints(-1), keep_dims=True),
    each("SparseReduceSumSparse SparseReduceMaxSparse", cells, ints([-1, -2, -3]), size, ints([0, 1])),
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
    op("SparseReorder", shuffled, words, size),
    op("SparseReshape", cells, size, longs([-1, 5])),
    op("SparseToDense", cells, size, words, strings("?")),
    each("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", longs([3, 0, 1]), floats(5)),
    each("SparseDenseCwiseMul SparseDenseCwiseDiv", shuffled, values, size, floats(4, 1)).with_gradient(),
    each("SparseDenseCwiseAdd SparseDenseCwiseDiv", cells, ints([7, -7, 1]), size, ints([1, 2, 3, 4, 5])),
    op("SparseDenseCwiseMul", cells, values, size, floats(4)).refused("must broadcast"),
    op("SparseReduceSum", shuffled, values, size, [1]).with_gradient(),
    each("SparseReduceSum SparseReduceMax", cells, -abs(values), size, [-2], keep_dims=True),
    op("SparseReduceMax", cells, values, size, [2]).refused(r"in \[-2, 2\)"),
    op("SparseSoftmax", cells, values, size).with_gradient(),
    op("SparseSoftmax", shuffled, 100 * values, size),
]

CASES = [case.dynamic() for case in SIZED_BY_DATA] + SPARSE

test_against_tensorflow = compare(CASES)


@covers("SparseDenseCwiseAdd", "SparseSparseMaximum", "SparseSparseMinimum")
def test_gradients_that_tensorflow_declares_but_lacks():
    def total(indices, x):
        shifted = raw("SparseDenseCwiseAdd", indices, x, size.value, floats(5))[0]
        operands = indices, shifted, size.value, others, np.float32([0, 9, 0]), size.value
        return tf.reduce_sum(
            raw("SparseSparseMaximum", *operands)[1] + 2 * raw("SparseSparseMinimum", *operands)[1]
        )

    case = graph("total", total, cells, np.float32([5, 5, -5]))
    definition, _, [result] = case.build()
    model = case.translate(definition, [result])
    found = jax.grad(lambda x: model.apply({}, {"feed_0:0": cells, "feed_1:0": x})[0][result.name])(
        case.inputs[1]
    )
    assert found.tolist() == [1, 2, 2]
