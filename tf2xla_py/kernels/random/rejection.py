"""The gamma and Poisson distributions, whose samplers try again until a candidate passes a test."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise.special import random_gamma_grad
from tf2xla_py.kernels.helpers.calculus import derivatives, widen
from tf2xla_py.kernels.random.philox import RESERVE, Philox, to_normal, to_uniform


class _Buffer(NamedTuple):
    """What remains of a block's numbers. TensorFlow takes the last one first."""

    numbers: Array
    left: Array


class _Reader(NamedTuple):
    """One sample's own part of the stream."""

    stream: Philox
    offset: Array
    uniforms: _Buffer
    normals: _Buffer

    def uniform(self) -> tuple[Array, "_Reader"]:
        number, buffer, offset = self._pop(self.uniforms, to_uniform)
        return number, self._replace(offset=offset, uniforms=buffer)

    def normal(self) -> tuple[Array, "_Reader"]:
        number, buffer, offset = self._pop(self.normals, to_normal)
        return number, self._replace(offset=offset, normals=buffer)

    def _pop(
        self, buffer: _Buffer, convert: Callable[[Array, np.dtype], Array]
    ) -> tuple[Array, _Buffer, Array]:
        is_empty = buffer.left == 0
        numbers = jnp.where(
            is_empty, convert(self.stream.blocks(self.offset), buffer.numbers.dtype), buffer.numbers
        )
        rest = _Buffer(jnp.roll(numbers, 1), (buffer.left - 1) % numbers.size)
        return numbers[-1], rest, self.offset + is_empty


def gamma(stream: Philox, shape: Sequence[int], alpha: Array) -> Array:
    def slope(t: Array, sample: Array, alpha: Array, *_: Array) -> Array:
        return t * random_gamma_grad(jnp.broadcast_to(widen(alpha), shape), widen(sample)).astype(t.dtype)

    @derivatives(slope)
    def draw(alpha: Array, key: Array, counter: Array) -> Array:
        return _sample(_gamma, Philox(key, counter), shape, alpha).astype(alpha.dtype)

    return draw(alpha, *stream)


def poisson(stream: Philox, shape: Sequence[int], rate: Array, dtype: np.dtype) -> Array:
    return _sample(_poisson, stream, shape, lax.stop_gradient(rate)).astype(dtype)


def sample_order(shape: Sequence[int], batch_shape: Sequence[int]) -> tuple[int, int]:
    """TensorFlow draws all the samples for one set of parameters, then for the next: this is that shape."""
    split = len(shape) - len(batch_shape)
    require(
        split >= 0 and tuple(shape[split:]) == tuple(batch_shape),
        f"shape must end with the parameters' shape {list(batch_shape)}, got {list(shape)}",
    )
    return math.prod(batch_shape), math.prod(shape[:split])


def _sample(
    sampler: Callable[[_Reader, Array], Array], stream: Philox, shape: Sequence[int], values: Array
) -> Array:
    batches, samples = sample_order(shape, values.shape)
    empty = _Buffer(jnp.zeros(2, np.float64), jnp.zeros((), np.int32))

    def draw(index: Array, value: Array) -> Array:
        return sampler(_Reader(stream, index * RESERVE, empty, empty), value)

    values = jnp.broadcast_to(values.astype(np.float64).reshape(batches, 1), (batches, samples)).ravel()
    return jax.vmap(draw)(lax.iota(np.uint64, values.size), values).reshape(batches, samples).T.reshape(shape)


def _retry(
    attempt: Callable[[_Reader, Array], tuple[Array, _Reader, Array]],
    reader: _Reader,
    start: Array,
    again: Array,
) -> tuple[_Reader, Array]:
    """`attempt` goes from a reader and its last result, to whether to go on and new ones of both."""
    return lax.while_loop(lambda state: state[0], lambda state: attempt(*state[1:]), (again, reader, start))[
        1:
    ]


def _gamma(reader: _Reader, alpha: Array) -> Array:
    """Marsaglia and Tsang's method."""
    d = jnp.where(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)

    def attempt(reader: _Reader, _: Array) -> tuple[Array, _Reader, Array]:
        x, reader = reader.normal()
        v = (1 + x / (3 * lax.sqrt(d))) ** 3
        u, advanced = reader.uniform()
        reader = jax.tree.map(lambda a, b: a if a is b else jnp.where(v <= 0, a, b), reader, advanced)
        return (v <= 0) | (lax.log(u) >= x * x / 2 + d * (1 - v + lax.log(v))), reader, d * v

    reader, sample = _retry(attempt, reader, alpha, alpha != 1)
    u, _ = reader.uniform()
    return jnp.where(alpha == 1, -lax.log1p(-u), jnp.where(alpha < 1, sample * u ** (1 / alpha), sample))


def _poisson(reader: _Reader, rate: Array) -> Array:
    """Knuth's product of uniforms for a small rate, else Hörmann's transformed rejection."""

    def count(reader: _Reader, state: Array) -> tuple[Array, _Reader, Array]:
        u, reader = reader.uniform()
        return state[0] * u > lax.exp(-rate), reader, jnp.stack([state[0] * u, state[1] + 1])

    def attempt(reader: _Reader, _: Array) -> tuple[Array, _Reader, Array]:
        u, reader = reader.uniform()
        v, reader = reader.uniform()
        b = 0.931 + 2.53 * lax.sqrt(rate)
        a, margin = 0.02483 * b - 0.059, 0.5 - abs(u - 0.5)
        k = lax.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        is_sure = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_out = (k < 0) | ((margin < 0.013) & (v > margin))
        height = lax.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        return ~is_sure & (is_out | (height > k * lax.log(rate) - rate - lax.lgamma(k + 1))), reader, k

    small = _retry(count, reader, jnp.array([1, -1], rate.dtype), rate < 10)[1][1]
    large = _retry(attempt, reader, rate, (rate >= 10) & (rate < np.inf))[1]
    return jnp.where(rate < 10, small, large)
