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


def loss(weights, others, rng, images, digits):
    results, variables = model.apply(weights | others, {"image": images}, rng=rng)
    chances = results["probabilities"][jnp.arange(len(digits)), digits]
    return -jnp.log(chances + 1e-9).mean(), {name: variables[name] for name in others}


@jax.jit
def step(weights, others, state, rng, images, digits):
    gradients, others = jax.grad(loss, has_aux=True)(weights, others, rng, images, digits)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(weights, updates), others, state


print(f"before: {accuracy(model):.0%}")
weights = {name: model.variables[name] for name in model.trainable}
# What a graph updates itself, such as a batch norm's statistics, passes from step to step too.
others = {name: x for name, x in model.variables.items() if name not in weights}
state = optimizer.init(weights)
for seed in range(1, 400):
    weights, others, state = step(weights, others, state, jax.random.key(seed), *sideways(64, seed))
safetensors.numpy.save_file(jax.device_get(weights | others), "sideways.safetensors")

tuned = tx.load(saved_model)
tuned.variables = safetensors.numpy.load_file("sideways.safetensors")
print(f"after: {accuracy(tuned):.0%}")
