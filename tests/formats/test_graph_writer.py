"""Graphs written as GraphDefs, and run by TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from tf2xla_py import formats
from tf2xla_py.formats import graph_writer, protos
from tf2xla_py.graph import GraphData, Node
from tf2xla_py.passes.thaw import thaw_constants

v1 = tf.compat.v1


def written(graph):
    return v1.GraphDef.FromString(protos.serialized(graph_writer.to_graph_def(graph)))


def run(graph_def, fetches, feeds=None):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(fetches, feeds)


def test_functions_loops_and_every_kind_of_attribute_survive():
    @tf.function
    def inner(x):
        values, indices = tf.math.top_k(tf.nn.leaky_relu(x, 0.3), 2)
        return tf.split(values, 2)[1] + tf.cast(indices[0], tf.float32)

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None], "x")
        _, y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + inner(y)), (0, x))
        y = tf.cond(y[0] > 0, lambda: y * tf.zeros([1, 4]), lambda: -y[None])
        tf.strings.join([tf.as_string(y), [[b"\xff", b"", b"a", b"b"]]], "-", name="y")
    feeds = {"x:0": [-9, -2, -3, -4]}
    again = written(formats.convert(graph.as_graph_def()))
    assert run(again, "y:0", feeds).tolist() == run(graph.as_graph_def(), "y:0", feeds).tolist()
    assert tx.translate(again, outputs="y")(feeds)["y"].tolist() == run(again, "y:0", feeds).tolist()


def test_quantized_types_stay_quantized():
    with tf.Graph().as_default() as graph:
        tf.quantization.dequantize(tf.bitcast(np.uint8([1, 200]), tf.quint8), 0.0, 255.0, name="y")
    assert run(written(formats.convert(graph.as_graph_def())), "y:0").tolist() == [1, 200]


def test_a_built_graph_may_have_quantized_types():
    g = tx.Graph()
    levels, low, high = g.op("QuantizeV2", [1.0, 200.0], 0.0, 255.0, T=tf.quint8)
    g.op("Dequantize", g.op("Identity", levels), low, high, name="y")
    assert run(written(g.snapshot()), "y:0").tolist() == [1, 200]


def test_a_built_graph_with_a_removed_op_and_names_that_tensorflow_refuses():
    g, body = tx.Graph(), tx.Graph()
    negate = g.function("negate", body, [body.op("Neg", body.placeholder("a b", None, "float32"), name="_n")])
    (y,) = g.op("PartitionedCall", [g.placeholder("my x", (2,), "float32")], f=negate, Tout=["float32"])
    g.op("BatchMatrixDiag", y, name="y")
    assert run(written(g.snapshot()), "y:0", {"my.x:0": [3, 1]}).tolist() == [[-3, 0], [0, -1]]


def test_a_thawed_graph():
    g = tx.Graph()
    g.op("Neg", g.constant([1.0, 2.0], name="w"), name="y")
    graph_def = written(thaw_constants(g.snapshot(), True)[0])
    assert run(graph_def, "y:0", {"w:0": [3, 4]}).tolist() == [-3, -4]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8", "int64", "bool"])
def test_a_repeated_value(dtype):
    g = GraphData()
    value = np.broadcast_to(np.array(1, tx.TensorSpec((), dtype).dtype), (100, 3))
    g.nodes["c"] = Node("c", "Const", attrs={"value": value, "dtype": value.dtype})
    np.testing.assert_array_equal(run(written(g), "c:0"), value, strict=True)


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "folder").mkdir()
    g = tx.Graph()
    g.constant(1)
    for path in "folder", "absent/graph.pb":
        with pytest.raises(tx.InvalidArgumentError, match="Cannot write"):
            g.save(tmp_path / path)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
