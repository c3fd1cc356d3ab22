"""The key that a model's stateful random ops start from."""

from typing import Any

import jax
import numpy as np

NO_KEY = np.zeros(2, np.uint32)


def key_from_seed(seed: int | None) -> np.ndarray:
    return np.random.SeedSequence(None if seed is None else seed % 2**64).generate_state(2)


def key_from_rng(rng: Any) -> jax.Array:
    """Takes a JAX key of any kind."""
    return jax.random.bits(rng, (2,), np.uint32)
