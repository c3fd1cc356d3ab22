"""Teaches the demo SavedModel to read sideways digits, with optax, and saves the weights with safetensors."""

import pathlib

import glyphs
import jax
import jax.numpy as jnp
import optax
import safetensors.numpy

import tf2xla_py as tx


def sideways(count, seed):
    images, digits = glyphs.draw(count, seed)
    return images.swapaxes(1, 2), digits


def accuracy(model):
    images, digits = sideways(500, seed=0)
    return (model(images)["probabilities"].argmax(axis=1) == digits).mean()


saved_model = pathlib.Path(__file__).with_name("digits")
model = tx.load(saved_model)
optimizer = optax.adam(0.01)


def loss(weights, images, digits):
    results, _ = model.apply(weights, {"image": images})
    return -jnp.log(results["probabilities"][jnp.arange(len(digits)), digits] + 1e-9).mean()


@jax.jit
def step(weights, state, images, digits):
    updates, state = optimizer.update(jax.grad(loss)(weights, images, digits), state)
    return optax.apply_updates(weights, updates), state


print(f"before: {accuracy(model):.0%}")
weights = {name: model.variables[name] for name in model.trainable}
state = optimizer.init(weights)
for seed in range(1, 400):
    weights, state = step(weights, state, *sideways(64, seed))
safetensors.numpy.save_file(jax.device_get(weights), "sideways.safetensors")

tuned = tx.load(saved_model)
tuned.variables = safetensors.numpy.load_file("sideways.safetensors")
print(f"after: {accuracy(tuned):.0%}")
