import numpy as np

import tf2xla_py as tx
from oracle import compare, const, each, floats, ints, op

inf, nan = np.inf, np.nan
x = floats(5, 2)
ties = np.float32([[0, 2], [0, 2], [3, 0], [3, 4], [1, -1]])
gaps = np.float32([nan, 1, 1, nan, -inf])
whole = ints([-1, -2, 7, 2, -9], np.int64)
ascending, scattered, picks = ints([1, 1, 3, 3, 4]), ints([2, 2, 0, 0, -1]), ints([4, 0, 0, 2, 1])
short_and_many = ints(np.sort(np.arange(150) ** 2 % 59))
no_weights = floats(0)


def forms(pattern, kinds):
    return " ".join(map(pattern.format, kinds.split()))


UNSORTED = forms("UnsortedSegment{}", "Sum Prod Max Min")
SORTED = forms("Segment{}", "Sum Prod Max Min Mean")
SPARSE, COUNTED, GRAD, GRAD_V2 = (
    forms("SparseSegment{}" + suffix, "Sum Mean SqrtN")
    for suffix in ("", "WithNumSegments", "Grad", "GradV2")
)

CASES = [
    each(UNSORTED, ties, scattered, 4).with_gradient(),
    each(UNSORTED, gaps, ascending, 6),
    each(UNSORTED, whole, const(scattered), ints(4, np.int64)),
    each(UNSORTED, floats(2, 2, 3, dtype=np.float16), ints([[0, 2], [2, 2]], np.int64), 3),
    each(UNSORTED, floats(0, 2), ints([]), 2),
    op("UnsortedSegmentSum", x, ints(1, np.int16), 2),
    op("UnsortedSegmentSum", x, scattered, 2).refused("below num_segments, which is 2"),
    op("UnsortedSegmentSum", x, ints([0, 1]), 2).refused("must start with"),
    op("UnsortedSegmentMax", x, scattered, ints(-1)).refused("non-negative"),
    each(forms("Segment{}V2", "Sum Prod Max Min"), x, ascending, 4).on_bridge(),
    each(SORTED, ties, ascending).dynamic().with_gradient(),
    each(SORTED, ties, const(ascending)),
    each(SORTED, gaps, ascending).dynamic(),
    each(SORTED, whole, ascending).dynamic(),
    each(SORTED, whole, const(ascending)),
    each(SORTED, floats(0, 2), ints([])).dynamic(),
    op("SegmentSum", x, ints([0, 2, 1, 2, 2])).refused(r"sorted and non-negative, unlike \[1\]"),
    op("SegmentMax", x, ints([-1, 0, 0, 0, 0])).refused("non-negative"),
    op("SegmentMean", x, ints([0])).refused("a row for each"),
    each(SPARSE, x, picks, ascending).dynamic().with_gradient(),
    each(SPARSE, floats(9, 64), ints(np.arange(150) % 9), short_and_many).dynamic(),
    each(SORTED, floats(150, 8, 8, dtype=np.float16), short_and_many).dynamic(),
    each(SORTED, np.int8(floats(150, 64) * 9), short_and_many).dynamic(),
    each(SPARSE, x.astype(np.float16), picks, const(ascending)),
    op("SparseSegmentSum", x, picks + 1, ascending).refused(r"indices must be in \[0, 5\)"),
    op("SparseSegmentSum", x, picks[1:], ascending).refused("one length"),
    each(COUNTED, x, picks, ascending, 6).with_gradient(),
    op("SparseSegmentSumWithNumSegments", x, picks, ascending, 4).refused(r"segment_ids must be in \[0, 4\)"),
    op("SparseSegmentSumWithNumSegments", x, picks, picks, 5).refused("must be sorted"),
    each(GRAD, x, picks, ascending, 6),
    op("SparseSegmentMeanGrad", x, picks, ascending, 4).refused(r"indices must be in \[0, 4\)"),
    each(GRAD_V2, x, picks, ascending, 6).dynamic(),
    op("Bincount", ints([[0, 1], [5, 1]]), 3, no_weights),
    op("Bincount", picks, 5, whole),
    op("Bincount", scattered, 3, no_weights).refused("non-negative"),
    op("DenseBincount", ints([[0, 1], [1, 1]], np.int64), const(np.int64(3)), floats(2, 2)),
    op("DenseBincount", picks, 3, floats(5), binary_output=True),
    op("DenseBincount", picks, 3, floats(4)).refused(r"weights must be empty or have shape \(5,\)"),
    op("HistogramFixedWidth", np.append(np.arange(100) / 10, [inf, -inf]), np.array([0.3, 9.3]), 45),
    op("HistogramFixedWidth", ints([2**31 - 1, -(2**31), 0]), ints([-(2**31), 2**31 - 1]), 4, dtype=np.int64),
    op("HistogramFixedWidth", gaps, np.float32([0, 1]), 2).refused("NaN"),
    op("HistogramFixedWidth", x, np.float32([1, 1]), 2).refused("increasing"),
]

test_against_tensorflow = compare(CASES)


def test_a_long_segment_keeps_its_precision():
    data, ids = np.full(1_000_000, 0.1, np.float32), np.zeros(1_000_000, np.int32)
    np.testing.assert_allclose(tx.ops.SegmentSum(data=data, segment_ids=ids), [100_000], 1e-6)
    np.testing.assert_allclose(tx.ops.SparseSegmentMean(data=data, indices=ids, segment_ids=ids), [0.1], 1e-6)
