"""Graphs that had no SavedModel, or were edited, saved as one."""

import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
v1 = tf.compat.v1


def check(model, folder, **feeds):
    """Saves the model, and holds the next two calls of TensorFlow and of `load` to its own."""
    model.save(folder)
    ours, theirs = tx.load(folder), tf.saved_model.load(str(folder))
    assert set(ours.variables) == set(model.variables) and set(ours.trainable) == set(model.trainable)
    for _ in range(2):
        expected = model(feeds)
        found = theirs.signatures["serving_default"](**{k: tf.constant(x) for k, x in feeds.items()})
        for results in ours(feeds), found:
            assert results.keys() == expected.keys()
            for key in expected:
                assert_same(np.asarray(results[key]), np.asarray(expected[key]))
    return ours, theirs


def test_a_built_graph_with_an_update(tmp_path):
    g = tx.Graph()
    x, w, count = g.placeholder("x", (2,), "float32"), g.variable("my w", [1.0, 2]), g.variable("count", 0)
    model = tx.translate(g, outputs={"y": x * w, "calls": g.op("AssignAdd", count, 1)})
    model.variables["my w"] = [3, 4]
    model(x=[0, 0])
    check(model, tmp_path, x=floats(2))


def test_a_graph_with_no_state(tmp_path):
    g = tx.Graph()
    check(tx.translate(g, outputs={"y:0": -g.placeholder("x", (2,), "float32")}), tmp_path, x=floats(2))


def test_a_thawed_graph_with_a_tf1_loop(tmp_path, request):
    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [2], "x") + tf.constant([1.0, 2], name="b")
        tf.identity(v1.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x * [2.0, 3]), (0, x))[1], "y")
    model = tx.translate(graph.as_graph_def(), outputs="y", thaw=True)
    model.variables = {name: x + 1 for name, x in model.variables.items()}
    _, theirs = check(model, tmp_path, x=floats(2))
    assert len(model.variables) == 2 and [list(x.numpy()) for x in theirs.variables] == [[2, 3]]


def test_a_concrete_function_with_tables_and_an_effect(tmp_path):
    total, inner = tf.Variable(0, name="total"), tf.function(lambda x: x * [0.5], autograph=False)
    static = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), 0)
    seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0)

    def step(word):
        before = seen.lookup(word)
        seen.insert(word, before + static.lookup(word)), total.assign_add(1)
        return {"y": inner(before)}

    function = tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([1], tf.string))
    model = tx.translate(function, thaw=True)
    model(["a"])
    ours, _ = check(model, tmp_path / "first", word=[b"a"])
    assert ours.variables["total"] == 3
    check(ours, tmp_path / "second", word=[b"a"])


def test_a_training_graph_keeps_its_other_variables_and_collections(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.data.make_one_shot_iterator(v1.data.Dataset.from_tensors([1.0])).get_next()
        y = tf.multiply(x, v1.Variable([2.0], name="w", use_resource=False), "y")
        v1.train.MomentumOptimizer(1, 0.5).minimize(y)
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(session, str(tmp_path / "m"))
    model = tx.load(prefix, inputs={"x": "IteratorGetNext"}, outputs="y")
    model.select(outputs="train_op")([3])
    ours, _ = check(model, tmp_path / "saved", x=floats(1))
    assert ours.select(outputs="w/Momentum")()["w/Momentum"] == 3


def test_an_edited_text_model_needs_its_old_folder_no_more(tmp_path):
    g = tx.read_graph(shutil.copytree(EXAMPLES / "reviews", tmp_path / "old"))
    tensor = next(iter(g.signatures["serving_default"].outputs.values()))
    g.replace(tensor, lambda y: g.op("Identity", y))
    model = tx.translate(g)
    shutil.rmtree(tmp_path / "old")
    (name,) = model.inputs
    check(model, tmp_path / "new", **{name: [b"great film", b"dull"]})


@pytest.mark.parametrize("ends", [{"outputs": {"y": "inner"}}, {"inputs": {"x": "inner"}}])
def test_a_cut_inside_a_call(tmp_path, ends):
    w = tf.Variable(2.0, name="w")
    call = tf.function(lambda x: w * tf.add(tf.debugging.check_numerics(x, ""), w, "inner"), autograph=False)
    function = tf.function(lambda x: {"y": -call(x)}, autograph=False)
    check(tx.translate(function.get_concrete_function(tf.TensorSpec([2])), **ends), tmp_path, x=floats(2))
