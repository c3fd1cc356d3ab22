"""Concrete tf.functions, and the objects that are mistaken for one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from formats import samples

from tf2xla_py import formats
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.graph import TensorSpec

SPEC = tf.TensorSpec([None, 4])


def convert(function, *specs):
    graph = formats.convert(tf.function(function, autograph=False).get_concrete_function(*specs))
    return graph, graph.signatures["serving_default"]


def test_captures_become_variables_and_constants():
    dense, scale = samples.Dense(), tf.constant(np.arange(300.0, dtype=np.float32))
    graph, signature = convert(lambda Rows: dense(Rows)["y"][..., None] * scale, SPEC)
    samples.assert_dense(graph)
    assert graph.trainable == {"dense/kernel"}
    assert list(signature.inputs) == ["Rows"] and list(signature.outputs) == ["output_0"]
    assert signature.specs[signature.outputs["output_0"]] == TensorSpec((None, 3, 300), "float32")
    assert [node.name for node in graph.nodes.values() if node.op == "Placeholder"] == ["Rows"]
    assert any(np.array_equal(node.attrs.get("value"), scale) for node in graph.nodes.values())


def test_nested_results_are_keyed_by_their_paths():
    _, signature = convert(lambda x: {"z": x[0], "none": None, "a": [x[0, 0], x]}, SPEC)
    shapes = {key: signature.specs[tensor].shape for key, tensor in signature.outputs.items()}
    assert shapes == {"a/0": (), "a/1": (None, 4), "z": (4,)}


def test_updates_are_effects():
    first, second = tf.Variable(1.0), tf.Variable(2.0)

    def step(x):
        first.assign_add(second)
        return x

    graph, signature = convert(step, SPEC)
    assert "AssignAddVariableOp" in [graph.nodes[name].op for name in signature.effects]
    assert sorted(graph.variables) == ["Variable", "Variable_1"]
    assert sorted(graph.variables.values()) == [1, 2]


def test_a_tape_does_not_add_results():
    function = tf.function(lambda x: tf.sin(tf.exp(x)), autograph=False).get_concrete_function(SPEC)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.ones([1, 4]))
        function(x)
    assert list(formats.convert(function).signatures["serving_default"].outputs) == ["output_0"]


def test_a_loaded_signature(originals):
    loaded = tf.saved_model.load(str(originals / "tf2"))
    graph = formats.convert(loaded.signatures["serving_default"])
    samples.assert_dense(graph)
    signature = graph.signatures["serving_default"]
    assert (list(signature.inputs), list(signature.outputs)) == (["x"], ["y"])


def test_a_loaded_tf1_signature(originals):
    loaded = tf.saved_model.load(str(originals / "tf1"))
    graph = formats.convert(loaded.signatures["serving_default"])
    assert list(graph.variables) == ["dense/bias"]  # TensorFlow does not capture the ref variable.
    signature = graph.signatures["serving_default"]
    assert (list(signature.inputs), list(signature.outputs)) == (["x"], ["y"])


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: tf.function(abs), "get_concrete_function"),
        (lambda: keras.Sequential(), "Keras model"),
        (tf.Graph, "as_graph_def"),
        (lambda: "frozen.pb", "use load"),
        (lambda: 3, "GraphDef bytes"),
    ],
)
def test_other_objects_get_advice(make, advice):
    with pytest.raises(InvalidArgumentError, match=f"is not a graph.*{advice}"):
        formats.convert(make())
