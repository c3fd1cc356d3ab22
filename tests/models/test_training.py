"""Ten steps of training a small CNN with batch norm give TensorFlow's losses."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf2xla_py as tx
from oracle import assert_same, floats

v1 = tf.compat.v1
BATCHES = [{"x": floats(8, 8, 8, 2, seed=i % 2), "y": np.arange(i % 2, 8 + i % 2) % 3} for i in range(10)]
SPECS = [tf.TensorSpec((8, 8, 8, 2), tf.float32, "x"), tf.TensorSpec((8,), tf.int64, "y")]
RATE, MOMENTUM = 0.05, 0.9


def cross_entropy(logits, y):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits), name="loss")


def keras_cnn():
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    return tf_keras.Sequential(
        [
            layers.Conv2D(4, 3, padding="same", use_bias=False, input_shape=(8, 8, 2)),
            layers.BatchNormalization(momentum=0.8),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )


def training_step(cnn, optimizer):
    @tf.function(input_signature=SPECS, autograph=False)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = cross_entropy(cnn(x, training=True), y)
        optimizer.apply_gradients(zip(tape.gradient(loss, cnn.trainable_weights), cnn.trainable_weights))
        return {"loss": loss}

    return step.get_concrete_function()


def assert_same_training(losses, variables, expected_losses, expected_variables):
    assert expected_losses[-1] < expected_losses[0] / 2
    assert_same(np.array(losses), np.array(expected_losses), "losses")
    for name, value in expected_variables.items():
        assert_same(variables[name], value, name)


def values_of(cnn):
    return {weight.name.removesuffix(":0"): weight.numpy() for weight in cnn.weights}


@pytest.mark.parametrize("kind", [tf_keras.optimizers.legacy.Adam, tf_keras.optimizers.Adam])
def test_a_translated_tf_function(kind):
    cnn, optimizer = keras_cnn(), kind(0.02)
    step = training_step(cnn, optimizer)
    model = tx.translate(step)
    losses = [model(batch)["loss"] for batch in BATCHES]
    expected = [step(**batch)["loss"].numpy() for batch in BATCHES]
    assert_same_training(losses, model.variables, expected, values_of(cnn))
    assert len(model.trainable) == len(cnn.trainable_weights)


def test_jax_grad_over_apply():
    cnn = keras_cnn()
    forward = tf.function(lambda x, y: {"loss": cross_entropy(cnn(x, training=True), y)}, autograph=False)
    model = tx.translate(forward.get_concrete_function(*SPECS))

    @jax.jit
    def step(variables, velocity, batch):
        def loss_of(weights):
            results, updated = model.apply(variables | weights, batch)
            return results["loss"], updated

        weights = {name: variables[name] for name in model.trainable}
        (loss, variables), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v - RATE * g, velocity, gradients)
        return loss, variables | jax.tree.map(jax.numpy.add, weights, velocity), velocity

    losses, variables = [], model.variables
    velocity = {name: np.zeros_like(variables[name]) for name in model.trainable}
    for batch in BATCHES:
        loss, variables, velocity = step(variables, velocity, batch)
        losses.append(loss)
    optimizer = tf_keras.optimizers.legacy.SGD(RATE, MOMENTUM)
    reference = training_step(cnn, optimizer)
    expected = [reference(**batch)["loss"].numpy() for batch in BATCHES]
    assert_same_training(losses, variables, expected, values_of(cnn))


def tf1_cnn(x, is_training):
    def weight(name, value, trainable=True):
        return v1.Variable(np.float32(value), trainable, name=name, use_resource=False)

    x = tf.nn.conv2d(x, weight("filter", floats(3, 3, 2, 4) / 4), 1, "SAME")
    affine = weight("gamma", np.ones(4)), weight("beta", np.zeros(4))
    moving = weight("mean", np.zeros(4), False), weight("variance", np.ones(4), False)

    def train():
        normalized, *moments = v1.nn.fused_batch_norm(x, *affine)
        with tf.control_dependencies([v1.assign_sub(v, 0.2 * (v - m)) for v, m in zip(moving, moments)]):
            return tf.identity(normalized)

    x = tf.cond(is_training, train, lambda: v1.nn.fused_batch_norm(x, *affine, *moving, is_training=False)[0])
    x = tf.reshape(tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "VALID"), [-1, 64])
    return x @ weight("dense", floats(64, 3) / 10)


@pytest.mark.parametrize("train_op", ["train_op", "^train_op"])
def test_a_tf1_graph_with_a_train_op(tmp_path, train_op):
    batches = [batch | {"is_training": True} for batch in BATCHES]
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, y = (v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in SPECS)
            loss = cross_entropy(tf1_cnn(x, v1.placeholder(tf.bool, (), "is_training")), y)
            # With a step to count, the train op has an output, which the caret leaves out.
            count = v1.train.create_global_step() if train_op.startswith("^") else None
            step = v1.train.AdamOptimizer(0.02).minimize(loss, count, name="train_op")
            session.run(v1.global_variables_initializer())
            prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
            expected = [session.run([loss, step], {f"{k}:0": v for k, v in b.items()})[0] for b in batches]
            values = session.run({variable.op.name: variable for variable in v1.global_variables()})
    finally:
        v1.enable_control_flow_v2()
    model = tx.load(f"{prefix}.meta", outputs=["loss", train_op])
    assert list(model.outputs) == ["loss"]
    assert_same_training([model(batch)["loss"] for batch in batches], model.variables, expected, values)
