"""Shapes that vary share compiled programs, and that does not show in any result."""

import concurrent.futures

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.jaxprs import dataflow, inline_calls, work
from tf2xla_py.runtime import classes, executable, varying

TABLE, MATRIX, FILTER = floats(50, 8), floats(8, 8), floats(3, 8, 8)
FIRST = [(2, 9), (3, 5), (5, 12)]


def translated(function, *specs, **options):
    specs = [tf.TensorSpec(*spec) for spec in specs or [([None, None], tf.int32)]]
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*specs), **options)


def tokens(*shape):
    return np.random.default_rng(shape).integers(50, size=shape, dtype=np.int32)


def attention(ids):
    x = tf.gather(TABLE, ids)
    x += tf.nn.softmax(tf.matmul(x @ MATRIX, x, transpose_b=True)) @ x
    return x - tf.reduce_mean(x, [0, 1])


def convolution(ids):
    x = tf.nn.conv1d(tf.gather(TABLE, ids), FILTER, 2, "SAME")
    x = tf.nn.conv1d(x, FILTER, 1, "SAME", dilations=2)
    return tf.nn.avg_pool1d(x, 2, 2, "SAME")


def recurrence(ids):
    x = tf.transpose(tf.gather(TABLE, ids), [1, 0, 2])
    return tf.scan(lambda h, row: tf.tanh(h @ MATRIX / 4 + row), x, tf.zeros_like(x[0]), reverse=True)


def check(model, function, *shapes):
    for shape in shapes:
        (result,) = model(ids := tokens(*shape)).values()
        assert isinstance(result, jax.Array)
        assert_same(result, function(ids))


@pytest.mark.parametrize("function", [attention, convolution, recurrence])
def test_new_shapes_share_a_compile(function, compiles):
    model = translated(function)
    check(model, function, *FIRST, (7, 15))
    assert len(compiles) == 4
    check(model, function, (8, 16), (8, 9), (5, 14), (6, 11), (7, 13))
    assert len(compiles) == 4


def test_sizes_that_fail_a_guard_get_their_own_answer():
    def function(ids):
        return tf.squeeze(tf.gather(TABLE, ids)[:, :4]) + 1

    check(translated(function), function, *FIRST, (4, 7), (1, 7), (4, 2), (4, 1), (0, 6), (4, 0), (3, 6))


def test_sizes_that_went_together_may_part():
    model = translated(lambda a, b: tf.concat([a, b], 0), *[([None], tf.int32)] * 2)
    for m, n in (2, 2), (3, 3), (4, 4), (7, 7), (6, 3), (3, 6):
        assert_same(model(tokens(m), tokens(n))["output_0"], np.r_[tokens(m), tokens(n)])


def test_the_waste_is_bounded(calls_of):
    model, calls = translated(attention), calls_of(classes.SizeClass, "__call__")
    check(model, attention, *FIRST, (16, 250), (2, 100))
    assert [x.bounds for x, *_ in calls] == [(16, 256), (2, 128)]


def test_a_shape_that_keeps_coming_gets_its_exact_program(monkeypatch, calls_of):
    model, calls = translated(attention), calls_of(classes.SizeClass, "__call__")
    monkeypatch.setattr(classes, "PAYBACK", 0)
    check(model, attention, *FIRST, *[(7, 15)] * 5)
    assert len(calls) == 1


def test_state_and_random_numbers_are_those_of_exact_programs(monkeypatch, compiles):
    total, last = tf.Variable(0.0), tf.Variable([0.0], shape=[None])

    def function(ids):
        x = tf.cast(ids, tf.float32) + tf.random.uniform(tf.shape(ids))
        return x, total.assign_add(tf.reduce_mean(x)), last.assign(x[0]), tf.random.uniform([3])

    def run():
        model = translated(function, seed=1)
        shapes = (2, 9), (7, 15), (6, 10), (8, 13)
        return [[*model(tokens(*shape)).values(), *model.variables.values()] for shape in shapes]

    monkeypatch.setattr(varying, "FEW", 1)
    padded = run()
    assert len(compiles) <= 3
    monkeypatch.setattr(varying, "FEW", 99)
    jax.tree.map(assert_same, padded, jax.device_get(run()))


def test_refusals_are_those_of_exact_programs(compiles):
    def function(ids):
        x = tf.nn.conv1d(tf.gather(TABLE, ids - 1), FILTER, 1, "VALID")  # The padding is out of range.
        return tf.debugging.check_numerics(x / x, "x") * x

    model = translated(function)
    for shape in *FIRST, (7, 15), (6, 10):
        assert_same(model(ids := tokens(*shape).clip(1))["output_0"], function(ids))
    assert len(compiles) == 4
    with pytest.raises(tx.InvalidArgumentError, match=r"int32\[6,11\].*must be in \[0, 50\)"):
        model(np.zeros((6, 11), np.int32))
    with pytest.raises(tx.InvalidArgumentError, match=r"does not fit in an input of \[6, 1, 2, 8\]"):
        model(np.ones((6, 2), np.int32))


def test_what_cannot_be_padded_is_specialized_and_not_tried_again(calls_of):
    def function(ids):
        return tf.abs(tf.signal.fft(tf.cast(ids, tf.complex64)))

    model, traces = translated(function), calls_of(varying.VaryingSizes, "_add_trace")
    check(model, function, *FIRST, (7, 15), (6, 10))
    assert len(traces) == 1
    with pytest.raises(tx.DynamicShapeError, match=r"a program of its own.*fft"):
        model.compile(bounded("b, n", "b <= 2", "n <= 8"))


def test_threads_share_the_classes(compiles):
    model = translated(attention)
    check(model, attention, *FIRST)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check(model, attention, (8, n)), range(9, 17)))
    assert len(compiles) == 4


def decode(x):
    """Its cache grows, and so does the slice that the counter sizes."""

    def step(i, x, cache):
        cache = tf.concat([cache, x @ wide], 0)
        scores = tf.matmul(x, cache, transpose_b=True) + slopes[: i + 1]
        return i + 1, tf.tanh(tf.nn.softmax(scores) @ cache), cache

    wide, slopes = floats(512, 512) / 80, tf.constant(floats(60))
    shapes = tf.TensorShape(()), x.shape, tf.TensorShape((None, 512))
    return tf.while_loop(lambda i, *_: i < 60, step, (0, x, x[:0]), shapes)[2]


@pytest.mark.parametrize(("dispatch", "most"), [(0, 12), (work.DISPATCH, 6)], ids=["XLA", "NumPy"])
def test_a_loop_whose_shapes_grow_shares_compiles(dispatch, most, compiles, monkeypatch):
    monkeypatch.setattr(work, "DISPATCH", dispatch)
    monkeypatch.setattr("tf2xla_py.translator.control.loops._MAX_UNROLLED", 0)
    function = tf.function(decode, autograph=False).get_concrete_function(tf.TensorSpec((1, 512)))
    assert_same(tx.translate(function)(x := floats(1, 512))["output_0"], function(tf.constant(x)))
    assert len(compiles) <= most


def bounded(shape, *constraints):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, constraints=constraints), np.int32)


def with_host_step(ids):
    return tf.unique(tf.argmax(tf.reshape(attention(ids), [-1, 8]) @ floats(8, 9000), 1)).y


@pytest.mark.parametrize("function", [attention, convolution, with_host_step])
def test_compile_takes_bounds(function, compiles, monkeypatch):
    monkeypatch.setattr(classes, "PAYBACK", 0)
    model = translated(function)
    model.compile(bounded("b, n + 4", "b <= 3", "n <= 20"))
    assert (count := len(compiles)) <= 8
    check(model, function, *[(b, n) for b in (1, 2, 3) for n in range(5, 25)])
    assert len(compiles) == count
    check(model, function, (4, 30))


def test_compile_refuses_a_size_with_no_bound_and_sizes_that_never_fit():
    with pytest.raises(tx.InvalidArgumentError, match="size n needs an upper bound"):
        translated(attention).compile(bounded("b, n", "b <= 3"))
    with pytest.raises(tx.InvalidArgumentError, match="cannot reshape"):
        translated(lambda x: tf.reshape(x, [7, 7])).compile(bounded("2, n", "n <= 9"))


def test_a_list_may_pass_from_a_padded_region_to_the_host(compiles):
    def function(ids):
        scores = attention(ids) @ floats(8, 20000)
        return tf.map_fn(lambda row: tf.reduce_sum(tf.boolean_mask(row, row > 0)), scores)

    check(translated(function), function, (2, 19), (7, 30), (6, 27), (8, 20), (5, 31))
    assert len(compiles) <= 2


def test_a_size_that_equals_some_width_needs_no_trace_of_its_own(calls_of):
    def function(ids):
        return tf.nn.bias_add(tf.gather(TABLE, ids) * MATRIX[0], MATRIX[1])

    model, traces = translated(function), calls_of(varying.VaryingSizes, "_add_trace")
    check(model, function, *FIRST, (7, 15), (8, 15), (7, 8))
    assert len(traces) == 1


def test_a_nan_in_the_padding_is_not_reported():
    model = translated(lambda x: x / x, ([None], tf.float32))
    with jax.debug_nans():
        for n in range(2, 7):
            assert_same(model(np.ones(n))["output_0"], np.ones(n, np.float32))


def test_a_dense_layer_moves_no_rows(calls_of):
    def function(ids):
        x = tf.tensordot(tf.one_hot(ids, 50), TABLE, 1)
        return tf.reshape(tf.matmul(tf.reshape(x, [-1, 8]), MATRIX, transpose_b=True) @ MATRIX, tf.shape(x))

    model, programs = translated(function), calls_of(executable.Executable, "__init__")
    check(model, function, *FIRST, (7, 15))
    assert "gather" not in str(dataflow.eliminate_dead_code(inline_calls(programs[-1][1])))


def test_tables_and_categorical_draws_share_a_compile(compiles):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(range(0, 80, 2), range(40)), 7)

    def function(ids):
        return tf.random.stateless_categorical(
            tf.gather(TABLE, table.lookup(tf.identity(ids)))[:, 0], 3, [1, 2]
        )

    check(model := translated(function), function, *FIRST, (7, 15))
    compiles.clear()
    check(model, function, (8, 16), (5, 9))
    assert not compiles
