"""Sums and products of 8-bit operands. The results have 32 bits, and wrap around."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.cwise import BCast
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.helpers.rounding import multiply
from tf2xla_py.kernels.helpers.windows import Window, require_steps
from tf2xla_py.kernels.math.matmul import mat_mul
from tf2xla_py.kernels.nn.bias import bias_add
from tf2xla_py.kernels.quantization.tensors import (
    Quantized,
    nearest_level,
    require_type,
    saturate,
    unclamped_level,
)
from tf2xla_py.registry import register_op

_BROADCASTING = (
    "As in TensorFlow, the smaller operand is repeated from end to end, even a column. A column with a row, "
    "for which TensorFlow leaves most of the result unset, is refused."
)


@register_op("QuantizedAdd", limit=_BROADCASTING)
def quantized_add(
    x: Array, y: Array, min_x: Array, max_x: Array, min_y: Array, max_y: Array, *, Toutput: np.dtype
) -> Quantized:
    require_type("Toutput", Toutput, np.int32)
    left, right = _operands(x=(x, min_x, max_x), y=(y, min_y, max_y))
    high = abs(jnp.stack([min_x, max_x, min_y, max_y])).max() * 2**14

    def widened(term: Quantized) -> Array:
        if term.levels.size == 1 and (term is left or x.size != 1):
            return nearest_level(term.floats(), -high, high, np.int32)
        # An array's levels are extrapolated from the first two.
        first, second = unclamped_level(term.with_levels(np.arange(2)).floats(), -high, high, np.int32)
        return saturate(first + term.levels * (second - first), np.int32)

    return Quantized(lax.add(*_tiled(widened(left), widened(right))), -high, high)


@register_op("QuantizedBiasAdd")
def quantized_bias_add(
    input: Array,
    bias: Array,
    min_input: Array,
    max_input: Array,
    min_bias: Array,
    max_bias: Array,
    *,
    out_type: np.dtype,
) -> Quantized:
    require_type("out_type", out_type, np.int32)
    require(bias.size != 0, "bias must not be empty")
    terms = (
        Quantized.of("input", input, min_input, max_input, [np.uint8, np.int8]),
        Quantized.of("bias", bias, min_bias, max_bias, [input.dtype]),
    )
    high = jnp.stack([max_input, -min_input, max_bias, -min_bias]).max() * 2**17
    sums = bias_add(*(term.requantized_min_first(-high, high, np.int32) for term in terms))
    return Quantized(sums + nearest_level(0, -high, high, np.int32), -high, high)


@register_op("QuantizedMul", limit=_BROADCASTING)
def quantized_mul(
    x: Array, y: Array, min_x: Array, max_x: Array, min_y: Array, max_y: Array, *, Toutput: np.dtype
) -> Quantized:
    require_type("Toutput", Toutput, np.int32)
    left, right = _operands(x=(x, min_x, max_x), y=(y, min_y, max_y))
    return _product(lax.mul(*_tiled(left.offsets, right.offsets)), left, right)


@register_op("QuantizedMatMul", ignores=["Tactivation"])
def quantized_mat_mul(
    a: Array,
    b: Array,
    min_a: Array,
    max_a: Array,
    min_b: Array,
    max_b: Array,
    *,
    Toutput: np.dtype,
    **transposes: bool,
) -> Quantized:
    require_type("Toutput", Toutput, np.int32)
    left, right = _operands(a=(a, min_a, max_a), b=(b, min_b, max_b))
    return _product(mat_mul(left.offsets, right.offsets, **transposes), left, right)


@register_op("QuantizedConv2D")
def quantized_conv2d(
    input: Array,
    filter: Array,
    min_input: Array,
    max_input: Array,
    min_filter: Array,
    max_filter: Array,
    *,
    out_type: np.dtype,
    strides: tuple[int, ...],
    padding: str,
    dilations: tuple[int, ...],
) -> Quantized:
    require_type("out_type", out_type, np.int32)
    images = Quantized.of("input", input, min_input, max_input)
    weights = Quantized.of("filter", filter, min_filter, max_filter)
    require_rank(4, input=input, filter=filter)
    require_steps(4, [1, 2], strides=strides)
    require_steps(4, [], dilations=dilations)
    require(strides[1] == strides[2], f"rows and columns must have one stride, got {list(strides)}")
    shapes = f"{list(input.shape)} and {list(filter.shape)}"
    require(input.shape[3] == filter.shape[2], f"input and filter must have one depth, got {shapes}")
    require(input.size != 0 and filter.size != 0, f"input and filter must not be empty, got {shapes}")
    window = Window.over(input.shape, (1, *filter.shape[:2], 1), strides, padding)
    window.require_fit(padding)
    # TensorFlow pads with the zero point's lowest byte, unless it is negative.
    zero = images.zero_point
    border = jnp.where(zero < 0, 0, zero % 256 - zero)
    padded = lax.pad(images.offsets, border, [_centered(window, axis, padding) for axis in range(4)])
    sums = lax.conv_general_dilated(
        padded, weights.offsets, strides[1:3], "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return _product(sums, images, weights)


def _centered(window: Window, axis: int, padding: str) -> tuple[int, int, int]:
    """Unlike `Conv2D`, this op centers windows that fall short of the input, so it may crop the start."""
    total = window.padding[axis][0] + window.overhang(axis)
    excess = total + (padding == "VALID")
    before = max_dim(excess, 0) // 2 - max_dim(-excess, 0) // 2
    return before, total - before, 0


def _operands(**operands: tuple[Array, Array, Array]) -> list[Quantized]:
    tensors = [Quantized.of(name, *operand) for name, operand in operands.items()]
    for name, tensor in zip(operands, tensors):
        tensor.check_range(name)
    return tensors


def _tiled(x: Array, y: Array) -> list[Array]:
    """These ops broadcast by repeating the smaller operand from end to end."""
    shape = BCast(x.shape, y.shape).output_shape
    sizes = itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)
    runs = len(list(itertools.groupby((m == 1, n == 1) for m, n in sizes if (m, n) != (1, 1))))
    count = math.prod(shape)
    require(
        runs < 2 or (runs == 2 and count != 0 and count in (x.size, y.size)),
        f"quantized shapes {list(x.shape)} and {list(y.shape)} do not broadcast",
    )
    return [jnp.tile(z.ravel(), 1 if z.size == count else count // z.size).reshape(shape) for z in (x, y)]


def _product(levels: Array, left: Quantized, right: Quantized) -> Quantized:
    high = multiply(left.step, right.step) * 2.0**31
    return Quantized(levels, -high, high)
