"""Writes examples/rnn with TensorFlow: a GRU in a TF1 loop, and its answer to one sample."""

import pathlib

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import GRUCell

folder = pathlib.Path(__file__).with_name("rnn")
tf.disable_v2_behavior()
tf.set_random_seed(0)

sequences = tf.placeholder(tf.float32, (None, None, 3), "sequences")
lengths = tf.placeholder(tf.int32, (None,), "lengths")
state = tf.identity(tf.nn.dynamic_rnn(GRUCell(4), sequences, lengths, dtype=tf.float32)[1], "state")

sample = {"sequences": np.random.default_rng(0).random((2, 6, 3), np.float32), "lengths": np.int32([6, 4])}
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    saver = tf.train.Saver()
    saver.save(session, str(folder / "gru"), write_meta_graph=False, write_state=False)
    saver.export_meta_graph(str(folder / "gru.meta"))
    answer = session.run(state, {f"{name}:0": value for name, value in sample.items()})
np.savez(folder / "sample.npz", **sample, state=answer)
