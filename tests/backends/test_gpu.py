"""The GPU's passes, run on the CPU; and lowerings for accelerators."""

import re

import jax
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist, pipeline
from tf2xla_py.backends.gpu import options, unrolling
from tf2xla_py.jaxprs.unstable import jaxpr_as_fun

X = floats(2, 8, 8, 4)


def translate(function, **settings):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    return tx.translate(concrete, **settings)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(pipeline, "backend_for", lambda _: pipeline.GPU)
    monkeypatch.setattr(hoist, "_is_remote", lambda x: isinstance(x, jax.Array))


def test_weights_are_folded_and_laid_out_with_no_numpy(as_on_a_gpu, calls_of, compiles):
    w, scale = tf.Variable(floats(3, 3, 4, 6), name="w"), tf.Variable(floats(6), name="scale")

    def network(x):
        return tf.nn.relu((tf.nn.conv2d(x, w, 1, "SAME") - floats(6)) * scale) / 49

    in_numpy, model = calls_of(hoist.numpy_code, "evaluate"), translate(network)
    for _ in range(3):
        model.variables["scale"] = scale.assign(scale * 2).numpy()
        compiles.clear()
        assert_same(*model(X).values(), network(X))
    assert not compiles and not any(args for _, args in in_numpy)
    program, leaves = model.program(X)
    assert "[o, 0, 1, i]" in program.executable.lower(leaves).as_text()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_folded_filter_and_its_bias_are_cast_and_laid_out_once(as_on_a_gpu, precision):
    def network(x):
        for w in floats(3, 3, 4, 128), floats(3, 3, 128, 8), floats(1, 1, 8, 8):
            x = tf.nn.relu(tf.nn.conv2d(x, w / 9, 1, "SAME") * floats(w.shape[-1]) + floats(w.shape[-1]))
        return x

    program, leaves = translate(network, precision=precision).program(X)
    text = program.executable.lower(leaves).as_text()
    assert "transpose" not in text and "select" not in text
    assert re.findall(r"convert .*\(tensor<(\S+)xf32>\) ->", text) == ["2x8x8x4"]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("stride", "dilation", "padding"), [(1, 1, "SAME"), (2, 1, "SAME"), (3, 1, "VALID"), (1, 2, "SAME")]
)
def test_a_depthwise_convolution_and_its_input_gradient_are_slices(
    as_on_a_gpu, layout, stride, dilation, padding
):
    w = floats(3, 2, X.shape[layout.index("C")], 1)

    def network(x):
        strides = [stride if axis in "HW" else 1 for axis in layout]
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.depthwise_conv2d(x, w, strides, padding, layout, [dilation] * 2)
        return y, tape.gradient(y, x, y)

    model = translate(network)
    for ours, direct in zip(model(X).values(), translate(network, tune=False)(X).values(), strict=True):
        assert_same(ours, direct)
    program, leaves = model.program(X)
    assert "stablehlo.convolution" not in program.executable.lower(leaves).as_text()


@pytest.mark.parametrize(("activation", "count"), [(tf.nn.relu6, 2), (tf.nn.silu, 3)])
def test_in_half_a_depthwise_convolution_is_slices_only_after_a_relu(as_on_a_gpu, activation, count):
    def network(x):
        x = activation(tf.nn.conv2d(x, floats(1, 1, 4, 4), 1, "SAME"))
        x = tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 1), [1] * 4, "SAME")
        return tf.nn.conv2d(x, floats(1, 1, 4, 4), 1, "SAME")

    program, leaves = translate(network, precision="bfloat16").program(X)
    assert program.executable.lower(leaves).as_text().count("stablehlo.convolution") == count


@pytest.mark.parametrize("reverse", [False, True])
def test_a_cell_runs_eight_steps_for_each_turn_of_its_loop(reverse):
    w, rows = floats(4, 4), floats(37, 4)

    def recur(rows):
        return jax.lax.scan(lambda h, x: (jax.numpy.tanh(h @ w + x),) * 2, rows[0], rows, reverse=reverse)

    closed = unrolling.unroll_scans(jaxprs.trace(recur, rows))
    assert [eqn.params["unroll"] for eqn in closed.jaxpr.eqns if "unroll" in eqn.params] == [8]
    for ours, expected in zip(jaxpr_as_fun(closed)(rows), recur(rows), strict=True):
        assert_same(ours, expected)


@pytest.mark.parametrize(("precision", "is_nchw"), [("highest", True), ("high", False)])
def test_cudnn_gets_its_own_layout_off_the_tensor_cores(precision, is_nchw):
    closed = jaxprs.trace(lambda x: jax.lax.conv(x, x, (1, 1), "SAME", precision), X)
    assert options.compiler_options(closed)["xla_gpu_force_conv_nchw"] is is_nchw


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_only_cudnn_gets_a_convolution_with_a_half_result(platform):
    w = floats(3, 3, 4, 4)
    model = translate(
        lambda x: tf.nn.conv2d(tf.nn.conv2d(x, w, 1, "SAME"), w, 1, "SAME"), precision="bfloat16"
    )
    text = jax.jit(model.apply).trace({}, X).lower(lowering_platforms=(platform,)).as_text()
    results = re.findall(r"stablehlo.convolution.*x(\w+)>", text)
    assert results == ["bf16" if platform == "cuda" else "f32", "f32"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.dropout(x, 0.5),
        lambda x: x + tf.random.normal(x.shape),
        lambda x: tf.image.crop_and_resize(x, x[0, :2, 0], [0, 1], (3, 3)),
        lambda x: tf.image.resize(x, (5, 7)),
        lambda x: tf.quantization.fake_quant_with_min_max_vars(x, x[0, 0, 0, 0] - 9, 9.0),
        lambda x: tf.quantization.quantize_and_dequantize_v2(x, -1.0, 1.0),
    ],
)
def test_a_float32_graph_computes_nothing_in_64_bits(function):
    """But for a loop's counter, and literals that are converted at once."""
    text = translate(function).hlo(stage="stablehlo", platform="tpu")
    computed = re.findall(r"(?m)-> (tensor<\S+>) loc| : (tensor<\S+>) loc", re.sub(".*constant.*", "", text))
    assert computed and not {a + b for a, b in computed if "64>" in a + b} - {"tensor<i64>"}
