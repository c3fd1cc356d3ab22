"""A loaded SavedModel, saved again."""

import os
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from tf2xla_py.formats import checkpoint_writer

v1 = tf.compat.v1
SCALAR, WORDS, IDS = tf.TensorSpec([]), tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "words.txt").write_text("red\nblue\n")
    m, lookup = tf.Module(), tf.lookup.experimental
    m.w, m.unread = tf.Variable(2.0, name="w"), tf.Variable(np.arange(300_000.0))
    m.label, m.half = tf.Variable(["a", "b" * 200], name="label"), tf.Variable(tf.ones(2, tf.bfloat16))
    m.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    m.tables = [
        lookup.MutableHashTable(tf.string, tf.int64, -1),
        lookup.DenseHashTable(tf.string, tf.int64, -1, "", "$"),
    ]
    m.ids = lookup.DenseHashTable(tf.int64, tf.int64, -1, 0, 1)
    m.pairs = lookup.DenseHashTable(tf.int64, tf.int64, [-1], [0, 0], [1, 1])
    scale = tf.constant([10.0])

    def learn(words, ids):
        for table in m.tables:
            table.insert(words, ids)
        m.ids.insert(ids, -ids), m.pairs.insert(tf.stack([ids, -ids], 1), ids[:, None])

    def recall(words, ids):
        pairs = m.pairs.lookup(tf.stack([ids, -ids], 1))[:, 0]
        return tf.stack([*(x.lookup(words) for x in [m.words, *m.tables]), m.ids.lookup(ids), pairs])

    m.learn, m.recall = (tf.function(f, [WORDS, IDS], autograph=False) for f in (learn, recall))
    m.total = tf.function(lambda: tf.reduce_sum(m.unread), [], autograph=False)
    signatures = {
        "serving_default": tf.function(lambda x: {"y": m.w * x * scale, "label": m.label}, [SCALAR], False),
        "other": tf.function(lambda x: {"y": m.w + x}, [SCALAR], autograph=False),
    }
    tf.saved_model.save(m, str(folder / "model"), signatures)
    (folder / "words.txt").unlink()
    return folder / "model"


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in pathlib.Path(folder).rglob("*")}


def test_all_of_it_is_kept_though_its_files_are_gone(path, tmp_path):
    model = tx.load(path)
    shutil.rmtree(path)
    model.variables = {"w": 3, "label": ["c" * 300, ""]}
    words, ids = ["blue", *(f"word {i}" for i in range(40))], np.arange(2, 43) * 64
    model.select(function="learn")(words, ids)
    model.save(folder := tmp_path / "new" / "saved")

    theirs, ours = tf.saved_model.load(str(folder)), tx.load(folder)
    for results in theirs.signatures["serving_default"](x=1.0), ours(1):
        assert results["y"] == 30 and list(np.asarray(results["label"])) == [b"c" * 300, b""]
    assert theirs.signatures["other"](x=1.0)["y"] == ours.select(signature="other")(1)["y"] == 4
    assert theirs.total() == float(ours.select(function="total")()["output_0"]) == np.arange(300_000.0).sum()
    expected = [[1] + [-1] * 40, ids, ids, -ids, ids]
    np.testing.assert_array_equal(theirs.recall(words, ids), expected)
    np.testing.assert_array_equal(ours.select(function="recall")(words, ids)["output_0"], expected)


def test_over_its_own_folder(path, monkeypatch):
    (path / "notes.txt").write_text("mine")
    monkeypatch.chdir(path)
    model = tx.load(".")
    for value in 3, 4:
        model.variables["w"] = value
        model.save(".")
        assert tx.load(".")(1)["y"] == 10 * value
    assert model.select(function="total")()["output_0"] > 0
    assert sorted(os.listdir()) == ["assets", "notes.txt", "saved_model.pb", "variables"]


def test_thawed_constants_and_weights_from_a_file(path, tmp_path):
    np.savez(tmp_path / "w.npz", w=5.0)
    model = tx.load(path, thaw=True, checkpoint=tmp_path / "w.npz")
    (thawed,) = model.variables.keys() - {"w", "label"}
    model.variables[thawed] = [100]
    model.save(path)
    theirs = tf.saved_model.load(str(path))
    assert theirs.signatures["serving_default"](x=1.0)["y"] == 500 == tx.load(path)(1)["y"]
    assert theirs.total() > 0


def test_what_is_no_saved_model_is_left_alone(path, tmp_path):
    (tmp_path / "file").write_text("mine")
    model, before = tx.load(path), contents(tmp_path)
    for target, says in (
        (tmp_path, "neither empty"),
        (tmp_path / "file", "a file"),
        (tmp_path / "file/x", "Cannot"),
    ):
        with pytest.raises(tx.InvalidArgumentError, match=says):
            model.save(target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("step", range(8))
def test_a_save_that_fails_changes_nothing(path, tmp_path, monkeypatch, step):
    model, before = tx.load(path), contents(tmp_path)
    model.variables["w"] = 3
    steps, rename = iter(range(1, 100)), pathlib.Path.rename

    def fail(*args):
        if not step or next(steps) == step:
            raise OSError(28, "No space left on device")
        rename(*args)

    monkeypatch.setattr(*((pathlib.Path, "rename") if step else (checkpoint_writer, "encoded")), fail)
    for target in [path] if step else [path, tmp_path / "a" / "b"]:
        with pytest.raises(tx.InvalidArgumentError, match="No space"):
            model.save(target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("as_text", [False, True])
def test_partitioned_and_local_variables_of_tf1(tmp_path, as_text):
    with tf.Graph().as_default(), v1.Session() as session:
        parts = v1.get_variable("w", [4], partitioner=v1.fixed_size_partitioner(2), initializer=tf.ones)
        local = v1.Variable(2.0, name="local", collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path))
        signature = v1.saved_model.predict_signature_def(
            {"x": (x := v1.placeholder("float32"))}, {"y": x * local * parts}
        )
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save(as_text)
    for value in 3, 4:
        model = tx.load(tmp_path)
        model.variables = {"w/part_1": [5, 6], "local": value}
        model.save(tmp_path)
        for run in tx.load(tmp_path), tf.saved_model.load(str(tmp_path)).signatures["serving_default"]:
            np.testing.assert_array_equal(run(x=np.float32(1))["y"], np.multiply([1, 1, 5, 6], value))
