"""The ends that a refusal suggests work when they are used."""

import ast
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import tf2xla_py as tx

v1 = tf.compat.v1
X = np.float32([1, 2])


def refused(x):
    return tf.ensure_shape(tf.numpy_function(np.sqrt, [x], tf.float32), [2])


def loop(step, x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, step(x)), (0, x))[1]


def branch(step, x):
    return tf.cond(x[0] > 0, lambda: step(x), lambda: x)


def call(step, x):
    return tf.function(step, autograph=False)(x)


def waits(x):
    with tf.control_dependencies([refused(x)]):
        return x * 2


def watched(x):
    refused(x)
    return x * 2


MIDDLES = {
    "plain": refused,
    "twice": lambda x: refused(refused(x) * 2),
    "control edge": waits,
    "loop": lambda x: loop(refused, x),
    "loop's constant": lambda x: loop(lambda y: y + refused(x), x),
    "nested loops": lambda x: loop(lambda y: loop(refused, y * 2), x),
    "between loops": lambda x: loop(tf.sin, refused(loop(tf.cos, x))),
    "between branches": lambda x: branch(tf.sin, refused(branch(tf.cos, x))),
    "branch": lambda x: branch(refused, x),
    "branch in a loop": lambda x: loop(lambda y: branch(refused, y), x),
    "loop in a branch": lambda x: branch(lambda y: loop(refused, y), x),
    "map": lambda x: tf.map_fn(refused, tf.stack([x, x]))[0],
    "call": lambda x: call(lambda y: refused(y * 2) * 3, x),
    "nested calls": lambda x: call(lambda y: call(refused, y * 2) * 3, x),
    "effect of a call": lambda x: call(lambda y: watched(refused(y)), x),
    "call in a loop": lambda x: loop(lambda y: call(refused, y), x),
}


def suggested(graph, **ends):
    with pytest.raises(tx.UnsupportedOpError) as refusal:
        tx.translate(graph, **ends)(X)
    lines = [re.findall(r"(inputs|outputs)=(\[.*?\])", line) for line in str(refusal.value).splitlines()]
    return [{key: ast.literal_eval(names) for key, names in line} for line in lines if line]


def run(graph, **ends):
    model = tx.translate(graph, **ends)
    assert model.outputs
    return list(model(dict.fromkeys(model.inputs, X)).values())


@pytest.mark.parametrize("form", ["tf1", "tf2", "concrete"])
@pytest.mark.parametrize("kind", MIDDLES)
def test_advice_works(monkeypatch, kind, form):
    def function(x):
        return tf.tanh(MIDDLES[kind](tf.exp(x)), name="y")

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", form != "tf1")
    if form == "concrete":
        graph, ends = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([2])), {}
    else:
        with tf.Graph().as_default() as built:
            function(v1.placeholder("float32", [2], "x"))
        graph, ends = built.as_graph_def(), {"outputs": ["y"]}
    after, before = suggested(graph, **ends)
    assert "inputs" in after and "inputs" not in before
    assert run(graph, **before)
    assert run(graph, **ends | after)


def test_an_effect_that_no_result_needs_is_left_out():
    graph = tf.function(watched, autograph=False).get_concrete_function(tf.TensorSpec([2]))
    (before,) = suggested(graph)
    np.testing.assert_array_equal(run(graph, **before), [X * 2])


def test_a_graph_that_is_cut_already_keeps_its_inputs():
    with tf.Graph().as_default() as built:
        first = tf.identity(refused(v1.placeholder("float32", [2])), "first")
        tf.tanh(refused(first * 2), name="y")
    _, before = suggested(built.as_graph_def(), inputs=["first"], outputs=["y"])
    assert before["inputs"] == ["first:0"]
    np.testing.assert_array_equal(run(built.as_graph_def(), **before), [X * 2])
