"""The normal distribution between any two bounds."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.cwise import broadcast
from tf2xla_py.kernels.helpers.calculus import derivatives, widen
from tf2xla_py.kernels.random.bridge import Bridge
from tf2xla_py.kernels.random.philox import Philox, per_block, to_normal, to_uniform
from tf2xla_py.kernels.random.rejection import sample_order
from tf2xla_py.translator import check

_MOST_BLOCKS = 4096
"""How much of the stream one turn of the loop looks at."""
_PATIENCE = 1000
"""The turns in a row without a sample, after which TensorFlow gives up too."""


def truncated_normal_between(stream: Philox | Bridge, shape: Sequence[int], *parameters: Array) -> Array:
    """The parameters are the means, standard deviations, minima and maxima, which broadcast."""
    widest = functools.reduce(lambda x, y: broadcast(x, y)[0], parameters)
    batches, samples = sample_order(shape, widest.shape)
    if 0 in shape:
        return jnp.zeros(shape, widest.dtype)
    if isinstance(stream, Bridge):
        results = stream.truncated_normal_between(shape, *lax.stop_gradient(parameters))
        return _with_gradients(results, *(jnp.broadcast_to(x, shape) for x in parameters))
    mean, deviation, low, high = (jnp.broadcast_to(x, widest.shape).ravel() for x in parameters)
    check(deviation > 0, "the standard deviations must be positive")
    check(low < high, "minvals must be less than maxvals")
    check(lax.is_finite(low) | lax.is_finite(high), "one of each minval and maxval must be finite")
    results = _draw(*lax.stop_gradient((stream, mean, deviation, low, high)), samples).reshape(
        batches, samples
    )
    check(lax.eq(results, results), "no sample was found between minvals and maxvals")
    return _with_gradients(results.T, mean, deviation, low, high).reshape(shape)


def _draw(stream: Philox, mean: Array, deviation: Array, low: Array, high: Array, samples: int) -> Array:
    """Each set of parameters reads on from the block where the one before it stopped."""
    is_flipped = (low == -np.inf) | (high < mean)
    deviation = jnp.where(is_flipped, -deviation, deviation)
    start, stop = ((jnp.where(is_flipped, a, b) - mean) / deviation for a, b in [(high, low), (low, high)])
    window = lax.iota(np.int64, 2 * min_dim(samples // 2 + 2, _MOST_BLOCKS // 2))

    def fill(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        done, offset, misses, results = state
        batch, missing = done // samples, samples - done % samples
        candidates, passes = _candidates(stream.blocks(offset + window), start[batch], stop[batch])
        ranks = passes.cumsum(dtype=np.int64)
        places = jnp.where(passes & (ranks <= missing), done + ranks - 1, results.size)
        results = results.at[places].set(candidates * deviation[batch] + mean[batch], mode="drop")
        used = jnp.minimum((ranks < missing).sum() // per_block(mean.dtype) + 1, window.size)
        return done + jnp.minimum(ranks[-1], missing), offset + used, (misses + 1) * (ranks[-1] == 0), results

    zero, results = jnp.zeros((), np.int64), jnp.full(mean.size * samples, np.nan, mean.dtype)
    return lax.while_loop(
        lambda s: (s[0] < results.size) & (s[2] < _PATIENCE), fill, (zero, zero, zero, results)
    )[3]


def _candidates(blocks: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """Robert's three samplers. Each candidate stands in the place of the last number that it uses."""
    size = per_block(start.dtype)
    uniform, normal = (
        convert(blocks, start.dtype).ravel().astype(start.dtype) for convert in (to_uniform, to_normal)
    )
    place = lax.iota(np.int32, uniform.size)
    root = lax.sqrt(start * start + 4)
    is_central = ((start < -1.3) & (stop >= 0)) | ((stop > 1.3) & (start <= 0))
    is_narrow = stop - start < 2 * lax.exp(0.5 + start * (start - root) / 4) / (start + root)

    flat = start + jnp.roll(uniform, size) * (stop - start)
    flat_passes = (place // size % 2 == 1) & (uniform <= lax.exp((jnp.maximum(start, 0) ** 2 - flat**2) / 2))
    rate = (start + root) / 2
    tail = start - lax.log(jnp.roll(uniform, 1)) / rate
    tail_passes = (place % 2 == 1) & (uniform <= lax.exp(-((rate - tail) ** 2) / 2)) & (tail < stop)
    return (
        jnp.where(is_central, normal, jnp.where(is_narrow, flat, tail)),
        jnp.where(
            is_central, (normal >= start) & (normal <= stop), jnp.where(is_narrow, flat_passes, tail_passes)
        ),
    )


def _by_bound(
    side: int, t: Array, sample: Array, _: Array, mean: Array, deviation: Array, *bounds: Array
) -> Array:
    z, low, high = (widen((x - mean) / deviation) for x in (sample, *bounds))
    limits = jnp.finfo(sample.dtype)
    share = ((ndtr(z) - ndtr(low)) / (ndtr(high) - ndtr(low))).clip(limits.tiny, 1 - limits.eps)
    bound, weight = (high, share) if side else (low, 1 - share)
    return t * lax.exp((z * z - bound * bound) / 2 + lax.log(weight)).astype(t.dtype)


@derivatives(
    lambda t, *_: t,
    lambda t, sample, *_: jnp.broadcast_to(t, sample.shape),
    lambda t, sample, _, mean, deviation, *bounds: t * ((sample - mean) / deviation),
    functools.partial(_by_bound, 0),
    functools.partial(_by_bound, 1),
)
def _with_gradients(sample: Array, mean: Array, deviation: Array, low: Array, high: Array) -> Array:
    return sample
