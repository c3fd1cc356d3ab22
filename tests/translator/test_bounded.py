"""Graphs whose sizes depend on data, as one static program."""

import functools

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph, ints, op, variable

ROWS, WEIGHTS = floats(6, 3), floats(3, 3)
MASKS = [np.arange(6) < 0, np.arange(6) == 4, np.arange(6) % 3 > 0, np.arange(6) >= 0]
"""They keep no row, one, some and all."""


def count(x):
    return tf.shape(x)[0]


def padded_to_four(y):
    missing = 4 - count(y)
    return tf.cond(missing > 0, lambda: tf.pad(y, [[0, missing], [0, 0]]), lambda: y[:4])


def thinned(y):
    def body(i, rows):
        return i + 1, tf.boolean_mask(rows, rows[:, i] > -0.5) * 2

    return tf.while_loop(lambda i, _: i < 3, body, [0, y], [tf.TensorShape(()), tf.TensorShape((None, 3))])[1]


def collected(y):
    def body(i, found):
        return i + 1, found.write(i, tf.boolean_mask(y, y[:, i] > 0))

    empty = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=(None, 3))
    return tf.while_loop(lambda i, _: i < 3, body, [0, empty])[1].concat()


def stacked(y):
    return tf.map_fn(lambda w: y * w, tf.constant(WEIGHTS), fn_output_signature=tf.TensorSpec((None, 3)))


def sums_by_sign(y):
    signs, segments = tf.unique(tf.sign(y[:, 0]))
    return tf.math.unsorted_segment_sum(y, segments, tf.size(signs))


AFTER_A_MASK = {
    "softmax": lambda y: tf.nn.softmax(y @ WEIGHTS, 0),
    "statistics": lambda y: y - tf.reduce_mean(y, 0) + tf.reduce_max(y) + tf.reduce_prod(y, 0),
    "outer": lambda y: tf.reshape(tf.transpose(y[:, None] * y), [-1]),
    "logarithm": lambda y: tf.math.log(y * y) / y,
    "joined": lambda y: tf.concat([y[::-2], tf.ones((1, 3)), tf.tile(y, [2, 1])[1:]], 0),
    "best": lambda y: tf.gather(y, tf.math.top_k(y[:, 0], tf.minimum(count(y), 3)).indices),
    "sorted": lambda y: tf.cumsum(tf.sort(y, 0), reverse=True),
    "filled": lambda y: tf.eye(count(y)) @ y + tf.cast(tf.range(count(y))[:, None], tf.float32),
    "sums by sign": sums_by_sign,
    "branch": lambda y: tf.cond(tf.reduce_sum(y) > 0, lambda: y, lambda: tf.ones((2, 3))),
    "padded to four": padded_to_four,
    "thinned": thinned,
    "collected": collected,
    "stacked": stacked,
    "mapped": lambda y: tf.map_fn(lambda row: tf.math.log(row * row), y),
}
IN_TF1 = ["padded to four", "collected", "mapped", "thinned"]


def masked(finish, x, keep):
    return finish(tf.boolean_mask(x, keep))


@pytest.mark.parametrize(
    ("name", "is_tf1"), [*((name, False) for name in AFTER_A_MASK), *((name, True) for name in IN_TF1)]
)
def test_one_program_serves_every_size(name, is_tf1):
    case = graph(name, functools.partial(masked, AFTER_A_MASK[name]), ROWS, MASKS[0])
    case = case.in_tf1() if is_tf1 else case
    built, placeholders, (tensor,) = case.build()
    model = case.translate(built, [tensor])
    with case.building(built):
        slope = tf.convert_to_tensor(tf.gradients(tensor**2, next(iter(placeholders.values())))[0])

    def total(x, keep):
        results = model.apply({}, dict(zip(model.inputs, (x, keep))))[0]
        return (results[tensor.name] ** 2).sum(), results

    gradients, results = jax.jit(jax.vmap(jax.grad(total, has_aux=True), (None, 0)))(ROWS, np.stack(MASKS))
    for index, keep in enumerate(MASKS):
        with tf.compat.v1.Session(graph=built) as session:
            run = functools.partial(session.run, feed_dict=dict(zip(case.feeds, (ROWS, keep))))
            # Some of TensorFlow's gradients fail on no rows.
            wanted, gradient = run(tensor), run(slope) if keep.any() else ROWS * 0
        result = results[tensor.name][index]
        shape = results.get(f"{tensor.name}/shape", [result.shape] * 4)[index]
        assert_same(result[tuple(map(slice, shape))], wanted)
        assert_same(gradients[index], gradient)


def decoded(x):
    """Writes rows until one is small, as a decoder does until its last token."""

    def body(i, rows):
        return [i + 1, rows.write(i, x[i] * 2)]

    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=(3,))
    return tf.while_loop(lambda i, _: x[i, 0] > -0.5, body, [0, empty], maximum_iterations=5)[1].stack()


def tallied(handle, x):
    rows = tf.raw_ops.ResourceGather(resource=handle, indices=tf.where(x > 0)[:, 0], dtype=tf.float32)
    with tf.control_dependencies([rows]):
        update = tf.raw_ops.ResourceScatterAdd(resource=handle, indices=tf.where(x < 0)[:, 0], updates=1.0)
    with tf.control_dependencies([update]):
        return rows, tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


twins = np.float32([2, np.nan, -0.0, 2, 0, np.nan, 7])
SIZED_BY_INTEGERS = {
    "slice": lambda x, k: x[k : k + 2],
    "backward": lambda x, k: x[k::-2],
    "sized": lambda x, k: tf.slice(x, [1, 0], [tf.abs(k) % 5, -1]),
    "top k": lambda x, k: tf.math.top_k(x[:, 0], tf.abs(k) % 7).values,
    "clipped range": lambda x, k: tf.range(tf.clip_by_value(k, 0, 4)),
    "split": lambda x, k: tf.split(x, [tf.abs(k) % 6, -1])[1],
}
CASES = [
    graph("decoded", decoded, ROWS + np.float32([[9], [9], [-9], [0], [0], [0]])).bounded().with_gradient(),
    graph("decoded in TF1", decoded, ROWS + np.float32([[9], [9], [-9], [0], [0], [0]])).in_tf1().bounded(),
    graph("variable", tallied, variable(ROWS), floats(6)).bounded(),
    op("Where", floats(2, 3, 4) > 0).bounded(),
    op("UniqueWithCounts", twins).bounded(),
    op("UniqueV2", ints([[1, 2, 1, 1], [3, 4, 3, 5]]), ints([1])).bounded(),
    op("ListDiff", twins, np.float32([0, np.nan])).bounded(),
    op("DynamicPartition", ROWS, ints([2, 0, 2, 2, 0, 0]), num_partitions=3).bounded().with_gradient(),
]
test_against_tensorflow = compare(CASES)


def translated(function, *inputs):
    specs = [tf.TensorSpec(np.shape(x), np.asarray(x).dtype) for x in inputs]
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*specs))


@pytest.mark.parametrize("name", SIZED_BY_INTEGERS)
def test_a_size_that_is_an_argument(name):
    function = SIZED_BY_INTEGERS[name]
    exported = translated(function, ROWS, np.int32(0)).export()
    assert exported.results[:2] == ("output_0", "output_0/shape")
    call = jax.jit(exported.call)
    for k in np.int32([-1000, -7, -2, 0, 1, 4, 5, 6, 2**30]):
        result, shape, *status = call(ROWS, k)
        assert not [code for code in status if int(code) in exported.failures]
        assert_same(result[tuple(map(slice, shape))], function(tf.constant(ROWS), tf.constant(k)))


@pytest.mark.parametrize(
    ("finish", "message", "fine"),
    [
        (lambda y: y + ROWS[:4], "do not broadcast", [1, 2]),
        (lambda y: tf.math.top_k(y[:, 0], 2).values, "k must be in", [2, 3]),
        (lambda y: tf.gather(y, [3]), "indices must be in", [2, 3]),
        (lambda y: tf.debugging.check_numerics(1 / y, "bad"), "bad", [0, 1, 2]),
    ],
)
def test_a_refusal_that_depends_on_a_size_is_a_check(finish, message, fine):
    rows = ROWS * MASKS[2][:, None]
    exported = translated(functools.partial(masked, finish), ROWS, MASKS[0]).export()
    call = jax.jit(exported.call)
    for index, keep in enumerate(MASKS):
        failure = exported.failures.get(int(call(rows, keep)[-1]))
        assert failure is None if index in fine else message in failure


def test_a_size_that_is_the_same_on_every_path_is_static():
    exported = translated(functools.partial(masked, padded_to_four), ROWS, MASKS[0]).export()
    assert "output_0/shape" not in exported.results
    assert exported.out_avals[0].shape == (4, 3)


def test_random_numbers_are_those_of_the_exact_program():
    def noisy(y):
        first = tf.random.uniform(tf.shape(tf.transpose(y)), seed=1)
        return tf.random.stateless_normal(tf.shape(y), [1, 2]) + tf.transpose(first)

    model = translated(functools.partial(masked, noisy), ROWS, MASKS[0])

    def run(keep):
        return model.apply({}, dict(zip(model.inputs, (ROWS, keep))), rng=jax.random.key(1))[0]["output_0"]

    assert_same(jax.jit(run)(MASKS[2])[:4], run(MASKS[2]))


def test_a_model_under_jit_gives_the_true_shape_too():
    results = jax.jit(translated(functools.partial(masked, tf.abs), ROWS, MASKS[0]))(ROWS, MASKS[1])
    assert results["output_0/shape"].tolist() == [1, 3]
    assert_same(results["output_0"], np.pad(abs(ROWS[4:5]), [(0, 5), (0, 0)]))


def test_the_batch_may_be_a_symbol():
    def function(images):
        return tf.map_fn(lambda x: padded_to_four(tf.boolean_mask(x, x[:, 0] > 0)), images)

    model = tx.translate(tf.function(function).get_concrete_function(tf.TensorSpec((None, 6, 3))))
    exported = model.export(jax.ShapeDtypeStruct(jax.export.symbolic_shape("b,6,3"), np.float32))
    assert_same(exported.call(images := floats(5, 6, 3))[0], function(tf.constant(images)))
