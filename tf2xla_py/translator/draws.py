"""The state of a model's stateful random ops: a key, then a counter for each op.

Each is a row of two uint32, which a caller's 32-bit `jit` leaves alone. A draw reads the key and its own
counter only, so the order in which nodes run does not show.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

NO_KEY = np.zeros(2, np.uint32)


def first_state(key: Any, counters: int) -> Any:
    """The state before any draw, from the two words of a key."""
    return (np if isinstance(key, np.ndarray) else jnp).pad(key[None], ((0, counters), (0, 0)))


def advance(state: Any, counter: int, step: Any) -> tuple[Array, Array, Array]:
    """The key and the counter, each as a uint64[1], and the state in which that counter is `step` further."""
    rows = lax.bitcast_convert_type(state, np.uint64)
    count = rows[counter + 1 : counter + 2]
    moved = lax.dynamic_update_slice(rows, count + jnp.asarray(step).astype(np.uint64), [counter + 1])
    return rows[:1], count, lax.bitcast_convert_type(moved, np.uint32)
