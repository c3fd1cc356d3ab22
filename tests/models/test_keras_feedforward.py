"""SavedModels that both generations of Keras export match TensorFlow in outputs and weight gradients."""

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf2xla_py as tx
from oracle import assert_same, floats


def transformer_encoder(keras):
    layers = keras.layers
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(20, 8, mask_zero=True)(tokens)
    # The gradient by a bias of the keys would be zero but for rounding.
    attended = layers.MultiHeadAttention(2, 4, dropout=0.1, use_bias=False)(x, x)
    x = layers.LayerNormalization()(layers.Add()([x, attended]))
    hidden = layers.Dropout(0.1)(layers.Dense(16, activation="gelu")(x))
    x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(8)(hidden)]))
    network = keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))
    return network, np.int32([[3, 7, 19, 1, 0, 0], [5, 5, 2, 11, 13, 4]])


def efficientnet(keras):
    network = keras.applications.EfficientNetB0(weights=None, input_shape=(32, 32, 3), classes=5)
    images = floats(8, 32, 32, 3, low=0, high=255)
    # With their initial statistics, the batch norms let the activations die out.
    for layer in network.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            # At full scale, a random network this deep amplifies the rounding errors of float32.
            layer.gamma.assign(floats(*layer.gamma.shape, low=0.2, high=0.4))
    network(images, training=True)
    return network, images


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "tf_keras"])
@pytest.mark.parametrize("build", [transformer_encoder, efficientnet])
def test_outputs_and_weight_gradients(build, library, tmp_path):
    library.utils.set_random_seed(0)
    network, x = build(library)
    network.export(str(tmp_path))
    with tf.GradientTape() as tape:
        expected = network(x, training=False)
        weights = floats(*expected.shape) / len(x)
        loss = tf.reduce_sum(expected * weights)
    expected_gradients = tape.gradient(loss, network.trainable_weights)
    assert np.ptp(expected, axis=0).max() > 0.01, "the output hardly depends on the input"

    model = tx.load(tmp_path)
    [input], [output] = model.inputs, model.outputs

    def loss_of(trainable):
        y = model.apply(model.variables | trainable, {input: x})[0][output]
        return (y * weights).sum(), y

    trainable = {name: model.variables[name] for name in model.trainable}
    gradients, y = jax.jit(jax.grad(loss_of, has_aux=True))(trainable)
    assert_same(y, expected)
    assert len(gradients) == len(expected_gradients)
    for weight, wanted in zip(network.trainable_weights, expected_gradients):
        name = getattr(weight, "path", weight.name).removesuffix(":0")
        assert_same(gradients[name], tf.convert_to_tensor(wanted), name)
