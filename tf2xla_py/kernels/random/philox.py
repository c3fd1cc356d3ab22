"""The Philox generator, and the way in which TensorFlow's CPU kernels turn its bits into numbers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.translator.draws import add_words, words_of

RESERVE = 256
"""The room that TensorFlow leaves in the stream for each result of a sampler that may have to try again."""

_SEED_KEY = np.array([0x3EC8F720, 0x02461E29], np.uint32)


class Philox(NamedTuple):
    """An endless stream of blocks of four 32-bit words."""

    key: Array
    """uint32[2]"""
    counter: Array
    """uint32[4], the low word first."""

    @classmethod
    def of(cls, key: Array, counter: Array) -> "Philox":
        """From a vector of one integer and a vector of two."""
        return cls(*(jnp.stack(words_of(x), 1).ravel() for x in (key, counter)))

    @classmethod
    def from_seed(cls, seed: Array) -> "Philox":
        require_shape("seed", seed.shape, [2])
        mixed = cls.of(seed[:1], seed)._replace(key=jnp.asarray(_SEED_KEY)).blocks(jnp.zeros((), np.uint32))
        return cls(mixed[:2], jnp.pad(mixed[2:], (2, 0)))

    def as_uint64(self) -> tuple[Array, Array]:
        return _join(self.key[:1], self.key[1:]), _join(self.counter[0::2], self.counter[1::2])

    def counters(self, offsets: Array) -> list[Array]:
        """The words of the counter, so many blocks further on."""
        return add_words(list(self.counter), words_of(offsets))

    def blocks(self, offsets: Array) -> Array:
        """The words at these offsets, along a new last axis."""
        return _blocks(self, offsets)

    def words(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        """The first blocks, enough of them for an array of this shape and type."""
        size = per_block(dtype)
        return self.blocks(lax.iota(np.uint32, (math.prod(shape) + size - 1) // size))

    def bits(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        words = self.words(shape, dtype)
        return _first(_join(words[:, 0::2], words[:, 1::2]) if dtype.itemsize == 8 else words, shape).astype(
            dtype
        )

    def uniform(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        return _first(to_uniform(self.words(shape, dtype), dtype), shape)

    def normal(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        return _first(to_normal(self.words(shape, dtype), dtype), shape).astype(dtype)

    def truncated_normal(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        """Each block's worth of results takes the first normals below 2 from its own part of the stream."""
        size = per_block(dtype)
        starts = lax.iota(np.uint64, (math.prod(shape) + size - 1) // size) * (size * RESERVE // 4)

        def fill(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            offsets, counts, results = state
            for normal in to_normal(self.blocks(offsets), dtype).T:
                is_next = (abs(normal) < 2)[:, None] & (counts[:, None] == lax.iota(np.int32, size)[None])
                results = jnp.where(is_next, normal[:, None].astype(dtype), results)
                counts += abs(normal) < 2
            return offsets + 1, counts, results

        start = starts, jnp.zeros(starts.shape, np.int32), jnp.zeros((*starts.shape, size), dtype)
        return _first(lax.while_loop(lambda state: (state[1] < size).any(), fill, start)[2], shape)


def per_block(dtype: np.dtype) -> int:
    """How many numbers a block makes."""
    return 2 if dtype.itemsize == 8 else 4


def to_uniform(blocks: Array, dtype: np.dtype) -> Array:
    return low_bits_to_uniform(
        _join(blocks[..., 1::2], blocks[..., 0::2]) if dtype.itemsize == 8 else blocks, dtype
    )


def low_bits_to_uniform(bits: Array, dtype: np.dtype) -> Array:
    """A number in [0, 1), with as many bits as the type has for a mantissa."""
    steps = 1 << jnp.finfo(dtype).nmant
    return (bits & (steps - 1)).astype(f"int{8 * bits.dtype.itemsize}").astype(dtype) * (1 / steps)


def to_normal(blocks: Array, dtype: np.dtype) -> Array:
    """In float32 at least."""
    return box_muller(to_uniform(blocks, jnp.promote_types(dtype, np.float32)))


def box_muller(uniform: Array) -> Array:
    """Each two neighbors along the last axis become two normal numbers."""
    radius = lax.sqrt(-2 * lax.log(jnp.maximum(uniform[..., 0::2], 1e-7)))
    angle = 2 * math.pi * uniform[..., 1::2]
    return jnp.stack([radius * lax.sin(angle), radius * lax.cos(angle)], -1).reshape(uniform.shape)


@jax.jit
def _blocks(stream: Philox, offsets: Array) -> Array:
    def turn(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        a, b, c, d, key_low, key_high = state
        (a_low, a_high), (c_low, c_high) = _wide_product(a, 0xD2511F53), _wide_product(c, 0xCD9E8D57)
        keys = key_low + np.uint32(0x9E3779B9), key_high + np.uint32(0xBB67AE85)
        return (c_high ^ b ^ key_low, c_low, a_high ^ d ^ key_high, a_low, *keys), None

    return jnp.stack(lax.scan(turn, (*stream.counters(offsets), *stream.key), length=10)[0][:4], -1)


def _wide_product(x: Array, factor: int) -> tuple[Array, Array]:
    """Its low word and its high one, from products of 16 bits by 16."""
    x_low, x_high, (high, low) = x & 0xFFFF, x >> 16, divmod(factor, 1 << 16)
    middle = x_high * low + (x_low * low >> 16)
    return x * np.uint32(factor), x_high * high + (middle >> 16) + (x_low * high + (middle & 0xFFFF) >> 16)


def _join(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | high.astype(np.uint64) << 32


def _first(numbers: Array, shape: Sequence[int]) -> Array:
    return lax.slice_in_dim(numbers.ravel(), 0, math.prod(shape)).reshape(shape)
