"""The ops that graph optimizers write in place of a matmul and the ops that follow it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.array.pad import mirror_pad
from tf2xla_py.kernels.conv import ConvOpAttrs, make_forward_conv
from tf2xla_py.kernels.cwise import broadcast
from tf2xla_py.kernels.helpers.arguments import require_shape
from tf2xla_py.kernels.image.resize import resize_bilinear
from tf2xla_py.kernels.math.matmul import mat_mul
from tf2xla_py.kernels.nn import activations
from tf2xla_py.kernels.nn.bias import bias_add
from tf2xla_py.kernels.nn.normalization import fused_batch_norm_v3, normalize
from tf2xla_py.registry import Static, StaticInts, register_op

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": activations.elu,
    "Tanh": lax.tanh,
    "Sigmoid": lax.logistic,
    "GeluApproximate": jax.nn.gelu,
    "GeluExact": lambda x: jax.nn.gelu(x, approximate=False),
    "_MklSwish": jax.nn.silu,
    "_MklFusedMish": jax.nn.mish,
    "Mish": jax.nn.mish,
    "_FusedHardSwish": lambda x: x * activations.relu6(x + 3) / 6,
}
_OPERAND_COUNTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}


@register_op(
    "_FusedConv2D", ignores=["num_args"], limit="The int8 forms for GPUs are not implemented.", heavy=True
)
def fused_conv_2d(
    input: Array,
    filter: Array,
    args: list[Array],
    host_args: list[Array],
    *,
    filter_format: str,
    **attrs: Any,
) -> Array:
    if host_args or filter_format != "HWIO" or attrs["data_format"] == "NCHW_VECT_C":
        raise UnsupportedOpError("host_args, and the layouts of int8 convolutions, are not implemented")
    return _finish(make_forward_conv(input, filter, ConvOpAttrs.create(2, False, **attrs)), args, **attrs)


@register_op("_FusedDepthwiseConv2dNative", heavy=True)
def fused_depthwise_conv(input: Array, filter: Array, args: list[Array], **attrs: Any) -> Array:
    return _finish(make_forward_conv(input, filter, ConvOpAttrs.create(2, True, **attrs)), args, **attrs)


@register_op("_FusedConv3D", heavy=True)
def fused_conv_3d(
    input: Array, filter: Array, args: list[Array], *, padding_list: tuple[int, ...], **attrs: Any
) -> Array:
    if padding_list:
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": padding_list}
    return _finish(make_forward_conv(input, filter, ConvOpAttrs.create(3, False, **attrs)), args, **attrs)


@register_op("_FusedMatMul", heavy=True)
def fused_mat_mul(
    a: Array, b: Array, args: list[Array], *, transpose_a: bool, transpose_b: bool, **attrs: Any
) -> Array:
    return _finish(mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b), args, **attrs)


@register_op("_FusedBatchNormEx", heavy=True)
def fused_batch_norm_ex(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    side_input: list[Array],
    *,
    activation_mode: str,
    **attrs: Any,
) -> list[Array]:
    y, *statistics = fused_batch_norm_v3(x, scale, offset, mean, variance, **attrs)
    for side in side_input:
        require_shape("side_input", side.shape, x.shape)
        y += side
    return [_activate(y, activation_mode), *statistics]


@register_op(
    "FusedPadConv2D",
    limit="Every image is convolved, where TensorFlow's kernel can repeat the first of a batch.",
    heavy=True,
)
def fused_pad_conv(input: Array, paddings: Static, filter: Array, *, mode: str, **attrs: Any) -> Array:
    return make_forward_conv(
        mirror_pad(input, paddings, mode=mode), filter, ConvOpAttrs.create(2, False, **attrs)
    )


@register_op("FusedResizeAndPadConv2D", limit="float64 is not implemented.", heavy=True)
def fused_resize_and_pad_conv(
    input: Array,
    size: StaticInts,
    paddings: Static,
    filter: Array,
    *,
    resize_align_corners: bool,
    **attrs: Any,
) -> Array:
    if input.dtype == np.float64:
        raise UnsupportedOpError("resizing in float64 is not implemented")
    resized = resize_bilinear(input, size, align_corners=resize_align_corners, half_pixel_centers=False)
    return fused_pad_conv(resized.astype(input.dtype), paddings, filter, **attrs)


def _finish(
    x: Array,
    args: Sequence[Array],
    *,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
    data_format: str = "NHWC",
    **others: Any,
) -> Array:
    """Applies each of `fused_ops`, which take their further operands from `args` in turn."""
    count = sum(_OPERAND_COUNTS.get(name, 0) for name in fused_ops)
    require(len(args) == count, f"fused_ops {list(fused_ops)} take {count} args, got {len(args)}")
    operands = (arg.astype(x.dtype) for arg in args)
    for name in fused_ops:
        if name == "BiasAdd":
            x = bias_add(x, next(operands).ravel(), data_format=data_format)
        elif name == "Add":
            x = lax.add(*broadcast(x, next(operands)))
        elif name == "FusedBatchNorm":
            scale, offset, mean, variance = (next(operands) for _ in range(4))
            x = normalize(x, scale, offset, mean, variance, epsilon, data_format)
        elif name == "LeakyRelu":
            x = activations.leaky_relu(x, alpha=leakyrelu_alpha)
        else:
            x = _activate(x, name)
    return x


def _activate(x: Array, name: str) -> Array:
    if name not in _ACTIVATIONS:
        raise UnsupportedOpError(f"fusing {name!r} is not implemented")
    return _ACTIVATIONS[name](x)
