"""What is particular to TF1 graphs: their ends, their errors, and their RNNs."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from tf_keras.src.layers.rnn.legacy_cells import LSTMCell

import tf2xla_py as tx
from oracle import assert_same, floats, graph, ints
from tf2xla_py.graph import GraphData, Node, Tensor

v1 = tf.compat.v1


def build(function, *inputs):
    return graph("", function, *inputs).in_tf1().build()[0].as_graph_def()


def counted(x, p):
    def body(i, c):
        return i + 1, tf.multiply(c, tf.constant(2.0, name="two"), name="double")

    start = tf.cond(p, lambda: tf.negative(x, name="negate"), lambda: x, name="sign")
    return tf.while_loop(lambda i, _: i < 3, body, (0, start), name="loop")[1]


COUNTED = build(counted, floats(2), np.array(True))
X = floats(2)


def test_names_reach_the_hlo():
    text = tx.translate(COUNTED, outputs="loop/Exit_1").hlo()
    assert "loop/double" in text
    assert "sign/negate" in text


def test_the_tensors_of_branches_and_merges_can_be_fetched_and_fed():
    model = tx.translate(COUNTED, outputs=["sign/negate", "sign/Merge:1", "sign/Switch:1"])
    negated, index, pred = model(feed_0=X, feed_1=True).values()
    assert (negated.tolist(), index, pred) == ((-X).tolist(), 1, True)
    with pytest.raises(tx.InvalidArgumentError, match="sign/negate:0 has no value"):
        model(feed_0=X, feed_1=False)
    assert_same(tx.translate(COUNTED, "sign/Merge", "loop/Exit_1")(X)["loop/Exit_1"], X * 8)


def test_the_loose_ends_of_loops_and_branches_are_no_outputs():
    assert list(tx.translate(COUNTED).outputs) == ["loop/Exit", "Identity"]


@pytest.mark.parametrize("ends", [{"outputs": "loop/double"}, {"inputs": "loop/two", "outputs": "Identity"}])
def test_an_end_inside_a_loop_is_refused(ends):
    with pytest.raises(tx.InvalidArgumentError, match=r"loop/double.* inside the loop 'loop/while_context'"):
        tx.translate(COUNTED, **ends)


@pytest.mark.parametrize(
    ("name", "op", "inputs", "message"),
    [
        ("loop/double", "Mul", ["loop/Identity_1", "feed_0"], "'loop/double' .* only Enter and Exit cross"),
        ("loop/LoopCond", "Identity", ["loop/Less"], "must have one LoopCond"),
        ("loop/Exit_1", "Exit", ["loop/double"], "'loop/Exit_1' .* must follow the false output"),
        ("loop/Exit_1", "Exit", ["feed_0"], "'loop/Exit_1' .* is outside all loops"),
        ("loop/Merge_1", "Merge", ["loop/Merge", "loop/NextIteration_1"], "'loop/Merge_1' .* one Enter"),
        ("loop/double", "Mul", ["loop/Identity_1", "loop/Enter_1"], "'loop/double' .* only a loop's Merge"),
        ("loop/NextIteration_1", "Identity", ["loop/double"], "cycle"),
        ("loop/Switch_1", "Switch", ["loop/Merge_1"], "'loop/Switch_1' .* must have 2 inputs"),
    ],
)
def test_a_malformed_frame_is_refused(name, op, inputs, message):
    damaged = v1.GraphDef()
    damaged.CopyFrom(COUNTED)
    node = next(node for node in damaged.node if node.name == name)
    node.op, node.input[:] = op, inputs
    with pytest.raises(tx.ModelFileError, match=message):
        tx.translate(damaged, outputs="Identity")


def test_a_loop_that_does_not_translate_can_be_cut_out():
    def parse(x):
        def body(i, c):
            return i + 1, tf.ensure_shape(tf.numpy_function(abs, [c], c.dtype, stateful=False), c.shape)

        return tf.tanh(tf.while_loop(lambda i, _: i < 3, body, (0, tf.exp(x)), name="loop")[1])

    with pytest.raises(tx.UnsupportedOpError, match=r"inputs=\['loop/Exit_1:0'\]\n.*outputs=\['Exp:0'\]"):
        tx.translate(build(parse, X), outputs="Tanh")
    assert_same(tx.translate(build(parse, X), "loop/Exit_1:0", "Tanh")(X)["Tanh"], np.tanh(X))


def test_a_graph_built_in_code_can_switch_and_merge():
    g = tx.Graph()
    false, true = g.op("Switch", g.placeholder("x", (), "float32"), g.placeholder("p", (), "bool"))
    model = tx.translate(g, outputs={"y": g.op("Merge", [g.op("Neg", false), true])[0]})
    assert [model(x=2.0, p=p)["y"] for p in (False, True)] == [-2, 2]
    with pytest.raises(tx.UnsupportedOpError, match="dead"):
        tx.ops.Switch(data=1.0, pred=True)


def test_a_branch_longer_than_the_stack():
    g = tx.Graph()
    false, true = g.op("Switch", g.placeholder("x", (), "float32"), g.placeholder("p", (), "bool"))
    for _ in range(2001):
        true = g.op("Neg", true)
    assert tx.translate(g, outputs={"y": g.op("Merge", [false, true])[0]})(x=2.0, p=True)["y"] == -2


def test_nesting_is_limited():
    nodes = [Node(f"p{i}", "Placeholder", attrs={"dtype": np.dtype(bool)}) for i in range(60)]
    nodes += [
        Node(f"s{i}", "Switch", (Tensor(f"s{i - 1}" if i else "p0"), Tensor(f"p{i}"))) for i in range(60)
    ]
    with pytest.raises(tx.LimitError, match="max_depth"):
        tx.translate(GraphData({node.name: node for node in nodes}), outputs="s59")


def test_a_dynamic_rnn_with_sequence_lengths_has_tensorflows_gradients():
    feeds = {"x:0": floats(3, 5, 2), "lengths:0": ints([4, 1, 3])}
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as g, v1.Session() as session:
            x, lengths = (
                v1.placeholder(tf.float32, (None, None, 2), "x"),
                v1.placeholder(tf.int32, [None], "lengths"),
            )
            outputs, state = v1.nn.dynamic_rnn(LSTMCell(4), x, lengths, dtype=tf.float32)
            loss = tf.add(tf.reduce_sum(tf.sin(outputs)), tf.reduce_sum(state.c), name="loss")
            weights = v1.trainable_variables()
            gradients = tf.gradients(loss, weights)
            session.run([w.assign(floats(*w.shape, low=-1, high=1)) for w in weights])
            values, expected = session.run([weights, gradients], feeds)
    finally:
        v1.enable_control_flow_v2()
    variables = {w.op.name: value for w, value in zip(weights, values)}
    forward = tx.translate(g.as_graph_def(), outputs="loss", inputs=list(feeds))
    ours = jax.jit(jax.grad(lambda v, feeds: forward.apply(v, feeds)[0]["loss"]))(variables, feeds)
    backward = tx.translate(g.as_graph_def(), outputs=[t.name for t in gradients], inputs=list(feeds))
    translated = backward.apply(variables, feeds)[0].values()
    for name, through_loops, wanted in zip(variables, translated, expected):
        assert_same(ours[name], wanted, name)
        assert_same(through_loops, wanted, name)
