"""Where a model's stateful random ops and its generators start."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import threefry_2x32
from tf2xla_py.jaxprs.x64 import X64Function
from tf2xla_py.translator.state import Key, State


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


class Generators:
    """The variables that hold a random generator's state. In a call with `rng`, they start from that.

    Each start depends on the value that the variable was loaded with too, so generators that would draw
    alike in TensorFlow still do.
    """

    def __init__(self, loaded: Mapping[Key, np.ndarray]) -> None:
        self._loaded = loaded
        self._start = X64Function(functools.partial(_starts, list(loaded.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        return Generators, (self._loaded,)

    def start(self, key: Any) -> State:
        return dict(zip(self._loaded, self._start(key))) if self._loaded else {}

    @staticmethod
    def advance(state: State, starts: State, ends: State) -> State:
        """The generators in `state`, each moved as far as it went from its start to its end."""
        names = [name for name in starts if name in ends]
        arrays = [x[name] for name in names for x in (state, starts, ends)]
        return dict(zip(names, _moved(*arrays))) if names else {}


def _starts(loaded: Sequence[np.ndarray], key: jax.Array) -> list[jax.Array]:
    entropies = [np.random.SeedSequence(x.ravel().astype(np.uint64).view(np.uint32)) for x in loaded]
    pairs = [entropy.generate_state(2 * x.size).reshape(2, -1) for entropy, x in zip(entropies, loaded)]
    words = threefry_2x32(key, np.concatenate(pairs, 1))[0] >> 1  # Not negative, even as an int32.
    parts = lax.split(words, [x.size for x in loaded])
    return [part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, loaded)]


@X64Function
def _moved(*arrays: jax.Array) -> list[jax.Array]:
    return [x + (end - start) for x, start, end in zip(arrays[::3], arrays[1::3], arrays[2::3])]
