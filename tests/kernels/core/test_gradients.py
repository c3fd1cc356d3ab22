"""The ops that change what the gradient is, or that compute one."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, ints, op, raw, variable
from tf2xla_py.graph import FunctionRef


def with_own_gradient(x, y):
    @function.Defun(tf.float32, tf.float32, tf.float32)
    def gradient(x, y, dz):
        return dz * y * 3, dz + x

    @function.Defun(tf.float32, tf.float32, grad_func=gradient)
    def product(x, y):
        return x * y

    return tf.reshape(product(x, y), x.shape)


def symbolic(x, n, dy):
    @function.Defun(x.dtype, tf.int32)
    def scaled(x, n):
        return tf.sin(x) * tf.cast(n, x.dtype)

    scaled.add_to_graph(tf.compat.v1.get_default_graph())
    return raw("SymbolicGradient", [x, n, dy], Tout=[x.dtype, n.dtype], f=scaled.name)[0]


def calls(handle, x):
    def read(x):
        return x * tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    return tf.function(tf.sin, autograph=False)(x), tf.function(read, autograph=False)(x)


def stopped_list(x):
    return x * tf.nest.map_structure(tf.stop_gradient, tf.map_fn(tf.sin, x))


CASES = [
    graph("StopGradient", lambda x: x * tf.stop_gradient(x), floats(3)).with_gradient(),
    graph("a stopped loop", stopped_list, floats(3)).with_gradient(),
    op("PreventGradient", floats(3), message="no"),
    op("IdentityN", [floats(2), ints([1, 2])]).with_gradient(),
    graph("calls", calls, variable(floats(2)), floats(2)).with_gradient(),
    graph("SymbolicGradient", symbolic, floats(3), ints(2), floats(3, seed=1)),
    graph(
        "SymbolicGradient on the host", lambda x: symbolic(x[x > 0], tf.constant(2), x[x > 0]), floats(6)
    ).dynamic(),
]
test_against_tensorflow = compare(CASES)

X = floats(3)


def total(model, name=None):
    def run(x, variables={}):  # noqa: B006
        results = model.apply(variables, x)[0]
        return (results[name] if name else next(iter(results.values()))).sum()

    return run


def translate(body):
    return tx.translate(tf.function(body, autograph=False).get_concrete_function(X))


def test_a_function_with_a_gradient_function():
    case = graph("", with_own_gradient, X, X + 1)
    built, _, tensors = case.build()
    gradients = jax.grad(total(case.translate(built, tensors)))(case.feeds)
    assert_same(gradients["feed_0:0"], (X + 1) * 3)
    assert_same(gradients["feed_1:0"], X + 1)


@covers("PreventGradient")
def test_prevent_gradient_refuses_only_what_passes_through_it():
    model = translate(lambda x: {"a": tf.raw_ops.PreventGradient(input=x, message="use b"), "b": x * 2})
    assert_same(jax.grad(total(model, "b"))(X), np.full(3, 2, np.float32))
    with pytest.raises(tx.UnsupportedOpError, match="use b"):
        jax.grad(total(model, "a"))(X)
    with pytest.raises(tx.UnsupportedOpError, match="use b"):
        jax.jvp(total(model, "a"), [X], [X])


class Custom(tf.Module):
    """Its gradients close over arguments, intermediates, a variable and a tensor outside a loop."""

    def __init__(self):
        self.weight = tf.Variable([1.0, 2.0, 3.0], name="weight")

    @tf.function(input_signature=[tf.TensorSpec([3], name="In")], autograph=False)
    def __call__(self, x):
        outer = tf.cos(x)

        @tf.custom_gradient
        def weighted(a, b, c):
            inner = tf.exp(a)

            def gradient(dy, variables):
                return [dy * inner * self.weight, None, dy * x], [dy * a * 5]

            return inner * b * c * self.weight, gradient

        @tf.custom_gradient
        def rounded(a):
            return tf.round(a * outer), lambda dy: dy * outer

        y = weighted(x, x * 2, x * 3) + tf.nn.silu(x)
        return y + tf.while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, rounded(z)), (0, x))[1]


def test_a_saved_custom_gradient(tmp_path):
    module, x = Custom(), tf.constant(X)
    tf.saved_model.save(module, tmp_path, module.__call__)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(module(x))
    by_x, by_weight = tape.gradient(y, [x, module.weight])

    model = tx.load(tmp_path)
    value, gradients = jax.jit(jax.value_and_grad(total(model), (0, 1)))(X, model.variables)
    assert_same(value, y)
    assert_same(gradients[0], by_x)
    assert_same(gradients[1]["weight"], by_weight)
    assert_same(jax.vmap(jax.grad(total(model)))(np.stack([X, X]))[1], by_x)
    with pytest.raises(tx.UnsupportedOpError, match="only reverse mode"):
        jax.jvp(total(model), [X], [X])


def straight_through(x):
    with tf.compat.v1.get_default_graph().gradient_override_map({"Round": "Identity"}):
        return tf.round(x)


@pytest.mark.parametrize(
    "body", [tf.custom_gradient(lambda x: (tf.round(x), lambda dy: dy)), straight_through]
)
def test_a_gradient_that_the_graph_lacks_is_refused(body):
    case = graph("", body, X)
    built, _, tensors = case.build()
    run = total(case.translate(built, tensors))
    assert run(X) == X.round().sum()
    with pytest.raises(tx.UnsupportedOpError, match="custom gradient"):
        jax.grad(run)(X)


def test_symbolic_gradients_of_one_op_keep_their_own_attributes():
    a, b, dy = (floats(2, 2, seed=seed) for seed in range(3))
    for transpose_b, expected in {False: dy @ b.T, True: dy @ b}.items():
        f = FunctionRef("MatMul", {"transpose_b": transpose_b})
        g = tx.Graph()
        da, _ = g.op("SymbolicGradient", [a, b, dy], Tout=["float32"] * 2, f=f)
        assert_same(tx.translate(g, outputs={"da": da})()["da"], expected)
