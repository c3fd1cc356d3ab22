"""Runs and differentiates a TF1 `dynamic_rnn`, from its .meta file and checkpoint."""

import pathlib

import jax
import numpy as np

import tf2xla_py as tx

folder = pathlib.Path(__file__).with_name("rnn")
model = tx.load(folder / "gru.meta", inputs=["sequences", "lengths"], outputs=["state"])
sample = np.load(folder / "sample.npz")
feeds = {name: sample[name] for name in model.inputs}

print("the same state as TensorFlow:", np.allclose(model(feeds)["state"], sample["state"], atol=1e-6))

gradients = jax.grad(lambda variables: model.apply(variables, feeds)[0]["state"].sum())(model.variables)
for name in model.trainable:
    print(f"the gradient by {name} has norm {np.linalg.norm(gradients[name]):.3f}")
