"""Activations, pooling, and ops that move quantized values about."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.array.joining import concat
from tf2xla_py.kernels.array.shapes import reshape
from tf2xla_py.kernels.helpers.arguments import scalar
from tf2xla_py.kernels.nn.pooling.geometry import forward_window
from tf2xla_py.kernels.nn.pooling.maximum import max_pool
from tf2xla_py.kernels.quantization.ranges import as_scalars
from tf2xla_py.kernels.quantization.tensors import Quantized, nearest_level, require_type
from tf2xla_py.registry import Static, register_op


@register_op("QuantizedRelu")
def quantized_relu(
    features: Array, min_features: Array, max_features: Array, *, out_type: np.dtype
) -> Quantized:
    require_type("out_type", out_type, features.dtype)
    x = Quantized.of("features", features, min_features, max_features, [np.uint8, np.int32])
    return x.with_levels(jnp.maximum(features, nearest_level(0, x.low, x.high, out_type)))


@register_op("QuantizedRelu6")
def quantized_relu6(
    features: Array, min_features: Array, max_features: Array, *, out_type: np.dtype
) -> Quantized:
    x = quantized_relu(features, min_features, max_features, out_type=out_type)
    return x.with_levels(jnp.minimum(x.levels, nearest_level(6, x.low, x.high, out_type)))


@register_op("QuantizedMaxPool")
def quantized_max_pool(input: Array, min_input: Array, max_input: Array, **attrs: Any) -> Quantized:
    x = Quantized.of("input", input, min_input, max_input, [np.uint8, np.int8])
    return x.with_levels(max_pool(input, data_format="NHWC", **_pooling(**attrs)))


@register_op("QuantizedAvgPool")
def quantized_avg_pool(input: Array, min_input: Array, max_input: Array, **attrs: Any) -> Quantized:
    x = Quantized.of("input", input, min_input, max_input, [np.uint8, np.int8])
    window = forward_window(input.shape, **_pooling(**attrs))

    def totals(values: Array) -> Array:
        return lax.reduce_window(values, np.int32(0), lax.add, window.sizes, window.strides, window.padding)

    counts = totals(jnp.ones((1, *input.shape[1:3], 1), np.int32))
    return x.with_levels(lax.div(totals(input.astype(np.int32)), counts))


@register_op("QuantizedReshape")
def quantized_reshape(tensor: Array, shape: Static, input_min: Array, input_max: Array) -> Quantized:
    x = Quantized.of("tensor", tensor, *as_scalars(input_min, input_max), [np.uint8, np.int32])
    return x.with_levels(reshape(tensor, shape))


@register_op("QuantizedConcat")
def quantized_concat(
    concat_dim: Static, values: list[Array], input_mins: list[Array], input_maxes: list[Array]
) -> Quantized:
    require(scalar(concat_dim, "concat_dim") >= 0, f"concat_dim must be non-negative, got {concat_dim}")
    # TensorFlow skips the empty values, but not their ranges.
    values = sorted(values, key=lambda x: x.size == 0)
    lows, highs = zip(*map(as_scalars, input_mins, input_maxes))
    parts = [Quantized.of("values", *part, [np.uint8, np.int32]) for part in zip(values, lows, highs)]
    low, high = jnp.stack(lows).min(initial=0), jnp.stack(highs).max()
    if values[0].dtype == np.int32:
        high = jnp.maximum(-low, abs(high))
        low = -high
    levels = [
        jnp.where(
            (x.low == low) & (x.high == high), x.levels, x.requantized_min_first(low, high, x.levels.dtype)
        )
        for x in parts
    ]
    return Quantized(concat(concat_dim, levels), low, high)


def _pooling(ksize: tuple[int, ...], strides: tuple[int, ...], padding: str) -> dict[str, Any]:
    """A window of one channel ignores the stride across channels."""
    is_spatial = len(strides) == 4 and ksize[3:] == (1,)
    return {"ksize": ksize, "strides": (*strides[:3], 1) if is_spatial else strides, "padding": padding}
