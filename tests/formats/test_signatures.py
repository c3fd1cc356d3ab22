"""What a signature says about a call: the order of its feeds, and their defaults."""

import collections
import pickle

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from formats.samples import v1
from tensorflow.python.ops import control_flow_util

import tf2xla_py as tx

SCALAR = tf.TensorSpec([])


def save(folder, function, *specs, tracked=True, **keywords):
    module, function = tf.Module(), tf.function(function, autograph=False)
    if tracked:
        module.function = function
    tf.saved_model.save(module, str(folder), function.get_concrete_function(*specs, **keywords))
    return folder


def save_tf1(folder, build, edit=lambda signature: None):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, y = build()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def(inputs, {"y": y})
        edit(signature)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
    return folder


def difference():
    x, mean = (v1.placeholder("float32", [], name) for name in ("x", "mean"))
    return {"x": x, "mean": mean}, tf.subtract(x, mean, "y")


def only(results):
    (result,) = results.values()
    return result


@pytest.mark.parametrize("tracked", [True, False])
def test_positional_feeds_follow_the_saved_arguments(tmp_path, tracked):
    model = tx.load(save(tmp_path, lambda x, mean: x - mean, SCALAR, SCALAR, tracked=tracked), thaw=True)
    assert list(model.inputs) == ["x", "mean"]
    assert only(model(10, 1)) == only(model(10, mean=1)) == 9


def test_arguments_that_happen_to_be_sorted(tmp_path):
    model = tx.load(save(tmp_path, lambda a, b, training=False: a - b, SCALAR, SCALAR))
    assert only(model(10, 1)) == 9


def test_a_keras_model_takes_its_list_in_order(tmp_path):
    x, mean = keras.Input((), name="x"), keras.Input((), name="mean")
    keras.Model([x, mean], x - mean).export(str(tmp_path), verbose=False)
    assert only(tx.load(tmp_path)([10], [1])) == 9


@pytest.mark.parametrize("kind", ["dict", "untracked dict", "nested", "keywords", "tf1", "graph", "set"])
def test_inputs_with_no_order_go_by_name(tmp_path, kind):
    specs = {name: tf.TensorSpec([], name=name) for name in ("x", "mean")}
    if "dict" in kind:
        model = tx.load(save(tmp_path, lambda d: d["x"] - d["mean"], specs, tracked=kind == "dict"))
    elif kind == "nested":
        step = collections.namedtuple("Step", "observation")(specs)
        model = tx.load(save(tmp_path, lambda s: s.observation["x"] - s.observation["mean"], step))
    elif kind == "keywords":
        model = tx.load(save(tmp_path, lambda **d: d["x"] - d["mean"], **specs))
    elif kind == "tf1":
        model = tx.load(save_tf1(tmp_path, difference))
    else:
        with tf.Graph().as_default() as graph:
            difference()
        model = tx.translate(graph.as_graph_def(), {"x", "mean"} if kind == "set" else None)
    for args in (10, 1), (10,):
        with pytest.raises(tx.InvalidArgumentError, match="in no order"):
            model(*args)
    assert only(model(x=10, mean=1)) == only(model(10, mean=1)) == only(model(1, x=10)) == 9


def test_an_order_of_the_callers_own(tmp_path):
    g = tx.Graph()
    g.op("Sub", g.placeholder("x", (), "float32"), g.placeholder("mean", (), "float32"))
    function = tf.function(lambda x, mean: x - mean, autograph=False).get_concrete_function(SCALAR, SCALAR)
    listed = tx.load(save_tf1(tmp_path, difference), inputs=["x", "mean"])
    for model in tx.translate(g), tx.translate(g, thaw=True), tx.translate(function), listed:
        assert only(model(10, 1)) == 9


@pytest.mark.parametrize("kind", ["tf2", "placeholder", "signature_def"])
def test_a_feed_with_a_default_may_be_left_out(tmp_path, kind):
    one = tf.constant(1.0)

    def build():
        x, mean = v1.placeholder("float32", []), v1.placeholder_with_default(tf.identity(1.0), [])
        return {"x": x, "mean": mean}, x - mean

    if kind == "tf2":
        function = tf.function(lambda x, mean=one: x - mean, [SCALAR, SCALAR], autograph=False)
        tf.saved_model.save(tf.Module(), str(tmp_path), function)
    elif kind == "placeholder":
        save_tf1(tmp_path, build)
    else:
        save_tf1(tmp_path, difference, lambda s: s.defaults["mean"].CopyFrom(tf.make_tensor_proto(1.0)))
    model = tx.load(tmp_path)
    assert model.defaults == {"mean": 1}
    assert only(model(x=10)) == only(model(10)) == only(model.apply({}, {"x": 10})[0]) == 9
    assert only(model(x=10, mean=3)) == 7
    with pytest.raises(tx.InvalidArgumentError, match=r"'x'.* is missing"):
        model(mean=3)


def test_a_default_that_is_computed(tmp_path):
    def build():
        x = v1.placeholder("float32", [None])
        mean = v1.placeholder_with_default(tf.reduce_mean(x), [])
        return {"x": x, "mean": mean}, x - mean

    model = tx.load(save_tf1(tmp_path, build))
    x = np.float32([1, 3])
    pure = jax.jit(lambda x: tx.load(tmp_path).apply({}, {"x": x})[0])
    for results in model(x=x), model(x), pure(x), pickle.loads(pickle.dumps(tx.load(tmp_path)))(x):
        np.testing.assert_array_equal(only(results), [-1, 1])
    np.testing.assert_array_equal(only(model(x=x, mean=1)), [0, 2])
    assert "reduce" in model.hlo({"x": x}) and "reduce" not in model.hlo({"x": x, "mean": 1})
    with pytest.raises(tx.InvalidArgumentError, match=r"'x'.* is missing"):
        model(mean=3)


def test_a_default_that_is_computed_from_a_variable(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        total = v1.Variable(1.0, name="total")
        step = v1.placeholder_with_default(total * v1.Variable(2.0, name="rate"), [])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path), {"step": step}, {"y": total.assign_add(step) + 0})
    model = tx.load(tmp_path)
    assert [model(step=1)["y"], model()["y"], model(step=1)["y"]] == [2, 6, 7]


@pytest.mark.parametrize("where", ["branch", "loop"])
@pytest.mark.parametrize("ends", [{}, {"inputs": ["x", "p"]}])
def test_a_placeholder_is_missed_only_if_its_branch_is_taken(tmp_path, monkeypatch, where, ends):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)

    def build():
        x, p = v1.placeholder("float32", [], "x"), v1.placeholder("bool", [], "p")

        def scale(x):
            return x * v1.placeholder("float32", [], "rate")

        if where == "branch":
            return {"x": x, "p": p}, v1.cond(p, lambda: scale(x), lambda: x, name="c")
        return {"x": x, "p": p}, v1.while_loop(lambda p, _: p, lambda p, x: (~p, scale(x)), (p, x), name="c")[
            1
        ]

    model = tx.load(save_tf1(tmp_path, build), **ends)
    assert only(model(x=3, p=False)) == 3
    with pytest.raises(tx.InvalidArgumentError, match=r"c/rate.*must be fed"):
        model(x=3, p=True)
    if where == "branch":
        assert only(tx.load(tmp_path, inputs=["x", "p", "c/rate"])(3, True, 2)) == 6


def test_a_saved_model_with_no_signature_is_refused(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0, name="w")
    tf.saved_model.save(module, str(tmp_path))
    with pytest.raises(tx.UnsupportedOpError, match="has no signature"):
        tx.load(tmp_path)
    assert only(tx.load(tmp_path, outputs="w/Read/ReadVariableOp")()) == 2


def test_a_function_with_no_results_has_no_outputs():
    total = tf.Variable(0.0, name="total")

    def add(x):
        total.assign_add(x)

    model = tx.translate(tf.function(add, autograph=False).get_concrete_function(SCALAR))
    assert model(2) == {} and model.variables["total"] == 2


@pytest.mark.parametrize("dtype", ["f4,i4", [("a", "f4")], "V4"])
def test_records_are_no_feed(dtype):
    g = tx.Graph()
    g.op("Neg", g.placeholder("x", None, "float32"))
    with pytest.raises(tx.InvalidArgumentError, match="array of numbers"):
        tx.translate(g)(np.zeros(2, dtype))
