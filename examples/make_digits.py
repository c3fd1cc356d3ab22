"""Trains the demo model with TensorFlow, and saves it as examples/digits."""

import pathlib

import glyphs
import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="conv"),
        keras.layers.SeparableConv2D(32, 5, padding="same", activation="relu", name="separable"),
        keras.layers.GlobalMaxPooling2D(name="pool"),
        keras.layers.Dense(10, activation="softmax", name="classify"),
    ],
    name="digits",
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(*glyphs.draw(8192), batch_size=64, epochs=5, validation_data=glyphs.draw(1024, seed=1), verbose=2)

archive = keras.export.ExportArchive()
archive.track(model)
signature = [tf.TensorSpec((None, 8, 8, 1), tf.float32, name="image")]
archive.add_endpoint("serve", lambda image: {"probabilities": model(image)}, signature)
archive.write_out(str(pathlib.Path(__file__).with_name("digits")), verbose=False)
