"""Models that share their variables and tables."""

import concurrent.futures
import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx

SCALAR, WORD = tf.TensorSpec([]), tf.TensorSpec([], tf.string)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    m = tf.Module()
    m.w, m.b, m.steps = tf.Variable(2.0, name="w"), tf.Variable(1.0, name="b"), tf.Variable(0, name="steps")
    m.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)

    def train(x):
        m.w.assign_add(x), m.steps.assign_add(1)
        return {"w": tf.debugging.check_numerics(m.w + 0, "w")}

    def learn(word, x):
        m.seen.insert(word, x)
        return {"size": m.seen.size()}

    functions = {
        "serving_default": (lambda x: {"y": m.w * x + m.b, "z": -x}, [SCALAR]),
        "train": (train, [SCALAR]),
        "learn": (learn, [WORD, SCALAR]),
        "recall": (lambda word: {"x": m.seen.lookup(word)}, [WORD]),
    }
    signatures = {key: tf.function(*item, autograph=False) for key, item in functions.items()}
    tf.saved_model.save(m, str(folder := tmp_path_factory.mktemp("model")), signatures)
    return folder


def test_updates_are_shared_both_ways(path):
    predict = tx.load(path)
    held = predict.variables
    train = predict.select(signature="train")
    assert predict(1)["y"] == 3 and train(3)["w"] == 5 and predict(1)["y"] == 6 and held["w"] == 5
    assert set(train.variables) == {"w", "steps"} and set(predict.variables) == {"w", "b"}
    predict.variables = {"w": 10}
    assert train(1)["w"] == 11
    predict.variables["w"] = 20
    assert train.variables["w"] == 20
    train.variables["w"], held = 30, predict.variables
    held["b"] = 0
    assert predict(1)["y"] == 30
    assert train.select(signature="train").variables["steps"] == 2


def test_an_edit_outlives_its_model(path):
    predict = tx.load(path)
    predict.select(signature="train").variables["w"] = 7
    assert predict(1)["y"] == 8


def test_tables_are_shared(path):
    recall = tx.load(path).select(signature="recall")
    assert recall("a")["x"] == -1
    learn = recall.select(signature="learn")
    learn(word="a", x=4)
    assert recall("a")["x"] == learn.select(signature="recall")("a")["x"] == 4


def test_a_failed_call_changes_nothing(path):
    predict = tx.load(path)
    train = predict.select(signature="train")
    with pytest.raises(tx.InvalidArgumentError):
        train(np.nan)
    assert predict(1)["y"] == 3 and train.variables["steps"] == 0


def test_no_update_is_lost_among_threads(path):
    predict = tx.load(path)
    models = [predict.select(signature="train") for _ in range(3)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: [model(1) for _ in range(50)], [predict, *models]))
    assert predict(1)["y"] == 153 and [model.variables["steps"] for model in models] == [150] * 3


def test_a_cut_keeps_the_ends_and_options_that_it_leaves_out(path):
    model = tx.load(path, outputs={"p": "y"}, checks=False)
    assert model.select()(3) == model.select(outputs="p")(3) == {"p": 7}
    assert model.select(outputs=["z"])(x=3) == {"z": -3}
    assert np.isnan(model.select(signature="train")(np.nan)["w"])
    with pytest.raises(tx.InvalidArgumentError, match="CheckNumerics"):
        model.select(signature="train", checks=True)(1)


def test_cuts_of_a_thawed_graph_that_is_edited_later():
    g = tx.Graph()
    hidden = g.op("Mul", g.placeholder("x", (1,), "float32"), g.constant([2.0], name="w"), name="hidden")
    model = tx.translate(g, outputs={"y": g.op("Neg", hidden)}, thaw=True)
    g.op("Abs", hidden, name="later")
    model.variables["w"] = [5]
    assert model.select(outputs="hidden")([1])["hidden"] == 5
    head = model.select(inputs="hidden")
    assert head([1])["y"] == head.select(outputs="y")(hidden=[1])["y"] == -1
    with pytest.raises(tx.InvalidArgumentError, match="later"):
        model.select(outputs="later")
    with pytest.raises(tx.InvalidArgumentError, match="thaw"):
        model.select(thaw=True)


def test_copies_have_state_of_their_own(path):
    predict = tx.load(path)
    train = predict.select(signature="train")
    other = copy.deepcopy(predict)
    other.select(signature="train")(1)
    sent_predict, sent_train = pickle.loads(pickle.dumps([predict, train]))
    sent_train(2)
    assert [model(1)["y"] for model in (predict, other, sent_predict)] == [3, 4, 5]
    with pytest.raises(tx.InvalidArgumentError, match="pickle"):
        sent_predict.select(signature="train")
