"""Batch normalization and local response normalization."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import widen
from tf2xla_py.kernels.helpers.windows import channel_axis
from tf2xla_py.registry import register_op


class Channels:
    """Goes between an array and the vectors that hold a value for each of its channels."""

    def __init__(self, x: Array, data_format: str, **vectors: Array) -> None:
        self.shape = x.shape
        self.axis = channel_axis(data_format, x.ndim)
        self.others = tuple(axis for axis in range(x.ndim) if axis != self.axis)
        self.count = math.prod(x.shape[axis] for axis in self.others)
        for name, vector in vectors.items():
            require_shape(name, vector.shape, [x.shape[self.axis]])

    def spread(self, vector: Array) -> Array:
        return lax.broadcast_in_dim(vector, self.shape, [self.axis])

    def sum(self, x: Array) -> Array:
        return lax.reduce_sum(x, self.others)

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = self.sum(x) / jnp.asarray(self.count, x.dtype)
        return mean, self.sum(lax.square(x - self.spread(mean))) / jnp.asarray(self.count, x.dtype)


def normalize(
    x: Array, scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float, data_format: str
) -> Array:
    """The mean goes first, as a large one would cancel after the scale."""
    channels = Channels(x, data_format, scale=scale, offset=offset, mean=mean, variance=variance)
    factor = lax.mul(widen(scale), lax.rsqrt(widen(variance) + epsilon))
    centered = lax.sub(widen(x), channels.spread(widen(mean)))
    return lax.add(lax.mul(centered, channels.spread(factor)), channels.spread(widen(offset))).astype(x.dtype)


@register_op("FusedBatchNorm", "FusedBatchNormV2", heavy=True)
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Array]:
    """Gives `y`, the new running mean and variance, and the mean and variance that `y` was made with."""
    require_rank(len(data_format), x=x)
    running = used = lax.stop_gradient((mean, variance))
    if is_training:
        channels = Channels(x, data_format, scale=scale, offset=offset)
        used = channels.moments(widen(x))
        count = jnp.asarray(channels.count, np.float32)
        running = used[0], used[1] * (count / lax.max(count - 1, np.float32(1)))
        if (rate := exponential_avg_factor) != 1:
            Channels(x, data_format, mean=mean, variance=variance)
            running = (1 - rate) * mean + rate * running[0], (1 - rate) * variance + rate * running[1]
    y = normalize(x, scale, offset, *used, epsilon, data_format)
    running, used = lax.stop_gradient((running, used))  # As in TensorFlow, only `y` has a gradient.
    if x.size == 0:
        running = (jnp.full_like(scale, np.nan),) * 2
    return [y, *(vector.astype(scale.dtype) for vector in (*running, *used))]


@register_op(
    "FusedBatchNormV3", limit="The reserve spaces that TensorFlow leaves unset hold other values.", heavy=True
)
def fused_batch_norm_v3(
    x: Array, scale: Array, offset: Array, mean: Array, variance: Array, **attrs: Any
) -> list[Array]:
    return [*fused_batch_norm(x, scale, offset, mean, variance, **attrs), jnp.zeros((), scale.dtype)]


@register_op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", heavy=True)
def fused_batch_norm_grad(
    y_backprop: Array,
    x: Array,
    scale: Array,
    reserve_space_1: Array,
    reserve_space_2: Array,
    reserve_space_3: Array | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Array]:
    require_rank(len(data_format), x=x)
    require_shape("y_backprop", y_backprop.shape, x.shape)
    channels = Channels(
        x, data_format, scale=scale, reserve_space_1=reserve_space_1, reserve_space_2=reserve_space_2
    )
    mean, variance = lax.stop_gradient((reserve_space_1, reserve_space_2))
    if is_training:
        mean, variance = _saved_moments(channels, widen(x), mean, variance)
    dy, inverse = widen(y_backprop), lax.rsqrt(variance + epsilon)
    normalized = (widen(x) - channels.spread(mean)) * channels.spread(inverse)
    d_scale, d_offset = channels.sum(dy * normalized), channels.sum(dy)
    if is_training:
        count = jnp.asarray(channels.count, dy.dtype)
        dy -= channels.spread(d_offset / count) + normalized * channels.spread(d_scale / count)
    unused = jnp.zeros(0, scale.dtype)
    return [(dy * channels.spread(scale * inverse)).astype(x.dtype), d_scale, d_offset, unused, unused]


def _saved_moments(channels: Channels, x: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The moments of `x` that the forward op saved, which still vary with `x` in a second derivative."""
    saved = jax.custom_jvp(lambda x, *moments: moments)
    saved.defjvp(lambda args, tangents: (saved(*args), jax.jvp(channels.moments, args[:1], tangents[:1])[1]))
    return saved(x, mean, variance)


@register_op("BatchNormWithGlobalNormalization", heavy=True)
def global_batch_norm(
    t: Array,
    m: Array,
    v: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    require_rank(4, t=t)
    require(jnp.issubdtype(t.dtype, jnp.inexact), f"t must hold floats, got {t.dtype}")
    scale = gamma if scale_after_normalization else jnp.ones_like(gamma)
    return normalize(t, scale, beta, m, v, variance_epsilon, "NHWC")


@register_op("BatchNormWithGlobalNormalizationGrad", heavy=True)
def global_batch_norm_grad(t: Array, m: Array, v: Array, gamma: Array, backprop: Array, **attrs: Any) -> Any:
    require_shape("backprop", backprop.shape, t.shape)
    _, backward = jax.vjp(lambda *args: global_batch_norm(*args, **attrs), t, m, v, jnp.zeros_like(m), gamma)
    return backward(backprop)


@register_op("LRN", heavy=True)
def lrn(input: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    x = widen(input)
    return (x * (bias + alpha * _neighbour_sum(x * x, depth_radius)) ** -beta).astype(input.dtype)


@register_op("LRNGrad", heavy=True)
def lrn_grad(
    input_grads: Array,
    input_image: Array,
    output_image: Array,
    *,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Array:
    require_shape("input_grads", input_grads.shape, input_image.shape)
    require_shape("output_image", output_image.shape, input_image.shape)
    dy, x, y = widen(input_grads), widen(input_image), widen(output_image)
    norm = bias + alpha * _neighbour_sum(x * x, depth_radius)
    dx = dy * norm**-beta - 2 * alpha * beta * x * _neighbour_sum(dy * y / norm, depth_radius)
    return dx.astype(input_image.dtype)


def _neighbour_sum(x: Array, radius: int) -> Array:
    require_rank(4, input=x)
    require(0 <= radius < 2**31, f"depth_radius must be non-negative and fit in int32, got {radius}")
    radius = min_dim(radius, x.shape[3])
    padding = [(0, 0)] * 3 + [(radius, radius)]
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (1, 1, 1, 2 * radius + 1), (1,) * 4, padding)
