"""Reading a graph, naming its nodes, editing it, and saving it for TensorFlow."""

import copy
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx

v1 = tf.compat.v1
EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
X = np.float32([[1, -2], [-3, 4]])
W = np.float32([[1, 2, 3], [4, 5, -6]])


def in_tensorflow(path, fetches, feeds, init=False):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        if init:
            session.run("init_all_tables")
        return session.run(fetches, feeds)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("saved")
    module.w, module.calls = tf.Variable(W, name="w"), tf.Variable(0, name="calls", trainable=False)

    @tf.function(autograph=False)
    def layers(x):
        with tf.name_scope("first"):
            x = tf.nn.relu(x)
        with tf.name_scope("second"):
            return tf.nn.relu(x @ module.w)

    def signature(function):
        return tf.function(function, autograph=False).get_concrete_function(
            tf.TensorSpec([None, 2], name="x")
        )

    serve = signature(lambda x: {"y": layers(x)})
    count = signature(lambda x: {"y": layers(x), "calls": module.calls.assign_add(1)})
    tf.saved_model.save(module, folder, {"serving_default": serve, "serve": serve, "count": count})
    return folder


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def test_nodes_come_in_run_order_with_their_shapes(saved):
    g = tx.read_graph(saved)
    places = {name: place for place, name in enumerate(g.nodes)}
    assert all(places[x.node] < places[name] for name, node in g.nodes.items() for x in node.inputs)
    node = g.nodes["second/matmul"]
    assert (node.op, node.attrs["transpose_a"], node.inputs[0]) == ("MatMul", False, g["first/Relu:0"])
    assert node in g.find(op="MatMul", name="second")
    assert [x.shape for x in (*node.inputs, *node.outputs)] == [(None, 2), (2, 3), (None, 3)]
    assert g.op(node.op, *node.inputs, **node.attrs).shape == g["y"].shape == (None, 3)
    assert "first/Relu" in g.nodes
    assert "irst/Relu" not in g.nodes
    assert not g.find(op=["SaveV2", "StatefulPartitionedCall"])


def test_an_edit_keeps_signatures_and_variables_and_is_saved(saved, tmp_path):
    g = tx.read_graph(shutil.copytree(saved, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    before = tx.translate(g)
    for node in g.find(op="Relu"):
        g.replace(g[node], g.op("Elu", *node.inputs))
    assert not g.find(op="Relu")
    wanted = elu(elu(X) @ W)
    for key in "serving_default", "serve", "count":
        model = tx.translate(g, signature=key)
        np.testing.assert_allclose(model(x=X)["y"], wanted, rtol=1e-6)
    assert (model.trainable, model.variables["calls"]) == (["w"], 1)
    assert before(X)["y"].min() == 0

    for name in "edited.pbtxt", "edited.pb":
        g.save(tmp_path / name, outputs=["y"] if name == "edited.pbtxt" else None)
        np.testing.assert_allclose(tx.load(tmp_path / name)(x=X)["y"], wanted, rtol=1e-6)
    assert "Elu" in (tmp_path / "edited.pbtxt").read_text()
    for feed in "x:0", g["x"].name:
        np.testing.assert_allclose(in_tensorflow(tmp_path / name, "y:0", {feed: X}), wanted, rtol=1e-6)
    with pytest.raises(tx.InvalidArgumentError, match="changes the variable 'calls'"):
        g.save(tmp_path / "count.pb", signature="count")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edited.pb", "edited.pbtxt"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (lambda g, y: g["y"][:, :2], "cycle"),
        (lambda g, y: y * 2, "cycle.*lambda"),
        (lambda g, y: g.op("Cast", g["x"], DstT="float64"), "float32.*float64"),
        (lambda g, y: g["x"][:, :1], r"float32\[\?,1\].*MatMul"),
        (lambda g, y: tx.Graph().constant(1.0), "not a tensor of this graph"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(saved, new, message):
    g = tx.read_graph(saved)
    with pytest.raises(tx.InvalidArgumentError, match=message):
        g.replace(g["first/Relu"], new(g, g["first/Relu"]))
    assert g["y"].shape == (None, 3)
    np.testing.assert_array_equal(tx.translate(g)(X)["y"], tx.load(saved)(X)["y"])


def test_insertion_undoing_and_a_head_of_another_size(saved):
    g = tx.read_graph(saved)
    y = g["first/Relu"]
    g.replace(g.replace(y, g["x"]), lambda x: x - 1)
    np.testing.assert_array_equal(tx.translate(g)(X)["y"], np.maximum((X - 1) @ W, 0))
    g.replace("second/matmul", y @ g.variable("head", np.ones((2, 5), np.float32)))
    model = tx.translate(g)
    assert model.outputs["y"].shape == g["y"].shape == (None, 5)
    assert model(X)["y"][:, 0].tolist() == [1, 4]


def test_a_copy_is_edited_by_itself(saved):
    g = tx.read_graph(saved)
    other = copy.deepcopy(g)
    g.replace("first/Relu", g.variable("v", X))
    assert "v" not in other.variables
    np.testing.assert_array_equal(tx.translate(other)(-X)["y"], tx.load(saved)(-X)["y"])


def test_a_result_keeps_its_name():
    g = tx.Graph()
    x = g.placeholder("x", (2, 2), "float32")
    y = g.op("Relu", x * 2, name="y")
    g.replace(y, lambda y: y + 1)
    assert {k: v.tolist() for k, v in tx.translate(g)(X).items()} == {"y": [[3, 1], [1, 9]]}
    g.replace(y, -x)
    assert {k: v.tolist() for k, v in tx.translate(g)(X).items()} == {"y": (-X).tolist()}
    assert [node.op for node in g.nodes.values()] == ["Placeholder", "Neg", "Identity"]


def test_an_edit_inside_a_tf1_loop(tmp_path):
    g, sample = tx.read_graph(EXAMPLES / "rnn" / "gru.meta"), np.load(EXAMPLES / "rnn" / "sample.npz")
    feeds = {node.name: sample[node.name] for node in g.find(op="Placeholder")}
    name, before = next(x for x in tx.translate(g)(feeds).items() if x[1].dtype == np.float32)
    (tanh,) = g.find(op="Tanh")
    g.replace(g[tanh], lambda y: y * 0.5)
    after = tx.translate(g)(feeds)[name]
    assert not np.allclose(before, after)
    g.save(tmp_path / "gru.pb")
    got = in_tensorflow(tmp_path / "gru.pb", f"{name}:0", {f"{k}:0": x for k, x in feeds.items()})
    np.testing.assert_allclose(got, after, atol=1e-5)


def test_variables_that_loops_and_gathers_read_are_frozen(tmp_path):
    module = tf.Module()
    module.rows = tf.Variable(X)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "n")], autograph=False)
    def serve(n):
        def body(i, y):
            return i + 1, tf.cond(
                i > 0, lambda: y * tf.gather(module.rows, i % 2), lambda: y + module.rows[0]
            )

        return {"y": tf.while_loop(lambda i, y: i < n, body, (0, tf.ones(2)))[1]}

    tf.saved_model.save(module, tmp_path / "model", serve)
    tx.read_graph(tmp_path / "model").save(tmp_path / "frozen.pb")
    assert in_tensorflow(tmp_path / "frozen.pb", "y:0", {"n:0": 3}).tolist() == serve(3)["y"].numpy().tolist()
    assert tx.load(tmp_path / "frozen.pb")(3)["y"].tolist() == serve(3)["y"].numpy().tolist()


def test_tables_are_saved_without_their_files(tmp_path):
    model, texts = tx.load(EXAMPLES / "reviews"), ["a good film", "bad and dull"]
    (feed,), ((fetch, wanted), *_) = model.inputs, model(texts).items()
    tx.read_graph(EXAMPLES / "reviews").save(tmp_path / "frozen.pb")
    got = in_tensorflow(tmp_path / "frozen.pb", f"{fetch}:0", {f"{feed}:0": texts}, init=True)
    for result in got, tx.load(tmp_path / "frozen.pb", outputs=[fetch])(texts)[fetch]:
        assert result.tolist() == pytest.approx(np.asarray(wanted))


def test_a_training_graph_is_frozen_without_its_training(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        y = tf.matmul(
            v1.placeholder(tf.float32, [None, 2], "x"), v1.Variable(W, use_resource=False), name="y"
        )
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
    tx.read_graph(tmp_path / "model.meta").save(tmp_path / "frozen.pb")
    assert not tx.read_graph(tmp_path / "frozen.pb").find(op=["VariableV2", "Assign", "SaveV2", "ApplyAdam"])
    np.testing.assert_array_equal(in_tensorflow(tmp_path / "frozen.pb", "y:0", {"x:0": X}), X @ W)


def test_a_signature_that_starts_inside_the_graph_is_frozen_from_there(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.data.make_one_shot_iterator(v1.data.Dataset.from_tensors((X, X))).get_next()[1]
        unread = v1.placeholder(tf.float32)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x, "unread": unread}, {"y": -x})
    tx.read_graph(tmp_path / "model").save(tmp_path / "frozen.pb")
    assert {k: v.tolist() for k, v in tx.load(tmp_path / "frozen.pb")(x=W, unread=0).items()} == {
        "y": (-W).tolist()
    }


def test_a_unique_ending_names_a_node_everywhere(saved):
    model = tx.load(saved, inputs=["first/Relu"], outputs=["matmul:0"])
    for key in "first/Relu", "Relu", "Relu:0":
        np.testing.assert_array_equal(model({key: X})["matmul:0"], X @ W)
    assert tx.load(saved, signature="count", outputs="first/Relu")(X)["first/Relu"].min() == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Relu", "'Relu' ends 2 names.*/first/Relu' or .*/second/Relu'"),
        ("frist/Relu", "did you mean '[^']*/first/Relu'"),
        ("irst/Relu", "did you mean '[^']*/first/Relu'"),
        ("second", "did you mean '[^']*/second/Relu'"),
    ],
)
def test_an_ambiguous_or_unknown_name_gets_candidates(saved, name, message):
    g = tx.read_graph(saved)
    for look_up in g.__getitem__, g.nodes.__getitem__, lambda name: tx.load(saved, outputs=[name]):
        with pytest.raises(tx.InvalidArgumentError, match=message):
            look_up(name)
