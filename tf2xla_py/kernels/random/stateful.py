"""The random ops that hide their state.

As in TensorFlow, a node's seeds choose its stream, and its counter says how far along it is. Here the model's
key is mixed in too, so a key of zero gives TensorFlow's numbers.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.graph import COMPILED
from tf2xla_py.kernels.random import distributions, rejection
from tf2xla_py.kernels.random.distributions import Distribution, shape_of
from tf2xla_py.kernels.random.philox import RESERVE, Philox
from tf2xla_py.kernels.random.truncated import truncated_normal_between
from tf2xla_py.passes.marks import COUNTER
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, register_op
from tf2xla_py.translator import Context, draws, is_static
from tf2xla_py.translator.state import RNG

_UNSEEDED = 0x9E3779B97F4A7C15
"""The first seed of the nodes that have none. Their second is the index of their counter."""

_random_op = functools.partial(
    register_op,
    heavy=True,
    read_only=True,
    ignores=["seed", "seed2"],
    limit="The model's `seed` or `rng` is mixed into the node's seeds, so the numbers differ.",
)


def _register(name: str, distribution: Distribution) -> None:
    @_random_op(name)
    def draw(ctx: Context, shape: Static, *, dtype: np.dtype) -> Array:
        return distribution(_reserve(ctx, math.prod(shape_of(shape))), shape_of(shape), dtype)


_register("RandomUniform", distributions.uniform)
_register("RandomStandardNormal", distributions.normal)
_register("TruncatedNormal", distributions.truncated_normal)


@_random_op("RandomUniformInt")
def uniform_int(ctx: Context, shape: Static, minval: Array, maxval: Array) -> Array:
    return distributions.integers(_reserve(ctx, math.prod(shape_of(shape))), shape_of(shape), minval, maxval)


@_random_op("Multinomial")
def multinomial(ctx: Context, logits: Array, num_samples: StaticInt, *, output_dtype: np.dtype) -> Array:
    size = 2 * math.prod(logits.shape[:1]) * ((num_samples + 3) // 4 * 4)  # Whole blocks, of doubles.
    return distributions.multinomial(_reserve(ctx, size), logits, num_samples, output_dtype)


@_random_op("ParameterizedTruncatedNormal")
def parameterized_truncated_normal(
    ctx: Context, shape: Static, means: Array, stdevs: Array, minvals: Array, maxvals: Array
) -> Array:
    sizes, parameters = shape_of(shape), lax.stop_gradient([means, stdevs, minvals, maxvals])
    require(sizes, "shape must have a first axis, for the parameters to run along")
    shapes = [x.shape for x in parameters]
    require(
        set(shapes) <= {(), (1,), sizes[:1]},
        f"the parameters must be scalars or vectors of 1 or {sizes[0]}, got shapes {shapes}",
    )
    parameters = [x.reshape(()) if x.size == 1 else x for x in parameters]
    return truncated_normal_between(_reserve(ctx, math.prod(sizes)), sizes[::-1], *parameters).T


@_random_op("RandomGamma")
def gamma(ctx: Context, shape: Static, alpha: Array) -> Array:
    sizes = shape_of(shape) + alpha.shape
    return rejection.gamma(_reserve(ctx, math.prod(sizes)), sizes, alpha)


@_random_op("RandomPoisson", "RandomPoissonV2")
def poisson(ctx: Context, shape: Static, rate: Array, *, dtype: np.dtype) -> Array:
    sizes = shape_of(shape) + rate.shape
    return rejection.poisson(_reserve(ctx, math.prod(sizes)), sizes, rate, dtype)


@_random_op("RandomShuffle")
def shuffle(ctx: Context, value: Array) -> MaybeStatic:
    blocks = (math.prod(value.shape[:1]) + 2) // 4  # A word for each row but the last.
    return distributions.shuffle(
        _reserve(ctx, blocks, room=1), value if is_static(value) else lax.stop_gradient(value)
    )


def _reserve(ctx: Context, size: int, room: int = RESERVE) -> Philox:
    """The node's stream as it stands. Its counter moves on by `room` blocks for each of `size` results."""
    attrs = ctx.node.attrs
    counter, seeds = attrs.get(COUNTER, 0), (attrs.get("seed", 0), attrs.get("seed2", 0))
    if not any(seeds) or COMPILED in attrs:  # The XLA bridge ignores seeds.
        seeds = _UNSEEDED, counter
    seed, seed2 = (np.stack(draws.words_of(int(x))) for x in seeds)
    key, count, ctx.state[RNG] = draws.advance(ctx.state[RNG], counter, size * room)
    return Philox(key ^ seed, jnp.concatenate([count, seed2]))
