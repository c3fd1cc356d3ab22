import numpy as np

from oracle import compare, floats, ints, op

x = floats(2, 3)
seven = np.float32(7)

CASES = [
    op("Pad", x, ints([[1, 0], [0, 2]])).with_gradient(),
    op("Pad", floats(0, 2, dtype=np.float64), ints([[1, 0], [0, 2]], np.int64)),
    op("Pad", ints(3, np.int64), np.zeros((0, 2), np.int32)),
    op("Pad", x, ints([[1, 0], [0, -2]])).refused(r"non-negative, got \[\[1, 0\], \[0, -2\]\]"),
    op("Pad", x, ints([[1, 0]])).refused(r"shape \(2, 2\)"),
    op("PadV2", x, [[1, 1], [2, 0]], seven).with_gradient(),
    op("PadV2", x, [[1, 1], [2, 0]], floats(2)).refused("constant_values must be a scalar"),
    *[op("MirrorPad", x, [[1, 1], [2, 0]], mode=mode).with_gradient() for mode in ("REFLECT", "SYMMETRIC")],
    op("MirrorPad", x, [[2, 2], [3, 3]], mode="SYMMETRIC"),
    op("MirrorPad", x, ints([[2, 0], [0, 0]]), mode="REFLECT").refused("too large"),
    *[
        op("MirrorPadGrad", floats(5, 7), [[1, 1], [2, 1]], mode=m).with_gradient()
        for m in ("REFLECT", "SYMMETRIC")
    ],
    op("MirrorPadGrad", np.arange(7, dtype=np.int32), [[2, 2]], mode="REFLECT"),
    op("XlaPad", x, seven, [1, 0], [0, 2], [1, 2]).on_bridge(),
    op("XlaPad", x, seven, ints([-1, 1]), ints([0, -2]), ints([0, 1])).on_bridge(),
    op("XlaPad", x, floats(1), [0, 0], [0, 0], [0, 0]).on_bridge().refused("padding_value must be a scalar"),
    op("XlaPad", x, seven, ints([0]), [0, 0], [0, 0]).on_bridge().refused(r"padding_low .* got \[0\]"),
    op("XlaPad", x, seven, [0, 0], [0, 0], ints([0, -1]))
    .on_bridge()
    .refused(r"padding_interior .* \[0, -1\]"),
    op("XlaPad", x, seven, ints([-3, 0]), [0, 0], [0, 0]).on_bridge().refused("crop more"),
]

test_against_tensorflow = compare(CASES)
