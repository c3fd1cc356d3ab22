"""The key that a model's stateful random ops start from."""

from typing import Any

import jax
import numpy as np

from tf2xla_py.errors import InvalidArgumentError


def key_from_seed(seed: int | None, mesh: jax.sharding.Mesh | None = None) -> np.ndarray:
    key = np.random.SeedSequence(None if seed is None else seed % 2**64).generate_state(2)
    if seed is None and mesh is not None and mesh.is_multi_process:
        from jax.experimental import multihost_utils

        return multihost_utils.broadcast_one_to_all(key)  # All processes run one program, with one key.
    return key


def key_from_rng(rng: Any) -> jax.Array:
    """Takes a JAX key of any kind."""
    dtype = getattr(rng, "dtype", None)
    if dtype is None or not (jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or np.ndim(rng)):
        raise InvalidArgumentError(f"rng must be a key, such as jax.random.key(0), got {rng!r}")
    return jax.random.bits(rng, (2,), np.uint32)
