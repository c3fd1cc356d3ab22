"""Reshaping, joining, reordering and creating arrays."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import bfloat16, compare, floats, graph, ints, op, raw

x = floats(2, 3, 4)
z = floats(2, 3, dtype=np.complex64)
image = floats(2, 4, 6, 4)
f32 = np.float32


def bitcasts(x):
    types = [tf.int32, tf.uint8, tf.float64, tf.complex64]
    pairs = tf.bitcast(x, tf.complex64)
    return [tf.bitcast(x, t) for t in types], [
        tf.bitcast(pairs, t) for t in (tf.int64, tf.int16, tf.complex128)
    ]


def ranges():
    ends = [
        (0, 5, 1),
        (7, -3, -3),
        (4, 4, 2),
        (0, 1000, 7),
        (2**40, 2**40 + 9, 4),
        (0.1, 1.0, 0.3),
        (1, 0, -0.01),
    ]
    return [tf.range(*each) for each in ends]


SHAPES = [
    op("Reshape", x, ints([4, -1], np.int64)).with_gradient(),
    graph("reshape_empty", lambda x: [tf.reshape(x, s) for s in ([-1, 2], [0, -1], [5, 0])], floats(0, 6)),
    op("Reshape", floats(1, 1), ints([])),
    op("Reshape", x, ints([5, -1])).refused(r"24 elements to \[5, -1\]"),
    op("Reshape", x, ints([-1, -1])).refused("only one size"),
    op("Reshape", x, ints([-2, 12])).refused("non-negative"),
    op("Squeeze", floats(1, 2, 1, 0)),
    op("Squeeze", floats(1, 2, 1), squeeze_dims=[-1, 2]).with_gradient(),
    op("Squeeze", x, squeeze_dims=[1]).refused("axis 1, whose size is 3"),
    op("ExpandDims", x, ints([-1])).with_gradient(),
    op("ExpandDims", x, ints(4)).refused(r"dim must be in \[-4, 4\), got 4"),
    op("Transpose", x, [2, 0, 1]).with_gradient(),
    op("Transpose", x, ints([0, 1, 1])).refused("each of 3 axes once"),
    op("ConjugateTranspose", z, [1, 0]).with_gradient(),
    op("BroadcastTo", floats(3, 1), [2, 3, 4]).with_gradient(),
    op("BroadcastTo", floats(3, 2), ints([3, 4])).refused(r"\(3, 2\) to \(3, 4\)"),
    op("Tile", x, [2, 1, 3]).with_gradient(),
    op("Tile", x > 0, ints([1, 0, 2])),
    op("Tile", x, ints([2, 2])).refused("3 counts"),
    op("Tile", x, ints([2**30] * 3, np.int64)).refused("too many elements"),
    graph("bitcasts", bitcasts, floats(3, 2, 2)).exactly(),
    op("Bitcast", floats(3), type=tf.float64).refused("the 2 float32 of one float64"),
]

JOINING = [
    op("Pack", [x, -x], axis=-2).with_gradient(),
    op("Pack", [x, x[1:]]).refused("one shape"),
    op("Unpack", x, num=3, axis=1).with_gradient(),
    op("Unpack", x, num=3).refused("num is 3, but axis 0 has size 2"),
    op("ConcatV2", [x, x[:, :0], x[:, :1]], -2).with_gradient(),
    op("ConcatV2", [x, x[1:]], ints(1)).refused("differ only in axis 1"),
    op("Concat", 2, [x, x]).with_gradient(),
    op("ConcatOffset", -1, [ints([2, 3]), ints([2, 5]), ints([2, 1])]),
    op("Split", -1, x, num_split=2).with_gradient(),
    op("Split", ints(1), x, num_split=2).refused("3 does not split into 2"),
    op("SplitV", x, [1, -1, 0], 2, num_split=3).with_gradient(),
    op("SplitV", x, ints([1, 2]), ints(2), num_split=2).refused("add up to 4"),
    op("SplitV", x, ints([-1, 5]), ints(2), num_split=2).refused("non-negative"),
]

REORDERING = [
    op("Reverse", x, [True, False, True]).with_gradient(),
    op("ReverseV2", x, [-1, 0]).with_gradient(),
    op("ReverseV2", x, ints([-1, 2])).refused("must not repeat"),
    op("ReverseSequence", x, ints([0, 1, 2, 2]), seq_dim=0, batch_dim=2).with_gradient(),
    op("ReverseSequence", x, ints([3, 4]), seq_dim=1).refused(r"seq_lengths must be in \[0, 4\)"),
    op("Roll", x, ints([1, -1000, 2], np.int64), [2, 1, -1]).with_gradient(),
    op("Roll", x, [-7, 0, 1], [2, 1, 0]).with_gradient(),
    op("Roll", floats(0, 2), ints(1), 0),
    op("Roll", x, ints([1, 2]), ints([0])).refused("one entry for each"),
    graph("inverses", lambda p: [raw("InvertPermutation", q) for q in (p, [1, 2, 0])], ints([3, 0, 2, 1])),
    op("InvertPermutation", ints([0, 2, 2])).refused("must not repeat"),
    op("InvertPermutation", ints([0, 3, 1])).refused(r"in \[0, 3\)"),
    op("UnravelIndex", ints([0, 22, 41]), ints([7, 2, 3])),
    op("UnravelIndex", ints(6), ints([2, 3])).refused("within dims"),
    op("UnravelIndex", ints(0), ints([2, 0])).refused("dims must be positive"),
    op("DataFormatDimMap", np.arange(-5, 5), src_format="NDHWC", dst_format="NCDHW"),
    op("DataFormatDimMap", ints(0), src_format="NHWC", dst_format="NCHH").refused("the same 4 or 5 letters"),
    op("DataFormatVecPermute", ints([[1, 2], [3, 4], [5, 6], [7, 8]])),
    op("DataFormatVecPermute", ints([5, 9]), dst_format="WHNC"),
    op("DataFormatVecPermute", ints([5, 9, 1])).refused("4 or 2 sizes"),
]

BLOCKS = [
    op("SpaceToBatchND", image, [3, 2], [[1, 1], [0, 2]]).with_gradient(),
    op("SpaceToBatchND", x, [2], ints([[0, 0]])).refused(r"multiples of block_shape \[2\]"),
    op("BatchToSpaceND", floats(6, 2, 3), [3, 2], [[1, 2], [0, 1]]).with_gradient(),
    op("BatchToSpaceND", x, [2], ints([[4, 3]])).refused("take more than"),
    op("SpaceToBatch", image, [[1, 1], [0, 0]], block_size=2).with_gradient(),
    op("BatchToSpace", floats(8, 2, 1, 3), [[0, 1], [0, 0]], block_size=2).with_gradient(),
    *[op(name, image, block_size=2).with_gradient() for name in ("SpaceToDepth", "DepthToSpace")],
    *[
        op(name, image, block_size=2, data_format="NCHW").on_bridge()
        for name in ("SpaceToDepth", "DepthToSpace")
    ],
    op("SpaceToDepth", floats(1, 2, 2, 4, 4), block_size=2, data_format="NCHW_VECT_C").on_bridge(),
    op("DepthToSpace", floats(1, 8, 2, 3, 4), block_size=2, data_format="NCHW_VECT_C").on_bridge(),
    op("SpaceToDepth", image, block_size=4).refused("width 6 must be multiples of block_size 4"),
    op("DepthToSpace", image, block_size=3).refused("4 channels"),
]

CREATION = [
    op("Fill", [2, 3], f32(1.5)).with_gradient(),
    op("Fill", ints([2, -1]), f32(0)).refused(r"non-negative, got \[2, -1\]"),
    op("Fill", ints([2]), floats(2)).refused("value must be a scalar"),
    op("Empty", ints([2, 0, 3]), dtype=tf.int64, init=True),
    graph("ones", lambda *xs: [raw("OnesLike", x) for x in xs], z, x > 0, floats(50, dtype=bfloat16)),
    graph("ranges", ranges),
    op("Range", ints(1), ints(9), ints(3)),
    op("Range", ints(1), ints(9), ints(0)).refused("delta must not be 0"),
    op("Range", ints(9), ints(1), ints(1)).refused("do not lead from 9 to 1"),
    graph("spaces", lambda a, b: [raw("LinSpace", a, b, n) for n in (1, 2, 7)], f32(0.1), f32(-3)),
    op("LinSpace", f32(0), f32(1), ints(0)).refused("num must be positive"),
    op("OneHot", ints([[0, 2], [-1, 3]]), 3, f32(np.inf), f32(-1), axis=1),
    op("OneHot", ints([44, 255], np.uint8), 301, True, False),
    op("OneHot", ints([1]), ints(-1), f32(1), f32(0)).refused("depth must be non-negative"),
]

CASES = SHAPES + JOINING + REORDERING + BLOCKS + CREATION

# Ranks that TensorFlow's kernels let pass, though its shape inference does not.
LENIENT = [
    op("Reshape", floats(2, 3), ints(-1)),
    op("Reshape", floats(2, 3), ints([[6]])).refused("vector"),
    op("Fill", ints(3), floats(1)),
    op("Fill", [3], floats(1, 1)).refused("scalar"),
    op("Range", ints([1]), ints([7]), ints([2])),
    op("Range", ints([[1]]), 7, 2).refused("scalar"),
    op("ConcatV2", [floats(2), floats(3)], ints([0])),
    op("Concat", ints([0]), [floats(2), floats(3)]),
    op("SplitV", floats(3), [1, 2], ints([[0]]), num_split=2),
    op("ExpandDims", floats(3), ints([[1]])),
    op("Sum", floats(2, 3, 2), ints([[2]])),
    op("MatrixDiagPartV3", floats(3, 3), [0, 1], floats(1, 1)),
]
CASES += [case.unshaped() for case in LENIENT]
test_against_tensorflow = compare(CASES)


def test_a_bitcast_between_floats_has_no_gradient():
    with pytest.raises(tx.UnsupportedOpError, match="no gradient"):
        jax.grad(lambda x: tx.ops.Bitcast(input=x, type="bfloat16")[0])(f32(1))
