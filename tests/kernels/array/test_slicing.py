import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

import tf2xla_py as tx
from oracle import compare, floats, graph, ints, op, variable

x = floats(5, 4, 3)
every_other = [1, 3], [5, 0], [2, -2]


def subscripts(x):
    return (
        x[1:-1, ::-1],
        x[..., None, -1],
        x[-9:9:3, 3:0:-2],
        x[3:1],
        x[None, 2, ..., 1:],
        x[4, 3, 2],
        x[-9::-1],
    )


def traced_subscripts(x, i):
    return x[i], x[:, i], x[i, 1:3], x[::-2, i, 2], x[..., i + 1]


def summed_in_loop(pick, steps):
    def function(x):
        def step(i, total):
            return i + 1, total * 2 + tf.reduce_sum(pick(x, i), 0)

        return tf.while_loop(lambda i, _: i < steps, step, (0, x[0]))[1]

    return function


def assign_row(ref, i, row):
    return tf.raw_ops.StridedSliceAssign(
        ref=ref, begin=[i], end=[i + 1], strides=[1], value=row, shrink_axis_mask=1
    )


LOOPS = {
    "row": summed_in_loop(lambda x, i: x[4 - i][None], 5),
    "window": summed_in_loop(lambda x, i: x[i : i + 2, :, :], 4),
    "batch": summed_in_loop(lambda x, i: x[2 * i : (i + 1) * 2], 2),
    "slice": summed_in_loop(lambda x, i: tf.slice(x, [i, 0, 0], [2, -1, -1]), 4),
}

CASES = [
    op("Slice", x, [1, 0, 3], [2, -1, 0]),
    op("Slice", x, ints([1, 2, 0], np.int64), ints([2, -1, 3], np.int64)).with_gradient(),
    op("Slice", x, ints([4, 0, 0]), [2, 1, 1]).refused(r"begin\[0\] must be in \[0, 3\]"),
    op("Slice", x, ints([0, -1, 0]), [2, 1, 1]).refused(r"begin\[1\] must be in \[0, 3\]"),
    op("Slice", x, ints([0, 0, 0]), ints([6, 1, 1])).refused("take 6 of 5"),
    op("Slice", x, ints([0, 0]), ints([1, 1])).refused("3 entries"),
    graph("subscripts", subscripts, x).with_gradient(),
    graph("traced_subscripts", traced_subscripts, x, ints(-2)).with_gradient(),
    graph("fed_range", lambda x, i, n: x[i, 1:n], x, ints(1, np.int64), ints(-1, np.int64)),
    graph("index_too_large", lambda x, i: x[:, i], x, ints(4)).refused(r"begin\[1\] must be in \[-4, 3\]"),
    graph("constant_index_too_small", lambda x: x[-6], x).refused("got -6"),
    graph("index_into_nothing", lambda x, i: x[i], floats(0, 2), ints(0)).refused("take 1 of 0"),
    graph("too_many_indices", lambda x: x[0, 0, 0, 0], x).refused("4 axes are sliced"),
    op("StridedSlice", x, ints([0]), ints([2]), ints([0])).refused("strides must not be 0"),
    op("StridedSlice", x, ints([0, 0]), [0, 0], [1, 1], ellipsis_mask=3).refused("one ellipsis"),
    *[graph(f"{name}_in_loop", function, x).with_gradient() for name, function in LOOPS.items()],
    graph("window_cut_short", summed_in_loop(lambda x, i: x[i : i + 2], 5), x).bounded(),
    graph("window_from_the_end", summed_in_loop(lambda x, i: x[i - 1 : i + 1], 3), x).bounded(),
    graph("loop_past_the_end", summed_in_loop(lambda x, i: x[i][None], 6), x).refused(r"in \[-5, 4\]"),
    op("StridedSliceGrad", [5, 4, 3], *every_other, floats(2, 2, 3)).with_gradient(),
    op("StridedSliceGrad", [5, 4], ints([-2]), [0], [1], floats(4), shrink_axis_mask=1),
    op("StridedSliceGrad", ints([5, 4, 3]), *every_other, floats(2, 3)).refused("the slice's shape"),
    op("TensorStridedSliceUpdate", x, *every_other, floats(2, 2, 3)).with_gradient(),
    op("TensorStridedSliceUpdate", x > 0, [0, 1], [0, 3], [3, 1], floats(1, 1, 2, 1) > 0, end_mask=1),
    op("TensorStridedSliceUpdate", x, *every_other, floats(2)).refused("cannot broadcast"),
    op("ResourceStridedSliceAssign", variable(x), *every_other, floats(3)),
    graph("assign_row", assign_row, variable(x, ref=True), ints(-1), floats(4, 3)),
]

test_against_tensorflow = compare(CASES)


def program_of(case):
    built, _, tensors = case.build()
    return case.translate(built, tensors).program(case.feeds)[0]


def test_an_index_is_not_baked_in():
    assert not program_of(graph("", traced_subscripts, x, ints(1))).needed


@pytest.mark.parametrize("name", LOOPS)
def test_a_counter_that_stays_in_range_needs_no_check(name):
    assert not program_of(graph("", LOOPS[name], x)).failures


@given(basic_indices(x.shape, allow_newaxis=True))
def test_subscripts_mean_what_they_do_in_numpy(subscript):
    with tf.Graph().as_default() as built:
        name = tf.constant(x)[subscript].name
    np.testing.assert_array_equal(tx.translate(built.as_graph_def(), outputs=[name])()[name], x[subscript])
