"""Runs a TensorFlow SavedModel with no TensorFlow installed, and prints its results and its HLO."""

import pathlib

import glyphs

import tf2xla_py as tx

model = tx.load(pathlib.Path(__file__).with_name("digits"))
images, digits = glyphs.draw(8, seed=2)
probabilities = model(image=images)["probabilities"]

print(model.hlo({"image": images}))
print("drawn:", digits)
print("read: ", probabilities.argmax(axis=1))
print("sure: ", probabilities.max(axis=1).round(3))
