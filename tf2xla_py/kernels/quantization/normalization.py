"""Batch and instance normalization of quantized images."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.rounding import divide, multiply, settled
from tf2xla_py.kernels.quantization.min_max import quantize_min_first
from tf2xla_py.kernels.quantization.ranges import as_scalars
from tf2xla_py.kernels.quantization.tensors import Quantized, nearest_level, require_type
from tf2xla_py.registry import register_op


@register_op("QuantizedBatchNormWithGlobalNormalization")
def quantized_batch_norm(
    t: Array,
    t_min: Array,
    t_max: Array,
    m: Array,
    m_min: Array,
    m_max: Array,
    v: Array,
    v_min: Array,
    v_max: Array,
    beta: Array,
    beta_min: Array,
    beta_max: Array,
    gamma: Array,
    gamma_min: Array,
    gamma_max: Array,
    *,
    out_type: np.dtype,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Quantized:
    require_type("out_type", out_type, np.int32)
    require_rank(4, t=t)
    require(t.shape[3] != 0, f"t must have a channel, got shape {list(t.shape)}")
    high = jnp.array(2**20, np.float32)

    def per_channel(name: str, levels: Array, *ends: Array) -> Array:
        require_shape(name, levels.shape, t.shape[3:])
        return Quantized.of(name, levels, *as_scalars(*ends)).floats()

    def fixed(x: Array | float) -> Array:
        return nearest_level(x, -high, high, np.int32)

    scale = divide(1, _root(per_channel("v", v, v_min, v_max) + variance_epsilon))
    gain = per_channel("gamma", gamma, gamma_min, gamma_max)
    scale = multiply(scale, gain) if scale_after_normalization else scale
    shift = per_channel("beta", beta, beta_min, beta_max) - multiply(per_channel("m", m, m_min, m_max), scale)
    x = Quantized.of("t", t, *as_scalars(t_min, t_max)).floats()
    return Quantized(lax.div(fixed(x) * fixed(scale), fixed(1)) + fixed(shift), -high, high)


@register_op(
    "QuantizedInstanceNorm",
    limit="TensorFlow's `rsqrt` is the processor's approximation, so the range can differ in its last bits, "
    "and then a value at the edge of two levels by one.",
)
def quantized_instance_norm(
    x: Array,
    x_min: Array,
    x_max: Array,
    *,
    output_range_given: bool,
    given_y_min: float,
    given_y_max: float,
    variance_epsilon: float,
    min_separation: float,
) -> Quantized:
    tensor = Quantized.of("x", x, x_min, x_max)
    tensor.check_range("x")
    require_rank(4, x=x)
    values = x.astype(np.float32)
    deviations = multiply(values - _mean(values), tensor.step)
    variance = _mean(multiply(deviations, deviations))
    y = multiply(deviations, divide(1, _root(variance + variance_epsilon)))
    if output_range_given:
        require(given_y_min < given_y_max, "given_y_min must be less than given_y_max")
        low, high = jnp.array([given_y_min, given_y_max], np.float32)
    else:
        low, high = y.min(initial=np.inf), y.max(initial=-np.inf)
    high = jnp.where(high - low < min_separation, low + min_separation, high)
    return Quantized(quantize_min_first(y, low, high, np.uint8), low, high)


def _mean(images: Array) -> Array:
    """Adds the pixels one by one down each column, as TensorFlow does."""
    batch, height, width, channels = images.shape
    pixels = images.transpose(2, 1, 0, 3).reshape(width * height, batch, channels)
    total, _ = lax.scan(lambda a, b: (a + b, None), jnp.zeros((batch, channels), np.float32), pixels)
    return divide(total, height * width)[:, None, None]


def _root(x: Array) -> Array:
    """Out of XLA's sight, as it would make an approximate `rsqrt` of a division by this."""
    return settled(lax.sqrt(x))
