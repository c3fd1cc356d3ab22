"""Random ops that are functions of a seed, or of a key and a counter. They give TensorFlow's numbers.

`_compiled` is set in a `jit_compile=True` function. The ops that do not take it have no such form there.
"""

import numpy as np
from jax import Array, lax

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.random import distributions, rejection
from tf2xla_py.kernels.random.bridge import Bridge, Threefry
from tf2xla_py.kernels.random.distributions import Distribution, Stream, shape_of
from tf2xla_py.kernels.random.philox import Philox
from tf2xla_py.kernels.random.truncated import truncated_normal_between
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, register_op
from tf2xla_py.translator import Context

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
_ON_ONE_THREAD = (
    "Gives TensorFlow's numbers on one thread; its own change with the thread count if there are many."
)


def _register(name: str, distribution: Distribution) -> None:
    @register_op(name)
    def seeded(shape: Static, seed: Array, *, dtype: np.dtype, _compiled: bool = False) -> Array:
        return distribution(_seeded(seed, _compiled), shape_of(shape), dtype)

    @register_op(f"{name}V2")
    def keyed(
        shape: Static, key: Array, counter: Array, alg: StaticInt, *, dtype: np.dtype, _compiled: bool = False
    ) -> Array:
        return distribution(stream_of(key, counter, alg, _compiled), shape_of(shape), dtype)


_register("StatelessRandomUniform", distributions.uniform)
_register("StatelessRandomNormal", distributions.normal)
_register("StatelessTruncatedNormal", distributions.truncated_normal)
_register("StatelessRandomUniformFullInt", distributions.any_integer)


@register_op("StatelessRandomUniformInt")
def uniform_int(
    shape: Static, seed: Array, minval: Array, maxval: Array, *, _compiled: bool = False
) -> Array:
    return distributions.integers(_seeded(seed, _compiled), shape_of(shape), minval, maxval)


@register_op("StatelessRandomUniformIntV2")
def uniform_int_v2(
    shape: Static, key: Array, counter: Array, alg: StaticInt, minval: Array, maxval: Array
) -> Array:
    return distributions.integers(stream_of(key, counter, alg), shape_of(shape), minval, maxval)


@register_op("StatelessMultinomial", limit=_ON_ONE_THREAD)
def multinomial(
    logits: Array, num_samples: StaticInt, seed: Array, *, output_dtype: np.dtype, _compiled: bool = False
) -> Array:
    return distributions.multinomial(_seeded(seed, _compiled), logits, num_samples, output_dtype)


@register_op("StatelessParameterizedTruncatedNormal", limit=_ON_ONE_THREAD)
def parameterized_truncated_normal(
    shape: Static,
    seed: Array,
    means: Array,
    stddevs: Array,
    minvals: Array,
    maxvals: Array,
    *,
    _compiled: bool = False,
) -> Array:
    stream = _seeded(seed, _compiled)
    return truncated_normal_between(stream, shape_of(shape), means, stddevs, minvals, maxvals)


@register_op("StatelessRandomGammaV2")
def gamma_v2(shape: Static, seed: Array, alpha: Array) -> Array:
    return rejection.gamma(Philox.from_seed(seed), shape_of(shape), alpha)


@register_op("StatelessRandomGammaV3", limit="Philox only.")
def gamma_v3(shape: Static, key: Array, counter: Array, alg: StaticInt, alpha: Array) -> Array:
    return rejection.gamma(philox_of(key, counter, alg), shape_of(shape), alpha)


@register_op("StatelessRandomPoisson")
def poisson(shape: Static, seed: Array, lam: Array, *, dtype: np.dtype) -> Array:
    return rejection.poisson(Philox.from_seed(seed), shape_of(shape), lam, dtype)


@register_op("StatelessShuffle", limit="Philox only.")
def shuffle(ctx: Context, value: Array, key: Array, counter: Array, alg: StaticInt) -> MaybeStatic:
    return distributions.shuffle(philox_of(key, counter, alg), value)


@register_op("StochasticCastToInt", limit="Rounds with TensorFlow's probabilities, but not with its numbers.")
def stochastic_cast_to_int(
    input: Array, key: Array, counter: Array, alg: StaticInt, *, Tout: np.dtype
) -> Array:
    x = widen(input)
    rounds_up = stream_of(key, counter, alg).uniform(x.shape, x.dtype) < x - lax.floor(x)
    return (lax.floor(x) + rounds_up).astype(Tout)


@register_op("StatelessRandomGetKeyCounter")
def get_key_counter(seed: Array, *, _compiled: bool = False) -> tuple[Array, Array]:
    return Philox.from_seed(seed.astype(np.uint32) if _compiled else seed).as_uint64()


@register_op("StatelessRandomGetAlg")
def get_alg() -> np.ndarray:
    return np.array(PHILOX, np.int32)


@register_op("StatelessRandomGetKeyCounterAlg")
def get_key_counter_alg(seed: Array, *, _compiled: bool = False) -> tuple[Array, Array, np.ndarray]:
    return *get_key_counter(seed, _compiled=_compiled), get_alg()


def counter_size(alg: int) -> int:
    require(
        alg in (PHILOX, THREEFRY, AUTO_SELECT),
        f"the algorithm must be 1 (Philox), 2 (Threefry) or 3, got {alg}",
    )
    return 1 if alg == THREEFRY else 2


def _seeded(seed: Array, compiled: bool) -> Stream:
    return (Bridge if compiled else Philox).from_seed(seed)


def stream_of(key: Array, counter: Array, alg: int, compiled: bool = False) -> Stream:
    size = counter_size(alg)
    require_shape("key", key.shape, [1])
    is_valid = counter.ndim == 1 and counter.size >= size
    require(is_valid, f"counter must be a vector of at least {size}, got shape {list(counter.shape)}")
    if alg == THREEFRY:
        return Bridge(Threefry(key, counter[:size]))
    philox = Philox.of(key, counter[:size])
    return Bridge(philox) if compiled else philox


def philox_of(key: Array, counter: Array, alg: int) -> Philox:
    stream = stream_of(key, counter, alg)
    if not isinstance(stream, Philox):
        raise UnsupportedOpError("this op is implemented for the Philox algorithm only, got Threefry")
    return stream
