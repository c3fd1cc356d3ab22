"""The state of a model's stateful random ops: a key, then a counter for each op.

Each is a row of two uint32, which a caller's 32-bit `jit` leaves alone. A draw reads the key and its own
counter only, so the order in which nodes run does not show.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

NO_KEY = np.zeros(2, np.uint32)


def first_state(key: Any, counters: int) -> Any:
    """The state before any draw, from the two words of a key."""
    return (np if isinstance(key, np.ndarray) else jnp).pad(key[None], ((0, counters), (0, 0)))


def advance(state: Any, counter: int, step: Any) -> tuple[Array, Array, Array]:
    """The key and the counter, and the state in which that counter is `step` further."""
    rows = jnp.asarray(state)
    count = rows[counter + 1]
    moved = jnp.stack(add_words(list(count), words_of(step)))
    return rows[0], count, jnp.concatenate([rows[: counter + 1], moved[None], rows[counter + 2 :]])


def words_of(x: Any) -> list[Any]:
    """An integer's 64 bits as two uint32, the low one first. A TPU has no wider type."""
    x = np.asarray(x % 2**64, np.uint64) if isinstance(x, int) else jnp.asarray(x)
    if x.dtype.itemsize == 8:
        return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]
    return [x.astype(np.uint32), -(x < 0).astype(np.uint32)]


def add_words(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    """The sum in as many words as `a` has, which is no fewer than `b`."""
    total, carry = [], np.False_
    for x, y in itertools.zip_longest(a, b, fillvalue=np.uint32(0)):
        total.append(word := x + y + carry.astype(np.uint32))
        carry = (word < x) | (carry & (word == x))
    return total
