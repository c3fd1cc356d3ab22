"""The CPU's forms of a convolution, against XLA's own in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.extend.core import jaxpr_as_fun

import tf2xla_py as tx
from oracle import assert_same, bfloat16, floats
from tf2xla_py import cpu
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.cpu import choose, depthwise, im2col, reshape

LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}


def convolution(x, w, strides=None, padding="SAME", groups=1, layout=None, **dilations):
    rank = x.ndim - 2
    numbers = layout or LAYOUTS[rank]
    return lax.conv_general_dilated(
        x,
        w,
        strides or (1,) * rank,
        padding,
        dimension_numbers=numbers,
        feature_group_count=groups,
        **dilations,
    )


def with_gradients(function, x, w):
    y, pull_back = jax.vjp(function, x, w)
    return [y, *pull_back(jnp.asarray(floats(*y.shape, seed=2), y.dtype))]


def tune(closed):
    return Pipeline(tune=True).run(closed, "cpu")


def tuned(function, *args):
    return jax.jit(jaxpr_as_fun(tune(jax.make_jaxpr(function)(*args))))(*args)


def check(x, w, **geometry):
    function = functools.partial(with_gradients, functools.partial(convolution, **geometry))
    with jax.enable_x64(True):
        expected = jax.jit(function)(x.astype(float), w.astype(float))
        for what, actual, wanted in zip(("y", "dx", "dw"), tuned(function, x, w), expected):
            assert_same(actual, np.asarray(wanted).astype(x.dtype), what)


FORMS = {
    "depthwise": ((2, 9, 8, 6), (3, 3, 1, 6), {"groups": 6}),
    "depthwise, strided": ((2, 9, 8, 6), (5, 3, 1, 6), {"groups": 6, "strides": (2, 2)}),
    "depthwise, multiplier": ((2, 9, 8, 3), (3, 2, 1, 6), {"groups": 3, "rhs_dilation": (2, 1)}),
    "depthwise, large": ((1, 15, 15, 4), (13, 13, 1, 4), {"groups": 4, "strides": (2, 1)}),
    "depthwise, large image": ((2, 131, 130, 64), (5, 3, 1, 64), {"groups": 64, "strides": (2, 3)}),
    "depthwise, in passes": ((2, 7, 6, 400), (5, 5, 1, 400), {"groups": 400}),
    "depthwise, prime width": ((2, 5, 17, 6), (3, 3, 1, 6), {"groups": 6}),
    "many groups": ((3, 6, 6, 72), (3, 2, 8, 18), {"groups": 9}),
    "many groups, 1-D": ((3, 9, 72), (3, 8, 18), {"groups": 9, "strides": (2,)}),
    "patches in chunks": ((6, 48, 48, 32), (3, 3, 32, 8), {"rhs_dilation": (2, 1)}),
    "3-D, fewer outputs": ((2, 5, 6, 7, 4), (3, 2, 3, 4, 2), {"rhs_dilation": (2, 1, 1)}),
    "few outputs": ((2, 7, 6, 16), (3, 2, 16, 3), {"rhs_dilation": (1, 2)}),
    "few outputs, in chunks": ((4, 130, 128, 16), (3, 3, 16, 3), {}),
    "few positions": ((2, 9, 7, 128), (3, 3, 128, 130), {"strides": (2, 1)}),
    "narrow groups": ((2, 6, 6, 8), (3, 3, 2, 12), {"groups": 4}),
    "wide groups": ((2, 6, 6, 16), (3, 3, 8, 12), {"groups": 2, "strides": (2, 1)}),
    "pointwise": ((2, 6, 5, 7), (1, 1, 7, 9), {}),
    "pointwise, fewer outputs": ((2, 6, 5, 30), (1, 1, 30, 7), {}),
    "pointwise, huge": ((2, 256, 256, 3), (1, 1, 3, 65), {}),
    "pointwise, strided groups": ((2, 6, 5, 16), (1, 1, 8, 10), {"groups": 2, "strides": (2, 3)}),
    "wide": ((2, 13, 14, 128), (3, 3, 128, 128), {}),
    "cropped": ((3, 11, 12, 32), (3, 5, 32, 40), {"padding": ((-1, 3), (2, -1))}),
    "one row of taps": ((2, 9, 8, 128), (1, 3, 128, 129), {"padding": ((1, 2), (0, 1))}),
    "stem": ((2, 17, 18, 3), (7, 7, 3, 16), {"strides": (2, 2)}),
    "transposed": ((2, 5, 4, 3), (4, 3, 3, 5), {"lhs_dilation": (2, 3), "padding": ((2, 1), (-1, 4))}),
    "1-D": ((2, 20, 4), (5, 4, 6), {"strides": (3,)}),
    "3-D": ((2, 5, 6, 7, 3), (3, 2, 3, 3, 4), {"strides": (2, 1, 2)}),
    "channels first": ((2, 6, 9, 8), (6, 1, 3, 3), {"groups": 6, "layout": ("NCHW", "OIHW", "NCHW")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_its_gradients(form):
    x, w, geometry = FORMS[form]
    check(floats(*x), floats(*w, seed=1), **geometry)


STEPS = {
    choose: ["native", "native_filter_gradient"],
    depthwise: ["convolve", "filter_gradient", "strided_taps"],
    im2col: ["convolve", "filter_gradient"],
    reshape: ["as_2d", "by_phase", "filter_gradient_as_2d", "matmul_for_all_taps", "row_by_row"],
}
DEPTHWISE = "depthwise.convolve", "depthwise.filter_gradient"
PATCHES = "im2col.convolve", "im2col.filter_gradient"
NATIVE = "choose.native", "im2col.filter_gradient"
# The steps of the convolution, and those of its filter gradient.
CHOSEN = {
    "depthwise": DEPTHWISE,
    "depthwise, large": ("reshape.row_by_row depthwise.convolve", "choose.native_filter_gradient"),
    "depthwise, large image": (
        "depthwise.convolve depthwise.strided_taps",
        # The whole is traced for its type, and then a chunk.
        "depthwise.filter_gradient depthwise.strided_taps depthwise.filter_gradient",
    ),
    "narrow groups": DEPTHWISE,
    "wide groups": ("choose.native choose.native", "im2col.filter_gradient"),
    "many groups": NATIVE,
    "pointwise": PATCHES,
    "few positions": PATCHES,
    "few outputs": ("reshape.matmul_for_all_taps", "im2col.filter_gradient"),
    "wide": NATIVE,
    "stem": NATIVE,
    "transposed": ("reshape.by_phase" + " choose.native" * 6, "im2col.filter_gradient"),
    "1-D": ("choose.native", "choose.native_filter_gradient"),
    "3-D": ("reshape.as_2d choose.native", "reshape.filter_gradient_as_2d im2col.filter_gradient"),
    "channels first": DEPTHWISE,
}


@pytest.mark.parametrize("form", CHOSEN)
def test_which_form_is_chosen(form, monkeypatch):
    def watch(module, name):
        function, label = getattr(module, name), f"{module.__name__.rpartition('.')[2]}.{name}"
        monkeypatch.setattr(module, name, lambda *a, **k: taken.append(label) or function(*a, **k))

    for module, names in STEPS.items():
        for name in names:
            watch(module, name)
    x, w, geometry = FORMS[form]
    forward = functools.partial(convolution, **geometry)
    for function, expected in zip([forward, jax.grad(lambda *xs: forward(*xs).sum(), 1)], CHOSEN[form]):
        taken = []
        tune(jax.make_jaxpr(function)(floats(*x), floats(*w)))
        assert taken == expected.split()


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
@pytest.mark.parametrize("form", ["depthwise", "stem", "wide"])
def test_other_precisions(form, dtype):
    x, w, geometry = FORMS[form]
    check(floats(*x, dtype=dtype), floats(*w, dtype=dtype, seed=1), **geometry)


@pytest.mark.parametrize(
    "form", ["depthwise, strided", "stem", "transposed", "few outputs", "3-D", "3-D, fewer outputs", "wide"]
)
def test_infinities_and_nan_reach_only_the_outputs_that_read_them(form):
    x, w, geometry = FORMS[form]
    x, w = floats(*x), floats(*w, seed=1)
    x.flat[[len(x.flat) // 3, len(x.flat) * 4 // 5]] = np.inf, np.nan
    function = functools.partial(convolution, **geometry)
    assert_same(tuned(function, x, w)[0], function(x, w))


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((2, 24, 24, 128), (3, 3, 128, 128)),
        ((3, 1, 350, 128), (1, 3, 128, 128)),
        ((1, 12, 14, 16, 16), (3, 3, 3, 16, 32)),
    ],
)
def test_a_region_of_zeros_gives_zeros_beside_huge_values(x, w):
    function = functools.partial(with_gradients, convolution)
    x, w = floats(*x) * 1e9, floats(*w)
    x[..., 5:, :] = 0
    y = np.asarray(tuned(function, x, w)[0])
    assert y[..., :6, :].all() and not y[..., 6:, :].any()

    def filter_gradient(x, dy):
        return jax.vjp(lambda w: convolution(x, w), w)[1](dy)

    dy = floats(*y.shape)
    dy[..., :5, :] = 0  # Only the first tap on that axis pairs the two.
    dw = np.asarray(tuned(filter_gradient, x, dy)[0])
    assert dw[..., 0, :, :].all() and not dw[..., 1:, :, :].any()


@pytest.mark.parametrize(
    ("start", "combine"), [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add), (1.0, lambda a, b: a * b)]
)
def test_pooling(start, combine):
    def function(x):
        padding = [(0, 0), (1, 2), (0, 1), (0, 0)]
        return lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), padding, None, (1, 1, 2, 1))

    x = floats(2, 7, 6, 3)
    assert "reduce_window" not in str(tune(jax.make_jaxpr(function)(x)))
    assert_same(tuned(function, x)[0], function(x))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_rnns_matmul_with_its_input_leaves_the_loop(reverse):
    def rnn(x, w):
        return lax.scan(lambda h, row: (jnp.tanh(row @ w + h @ w), h), x[0], x, reverse=reverse)[1]

    x, w = floats(5, 2, 4), floats(4, 4)
    (scan,) = (eqn for eqn in tune(jax.make_jaxpr(rnn)(x, w)).jaxpr.eqns if eqn.primitive is lax.scan_p)
    assert str(scan).count("dot_general") == 1
    function = functools.partial(with_gradients, rnn)
    for actual, expected in zip(tuned(function, x, w), function(x, w), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("guard", ["cond", "while"])
def test_guarded_work_stays_in_the_loop(guard):
    def double(row):
        return lax.while_loop(lambda r: r.sum() < 1, lambda r: r * 2, row)

    def function(x, w):
        def step(row):
            if guard == "cond":
                return lax.cond(row.sum() > 0, double, lambda r: r, row) @ w
            return lax.while_loop(lambda r: (r.sum() > 0) & (r.sum() < 1), double, row) @ w

        return lax.map(step, x)

    x, w = np.float32([[0.1, 0.2], [0, 0]]), floats(2, 2)
    eqns = tune(jax.make_jaxpr(function)(x, w)).jaxpr.eqns
    assert [eqn.primitive.name for eqn in eqns] == ["scan"]  # First, as the call would never return.
    assert_same(tuned(function, x, w)[0], function(x, w))


def test_a_small_loop_holds_no_barrier():
    """With jax 0.10, XLA would fail to compile it."""

    def function(x, w):
        return lax.fori_loop(0, 5, lambda _, x: convolution(x, w, groups=2), x)

    x, w = floats(1, 3, 3, 2), floats(2, 2, 1, 2)
    closed = tune(jax.make_jaxpr(function)(x, w))
    assert "barrier" not in str(closed) and "barrier" in str(
        tune(jax.make_jaxpr(function)(x.repeat(99, 0), w))
    )
    assert_same(
        jax.jit(jaxpr_as_fun(closed), compiler_options=cpu.compiler_options())(x, w)[0], function(x, w)
    )


def pairs(items):
    return st.tuples(items, items)


GEOMETRY = {
    "strides": pairs(st.integers(1, 3)),
    "padding": pairs(pairs(st.integers(-1, 3))),
    "lhs_dilation": pairs(st.integers(1, 3)),
    "rhs_dilation": pairs(st.integers(1, 2)),
}


@given(taps=pairs(st.integers(1, 3)), channels=pairs(st.integers(1, 5)), groups=st.integers(1, 3), **GEOMETRY)
def test_any_geometry(taps, channels, groups, **geometry):
    inputs, outputs = channels
    check(
        floats(2, 7, 8, inputs * groups), floats(*taps, inputs, outputs * groups), groups=groups, **geometry
    )


@given(size=pairs(st.integers(2, 7)), taps=pairs(st.integers(1, 4)), **GEOMETRY)
def test_im2col(size, taps, **geometry):
    x, w = floats(2, *size, 3), floats(*taps, 3, 4)
    actual = jax.jit(functools.partial(cpu.im2col_conv2d, **geometry))(x, w)
    assert_same(actual, convolution(x, w, **geometry))


def test_im2col_names_a_mismatch():
    with pytest.raises(tx.InvalidArgumentError, match="lhs has 3 channels, but rhs takes 2"):
        cpu.im2col_conv2d(floats(1, 4, 4, 3), floats(1, 1, 2, 5))


@pytest.mark.parametrize(("value", "padding"), [(0.0, ((1, 2), (0, 1))), (1.0, ((0, 0), (0, 0)))])
def test_a_pad_of_zeros_becomes_the_convolutions_padding(value, padding):
    g, x, w = tx.Graph(), floats(1, 6, 6, 16), floats(3, 3, 16, 16)
    amounts = [(0, 0), (1, 2), (0, 1), (0, 0)]
    padded = g.op("PadV2", g.placeholder("x", x.shape, x.dtype), amounts, value)
    model = tx.translate(g, outputs={"y": g.op("Conv2D", padded, w, strides=[1] * 4, padding="VALID")})
    *_, last = tune(model.program()[0].jaxpr).jaxpr.eqns
    assert last.params["padding"] == padding
    assert_same(model(x)["y"], convolution(np.pad(x, amounts, constant_values=value), w, padding="VALID"))


def test_a_folded_pad_leaves_the_activation_before_it_free_to_fuse():
    def network(x, w):
        padded = lax.pad(lax.max(x, 0.0), 0.0, [(0, 0, 0), (0, 1, 0), (0, 1, 0), (0, 0, 0)])
        return convolution(padded, w, (2, 2), "VALID", groups=16)

    eqns = tune(jax.make_jaxpr(network)(floats(1, 8, 8, 16), floats(3, 3, 1, 16))).jaxpr.eqns
    names = [eqn.primitive.name for eqn in eqns]
    assert names.count("pad") == 1 and "optimization_barrier" not in names[: names.index("pad")]


def test_a_residual_networks_scratch_memory_does_not_grow_with_its_depth():
    def scratch(depth):
        def network(x, filters):
            for w in filters:
                x = jax.nn.relu(x + convolution(x, w))
            return x

        args = floats(1, 32, 32, 16), [floats(1, 1, 16, 16)] * depth
        closed = tune(jax.make_jaxpr(network)(*args))
        function = jax.jit(jaxpr_as_fun(closed), compiler_options=cpu.compiler_options())
        return function.lower(*jax.tree.leaves(args)).compile().memory_analysis().temp_size_in_bytes

    assert scratch(8) == scratch(4)


def test_loop_bodies_are_tuned():
    def function(x, w):
        return lax.fori_loop(
            0, 3, lambda _, x: lax.cond(x.sum() > 0, convolution_of, lambda x, _: x, x, w), x
        )

    convolution_of = functools.partial(convolution, groups=4)
    x, w = floats(1, 5, 5, 4, low=0), floats(3, 3, 1, 4, low=0)
    assert "conv_general" not in str(tune(jax.make_jaxpr(function)(x, w)))
    assert_same(tuned(function, x, w)[0], function(x, w))
