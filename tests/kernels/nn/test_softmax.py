import numpy as np

from oracle import bfloat16, compare, floats, ints, op

logits, labels = floats(4, 3), floats(4, 3, low=0, high=1, seed=1)
extreme = np.float32([[1, -np.inf, 2], [1e30, -1e30, 0], [np.inf, 1, 2], [-np.inf] * 3, [np.nan, 1, 2]])

CASES = [
    *[
        case
        for name in ("Softmax", "LogSoftmax")
        for case in (
            op(name, floats(2, 3, 4)).with_gradient(),
            op(name, extreme),
            op(name, extreme[:2]).with_gradient(),
            op(name, floats(3000, dtype=bfloat16)),
            op(name, floats(2, 0, dtype=np.float64)),
            op(name, np.float32(1)).refused("at least rank 1"),
        )
    ],
    op("SoftmaxCrossEntropyWithLogits", logits, labels).with_gradient(),
    op("SoftmaxCrossEntropyWithLogits", extreme, np.float32([[1, 0, 0]])),
    op("SoftmaxCrossEntropyWithLogits", logits.astype(np.float16), labels.astype(np.float16)),
    op("SoftmaxCrossEntropyWithLogits", floats(2, 0), floats(2, 0)),
    op("SoftmaxCrossEntropyWithLogits", floats(3), floats(3)).refused("must make a matrix"),
    op("SparseSoftmaxCrossEntropyWithLogits", logits, ints([0, 2, 1, 2])).with_gradient(),
    op("SparseSoftmaxCrossEntropyWithLogits", extreme[:2], ints([0, 2], np.int64)).with_gradient(),
    op("SparseSoftmaxCrossEntropyWithLogits", floats(0, 2, dtype=np.float16), ints([])),
    op("SparseSoftmaxCrossEntropyWithLogits", logits, ints([0, 3, 1, 2])).refused(r"range \[0, 3\)"),
    op("SparseSoftmaxCrossEntropyWithLogits", logits, ints([0, -1, 1, 2])).refused(r"range \[0, 3\)"),
    op("SparseSoftmaxCrossEntropyWithLogits", logits, ints([0])).refused(r"labels must have shape \[4\]"),
    op("SparseSoftmaxCrossEntropyWithLogits", floats(0, 0), ints([])).refused("at least one class"),
]

test_against_tensorflow = compare(CASES)
