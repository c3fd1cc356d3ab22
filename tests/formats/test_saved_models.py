"""Signatures, tags, variable names and custom gradients."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from formats import samples
from formats.samples import v1
from tensorflow.python.ops import control_flow_util

import tf2xla_py as tx
from tf2xla_py import formats
from tf2xla_py.errors import InvalidArgumentError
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
        changed_value, local_value = (x.read_value().name for x in (changed, local))
        main_op = tf.group(local.initializer, changed.assign_add(1.0))
        builder.add_meta_graph_and_variables(session, [], {"f": signature}, main_op=main_op)
        builder.save()
    graph = formats.read(tmp_path / "m")
    inputs, outputs = graph.signatures["f"].inputs, graph.signatures["f"].outputs
    assert list(inputs) == ["s/indices", "s/values", "s/dense_shape"]
    assert graph.signatures["f"].specs[inputs["s/indices"]] == TensorSpec((None, 2), "int64")
    assert list(outputs) == ["r/component_0", "r/component_1"]
    assert set(graph.variables) == {"kept", "changed"} and graph.variables["kept"] == 1
    model = tx.load(tmp_path / "m", outputs=["kept/Read/ReadVariableOp", changed_value, local_value])
    assert model.variables == {"kept": 1, "changed": 3, "local": 3}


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


def test_a_hub_module_has_no_tags(tmp_path):
    samples.save_tf1(tmp_path / "m", [[], ["train"]])
    assert list(formats.read(tmp_path / "m").signatures) == ["serving_default"]


def test_the_replicas_of_a_mirrored_variable_are_one_variable(tmp_path):
    # Devices can be added only before TensorFlow starts.
    code = """if True:
        import sys, tensorflow as tf
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
        module = tf.Module()
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            on_read = {"synchronization": tf.VariableSynchronization.ON_READ, "trainable": False}
            module.mean = tf.Variable(3.0, name="mean", aggregation=tf.VariableAggregation.MEAN, **on_read)
        module.f = tf.function(lambda x: x - module.mean, [tf.TensorSpec([])], autograph=False)
        options = tf.saved_model.SaveOptions(experimental_variable_policy="expand_distributed_variables")
        tf.saved_model.save(module, sys.argv[1], module.f, options)
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    graph = formats.read(tmp_path)
    assert bound_variables(graph) == ["mean", "mean"] and dict(graph.variables) == {"mean": 3}


def in_a_branch(update):
    return tf.cond(v1.placeholder_with_default(True, []), lambda: tf.group(update()), tf.no_op)


def in_a_loop(update):
    def body(i):
        with tf.control_dependencies([update()]):
            return i + 1

    return tf.while_loop(lambda i: i < 2, body, [0])


def by_shared_name():
    handle = tf.raw_ops.VarHandleOp(dtype="float32", shape=[2], shared_name="w")
    return tf.raw_ops.AssignVariableOp(resource=handle, value=[0.0, 0])


INIT_OPS = {
    "scatter": lambda w: v1.scatter_update(w, [0], [5.0]),
    "slice": lambda w: w[:1].assign([5.0]),
    "optimizer": lambda w: v1.train.GradientDescentOptimizer(1.0).minimize(w * w),
    "branch": lambda w: in_a_branch(lambda: w.assign([0.0, 0])),
    "loop": lambda w: in_a_loop(lambda: w.assign_add([1.0, 1])),
    "twin": lambda w: by_shared_name(),
    "twin in a call": lambda w: tf.function(lambda: (by_shared_name(), 0)[1], autograph=False)(),
}


@pytest.mark.parametrize(
    ("kind", "is_tf1"),
    [(kind, is_tf1) for kind in INIT_OPS for is_tf1 in (False, True) if not (is_tf1 and "twin" in kind)],
)
def test_an_init_op_that_changes_a_variable_in_any_way(tmp_path, monkeypatch, kind, is_tf1):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", not is_tf1)
    with tf.Graph().as_default(), v1.Session() as session:
        w, kept = (v1.Variable([1.0, 2], name=name, use_resource=not is_tf1) for name in ("w", "kept"))
        session.run(v1.global_variables_initializer())
        main_op = tf.group(INIT_OPS[kind](w), in_a_branch(lambda: tf.gather(kept, 0) + kept))
        total = tf.concat([w, kept], 0, name="total")
        builder = v1.saved_model.Builder(str(tmp_path))
        builder.add_meta_graph_and_variables(session, [], main_op=main_op)
        builder.save()
        session.run(main_op)
        expected = session.run(total).tolist()
    assert tx.load(tmp_path, outputs="total")()["total"].tolist() == expected != [1, 2, 1, 2]
