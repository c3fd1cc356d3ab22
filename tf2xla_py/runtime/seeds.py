"""The key that a model's stateful random ops start from."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry_2x32

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.jaxprs.settings import tracing


def key_from_seed(seed: int | None, mesh: jax.sharding.Mesh | None = None) -> np.ndarray:
    key = np.random.SeedSequence(None if seed is None else seed % 2**64).generate_state(2)
    if seed is None and mesh is not None and mesh.is_multi_process:
        from jax.experimental import multihost_utils

        return multihost_utils.broadcast_one_to_all(key)  # All processes run one program, with one key.
    return key


def key_from_rng(rng: Any) -> jax.Array:
    """Takes a JAX key of any kind, typed or raw."""
    dtype = getattr(rng, "dtype", None)
    is_typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(rng) if is_typed else rng
    if getattr(words, "dtype", None) != np.uint32 or words.ndim != 1 or not words.size:
        raise InvalidArgumentError(f"rng must be a key, such as jax.random.key(0), got {rng!r}")
    with tracing():
        return _hash(words)


@jax.jit
def _hash(words: jax.Array) -> jax.Array:
    """Unlike `jax.random.bits`, this gives the same under every setting."""
    key = jnp.zeros(2, np.uint32)
    for word in words:
        key = threefry_2x32(key, lax.broadcast(word, [2]))
    return key
