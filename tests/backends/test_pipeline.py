"""Each pass runs when it should, and leaves a valid jaxpr."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from jax.extend.core import check_jaxpr

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.backends import pipeline
from tf2xla_py.backends.cpu import chains, kernels
from tf2xla_py.backends.pipeline import Pipeline, When
from tf2xla_py.jaxprs import rematerialization

X = floats(4, 8, 8, 8)


def network(x):
    """Something for every pass."""
    x = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), floats(3, 3, 8, 8) / 8, 1, "VALID")
    x = tf.nn.relu((x - floats(8)) * floats(8, seed=1))
    x += tf.nn.depthwise_conv2d(x, floats(3, 3, 8, 1), [1] * 4, "SAME")
    x = tf.nn.conv2d(tf.nn.avg_pool2d(x, 2, 2, "VALID"), floats(1, 1, 8, 8), 1, "SAME")
    x = tf.tile(tf.nn.conv2d(x, floats(1, 1, 8, 8), 2, "SAME"), [1, 2, 2, 1])
    rows = tf.reshape(tf.reshape(x, (64, 8)) @ floats(8, 256) @ floats(256, 8) / 99, (8, 8, 8))
    wide, narrow = tf.constant(floats(8, 64) / 8), tf.constant(floats(64, 8) / 64)
    rows = tf.scan(lambda h, row: tf.tanh(row + h @ wide @ narrow), rows)
    return tf.scan(lambda h, row: tf.tanh(row @ floats(8, 8, seed=2) / 50 + h), rows)


@pytest.fixture
def edits(monkeypatch):
    """Checks each pass's result, and gains the passes that changed something."""
    monkeypatch.setattr(rematerialization, "LARGE", 100)
    monkeypatch.setattr(rematerialization, "MIN_SAVING", 100)
    monkeypatch.setitem(kernels.MIN_TERMS, "dot_general", 1 << 13)
    monkeypatch.setattr(chains, "_spills", lambda _: True)
    monkeypatch.setattr(chains, "_SPILL", 10_000)
    found = set()

    def checked(run):
        def check(closed, *weights):
            result = run(closed, *weights)
            check_jaxpr(result.jaxpr)
            if str(result) != str(closed):
                found.add(run)
            return result

        return check

    backend = pipeline.CPU._replace(passes=[(when, checked(run)) for when, run in pipeline.CPU.passes])
    monkeypatch.setattr(pipeline, "backend_for", lambda _: backend)
    return found


def translate(function, **options):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    return tx.translate(concrete, **options)


def passes(backend, most):
    return {run for when, run in backend.passes if when <= most}


def test_every_pass_leaves_a_valid_jaxpr(edits):
    def with_a_cheap_value_to_drop(x):
        y, w = x * 2, x[0, 0]
        return w @ w @ w, y + x, y @ w

    assert_same(*translate(network)(X).values(), network(X))
    translate(with_a_cheap_value_to_drop)(X)
    translate(network, precision="bfloat16")(X)
    translate(lambda x: tf.nn.conv2d(x, tf.transpose(x, [1, 2, 3, 0]), 1, "SAME")[:, 1:])(X)
    translate(lambda x: tf.matmul(*[tf.tile(tf.reshape(x, [64, -1]), [2, 16])] * 2, transpose_b=True))(X)
    assert edits == passes(pipeline.CPU, When.SPECIALIZED)


def test_matmuls_of_weights_and_tables_of_positions_are_computed_once():
    a, b, angles = (tf.Variable(floats(*shape) / 9) for shape in [(512, 16), (16, 256), (256,)])

    def adapted(x):
        table = tf.sin(tf.range(256.0)[:, None] * angles)
        return tf.reshape(x, (4, 512)) @ (a @ b) @ tf.matmul(table, table, transpose_b=True) / 256

    model = translate(adapted)
    for _ in range(2):
        assert_same(*model(X).values(), adapted(X))
        text = model.hlo(X, stage="optimized_hlo")
        assert "sine" not in text and text.count(" custom-call(") + text.count(" dot(") == 2
        for variable in a, b, angles:
            variable.assign(variable / 2)
        model.variables = {name: x / 2 for name, x in model.variables.items()}


@pytest.mark.parametrize(("tune", "most"), [(False, When.ALWAYS), (True, When.LOCAL)])
def test_apply_runs_the_same_passes_but_those_that_need_weights(tune, most, edits):
    model = translate(network, tune=tune, precision="float16")
    jax.jit(jax.grad(lambda x: sum(y.sum() for y in model.apply({}, x)[0].values()))).lower(X)
    assert passes(pipeline.CPU, When.ALWAYS) <= edits <= passes(pipeline.CPU, most)
    assert (edits > passes(pipeline.CPU, When.ALWAYS)) == tune


@pytest.mark.parametrize("platform", ["cuda", "tpu", "cpu,cuda"])
def test_other_platforms_round_each_result_and_keep_their_convolutions(platform):
    closed = jax.make_jaxpr(
        lambda x: jax.lax.conv(x, np.ones((8, 8, 1, 1), x.dtype), (1, 1), "SAME") * x + x
    )(X)
    names = [eqn.primitive.name for eqn in Pipeline(tune=True).run(closed, platform).jaxpr.eqns]
    assert "conv_general_dilated" in names and "select_n" in names[names.index("mul") : names.index("add")]
