"""A loop whose list has no bound takes its first steps in one region."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, graph
from tf2xla_py.runtime import peeling
from tf2xla_py.runtime.host import HostContext

WEIGHTS = floats(8, 8) / 4


def decode(state, budget, goes_on=lambda budget: budget > 0):
    def step(time, state, budget, outputs):
        state = tf.tanh(state @ WEIGHTS + 1)
        return time + 1, state, budget - 1 - 0 * state[0, 0], outputs.write(time, state)

    outputs = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=state.shape)
    *_, outputs = tf.while_loop(lambda _, __, budget, ___: goes_on(budget), step, (0, state, budget, outputs))
    return outputs.stack()


@pytest.fixture
def dispatches(monkeypatch):
    regions, run = [], HostContext.run_region
    monkeypatch.setattr(HostContext, "run_region", lambda *args: regions.append(args[1]) or run(*args))
    return regions


def built(is_tf1, size=3):
    case = graph("decode", decode, floats(size, 8), np.float32([0]).reshape(()))
    case = case.in_tf1() if is_tf1 else case
    tf_graph, _, tensors = case.build()
    model, (state, budget) = case.translate(tf_graph, tensors), case.feeds
    return lambda steps, x=case.feeds[state]: {state: x, budget: np.float32(steps)}, model


def expected(state, steps):
    return decode(tf.constant(state), tf.constant(steps, tf.float32)).numpy()


@pytest.mark.parametrize("is_tf1", [False, True])
def test_any_number_of_steps(is_tf1, dispatches):
    feeds, model = built(is_tf1)
    model(feeds(2))
    for steps in 0, 1, 9, peeling.STEPS - 1, peeling.STEPS, peeling.STEPS + 1, 150:
        dispatches.clear()
        assert_same(*model(feeds(steps)).values(), expected(floats(3, 8), steps))
        assert len(dispatches) == 1 + max(steps - peeling.STEPS, 0)


def test_compile_covers_both_parts_and_regions_shows_the_body(compiles):
    feeds, model = built(False)
    model.compile(feeds(2))
    compiles.clear()
    model(feeds(100))
    assert not compiles
    assert ["while" in region.hlo() for region in model.regions(feeds(2))] == [False]


def test_a_gradient_goes_step_by_step():
    feeds, model = built(False)
    model(feeds(5))
    with tf.GradientTape() as tape:
        tape.watch(state := tf.constant(floats(3, 8)))
        total = tf.reduce_sum(decode(state, tf.constant(5.0)))
    ours = jax.grad(lambda x: next(iter(model(feeds(5, x)).values())).sum())(floats(3, 8))
    assert_same(ours, tape.gradient(total, state).numpy())


def test_large_steps_are_not_peeled(dispatches):
    feeds, model = built(False, size=5000)
    model(feeds(2))
    dispatches.clear()
    assert_same(*model(feeds(3)).values(), expected(floats(5000, 8), 3))
    assert len(dispatches) == 3


def test_a_condition_with_an_effect_runs_once_for_each_step():
    count = tf.Variable(0)

    def function(state, budget):
        outputs = decode(state, budget, lambda budget: (count.assign_add(1) > 0) & (budget > 0))
        return outputs, count.read_value()

    feeds = floats(3, 8), np.float32(5)
    concrete = tf.function(function, autograph=False).get_concrete_function(*map(tf.constant, feeds))
    for ours, theirs in zip(tx.translate(concrete)(*feeds).values(), concrete(*map(tf.constant, feeds))):
        assert_same(ours, theirs.numpy())


def test_regions_keeps_those_of_a_plan_that_only_shapes_have_shown():
    def function(x):
        def step(i, y):
            return i + 1, tf.concat([y, y[:1] @ WEIGHTS], 0)[: tf.minimum(i + 2, 3)]

        shapes = tf.TensorShape([]), tf.TensorShape([None, 8])
        return tf.while_loop(lambda i, _: i < 1500, step, (0, x @ WEIGHTS), shapes)[1]

    model = tx.translate(tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([70, 8])))
    assert len(model.regions({name: jax.ShapeDtypeStruct((70, 8), np.float32) for name in model.inputs})) == 2
