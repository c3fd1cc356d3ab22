"""The way in which TensorFlow's XLA bridge turns bits into numbers.

It holds in a `jit_compile=True` function, and for the Threefry generator, which only the bridge has.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.random.philox import Philox, box_muller, low_bits_to_uniform


class Threefry(NamedTuple):
    key: Array
    counter: Array
    """Both are uint64[1]."""

    def bits(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        state, unsigned = jnp.concatenate([self.key, self.counter]), np.dtype(f"uint{8 * dtype.itemsize}")
        return lax.rng_bit_generator(state, shape, unsigned, lax.RandomAlgorithm.RNG_THREE_FRY)[1].astype(
            dtype
        )


class Bits(Protocol):
    def bits(self, shape: Sequence[int], dtype: np.dtype) -> Array: ...


class Bridge(NamedTuple):
    source: Bits

    @classmethod
    def from_seed(cls, seed: Array) -> "Bridge":
        """Only the low 32 bits of each number count."""
        return cls(Philox.from_seed(seed.astype(np.uint32)))

    def bits(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        return self.source.bits(shape, dtype)

    def uniform(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        return _narrow(self._uniform(shape, dtype), dtype)

    def normal(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        """Box and Muller's pairs lie along the first even axis, or else the longest."""
        sizes = tuple(shape) or (1,)
        axis = next((i for i, n in enumerate(sizes) if n % 2 == 0), sizes.index(max(sizes)))
        before, half, after = sizes[:axis], (sizes[axis] + 1) // 2, sizes[axis + 1 :]
        uniform = widen(self._uniform((*before, half, 2, *after), dtype))
        pairs = jnp.moveaxis(box_muller(jnp.moveaxis(uniform, axis + 1, -1)), -1, axis + 1)
        normal = lax.slice_in_dim(pairs.reshape(*before, 2 * half, *after), 0, sizes[axis], axis=axis)
        return _narrow(normal.reshape(shape), dtype)

    def truncated_normal(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        uniform = widen(self._uniform(shape, dtype))
        return _narrow(math.sqrt(2) * lax.erf_inv((2 * uniform - 1) * math.erf(math.sqrt(2))), dtype)

    def truncated_normal_between(self, shape: Sequence[int], *parameters: Array) -> Array:
        """Inverts the distribution function. The parameters are the mean, the deviation and the bounds."""
        mean, deviation, low, high = (widen(jnp.broadcast_to(x, shape)) for x in parameters)
        dtype = parameters[0].dtype
        uniform = jnp.maximum(widen(self._uniform(shape, dtype)), jnp.finfo(dtype).tiny)
        start, stop = ndtr((low - mean) / deviation), ndtr((high - mean) / deviation)
        limit = 1 - jnp.finfo(mean.dtype).eps
        share = (2 * (start + (stop - start) * uniform) - 1).clip(-limit, limit)
        return _narrow((mean + deviation * math.sqrt(2) * lax.erf_inv(share)).clip(low, high), dtype)

    def categories(self, logits: Array, num_samples: int) -> Array:
        """By the Gumbel-max trick."""
        uniform = self._uniform((logits.shape[0], num_samples, logits.shape[1]), logits.dtype)
        noise = lax.log(-lax.log(jnp.maximum(uniform, jnp.finfo(uniform.dtype).tiny)))
        return jnp.argmax(logits[:, None] - noise.astype(logits.dtype), 2)

    def _uniform(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        """In float32 for bfloat16."""
        dtype = np.dtype(np.float32) if dtype == jnp.bfloat16 else dtype
        bits, info = self.bits(shape, np.dtype(f"uint{8 * dtype.itemsize}")), jnp.finfo(dtype)
        return low_bits_to_uniform(bits if dtype == np.float16 else bits >> (info.bits - info.nmant), dtype)


def _narrow(x: Array, dtype: np.dtype) -> Array:
    """To bfloat16 it rounds toward zero, which keeps a uniform number below 1."""
    if dtype != jnp.bfloat16:
        return x.astype(dtype)
    return lax.bitcast_convert_type((lax.bitcast_convert_type(x, np.uint32) >> 16).astype(np.uint16), dtype)
