"""The functions of a TF2 SavedModel, and TF1's collections."""

import collections
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx

v1 = tf.compat.v1
ROW = tf.TensorSpec([None])
State = collections.namedtuple("State", ["hidden", "cell"])


def traced(function, *calls):
    function = tf.function(function, autograph=False)
    for args in calls:
        function.get_concrete_function(*args)
    return function


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "words.txt").write_text("red\nblue\n")
    m, m.encoder = tf.Module(), tf.Module()
    m.frozen, m.encoder.w = tf.Variable(1.0, trainable=False), tf.Variable(2.0)
    m.heads = {"a.b/c": tf.Variable(5.0)}
    m.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    m.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    m.seen.insert("green", tf.constant(7, tf.int64))
    offset = tf.constant([10.0])

    def call(x, training=False):
        return x * m.encoder.w + m.frozen + (offset if training else 0)

    def step(observation, reward, state):
        return {"sum": observation["a"] - observation["b"][0]}, State(state.cell, state.hidden * 2)

    def learn(word):
        m.seen.insert(word, m.words.lookup(word))

    def add(x):
        m.frozen.assign_add(x)

    word, scalar = tf.TensorSpec([None], tf.string), tf.TensorSpec([])
    m.__call__ = traced(call, (ROW, True), (ROW, False), (tf.TensorSpec([2]), False))
    m.encoder.__call__ = traced(lambda x, mode: x * m.heads["a.b/c"] * len(mode), (ROW, "a"), (ROW, "bb"))
    m.step = traced(step, ({"b": [ROW], "a": ROW}, None, State(ROW, ROW)))
    m.look = traced(lambda word: (m.words.lookup(word), m.seen.lookup(word)), (word,))
    m.learn = traced(learn, (word,))
    m.sparse = traced(lambda s: s * 2, (tf.SparseTensorSpec([None, 3]),))
    m.ragged = traced(lambda r: {"sum": tf.reduce_sum(r, 1), "r": -r}, (tf.RaggedTensorSpec([None, None]),))
    m.typed = traced(lambda x: x + x, (ROW,), (tf.TensorSpec([None], tf.int32),))
    m.scaled = tf.function(lambda x, by=3.0: x * by, [tf.TensorSpec([], name="image"), scalar], False)
    m.add, m.untraced = traced(add, (scalar,)), traced(lambda x: x)
    m.concrete = traced(lambda b, a: b - a).get_concrete_function(scalar, scalar)
    tf.saved_model.save(m, str(folder / "model"))
    return folder / "model"


def lists(results):
    return {key: np.asarray(value).tolist() for key, value in results.items()}


def test_with_no_signature_the_model_is_called_with_its_defaults(path):
    model, loaded = tx.load(path), tf.saved_model.load(str(path))
    assert model.inputs == {"x": tx.TensorSpec((None,), "float32")}
    np.testing.assert_array_equal(model([1, 2, 3])["output_0"], loaded([1.0, 2, 3]))
    training = model.select(arguments={"training": True})
    np.testing.assert_array_equal(training([1])["output_0"], loaded([1.0], training=True))
    assert [model.variables[name] for name in model.trainable] == [2]


@pytest.mark.parametrize("name", ["encoder.__call__", "encoder"])
def test_a_function_is_named_by_its_path(path, name):
    model = tx.load(path, function=name, arguments={"mode": "bb"})
    assert lists(model(x=[1])) == {"output_0": [10]}
    assert lists(model.select(arguments={"mode": "a"})(x=[1])) == {"output_0": [5]}


def test_nested_arguments_and_results(path):
    model = tx.load(path, function="step")
    expected = {"0/sum": [4], "1/hidden": [3], "1/cell": [4]}
    assert lists(model(observation={"a": [5], "b": [[1]]}, state=State([2], [3]))) == expected
    flat = {"observation/a": [5], "observation/b/0": [1], "state/hidden": [2], "state/cell": [3]}
    assert lists(model(flat)) == lists(model(*flat.values())) == expected


def test_sparse_and_ragged_arguments(path):
    sparse = tx.load(path, function="sparse")
    parts = {"indices": [[0, 1]], "values": [4.0], "dense_shape": [1, 3]}
    assert list(sparse.inputs) == [f"s/{key}" for key in parts]
    expected = {f"output_0/{key}": value for key, value in (parts | {"values": [8]}).items()}
    assert lists(sparse(s=parts)) == lists(sparse(s=tf.SparseTensor(**parts))) == expected
    ragged = sparse.select(function="ragged")
    expected = {"r/component_0": [-1, -2, -3], "r/component_1": [0, 2, 3], "sum": [3, 3]}
    assert (
        lists(ragged([1, 2, 3], [0, 2, 3]))
        == lists(ragged(r=tf.ragged.constant([[1.0, 2], [3]])))
        == expected
    )


def test_tables_and_variables_are_shared_after_the_files_are_gone(path, tmp_path):
    model = tx.load(shutil.copytree(path, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    look = model.select(function="look")
    assert lists(look(["blue", "green"])) == {"output_0": [1, -1], "output_1": [-1, 7]}
    assert model.select(function="learn")(["blue"]) == model.select(function="add")(2) == {}
    assert lists(look(["blue"]))["output_1"] == [1] and model([0])["output_0"] == 3


def test_a_tensor_picks_a_trace_or_is_a_default(path):
    model = tx.load(path, function="typed", arguments={"x": tx.TensorSpec((3,), "int32")})
    assert model([1])["output_0"].dtype == np.int32
    scaled = model.select(function="scaled")
    assert scaled(image=2)["output_0"] == scaled(x=2)["output_0"] == scaled(3, 2)["output_0"] == 6
    assert scaled.select(arguments={"by": 5})(2)["output_0"] == 10


def test_a_concrete_function(path):
    assert tx.load(path, function="concrete")(5, a=1)["output_0"] == 4


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"function": "stop"}, "no function 'stop'.*did you mean 'step'"),
        ({"function": "frozen"}, "no function 'frozen'"),
        ({"function": "untraced"}, "no trace"),
        ({"function": "encoder"}, r"2 traces that fit(.|\n)*mode='a'(.|\n)*mode='bb'"),
        ({"function": "typed"}, r"2 traces that fit(.|\n)*x=int32\[\?\]"),
        ({"function": "encoder", "arguments": {"mode": "c"}}, "no trace that fits"),
        ({"arguments": {"train": True}}, "no argument 'train'.*'training'"),
        ({"arguments": ["training"]}, "must be a dict"),
        ({"function": "step", "signature": "serving_default"}, "signature"),
    ],
)
def test_refusals(path, options, says):
    with pytest.raises(tx.InvalidArgumentError, match=says):
        tx.load(path, **options)


def test_a_collection_among_the_outputs(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, mean = v1.placeholder("float32", [], "x"), v1.Variable(0.0, name="mean", use_resource=False)
        tf.negative(x, "y")
        v1.add_to_collection("update_ops", v1.assign_add(mean, x))
        v1.add_to_collection("losses", tf.square(x, "loss"))
        session.run(mean.initializer)
        prefix = v1.train.Saver().save(session, str(tmp_path / "m"))
    model = tx.load(prefix, outputs=["y", "update_ops", "losses"])
    assert lists(model(3)) == {"y": -3, "loss:0": 9} and model.variables["mean"] == 3
    with pytest.raises(tx.InvalidArgumentError, match="only a SavedModel of TF2"):
        model.select(function="__call__")
