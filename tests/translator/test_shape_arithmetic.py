"""Array ops compute shapes, so they must fold in NumPy, and take symbolic dimensions."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats


def from_shape(x):
    """Sends the shape through many ops, and uses what comes out."""
    shape = tf.shape(x)
    batch, width = tf.unstack(tf.reverse(tf.roll(shape, 1, 0), [0]))
    sizes = tf.tile(tf.stack([batch, width])[None], [2, 1])
    sizes = tf.squeeze(tf.split(tf.transpose(sizes), 2, 1)[0], 1)
    sizes = tf.dynamic_stitch([[1], [0]], [tf.gather(sizes, [0]), tf.gather_nd(sizes, [[1]])])
    sizes = tf.gather(sizes, tf.math.invert_permutation(tf.range(tf.rank(x))))
    sizes = tf.concat([tf.slice(sizes, [1], [-1]), tf.broadcast_to(sizes[0], [1]), tf.fill([1], 1)], 0)
    return tf.reshape(x, sizes)


def subscripts(x):
    n = tf.shape(x)[0]
    return (
        x[0],
        x[-1],
        x[1:],
        x[:2],
        x[2:4],
        x[-2:],
        x[::2],
        x[::-1],
        x[n - 1],
        x[: n // 2],
        x[:, 1:7:2],
        x[2],
    )


def creation(x):
    n = tf.shape(x)[0]
    ranges = tf.range(n), tf.range(1, 2 * n, 3), tf.range(n, 0, -1), tf.range(2, n)
    return *ranges, tf.fill([n, 2], 1.5), tf.one_hot([0, 2], n), tf.eye(n), tf.raw_ops.OnesLike(x=x)


def joining(x):
    n = tf.shape(x)[0]
    parts = *tf.split(x, [1, -1]), *tf.split(x, 2, 1), *tf.unstack(x, axis=1)[:2]
    return *parts, tf.concat([x, x], 0), tf.stack([x, x], 1), tf.tile(x, [2, n]), tf.reshape(x, [-1, 4])


def indexing(x):
    n = tf.shape(x)[0]
    rows = tf.range(n)[::-1]
    return (
        tf.gather(x, rows),
        tf.gather(x, [0, 2]),
        tf.gather(x, rows % 8, batch_dims=1),
        tf.gather_nd(x, tf.stack([rows, rows % 8], 1)),
        tf.scatter_nd(rows[:, None], x, tf.shape(x)),
        tf.tensor_scatter_nd_update(x, [[0]], x[-1:]),
        tf.slice(x, [1, 0], [-1, 2]),
        tf.reverse_sequence(x, rows % 8, 1),
        tf.slice(x, [0, 0], [3, -1]),
        x + tf.slice(floats(20, 8), [0, 0], [n, -1]),
        tf.roll(x, 1, 0),
    )


def matrices(x):
    square = tf.matmul(x, x, transpose_b=True)
    diagonal = tf.linalg.diag_part(square)
    return tf.linalg.band_part(square, -1, 0), tf.linalg.diag(diagonal), tf.linalg.set_diag(square, -diagonal)


def padding(x):
    image = tf.reshape(x, [-1, 2, 2, 2])
    blocks = tf.space_to_batch(image, [2, 2], [[1, 1], [0, 0]])
    return (
        tf.pad(x, [[0, tf.shape(x)[0]], [1, 0]]),
        tf.pad(x, [[1, 1], [0, 2]], "SYMMETRIC"),
        tf.batch_to_space(blocks, [2, 2], [[0, 1], [0, 0]]),
        tf.nn.depth_to_space(tf.nn.space_to_depth(image, 2), 2),
    )


def translate(function):
    return tx.translate(
        tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None, 8]))
    )


def any_batch():
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8"), np.float32)


@pytest.mark.parametrize("function", [from_shape, subscripts, creation, joining, indexing, matrices, padding])
def test_symbolic_batch(function):
    model = translate(function)
    exported = model.export({"x": any_batch()})
    for batch in (3, 6):
        x = floats(batch, 8)
        with jax.enable_x64(True):
            results = jax.tree.leaves(exported.call(x))
        expected = tf.nest.flatten(function(tf.constant(x)))
        assert len(results) >= len(expected)
        for position, (actual, wanted) in enumerate(zip(results, expected)):
            assert_same(actual, wanted, f"result {position}")


def test_shape_arithmetic_leaves_no_operations():
    program, _ = translate(from_shape).program({"x": floats(3, 8)})
    assert [eqn.primitive.name for eqn in program.jaxpr.eqns] == ["reshape"]


def test_large_ranges_and_fills_are_not_constants():
    model = translate(lambda x: (tf.range(3, 10**7, 2), tf.raw_ops.Fill(dims=[5000, 5000], value=2.0)))
    program, _ = model.program({"x": floats(1, 8)})
    assert not program.jaxpr.consts


def test_squeezing_a_dimension_that_may_be_one_is_refused():
    with pytest.raises(tx.UnsupportedOpError, match="whether b is 1"):
        translate(tf.squeeze).program({"input": any_batch()})


def test_a_dilated_convolution_of_any_length():
    """Its crop follows convolutions that may each leave nothing."""

    def function(x):
        for rate in (1, 1, 13):
            x = tf.nn.convolution(tf.reshape(x, [1, -1, 8]), floats(3, 8, 8), dilations=rate)
        return x

    exported = translate(function).export({"x": any_batch()})
    for length in (31, 43):
        assert_same(exported.call(x := floats(length, 8))[0], function(x))
