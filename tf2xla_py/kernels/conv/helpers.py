"""A convolution and its two gradients, each as one `lax.conv_general_dilated`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels import windows
from tf2xla_py.kernels.windows import Ints, Window

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


@dataclasses.dataclass(frozen=True)
class ConvOpAttrs:
    """The attributes of a convolution op. The lists cover every axis, in the order of `data_format`."""

    num_spatial_dims: int
    depthwise: bool
    strides: Ints
    dilations: Ints
    padding: str
    explicit_paddings: Ints
    data_format: str

    @classmethod
    def create(
        cls,
        num_spatial_dims: int,
        depthwise: bool,
        *,
        strides: Sequence[int],
        padding: str,
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
        data_format: str = "CHANNELS_LAST",
        **others: Any,
    ) -> "ConvOpAttrs":
        """Validates an op's attributes, and passes over those that are not about the convolution."""
        require(num_spatial_dims in _FORMATS, f"there must be 1 to 3 spatial axes, got {num_spatial_dims}")
        formats = (*_FORMATS[num_spatial_dims], "CHANNELS_LAST", "CHANNELS_FIRST")
        require(data_format in formats, f"data_format must be one of {formats}, got {data_format!r}")
        rank = num_spatial_dims + 2
        axes = windows.spatial_axes(data_format, rank)
        dilations = tuple(dilations) or (1,) * rank
        windows.require_steps(rank, axes, strides=strides, dilations=dilations)
        windows.require_padding(rank, axes, padding, explicit_paddings)
        return cls(
            num_spatial_dims,
            depthwise,
            tuple(strides),
            dilations,
            padding,
            tuple(explicit_paddings),
            data_format,
        )


def make_forward_conv(input: Array, filter: Array, attrs: ConvOpAttrs) -> Array:
    """Convolves `input` with a `filter` of shape [*spatial, input channels of a group, output channels].

    A depthwise filter has shape [*spatial, input channels, channel multiplier].
    """
    _require_same_dtype(input, filter)
    conv = _Convolution(input.shape, filter.shape, attrs)
    require(attrs.depthwise or 0 not in filter.shape, f"filter must not be empty, got {list(filter.shape)}")
    conv.window.require_fit(attrs.padding, attrs.data_format)
    return conv(input, filter)


def make_backprop_input_conv(
    input_shape: Sequence[int], filter: Array, out_backprop: Array, attrs: ConvOpAttrs
) -> Array:
    """The gradient of `make_forward_conv` by its input; also known as a transposed convolution."""
    _require_same_dtype(filter, out_backprop)
    conv = _Convolution(tuple(input_shape), filter.shape, attrs)
    return conv.transpose(lambda input: conv(input, filter), input_shape, out_backprop)


def make_backprop_filter_conv(
    activations: Array, filter_shape: Sequence[int], gradients: Array, attrs: ConvOpAttrs
) -> Array:
    """The gradient of `make_forward_conv` by its filter."""
    _require_same_dtype(activations, gradients)
    conv = _Convolution(activations.shape, tuple(filter_shape), attrs)
    return conv.transpose(lambda filter: conv(activations, filter), filter_shape, gradients)


class _Convolution:
    """A convolution of arrays of known shapes."""

    def __init__(self, input_shape: Ints, filter_shape: Ints, attrs: ConvOpAttrs) -> None:
        rank = attrs.num_spatial_dims + 2
        windows.require_sizes("the input's shape", input_shape, rank)
        windows.require_sizes("the filter's shape", filter_shape, rank)
        self.channel = windows.channel_axis(attrs.data_format, rank)
        self.spatial = windows.spatial_axes(attrs.data_format, rank)
        *taps, inner, outer = filter_shape
        depth = input_shape[self.channel]
        if attrs.depthwise:
            require(depth == inner, f"the input has {depth} channels, but the filter takes {inner}")
            self.groups, inner, outer = depth, 1, depth * outer
        else:
            self.groups = depth // inner if depth != 0 and inner != 0 else 1
            require(
                depth == self.groups * inner,
                f"the input's {depth} channels are not a multiple of the filter's {inner}",
            )
            require(
                outer % self.groups == 0,
                f"the filter's {outer} output channels are not a multiple of the {self.groups} groups",
            )
        self.filter_shape = (*taps, inner, outer)
        sizes = [1, *taps]
        sizes.insert(self.channel, 1)
        self.window = Window.over(
            input_shape, sizes, attrs.strides, attrs.padding, attrs.explicit_paddings, attrs.dilations
        )
        self.output_shape = [
            outer if a == self.channel else n for a, n in enumerate(self.window.output_shape)
        ]
        self.is_empty = 0 in (*input_shape, *filter_shape, *self.output_shape)

    def __call__(self, input: Array, filter: Array) -> Array:
        if self.is_empty:
            return jnp.zeros(self.output_shape, input.dtype)
        window, count = self.window, len(self.spatial)
        layout = (0, self.channel, *self.spatial)
        return lax.conv_general_dilated(
            input,
            lax.reshape(filter, self.filter_shape),
            [window.strides[axis] for axis in self.spatial],
            [window.padding[axis] for axis in self.spatial],
            rhs_dilation=[window.dilations[axis] for axis in self.spatial],
            dimension_numbers=lax.ConvDimensionNumbers(layout, (count + 1, count, *range(count)), layout),
            feature_group_count=self.groups,
            precision=lax.Precision.HIGHEST,  # Accelerators would round float32 operands.
        )

    def transpose(self, linear: Callable[[Array], Array], shape: Sequence[int], gradients: Array) -> Array:
        windows.require_shape("out_backprop", gradients.shape, self.output_shape)
        if self.is_empty:
            return jnp.zeros(shape, gradients.dtype)
        return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, gradients.dtype))(gradients)[0]


def _require_same_dtype(x: Array, y: Array) -> None:
    require(x.dtype == y.dtype, f"the operands must have one type, got {x.dtype} and {y.dtype}")
