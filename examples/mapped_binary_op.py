"""A custom op written for two scalars, and mapped over broadcast arrays."""

import jax
from jax import lax

import tf2xla_py as tx
from tf2xla_py.kernels.cwise import binary_map_op


@binary_map_op("Huber")
def huber(error: jax.Array, delta: jax.Array) -> jax.Array:
    size = abs(error)
    return lax.cond(size <= delta, lambda: size**2 / 2, lambda: delta * (size - delta / 2))


print(tx.ops.Huber([0.5, 1.0, 2.0], [[1.0], [4.0]]))
