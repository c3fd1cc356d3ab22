import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, graph

X = floats(2, 3)


def weight(name, *shape, low=-1.0):
    return tf.constant(floats(*shape or [3], low=low, high=2.0, seed=name), name=name)


def thawed(function, *inputs, thaw=True, v1=False):
    """The model, after checking that thawing has not changed its results."""
    case = graph("", function, *inputs or [X])
    built, _, tensors = (case.in_tf1() if v1 else case).build()
    model = case.translate(built, tensors, thaw=thaw)
    for ours, wanted in zip(model(case.feeds).values(), case.run_tensorflow(built, tensors)):
        assert_same(ours, wanted)
    return model


def dense(x):
    return (tf.matmul(x, weight("w", 3, 3)) + tf.constant(np.zeros(3, np.float32), name="b")) * 2.0


def test_weights_become_variables_with_gradients():
    model = thawed(dense)
    assert model.trainable == list(model.variables) == ["w", "b"]
    gradients = jax.grad(lambda v: sum(model.apply(v, X)[0].values()).sum())(model.variables)
    assert_same(gradients["w"], np.tile(2 * X.sum(0)[:, None], 3))
    assert_same(gradients["b"], np.full(3, 4, np.float32))


def test_a_list_names_the_constants():
    assert thawed(dense, thaw=["b:0", "mul/y"]).trainable == ["b", "mul/y"]
    with pytest.raises(tx.InvalidArgumentError, match=r"no constant 'mul/z' \(did you mean 'mul/y'\?\)"):
        thawed(dense, thaw=["mul/z"])


def test_the_callers_graph_stays_frozen():
    g = tx.Graph()
    y = g.op("Mul", g.placeholder("x", (2, 3), "float32"), g.constant(floats(3), name="w"))
    assert tx.translate(g, outputs=y, thaw=True).trainable == ["w"]
    assert not tx.translate(g, outputs=y).variables


@pytest.mark.parametrize("v1", [True, False])
def test_constants_in_loops_and_calls(v1):
    @tf.function(autograph=False)
    def layer(x):
        return tf.tanh(x * weight("tied"))

    def loop(x):
        outer = weight("outer")

        def body(i, c):
            return i + 1, c * outer + weight("inner")

        return tf.while_loop(lambda i, _: i < 2, body, (0, layer(layer(x))), name="loop")[1]

    model = thawed(loop, v1=v1)
    assert sorted(name.split("/")[-1] for name in model.trainable) == ["inner", "outer", "tied"]
    gradients = jax.grad(lambda v: sum(model.apply(v, X)[0].values()).sum())(model.variables)
    assert all(np.all(gradient != 0) for gradient in gradients.values())


def test_what_is_no_weight_is_not_trained():
    def resize(x):
        size = tf.cast(tf.cast(tf.shape(x), tf.float32) * tf.constant([0.5, 2.0], name="scale"), tf.int32)
        return tf.reshape(x * weight("w") + tf.zeros((2, 3)), size)

    model = thawed(resize)
    assert (model.trainable, "scale" in model.variables) == (["w"], False)


def fused(x, mean, variance, offset, scale):
    return tf.compat.v1.nn.fused_batch_norm(x[None, None], scale, offset, mean, variance, is_training=False)[
        0
    ]


def multiplied_out(x, *weights):
    return tf.nn.batch_normalization(x, *(tf.reshape(tf.identity(w), [1, 3]) for w in weights), 1e-3)


def as_defined(x, mean, variance, offset, scale):
    return scale * (x - mean) / tf.sqrt(variance + 1e-3) + offset


def in_a_branch(x, mean, variance, offset, scale):
    moments = tf.cond(x[0, 0] > 0, lambda: tf.nn.moments(x, [0]), lambda: (mean, variance))
    return tf.nn.batch_normalization(x, *moments, offset, scale, 1e-3)


@pytest.mark.parametrize("batch_norm", [fused, multiplied_out, as_defined, in_a_branch])
def test_batch_norm_statistics_are_not_trainable(batch_norm):
    model = thawed(lambda x: batch_norm(x, *(weight(name, low=0.5) for name in "abcd")), v1=True)
    assert (sorted(model.variables), sorted(model.trainable)) == (list("abcd"), ["c", "d"])
