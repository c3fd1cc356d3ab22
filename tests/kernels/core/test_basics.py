import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import bfloat16, compare, const, covers, floats, graph, ints, op, raw, variable

x = floats(2, 3)


def measures(x, out_type):
    return tf.raw_ops.Shape(input=x, out_type=out_type), raw("Size", x, out_type=out_type), raw("Rank", x)


def after_nothing(x):
    with tf.control_dependencies([tf.no_op(), raw("ControlTrigger")]):
        return tf.identity(x)


def snapshot_before_update(ref):
    with tf.control_dependencies(copy := raw("DeepCopy", ref)):
        return copy, tf.raw_ops.AssignAdd(ref=ref, value=x)


CASES = [
    op("_UnaryOpsComposition", floats(2, 3), op_names=["Tanh", "Relu", "Log1p", "Neg"]),
    op("_UnaryOpsComposition", floats(2), op_names=["Softmax"]).refused("Softmax is not among"),
    graph("measures", lambda *xs: [measures(x, tf.int32) for x in xs], x, floats(0, 4), ints(7)),
    graph("measures_int64", lambda ref: measures(ref, tf.int64), variable(x, ref=True)),
    op("ShapeN", [x, floats(4), floats()], out_type=tf.int64),
    graph(
        "constants",
        lambda: [
            tf.constant(value)
            for value in (
                floats(40, dtype=bfloat16),
                floats(2, dtype=np.complex128),
                2**40,
                True,
                floats(0, 2),
            )
        ],
    ),
    graph("repeated_constant", lambda: tf.constant(1.5, shape=(50, 2))),
    op("HostConst", value=tf.make_tensor_proto([1, 2]), dtype=tf.int32),
    op("Identity", x).with_gradient(),
    *[op(name, x) for name in ("Snapshot", "DeepCopy", "GuaranteeConst")],
    graph("copy_of_reference", snapshot_before_update, variable(x, ref=True)),
    op("RefIdentity", variable(x, ref=True)),
    op("PlaceholderWithDefault", x, shape=[None, 3]).with_gradient(),
    op("PlaceholderWithDefault", const(x), shape=None),
    op("EnsureShape", x, shape=[None, 3]).with_gradient(),
    op("EnsureShape", x, shape=[None, 4]).refused(r"shape \(None, 4\), got \(2, 3\)"),
    op("EnsureShape", x, shape=[2]).refused(r"shape \(2,\)"),
    graph("no_op", after_nothing, x),
]

test_against_tensorflow = compare(CASES)


@covers("PlaceholderV2")
def test_old_placeholder_is_an_input():
    g = tx.Graph()
    model = tx.translate(g, outputs={"y": g.op("PlaceholderV2", dtype="float32", shape=(2, 3), name="x")})
    np.testing.assert_array_equal(model(x)["y"], x)


def test_a_default_gives_way_to_a_feed():
    g = tx.Graph()
    y = g.op("PlaceholderWithDefault", x, shape=(None, 3), name="x")
    np.testing.assert_array_equal(tx.translate(g, inputs=["x"], outputs={"y": y})(x[:1] + 1)["y"], x[:1] + 1)


def test_a_size_past_int32_is_refused():
    g = tx.Graph()
    model = tx.translate(g, outputs={"n": g.op("Size", g.placeholder("x", (None, None), "uint8"))})
    with pytest.raises(tx.InvalidArgumentError, match="4294967296 does not fit in int32"):
        model.program({"x": jax.ShapeDtypeStruct((1 << 16, 1 << 16), np.uint8)})
