import jax
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, floats, graph, ints, old_op, op, raw
from tf2xla_py.kernels.conv import ConvOpAttrs, make_forward_conv

x, w, dy = floats(2, 5, 6, 4), floats(3, 2, 4, 6), floats(2, 3, 3, 6)
same = {"strides": [1, 2, 2, 1], "padding": "SAME"}
valid = {"strides": [1, 1, 1, 1], "padding": "VALID"}
explicit = {"strides": [1, 2, 1, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 3, 0, 1, 2, 0, 0]}
depthwise, d_depthwise = floats(3, 2, 4, 2), floats(2, 3, 3, 8)
x3, w3, dy3 = floats(1, 3, 4, 5, 2), floats(2, 2, 3, 2, 3), floats(1, 2, 4, 2, 3)
same3 = {"strides": [1, 2, 1, 3, 1], "padding": "SAME"}


def xla_conv(lhs, rhs, groups=1, **options):
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=1,
        input_feature_dimension=0,
        input_spatial_dimensions=[2],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=1,
        kernel_spatial_dimensions=[0],
        output_batch_dimension=2,
        output_feature_dimension=1,
        output_spatial_dimensions=[0],
    )
    return xla.conv(lhs, rhs, [2], [[2, -1]], [3], [2], numbers, groups, **options)


def every_type(x, w):
    types = tf.float16, tf.bfloat16, tf.float64, tf.int32
    return [raw("Conv2D", tf.cast(x, t), tf.cast(w, t), **same) for t in types]


CASES = [
    op("Conv2D", x, w, **same).with_gradient(),
    op("Conv2D", x, w, dilations=[1, 2, 3, 1], **explicit),
    op("Conv2D", x, floats(2, 2, 2, 6), **valid),
    graph("Conv2D", every_type, x, w),
    op("Conv2D", floats(0, 5, 6, 4), w, **same),
    op("Conv2D", x, floats(3, 2, 3, 6), **same).refused("4 channels are not a multiple of the filter's 3"),
    op("Conv2D", x, floats(3, 2, 2, 3), **same).refused("not a multiple of the 2 groups"),
    op("Conv2D", x, floats(3, 0, 4, 6), **same).refused("filter must not be empty"),
    op("Conv2D", x, floats(9, 2, 4, 6), **valid).refused("does not fit"),
    op("Conv2D", x[0], w, **same).refused(r"must hold 4 sizes, got \[5, 6, 4\]"),
    op("Conv2D", x, w, strides=[2, 1, 1, 1], padding="SAME").refused(r"strides must be 1 on axes \[0, 3\]"),
    op("Conv2DBackpropInput", list(x.shape), w, dy, **same).with_gradient(),
    op("Conv2DBackpropInput", [5, 6], np.int32(w * 9), np.int32(dy * 9), **same),
    op("Conv2DBackpropInput", [2, 2, 2, 4], w, floats(2, 0, 1, 6), **valid),
    op("Conv2DBackpropInput", ints(x.shape), w, dy, **valid).refused(r"must have shape \[2, 3, 5, 6\]"),
    op("Conv2DBackpropFilter", x, list(w.shape), dy, **same).with_gradient(),
    op("Conv2DBackpropFilter", x[:0], list(w.shape), dy[:0], **same),
    op("Conv3D", x3, w3, **same3).with_gradient(),
    op("Conv3D", x3.astype(bfloat16), w3.astype(bfloat16), **same3),
    op("Conv3DBackpropInputV2", list(x3.shape), w3, dy3, **same3).with_gradient(),
    op("Conv3DBackpropFilterV2", x3, list(w3.shape), dy3, **same3).with_gradient(),
    old_op("Conv3DBackpropInput", x3, w3, dy3, **same3),
    old_op("Conv3DBackpropFilter", x3, w3, dy3, **same3),
    op("Conv", floats(2, 3, 5, 6, 4), w, batch_dims=2, **same),
    op("Conv", x3[0], w3, batch_dims=0, **same3),
    op(
        "Conv", floats(2, 4, 5, 6), floats(2, 2, 2, 6), groups=2, data_format="CHANNELS_FIRST", **valid
    ).on_bridge(),
    op("DepthwiseConv2dNative", x, depthwise, **same).with_gradient(),
    op("DepthwiseConv2dNative", x, floats(3, 2, 2, 2), **same).refused("4 channels, but the filter takes 2"),
    op("DepthwiseConv2dNativeBackpropInput", list(x.shape), depthwise, d_depthwise, **same).with_gradient(),
    op("DepthwiseConv2dNativeBackpropFilter", x, list(depthwise.shape), d_depthwise, **same).with_gradient(),
    graph("XlaConv", lambda a, b: xla_conv(a, b, 2), floats(4, 2, 5), floats(3, 6, 2)).on_bridge(),
    graph(
        "XlaConvV2",
        lambda a, b: xla_conv(a, b, use_v2=True, batch_group_count=2, preferred_element_type=np.int32),
        floats(2, 4, 5, dtype=np.int8, low=-99, high=99),
        floats(3, 6, 2, dtype=np.int8, low=-99, high=99),
    ).on_bridge(),
    graph("XlaConv", xla_conv, floats(4, 2, 5), floats(3, 6, 2)).on_bridge().refused("lhs has 4 features"),
]

test_against_tensorflow = compare(CASES)


@st.composite
def convolutions(draw):
    """A convolution and its two gradient ops, of any geometry."""
    name = draw(st.sampled_from(["Conv2D", "DepthwiseConv2dNative", "Conv3D"]))
    count = 3 if name == "Conv3D" else 2
    channels_first = draw(st.booleans())

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    def lay_out(batch, spatial, channels):
        return [batch, channels, *spatial] if channels_first else [batch, *spatial, channels]

    taps, dilations = each(1, 3), each(1, 2)
    attrs = {
        "strides": lay_out(1, each(1, 3), 1),
        "dilations": lay_out(1, dilations, 1),
        "padding": draw(st.sampled_from(["SAME", "VALID", "EXPLICIT"][: 5 - count])),
        "data_format": "".join(lay_out("N", "DHW"[-count:], "C")),
    }
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = np.ravel(lay_out((0, 0), zip(each(0, 3), each(0, 3)), (0, 0))).tolist()
    spans = [1 if attrs["padding"] == "SAME" else (k - 1) * d + 1 for k, d in zip(taps, dilations)]
    batch, groups, inner, outer = (draw(st.integers(1, 3)) for _ in range(4))
    input_shape = lay_out(batch, [span + extra for span, extra in zip(spans, each(0, 4))], groups * inner)
    filter_shape = [*taps, groups * inner, outer] if "Depthwise" in name else [*taps, inner, groups * outer]
    suffix = "V2" if count == 3 else ""

    def build(x, w):
        [y] = raw(name, x, w, **attrs)
        return [
            y,
            raw(f"{name}BackpropInput{suffix}", input_shape, w, y, **attrs),
            raw(f"{name}BackpropFilter{suffix}", x, filter_shape, y, **attrs),
        ]

    label = f"{name}({input_shape}, {filter_shape}, {attrs})"
    return graph(label, build, floats(*input_shape), floats(*filter_shape)).on_bridge()


@settings(max_examples=20)
@given(convolutions())
def test_geometry(case):
    case.check()


@covers("Conv2DBackpropInputV2", "Conv2DBackpropFilterV2")
@pytest.mark.parametrize("name", ["Conv2DBackpropInput", "Conv2DBackpropFilter"])
def test_backprop_ops_that_take_an_array_for_its_shape(name):
    # TensorFlow has no CPU kernel for these, so the ops that take the shape itself are the reference.
    args = (x.shape, w) if name.endswith("Input") else (x, w.shape)
    actual = getattr(tx.ops, f"{name}V2")(input=x, filter=w, out_backprop=dy, **same)
    names = ("input_sizes", "filter") if name.endswith("Input") else ("input", "filter_sizes")
    assert_same(actual, getattr(tf.raw_ops, name)(**dict(zip(names, args)), out_backprop=dy, **same))


@pytest.mark.parametrize(
    "case",
    [
        op("Conv2D", x, floats(2, 2, 2, 6), **explicit),
        op("Conv2DBackpropInput", list(x.shape), w, dy, **same),
        op("DepthwiseConv2dNativeBackpropFilter", x, list(depthwise.shape), d_depthwise, **same),
        op("Conv3DBackpropFilterV2", x3, list(w3.shape), dy3, **same3),
    ],
    ids=lambda case: case.name,
)
def test_each_op_is_one_convolution_at_full_precision(case):
    built, _, tensors = case.build()
    [line] = [line for line in case.translate(built, tensors).hlo().splitlines() if " convolution(" in line]
    assert "operand_precision={highest,highest}" in line


def test_a_user_writes_a_fused_convolution(monkeypatch):
    monkeypatch.setitem(tx.registry.KERNELS, "ConvRelu", None)

    @tx.register_op("ConvRelu", override=True)
    def conv_relu(input: jax.Array, filter: jax.Array, *, strides, padding) -> jax.Array:
        attrs = ConvOpAttrs.create(2, False, strides=strides, padding=padding)
        return jax.nn.relu(make_forward_conv(input, filter, attrs))

    g = tx.Graph()
    y = g.op("ConvRelu", g.placeholder("x", x.shape, "float32"), w, **same)
    assert_same(tx.translate(g, outputs={"y": y})(x)["y"], tf.nn.relu(tf.nn.conv2d(x, w, **same)))
