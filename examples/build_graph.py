"""Builds a small convolutional network in code, and runs it."""

import numpy as np

import tf2xla_py as tx

random = np.random.default_rng(0)

g = tx.Graph()
x = g.placeholder("x", (None, 8, 8, 3), "float32")
kernel = g.variable("kernel", random.standard_normal((3, 3, 3, 4), np.float32))
features = g.op("Conv2D", x, kernel, strides=[1, 1, 1, 1], padding="SAME", name="conv")
pooled = g.op("Mean", g.op("Relu", features), [1, 2], name="pool")

model = tx.translate(g, outputs={"y": g.op("Softmax", pooled)})
print(model, model.outputs)
print(model(x=random.standard_normal((2, 8, 8, 3)))["y"].shape)
