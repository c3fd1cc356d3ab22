"""The random ops that hide their state. Here each draw gets its own stream, from the model's key."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.random import distributions, rejection
from tf2xla_py.kernels.random.distributions import Distribution, shape_of
from tf2xla_py.kernels.random.philox import Philox
from tf2xla_py.kernels.random.truncated import truncated_normal_between
from tf2xla_py.registry import Static, StaticInt, register_op
from tf2xla_py.translator import Context

_random_op = functools.partial(
    register_op,
    ignores=["seed", "seed2"],
    limit="Draws from the model's `seed` or `rng` and ignores the node's seeds, so the numbers differ.",
)


def _register(name: str, distribution: Distribution) -> None:
    @_random_op(name)
    def draw(ctx: Context, shape: Static, *, dtype: np.dtype) -> Array:
        return distribution(_stream(ctx), shape_of(shape), dtype)


_register("RandomUniform", distributions.uniform)
_register("RandomStandardNormal", distributions.normal)
_register("TruncatedNormal", distributions.truncated_normal)


@_random_op("RandomUniformInt")
def uniform_int(ctx: Context, shape: Static, minval: Array, maxval: Array) -> Array:
    return distributions.integers(_stream(ctx), shape_of(shape), minval, maxval)


@_random_op("Multinomial")
def multinomial(ctx: Context, logits: Array, num_samples: StaticInt, *, output_dtype: np.dtype) -> Array:
    return distributions.multinomial(_stream(ctx), logits, num_samples, output_dtype)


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
    return truncated_normal_between(_stream(ctx), sizes[::-1], *parameters).T


@_random_op("RandomGamma")
def gamma(ctx: Context, shape: Static, alpha: Array) -> Array:
    return rejection.gamma(_stream(ctx), shape_of(shape) + alpha.shape, alpha)


@_random_op("RandomPoisson", "RandomPoissonV2")
def poisson(ctx: Context, shape: Static, rate: Array, *, dtype: np.dtype) -> Array:
    return rejection.poisson(_stream(ctx), shape_of(shape) + rate.shape, rate, dtype)


@_random_op("RandomShuffle")
def shuffle(ctx: Context, value: Array) -> Array:
    return distributions.shuffle(_stream(ctx), lax.stop_gradient(value))


def _stream(ctx: Context) -> Philox:
    key = lax.bitcast_convert_type(jax.random.key_data(ctx.random_key()), np.uint64)
    return Philox(key[None], jnp.zeros(2, np.uint64))
