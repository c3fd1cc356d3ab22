"""The `Uniform*` ops, in which an integer `q` stands for `(q - zero_point) * scale`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise import BCast
from tf2xla_py.kernels.helpers.arguments import require_rank
from tf2xla_py.kernels.helpers.rounding import divide, multiply
from tf2xla_py.kernels.helpers.windows import Window, require_padding, require_steps
from tf2xla_py.kernels.quantization.ranges import per_axis
from tf2xla_py.kernels.xla import messages
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check

_INT32 = np.iinfo(np.int32)


class Scheme(NamedTuple):
    """How one array is quantized. The scale and the zero point broadcast with it."""

    scale: Array
    zero_point: Array
    axis: int
    low: int
    high: int

    @classmethod
    def of(
        cls, prefix: str, shape: Sequence[int], scales: Array, zero_points: Array, attrs: dict[str, Any]
    ) -> "Scheme":
        axis, low, high = (attrs[f"{prefix}quantization_{name}"] for name in ("axis", "min_val", "max_val"))
        scale, zero = per_axis(
            shape, axis, **{f"{prefix}scales": scales, f"{prefix}zero_points": zero_points}
        )
        return cls(scale, zero, axis, low, high)

    def offsets(self, x: Array) -> Array:
        return x.astype(np.int32) - self.zero_point

    def place(self, offsets: Array, dtype: np.dtype) -> Array:
        """The integers that lie so far from the zero point, or as near as the range allows."""
        return (offsets.astype(np.int64) + self.zero_point).clip(self.low, self.high).astype(dtype)

    def rescale(self, offsets: Array, *scales: Array) -> Array:
        """From units of the product of `scales` to units of this scale, with a 31-bit fixed-point factor."""
        factor = jnp.stack(jnp.broadcast_arrays(*scales)).astype(np.float64).prod(0)
        check((factor > 0) & (self.scale > 0), "the scales must be positive")
        fraction, exponent = jnp.frexp(divide(factor, self.scale))
        multiplier = jnp.where(
            exponent < -31, 0, jnp.where(exponent > 30, _INT32.max, lax.round(fraction * 2.0**31))
        )
        shift = 31 - exponent.clip(-31, 30).astype(np.int64)
        return ((offsets * multiplier.astype(np.int64) + (1 << (shift - 1))) >> shift).clip(
            _INT32.min, _INT32.max
        )


@register_op("UniformQuantize")
def uniform_quantize(
    input: Array, scales: Array, zero_points: Array, *, Tout: np.dtype, **attrs: Any
) -> Array:
    scheme = Scheme.of("", input.shape, scales, zero_points, attrs)
    return scheme.place(lax.floor(multiply(input, divide(1, scheme.scale)) + 0.5).astype(np.int32), Tout)


@register_op("UniformDequantize")
def uniform_dequantize(input: Array, scales: Array, zero_points: Array, **attrs: Any) -> Array:
    scheme = Scheme.of("", input.shape, scales, zero_points, attrs)
    return scheme.offsets(input).astype(np.float32) * scheme.scale


@register_op("UniformRequantize")
def uniform_requantize(
    input: Array,
    input_scales: Array,
    input_zero_points: Array,
    output_scales: Array,
    output_zero_points: Array,
    *,
    Tout: np.dtype,
    **attrs: Any,
) -> Array:
    old = Scheme.of("input_", input.shape, input_scales, input_zero_points, attrs)
    new = Scheme.of("output_", input.shape, output_scales, output_zero_points, attrs)
    require(
        -1 in (old.axis, new.axis) or old.axis == new.axis,
        f"the input and the output must be quantized along one axis, got {old.axis} and {new.axis}",
    )
    return new.place(new.rescale(old.offsets(input), old.scale), Tout)


@register_op("UniformQuantizedClipByValue")
def uniform_quantized_clip_by_value(
    operand: Array, min: Array, max: Array, scales: Array, zero_points: Array, **attrs: Any
) -> Array:
    scheme = Scheme.of("", operand.shape, scales, zero_points, attrs)
    return operand.clip(*per_axis(operand.shape, scheme.axis, min=min, max=max))


@register_op("UniformQuantizedAdd")
def uniform_quantized_add(
    lhs: Array,
    rhs: Array,
    lhs_scales: Array,
    lhs_zero_points: Array,
    rhs_scales: Array,
    rhs_zero_points: Array,
    output_scales: Array,
    output_zero_points: Array,
    **attrs: Any,
) -> Array:
    left = Scheme.of("lhs_", lhs.shape, lhs_scales, lhs_zero_points, attrs)
    right = Scheme.of("rhs_", rhs.shape, rhs_scales, rhs_zero_points, attrs)
    out = Scheme.of(
        "output_", BCast(lhs.shape, rhs.shape).output_shape, output_scales, output_zero_points, attrs
    )
    require(
        out.axis == -1 or {left.scale.ndim, right.scale.ndim} <= {0, out.scale.ndim},
        f"lhs and rhs must be quantized along the output's axis {out.axis}, got {left.axis} and {right.axis}",
    )
    return out.place(
        out.rescale(left.offsets(lhs), left.scale) + out.rescale(right.offsets(rhs), right.scale), lhs.dtype
    )


@register_op("UniformQuantizedDot")
def uniform_quantized_dot(
    lhs: Array,
    rhs: Array,
    lhs_scales: Array,
    lhs_zero_points: Array,
    rhs_scales: Array,
    rhs_zero_points: Array,
    output_scales: Array,
    output_zero_points: Array,
    **attrs: Any,
) -> Array:
    require_rank(2, lhs=lhs, rhs=rhs)
    require(lhs.shape[1] == rhs.shape[0], f"shapes {list(lhs.shape)} and {list(rhs.shape)} do not multiply")
    _require_features(attrs, 1, 1)
    left = Scheme.of("lhs_", lhs.shape, lhs_scales, lhs_zero_points, attrs)
    right = Scheme.of("rhs_", rhs.shape, rhs_scales, rhs_zero_points, attrs)
    sums = lax.dot(left.offsets(lhs), right.offsets(rhs))
    out = Scheme.of("output_", sums.shape, output_scales, output_zero_points, attrs)
    return out.place(out.rescale(sums, left.scale, right.scale), sums.dtype)


@register_op("UniformQuantizedConvolution")
def uniform_quantized_convolution(
    lhs: Array,
    rhs: Array,
    lhs_scales: Array,
    lhs_zero_points: Array,
    rhs_scales: Array,
    rhs_zero_points: Array,
    output_scales: Array,
    output_zero_points: Array,
    **attrs: Any,
) -> Array:
    require(
        lhs.ndim == rhs.ndim > 2, f"lhs and rhs must have one rank above 2, got {lhs.ndim} and {rhs.ndim}"
    )
    layout = _layout(attrs["dimension_numbers"], lhs.ndim)
    _require_features(attrs, layout.rhs_spec[0], layout.out_spec[1])
    left = Scheme.of("lhs_", lhs.shape, lhs_scales, lhs_zero_points, attrs)
    right = Scheme.of("rhs_", rhs.shape, rhs_scales, rhs_zero_points, attrs)
    sums = _convolve(left.offsets(lhs), right.offsets(rhs), layout, attrs)
    out = Scheme.of("output_", sums.shape, output_scales, output_zero_points, attrs)
    right_scale = right.scale.reshape(-1, *[1] * (sums.ndim - 1 - layout.out_spec[1]))
    return out.place(out.rescale(sums, left.scale, right_scale), sums.dtype)


def _require_features(attrs: dict[str, Any], rhs_axis: int, output_axis: int) -> None:
    """A product can be quantized along its output features alone."""
    for name, allowed in [("lhs", -1), ("rhs", rhs_axis), ("output", output_axis)]:
        axis = attrs[f"{name}_quantization_axis"]
        require(
            axis in (-1, allowed), f"{name}_quantization_axis must be in {sorted({-1, allowed})}, got {axis}"
        )


def _convolve(lhs: Array, rhs: Array, layout: lax.ConvDimensionNumbers, attrs: dict[str, Any]) -> Array:
    batch, features, *extents = (lhs.shape[axis] for axis in layout.lhs_spec)
    outputs, inputs, *sizes = (rhs.shape[axis] for axis in layout.rhs_spec)
    rank, feature_groups, batch_groups = len(sizes), attrs["feature_group_count"], attrs["batch_group_count"]
    steps = {name: attrs[name] or (1,) * rank for name in ("window_strides", "lhs_dilation", "rhs_dilation")}
    require_steps(rank, range(rank), **steps)
    require_padding(rank, range(rank), attrs["padding"], attrs["explicit_padding"])
    require(
        min(feature_groups, batch_groups) == 1
        and features == inputs * feature_groups
        and outputs % (feature_groups * batch_groups) == batch % batch_groups == 0,
        f"shapes {list(lhs.shape)} and {list(rhs.shape)} do not make "
        f"{feature_groups} feature groups or {batch_groups} batch groups",
    )
    strides, lhs_dilation, rhs_dilation = steps.values()
    dilated = [(n - 1) * step + 1 for n, step in zip(extents, lhs_dilation)]
    padding = Window.over(
        dilated, sizes, strides, attrs["padding"], attrs["explicit_padding"], rhs_dilation
    ).padding
    return lax.conv_general_dilated(
        lhs, rhs, strides, padding, lhs_dilation, rhs_dilation, layout, feature_groups, batch_groups
    )


def _layout(serialized: str, rank: int) -> lax.ConvDimensionNumbers:
    if not serialized:
        return lax.ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    return messages.conv_dimensions(serialized, rank, "UniformQuantizedConvolutionDimensionNumbersAttr")
