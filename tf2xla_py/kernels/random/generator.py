"""The ops of `tf.random.Generator`, whose state is an int64 variable: a counter, then a key."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.random import distributions
from tf2xla_py.kernels.random.bridge import Bridge
from tf2xla_py.kernels.random.distributions import Distribution, Stream, shape_of
from tf2xla_py.kernels.random.philox import RESERVE, Philox, per_block
from tf2xla_py.kernels.random.stateless import counter_size, philox_of
from tf2xla_py.registry import Static, StaticInt, register_op
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.values import describe

_STATE_SIZE = 3


@register_op("RngReadAndSkip")
def rng_read_and_skip(ctx: Context, resource: Variable, alg: StaticInt, delta: Array) -> Array:
    require_shape("delta", delta.shape, [])
    return _advance(ctx, resource, alg, delta * RESERVE)


def _advance(ctx: Context, resource: Variable, alg: int, blocks: Array) -> Array:
    """Gives the state as it was."""
    size, state = counter_size(alg), ctx.array(ctx.read(resource))
    is_valid = state.dtype == np.int64 and state.ndim == 1 and state.size > size
    require(
        is_valid,
        f"the generator's state must be an int64 vector of at least {size + 1}, got {describe(state)}",
    )
    stream = Philox.of(state[size : size + 1], state[:2])
    _, counter = Philox(stream.key, jnp.stack(stream.counters(blocks))).as_uint64()
    ctx.write(resource, jnp.concatenate([counter[:size].astype(np.int64), state[size:]]))
    return jnp.pad(state[: size + 1], (0, _STATE_SIZE - size - 1))


@register_op("RngSkip")
def rng_skip(ctx: Context, resource: Variable, algorithm: StaticInt, delta: Array) -> None:
    rng_read_and_skip(ctx, resource, algorithm, delta)


def _register(name: str, distribution: Distribution) -> None:
    @register_op(name, limit="Philox only.")
    def draw(
        ctx: Context,
        resource: Variable,
        algorithm: StaticInt,
        shape: Static,
        *,
        dtype: np.dtype,
        _compiled: bool = False,
    ) -> Array:
        stream = _stream(_Generator(ctx, resource, algorithm), shape, _compiled)
        return distribution(stream, shape_of(shape), dtype)


_register("StatefulUniform", distributions.uniform)
_register("StatefulStandardNormalV2", distributions.normal)
_register("StatefulTruncatedNormal", distributions.truncated_normal)
_register("StatefulUniformFullInt", distributions.any_integer)


@register_op("StatefulUniformInt", limit="Philox only.")
def uniform_int(
    ctx: Context,
    resource: Variable,
    algorithm: StaticInt,
    shape: Static,
    minval: Array,
    maxval: Array,
    *,
    _compiled: bool = False,
) -> Array:
    stream = _stream(_Generator(ctx, resource, algorithm), shape, _compiled)
    return distributions.integers(stream, shape_of(shape), minval, maxval)


class _Generator(NamedTuple):
    ctx: Context
    resource: Variable
    algorithm: int

    def take(self, blocks: int) -> Philox:
        state = _advance(self.ctx, self.resource, self.algorithm, jnp.asarray(blocks)).astype(np.uint64)
        return philox_of(state[2:], state[:2], self.algorithm)

    def bits(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        return self.take(-(-math.prod(shape) // per_block(dtype))).bits(shape, dtype)


def _stream(generator: _Generator, shape: np.ndarray, compiled: bool) -> Stream:
    """The variable moves past all that an array of `shape` can use. The bridge moves it past what is used."""
    return Bridge(generator) if compiled else generator.take(RESERVE * math.prod(shape_of(shape)))
