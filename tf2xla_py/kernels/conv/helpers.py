"""A convolution and its two gradients, each as one `lax.conv_general_dilated`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.sizes import is_symbolic_size
from tf2xla_py.kernels.helpers import windows
from tf2xla_py.kernels.helpers.arguments import require_shape, require_sizes
from tf2xla_py.kernels.helpers.windows import Ints, Window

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
    conv = _Geometry(input.shape, filter.shape, attrs)
    conv.window.require_fit(attrs.padding, attrs.data_format)
    require(
        0 not in filter.shape or 0 in conv.output_shape, f"filter must not be empty, got {list(filter.shape)}"
    )
    return _convolve(
        input,
        lax.reshape(filter, conv.filter_shape),
        conv.output_shape,
        conv.padding,
        window_strides=conv.strides,
        rhs_dilation=conv.dilations,
        layouts=(conv.image_layout, conv.filter_layout, conv.image_layout),
        feature_group_count=conv.groups,
    )


def make_backprop_input_conv(
    input_shape: Sequence[int], filter: Array, out_backprop: Array, attrs: ConvOpAttrs
) -> Array:
    """The gradient of `make_forward_conv` by its input; also known as a transposed convolution."""
    conv = _Geometry(tuple(input_shape), filter.shape, attrs)
    require_shape("out_backprop", out_backprop.shape, conv.output_shape)
    # The filter runs backward, from each group's output channels to that group's input channels.
    *taps, inner, outer = conv.filter_shape
    grouped = filter.reshape(*taps, inner, conv.groups, outer // conv.groups).swapaxes(-2, -3)
    mirrored = lax.rev(lax.collapse(grouped, -3, -1), range(len(taps)))
    margins = [(k - 1) * dilation for k, dilation in zip(taps, conv.dilations)]
    return _convolve(
        out_backprop,
        mirrored,
        input_shape,
        [(margin - low, margin - high) for margin, (low, high) in zip(margins, conv.used_padding)],
        lhs_dilation=conv.strides,
        rhs_dilation=conv.dilations,
        layouts=(conv.image_layout, _swapped(conv.filter_layout), conv.image_layout),
        feature_group_count=conv.groups,
    )


def make_backprop_filter_conv(
    activations: Array, filter_shape: Sequence[int], gradients: Array, attrs: ConvOpAttrs
) -> Array:
    """The gradient of `make_forward_conv` by its filter."""
    conv = _Geometry(activations.shape, tuple(filter_shape), attrs)
    require_shape("out_backprop", gradients.shape, conv.output_shape)
    # The gradients slide over the activations, and the batch takes the part of the channels.
    return _convolve(
        activations,
        gradients,
        conv.filter_shape,
        conv.used_padding,
        window_strides=conv.dilations,
        rhs_dilation=conv.strides,
        layouts=tuple(map(_swapped, (conv.image_layout, conv.image_layout, conv.filter_layout))),
        batch_group_count=conv.groups,
    ).reshape(filter_shape)


class _Geometry:
    """The validated shapes of a convolution. The lists cover only the spatial axes."""

    def __init__(self, input_shape: Ints, filter_shape: Ints, attrs: ConvOpAttrs) -> None:
        count, rank = attrs.num_spatial_dims, attrs.num_spatial_dims + 2
        require_sizes("the input's shape", input_shape, rank)
        require_sizes("the filter's shape", filter_shape, rank)
        channel = windows.channel_axis(attrs.data_format, rank)
        spatial = windows.spatial_axes(attrs.data_format, rank)
        self.image_layout, self.filter_layout = (0, channel, *spatial), (count + 1, count, *range(count))

        *taps, inner, outer = filter_shape
        depth = input_shape[channel]
        if attrs.depthwise:
            require(depth == inner, f"the input has {depth} channels, but the filter takes {inner}")
            self.groups, inner, outer = depth if depth != 0 else 1, 1, depth * outer
        else:
            require(inner != 0, f"filter must take at least one channel, got shape {list(filter_shape)}")
            self.groups = depth // inner if depth != 0 else 1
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
        sizes.insert(channel, 1)
        self.window = window = Window.over(
            input_shape, sizes, attrs.strides, attrs.padding, attrs.explicit_paddings, attrs.dilations
        )
        self.output_shape = [outer if axis == channel else n for axis, n in enumerate(window.output_shape)]
        self.strides = [window.strides[axis] for axis in spatial]
        self.dilations = [window.dilations[axis] for axis in spatial]
        self.padding = [window.padding[axis] for axis in spatial]
        # The padding that ends where the last window does; negative if a stride leaves elements over.
        self.used_padding = [(window.padding[axis][0], window.overhang(axis)) for axis in spatial]


def _convolve(
    lhs: Array,
    rhs: Array,
    shape: Sequence[int],
    padding: Sequence[tuple[int, int]],
    *,
    layouts: Sequence[Ints],
    window_strides: Sequence[int] = (),
    lhs_dilation: Sequence[int] = (),
    **options: Any,
) -> Array:
    """`lax.conv_general_dilated` with a result of `shape`, also for empty arrays and symbolic padding."""
    require(lhs.dtype == rhs.dtype, f"the operands must have one type, got {lhs.dtype} and {rhs.dtype}")
    if 0 in (*lhs.shape, *rhs.shape, *shape):
        return jnp.zeros(shape, lhs.dtype)
    ones = (1,) * len(padding)
    if any(map(is_symbolic_size, jax.tree.leaves(padding))):
        config = {
            axis: (*pads, step - 1) for axis, pads, step in zip(layouts[0][2:], padding, lhs_dilation or ones)
        }
        lhs = lax.pad(lhs, jnp.zeros((), lhs.dtype), [config.get(a, (0, 0, 0)) for a in range(lhs.ndim)])
        padding, lhs_dilation = [(0, 0)] * len(padding), ()
    return lax.conv_general_dilated(
        lhs,
        rhs,
        window_strides or ones,
        padding,
        lhs_dilation or ones,
        dimension_numbers=lax.ConvDimensionNumbers(*layouts),
        precision=lax.Precision.HIGHEST,  # Accelerators would round float32 operands.
        **options,
    )


def _swapped(layout: Ints) -> Ints:
    return (layout[1], layout[0], *layout[2:])
