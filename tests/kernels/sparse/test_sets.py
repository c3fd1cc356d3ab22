"""Counts, sets and edit distances."""

import numpy as np

from oracle import compare, const, floats, graph, ints, op, raw, strings


def longs(values):
    return ints(values, np.int64)


cells, size = longs([[0, 0], [0, 1], [0, 3], [2, 0], [2, 1]]), longs([4, 5])
others, splits = longs([[0, 0], [0, 1], [1, 0]]), longs([0, 3, 3, 5])
bins, words, none = ints([3, 1, 3, 0, 7]), strings(["b", b"\xff", "b", "", "a"]), floats(0)


def set_operations(name):
    return lambda *args: [raw(name, *args, set_operation=x) for x in ("a-b", "b-a", "intersection", "union")]


DENSE = [
    op("SparseBincount", cells, bins, const(size), 4, floats(5)),
    op("SparseBincount", cells[:, 1:], bins, const(size[1:]), 9, ints([]), binary_output=True),
    op("RaggedBincount", splits, bins, 4, floats(5)),
    op("RaggedBincount", longs([0, 0, 5, 5]), bins, 8, none),
    op("RaggedBincount", splits, -bins, 4, none).refused("non-negative"),
    op("RaggedBincount", splits[:3], bins, 4, none).refused("must end with"),
]

SPARSE = [
    op("DenseCountSparseOutput", bins, floats(5), binary_output=False, minlength=9),
    op("DenseCountSparseOutput", longs([[2, 2], [5, 0]]), ints([]), binary_output=False, maxlength=5),
    op("DenseCountSparseOutput", bins, floats(4), binary_output=False).refused("weights must be empty or"),
    op("SparseCountSparseOutput", cells, bins, size, none, binary_output=True),
    op("RaggedCountSparseOutput", splits, bins, longs([1, 2, 3, 4, 5]), binary_output=False),
    op("RaggedCountSparseOutput", splits, -bins, none, binary_output=False).refused("non-negative"),
    graph(
        "dense",
        set_operations("DenseToDenseSetOperation"),
        ints([[[3, -1, 3]], [[0, 1, 2]]]),
        ints([[[3]], [[5]]]),
    ),
    graph("mixed", set_operations("DenseToSparseSetOperation"), words[:4, None], cells, words, size),
    graph("sparse", set_operations("SparseToSparseSetOperation"), cells, bins, size, others, bins[:3], size),
    op("DenseToDenseSetOperation", bins[None], bins[:, None], set_operation="union").refused("must agree"),
    op("SetSize", cells, words, size),
    op("SetSize", cells[::-1], bins, size).refused(r"row-major order.*indices\[1\] is \[2, 0\]"),
    op("EditDistance", cells, words, size, others, words[1:4], longs([2, 2])),
    op("EditDistance", others, bins[:3], size, cells, bins[::-1], size, normalize=False),
    op("EditDistance", cells[:0], bins[:0], size, cells, bins, size),
]

CASES = DENSE + [case.dynamic() for case in SPARSE]

test_against_tensorflow = compare(CASES)
