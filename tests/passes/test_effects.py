"""Which stateful nodes run in a function, and TF1 control flow inside one."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf2xla_py as tx
from oracle import assert_same, floats, graph, variable

v1 = tf.compat.v1
ONE = np.float32(1)


def bumping(v):
    def function(x):
        tf.raw_ops.AssignAddVariableOp(resource=v, value=1.0, name="bump")
        return x + 1

    return function


USERS = {
    "If": lambda f, x: tf.cond(x > 0, lambda: f(x), lambda: x),
    "Case": lambda f, x: tf.switch_case(tf.cast(x, tf.int32), [lambda: x, lambda: f(x)]),
    "body": lambda f, x: tf.while_loop(lambda x: x < 3, lambda x: [f(x)], [x])[0],
    "cond": lambda f, x: tf.while_loop(lambda x: f(x) < 4, lambda x: [x + 1], [x])[0],
    "call": lambda f, x: tf.function(f, autograph=False)(x),
}
USERS["by name"] = USERS["call"]


def check(case, definition, tensors):
    with tf.Graph().as_default() as edited:
        tf.import_graph_def(definition, name="")
    names = [tensor.name for tensor in tensors]
    results = tx.translate(definition, inputs=list(case.feeds), outputs=names)(case.feeds)
    for name, expected in zip(names, case.run_tensorflow(edited, names)):
        assert_same(results[name], expected, name)


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    ("is_control_output", "is_lowered", "is_waited_for"),
    [(False, True, True), (True, True, True), (True, True, False), (False, False, False)],
)
def test_an_update_that_no_result_needs(user, is_control_output, is_lowered, is_waited_for):
    case = graph("", lambda v, x: USERS[user](bumping(v), x), variable(ONE), ONE)
    built, _, tensors = case.build()
    definition = built.as_graph_def()
    for function in definition.library.function:
        function.control_ret.clear()
        del function.signature.control_output[:]
        for node in function.node_def:
            node.input[:] = [edge for edge in node.input if edge[0] != "^"]
            if node.name == "bump" and is_control_output:
                function.control_ret["bump"] = "bump"
                function.signature.control_output.append("bump")
    (node,) = [x for x in definition.node if x.op in ("If", "Case", "While", "StatefulPartitionedCall")]
    reader = next(x for x in definition.node if x.name == tensors[0].op.name)
    next(x for x in definition.node if x.name == tensors[1].op.name).input.append(f"^{reader.name}")
    for other in definition.node:
        other.input[:] = [edge for edge in other.input if edge != f"^{node.name}"]
    if is_waited_for:
        reader.input.append(f"^{node.name}")
    if not is_lowered:
        node.attr.pop("_lower_using_switch_merge", None)
    if user == "by name":
        node.op = node.attr["f"].func.name
        node.ClearField("attr")
    check(case, definition, tensors)


def test_a_batch_norm_in_a_conditional_keeps_its_statistics():
    x = floats(4, 3)
    with tf.Graph().as_default() as built:
        feed, training = v1.placeholder(tf.float32, x.shape, "x"), v1.placeholder(tf.bool, (), "training")
        norm = tf_keras.layers.BatchNormalization()
        norm.build(x.shape)
        with tf.control_dependencies([v1.variables_initializer(norm.weights)]):
            y = tf.cond(training, lambda: norm(feed, training=True), lambda: norm(feed, training=False))
        with tf.control_dependencies([y]):
            mean = norm.moving_mean.read_value()
    feeds = {"x:0": x, "training:0": True}
    with v1.Session(graph=built) as session:
        expected = session.run([y, mean], feeds)
    results = tx.translate(built.as_graph_def(), list(feeds), [y.name, mean.name])(feeds)
    for actual, wanted in zip(results.values(), expected):
        assert_same(actual, wanted)


def tf1_flow(v, x):
    """Stateful nodes in a branch and in a loop, some of which nothing needs, and a call in the loop."""

    def step(i, y):
        with tf.control_dependencies([tf.Assert(i < 9, [i])]):
            return i + 1, bumping(v)(y) * tf.function(lambda _: tf.constant(2.0))(y)

    y = tf.cond(
        x > 0, lambda: bumping(v)(x), lambda: x * tf.raw_ops.ReadVariableOp(resource=v, dtype=x.dtype)
    )
    return tf.while_loop(lambda i, _: i < 3, step, (0, y))[1]


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("x", [ONE, -ONE])
def test_tf1_control_flow_inside_a_function(x, by_name):
    with graph("", None).in_tf1().building(inner := tf.Graph()):
        tf.identity(tf1_flow(v1.placeholder(tf.resource, (), "v"), v1.placeholder(tf.float32, (), "x")), "y")

    def imported(v, x):
        return tf.import_graph_def(inner.as_graph_def(), {"v:0": v, "x:0": x}, ["y:0"])

    function = v1.wrap_function(imported, [tf.TensorSpec((), tf.resource), tf.TensorSpec((), tf.float32)])
    case = graph("", function, variable(ONE), x)
    built, _, tensors = case.build()
    definition = built.as_graph_def()
    for node in definition.node:
        if by_name and node.op == "StatefulPartitionedCall":
            node.op = node.attr["f"].func.name
            node.ClearField("attr")
    check(case, definition, tensors)
