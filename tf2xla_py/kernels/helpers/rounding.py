"""Arithmetic that rounds exactly as TensorFlow's does, for results that pick a pixel or a quantized level.

XLA may move the last bit, and a `floor` turns that into a whole step. A backend pass prevents that where we
compile; these do it in exports too.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tf2xla_py.jaxprs.rounding import corrected_quotient, settled


def multiply(x: Array, y: ArrayLike) -> Array:
    return settled(x * y)


def divide(x: ArrayLike, y: ArrayLike) -> Array:
    dtype = jnp.result_type(x, y)
    return settled(corrected_quotient(jnp.asarray(x, dtype), jnp.asarray(y, dtype)))
