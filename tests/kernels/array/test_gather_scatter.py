import numpy as np
import tensorflow as tf

from oracle import aligned, bfloat16, compare, const, floats, graph, ints, op, raw, variable

x = floats(4, 3, 2)
cells = ints([[0, 1], [3, 2], [0, 1]])
strays = ints([[0, 1], [4, 0], [1, -1]], np.int64)
rows = ints([[3, 0], [1, 3]])
nan = np.nan


def each(names, *inputs, **attrs):
    return [op(name, *inputs, **attrs) for name in names.split()]


def in_turn(prefix, names):
    """Updates one variable with each of the ops."""

    def function(handle, indices, updates):
        last = []
        for name in names.split():
            with tf.control_dependencies(tf.nest.flatten(last)):
                last = raw(prefix + name, handle, indices, updates)
                updates = updates[::-1] + 1
        return last

    return function


GATHER = [
    op("Gather", x, rows).with_gradient(),
    op("GatherV2", x, ints([[2, 0], [2, 2]], np.int64), -2).with_gradient(),
    op("GatherV2", x, ints([[1], [0], [1], [1]]), 2, batch_dims=1).with_gradient(),
    op("GatherV2", x > 0, ints([[1], [0], [2], [1]], np.int16), 1, batch_dims=-1),
    op("GatherV2", floats(0, 3), ints([]), 0),
    op("GatherV2", floats(3, 0), ints([7]), 0),
    op("GatherV2", x, ints([0, 4]), 0).refused(r"indices must be in \[0, 4\)"),
    op("GatherV2", x, const(ints([0, -1])), 0).refused(r"got \[-1\]"),
    op("GatherV2", x, ints([2**32], np.int64), 0).refused(r"in \[0, 4\)"),
    op("GatherV2", floats(0, 3), ints([0]), 0).refused(r"in \[0, 0\)"),
    op("GatherV2", x, ints([[0]]), ints(1), batch_dims=1).refused("first 1 sizes"),
    op("GatherNd", x, cells).with_gradient(),
    op("GatherNd", x, np.zeros((2, 0), np.int32)),
    op("GatherNd", x, strays, bad_indices_policy="IGNORE"),
    op("GatherNd", x, strays).refused(r"within the shape \(4, 3\)"),
    op("GatherNd", x, const(strays)).refused(r"got \[\[4, 0\], \[1, -1\]\]"),
    op("GatherNd", x, cells, bad_indices_policy="CLIP").refused("must be one of"),
    op("ResourceGather", variable(x), rows, dtype=tf.float32),
    op("ResourceGather", variable(x), ints([2, 0, 1, 1]), dtype=tf.float32, batch_dims=1),
    op("ResourceGather", variable(x), ints(4), dtype=tf.float32).refused(r"in \[0, 4\)"),
    op("ResourceGatherNd", variable(x), cells, dtype=tf.float32),
    op("DynamicStitch", [const(rows), const(ints(2))], [floats(2, 2, 3), floats(3)]).with_gradient(),
    op("ParallelDynamicStitch", [ints([2, 0]), ints([]), ints([1])], [x[:2], x[:0], x[3:]]).with_gradient(),
    op("DynamicStitch", [ints([0, -1])], [floats(2)]).refused("non-negative, got -1"),
    op("DynamicStitch", [ints([0, 1])], [floats(3)]).refused(r"shape \(2,\)"),
]

SCATTER = [
    op("ScatterNd", cells, floats(3, 2), [4, 3, 2]).with_gradient(),
    op("ScatterNd", cells, np.array([True, False, True]), [4, 3]),
    op("ScatterNd", strays, floats(3, dtype=bfloat16), ints([4, 3], np.int64), bad_indices_policy="IGNORE"),
    op("ScatterNd", np.zeros((0, 1), np.int32), floats(0, 2), [3, 2]),
    op("ScatterNd", cells, floats(3), ints([4, 2])).refused(r"within the shape \(4, 2\)"),
    op("ScatterNd", cells, floats(2), ints([4, 3])).refused(r"updates must have shape \(3,\)"),
    *[
        op(name, x, cells, floats(3, 2)).with_gradient()
        for name in ("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "ScatterNdNonAliasingAdd")
    ],
    *[
        op(name, np.float32([1, 2, 3]), ints([[0], [1], [1], [2]]), np.float32([1, 0, 0, 5])).with_gradient()
        for name in ("TensorScatterMin", "TensorScatterMax")
    ],
    *each("TensorScatterMin TensorScatterMax", np.float32([nan, 2]), ints([[0], [1]]), np.float32([1, nan])),
    op("TensorScatterUpdate", x, strays, floats(3, 2), bad_indices_policy="IGNORE"),
    op("TensorScatterUpdate", x, strays, floats(3, 2)).refused("within the shape"),
    *each("InplaceUpdate InplaceAdd InplaceSub", aligned(x), ints([-1, 5, 1]), floats(3, 3, 2)),
    op("InplaceAdd", x, ints([1]), x).refused("a row of x for each"),
]

VARIABLES = [
    *[
        graph(f"{prefix}{names.split()[0]}", in_turn(prefix, names), variable(x, prefix[0] == "S"), *inputs)
        for prefix, names, inputs in [
            *[
                (prefix, names, (rows, floats(2, 2, 3, 2)))
                for prefix in ("Scatter", "ResourceScatter")
                for names in ("Update Add Mul", "Sub Div", "Min Max")
            ],
            *[
                (prefix, names, (cells, floats(3, 2)))
                for prefix in ("ScatterNd", "ResourceScatterNd")
                for names in ("Update Add", "Sub Min", "Max")
            ],
        ]
    ],
    op("ResourceScatterDiv", variable(ints([-70, 9])), ints([0, 1, 0]), ints(4)),
    op("ResourceScatterDiv", variable(np.float32([3e38])), ints([0, 0]), np.float32(1e20)),
    op("ResourceScatterDiv", variable(x), rows, np.float32(0)).refused("must not hold 0"),
    op("ResourceScatterAdd", variable(ints(1)), ints([0, 0]), ints(3)),
    op("ScatterDiv", variable(x, ref=True), ints([1]), np.float32(0)),
    op("ResourceScatterAdd", variable(x), ints([4]), np.float32(1)).refused(r"in \[0, 4\)"),
    op("ScatterAdd", variable(x, ref=True), ints([1]), x).refused(r"shape \(1, 3, 2\) or \(\)"),
    op("ResourceScatterNdAdd", variable(x), strays, floats(3, 2)).refused("within the shape"),
]

CASES = GATHER + SCATTER + VARIABLES

test_against_tensorflow = compare(CASES)
