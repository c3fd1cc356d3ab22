"""Signatures, tags, variable names and custom gradients."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from formats import samples
from formats.samples import v1

from tf2xla_py import formats
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError
from tf2xla_py.graph import VARIABLE_OPS, Tensor, TensorSpec, variable_name


@pytest.mark.parametrize("name", ["tf1", "tf2"])
def test_signatures_and_variables(originals, name):
    graph = formats.read(originals / name)
    samples.assert_dense(graph)
    assert graph.trainable == {"dense/kernel"}
    ((key, signature),) = graph.signatures.items()
    assert key == "serving_default"
    assert signature.specs[signature.inputs["x"]] == TensorSpec((None, 4), "float32")
    assert signature.specs[signature.outputs["y"]] == TensorSpec((None, 3), "float32")


def test_a_text_saved_model(tmp_path):
    samples.save_tf1(tmp_path / "m", as_text=True)
    samples.assert_dense(formats.read(tmp_path / "m"))


def test_tags_pick_a_meta_graph(tmp_path):
    samples.save_tf1(tmp_path / "m", [["train"], ["serve"], ["gpu", "serve"]])
    for tags, key in [(None, "serve"), ("train", "serving_default"), ({"serve", "gpu"}, "gpu_serve")]:
        assert list(formats.read(tmp_path / "m", tags).signatures) == [key]
    with pytest.raises(InvalidArgumentError, match=r"tags \['eval'\].*tags=\['train'\] or tags=\['serve'\]"):
        formats.read(tmp_path / "m", ["eval"])


def test_sparse_inputs_and_the_init_op(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32, [None, 5], "s")
        ragged = tf.RaggedTensor.from_row_splits(sparse.values, [0, 1], validate=False)
        kept, changed = v1.Variable(1.0, name="kept"), v1.Variable(2.0, name="changed")
        local = v1.Variable(3.0, name="local", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        session.run([kept.initializer, changed.initializer])
        signature = v1.saved_model.predict_signature_def({"s": sparse}, {"r": ragged})
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        main_op = tf.group(local.initializer, changed.assign_add(1.0))
        builder.add_meta_graph_and_variables(session, [], {"f": signature}, main_op=main_op)
        builder.save()
    graph = formats.read(tmp_path / "m")
    inputs, outputs = graph.signatures["f"].inputs, graph.signatures["f"].outputs
    assert list(inputs) == ["s/indices", "s/values", "s/dense_shape"]
    assert graph.signatures["f"].specs[inputs["s/indices"]] == TensorSpec((None, 2), "int64")
    assert list(outputs) == ["r/component_0", "r/component_1"]
    assert set(graph.variables) == {"kept", "changed"} and graph.variables["kept"] == 1
    with pytest.raises(UnsupportedOpError, match="'changed' is changed by the model's init op"):
        graph.variables["changed"]


def bound_variables(graph):
    """The names of the variables that the default signature's call takes, in order."""
    call = graph.nodes[next(iter(graph.signatures["serving_default"].outputs.values())).node]
    nodes = [graph.nodes[tensor.node] for tensor in call.inputs]
    return [variable_name(node) for node in nodes if node.op in VARIABLE_OPS]


def test_colliding_names_are_made_unique(tmp_path):
    module = samples.Dense()
    module.kernel = tf.Variable(samples.KERNEL, name="w")
    module.bias = tf.Variable(samples.BIAS, name="w", trainable=False)
    module.another = tf.Variable(9, name="w")
    samples.save_tf2(tmp_path, module)
    graph = formats.read(tmp_path)
    kernel, bias = bound_variables(graph)
    assert {kernel, bias} == {"w", "w_1"} and len(graph.variables) == 3
    assert kernel in graph.trainable and bias not in graph.trainable
    np.testing.assert_array_equal(graph.variables[kernel], samples.KERNEL)
    np.testing.assert_array_equal(graph.variables[bias], samples.BIAS)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_keras_weights_keep_their_names_and_frozen_layers(tmp_path, library):
    x = library.Input((4,))
    hidden = library.layers.BatchNormalization(name="norm")(library.layers.Dense(3, name="base")(x))
    model = library.Model(x, hidden)
    model.get_layer("base").trainable = False
    model.export(str(tmp_path))
    graph = formats.read(tmp_path)
    weights = {getattr(weight, "path", weight.name).removesuffix(":0"): weight for weight in model.weights}
    assert set(bound_variables(graph)) == set(weights)
    assert graph.trainable == {"norm/gamma", "norm/beta"}
    for name, weight in weights.items():
        np.testing.assert_array_equal(graph.variables[name], weight.numpy())


def test_keras_weights_that_the_saver_restores_into_copies(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, bias_initializer="normal")])
    tf.saved_model.save(model, str(tmp_path))
    graph = formats.read(tmp_path)
    assert set(graph.variables) == graph.trainable == set(bound_variables(graph))
    for weight in model.weights:
        np.testing.assert_array_equal(graph.variables[weight.path], weight.numpy())


def test_a_custom_gradient_comes_with_its_captures(tmp_path):
    class Scaled(tf.Module):
        def __init__(self):
            self.scale, self.offset = tf.Variable(2.0, name="scale"), tf.constant([1.0, 2, 3, 4])

        def __call__(self, x):
            @tf.custom_gradient
            def exp(x, unused):
                y = tf.exp(x, name="kept")
                return y, lambda dy: (dy * y * self.scale + self.offset, None)

            return exp(x, -x) + self.offset

    samples.save_tf2(tmp_path, Scaled(), experimental_custom_gradients=True)
    graph = formats.read(tmp_path)
    ((key, name),) = graph.gradients.items()
    (owner, kept), (top, scale), (_, offset) = graph.functions[name].attrs["captures"]
    assert graph.functions[name].attrs["ports"] == (1,)  # Of the result, x and the unused argument.
    assert (kept, top) == (Tensor("kept"), "")
    assert key in [node.attrs.get("_gradient_op_type") for node in graph.functions[owner].nodes.values()]
    assert graph.variables[variable_name(graph.nodes[scale.node])] == 2
    assert graph.nodes[offset.node].attrs["value"].tolist() == [1, 2, 3, 4]
