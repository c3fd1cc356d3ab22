"""Each rule of the padding pass, against the exact program, with NaN in the padding."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tf2xla_py.jaxprs import inline_calls, padding
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.sizes import Guards, Size
from tf2xla_py.jaxprs.unstable import jaxpr_as_fun

BOUNDS = {"n": (0, 7), "m": (0, 6)}
W = np.linspace(-1, 1, 48).reshape(3, 4, 4)


def trace(function):
    """As a function of x[n, m, 4] and w[4]."""
    with Guards() as guards:
        shape = Size("n", 5, guards), Size("m", 4, guards), 4
        closed = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, float), np.zeros(4))
    return closed, padding.Bounds(BOUNDS, guards)


def with_nan(x, shape):
    return np.pad(x, [(0, n - size) for size, n in zip(x.shape, shape)], constant_values=np.nan)


def convolve(x, stride=1, edges="SAME", **options):
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, W, [stride], edges, dimension_numbers=numbers, **options)


def same_edges(size):
    total = (size + 1) // 2 * 2 + 1 - size
    return total // 2, total - total // 2


def pool(x, first, operation):
    return lax.reduce_window(
        x, first, operation, (1, 3, 1), (1, 2, 1), [(0, 0), same_edges(x.shape[1]), (0, 0)]
    )


def recur(x, w, reverse):
    last, rows = lax.scan(
        lambda h, row: (jnp.tanh(h * w) / row, h), jnp.ones(x.shape[1:]), x, reverse=reverse
    )
    return rows + last


@jax.custom_jvp
def steep(x):
    return x - x.mean(0)


steep.defjvp(lambda primals, tangents: (steep(*primals), tangents[0] / primals[0].sum(1, keepdims=True)))


@jax.custom_vjp
def flipped(x):
    return 2 * x


flipped.defvjp(lambda x: (2 * x, x), lambda x, g: (g[::-1] / x,))
PLACES = np.array([0, 9, 2, -1, 4, 6])

FUNCTIONS = {
    "elementwise": lambda x, w: jnp.log(x) * w / x + w[0],
    "softmax": lambda x, w: jax.nn.softmax(x * w, 1),
    "reductions": lambda x, w: (x * w).mean((0, 1)) + x.prod(0).max(0) + x.min() + (x > 0).all(),
    "argmax": lambda x, w: x.argmax(0) * w + x.argmin(1).sum(),
    "attention": lambda x, w: jax.nn.softmax((x * w) @ x.mT) @ x @ W[0],
    "merge": lambda x, w: (x * w).reshape(-1, 2),
    "merge and split": lambda x, w: (x.reshape(-1, 4) @ W[0] * w).reshape(x.shape[1], 2, x.shape[0], 2),
    "split heads": lambda x, w: x.reshape(*x.shape[:2], 2, 1, 2).transpose(2, 0, 1, 3, 4),
    "concatenate": lambda x, w: jnp.concatenate([x, jnp.ones((2, *x.shape[1:])), x * w]),
    "stack and tile": lambda x, w: jnp.tile(jnp.stack([x, x * w], 1), (2, 1, 3, 1)),
    "split": lambda x, w: lax.split(x * w, [x.shape[0] - 2, 2])[1],
    "slice": lambda x, w: lax.slice(x * w, (x.shape[0] // 2, 1, 0), x.shape, (1, 2, 1)),
    "reverse": lambda x, w: lax.rev(x * w, [0, 2]),
    "pad": lambda x, w: lax.pad(x, w[0], [(x.shape[1], 2, 1), (-1, x.shape[0], 0), (1, 0, 0)]),
    "gather": lambda x, w: jnp.take(x * w, PLACES, 0, mode="clip"),
    "gather or fill": lambda x, w: jnp.take(x, (x[..., 0] * 3).astype(int), 1, fill_value=5),
    "batched gather": lambda x, w: jnp.take_along_axis(x * w, x.argsort(1), 1),
    "scatter": lambda x, w: x.at[PLACES].add(w) + jnp.zeros(4).at[(x * 2).astype(int)].max(x),
    "scatter a window": lambda x, w: x.at[1 : x.shape[0] - 1].set(x[2:] * w),
    "dynamic slice": lambda x, w: lax.dynamic_slice_in_dim(x * w, jnp.int32(3), x.shape[0] // 2),
    "dynamic update": lambda x, w: lax.dynamic_update_slice(x, x[1:, 1:] * w, (0, 3, 0)),
    "cumulative": lambda x, w: lax.cumsum(x * w, 0, True) + lax.cumprod(x, 1) + lax.cummax(x, 1, True),
    "sort": lambda x, w: jnp.sort(x * w, 0),
    "top k": lambda x, w: lax.top_k(-(x * w).T, x.shape[0] - 1)[0],
    "convolution": lambda x, w: convolve(convolve(x * w) / x[:, :1], rhs_dilation=[2]),
    "strided convolution": lambda x, w: convolve(x * w, 2),
    "transposed convolution": lambda x, w: convolve(x * w, 1, [(2, 1)], lhs_dilation=[2]),
    "pooling": lambda x, w: pool(x * w, -np.inf, lax.max) + pool(x, 0.0, lax.add),
    "pooling's gradient": lambda x, w: jax.grad(lambda x: (pool(x, -np.inf, lax.max) * w).sum())(x),
    "scan": lambda x, w: recur(x, w, False) + recur(x, w, True),
    "branch": lambda x, w: lax.cond(x.sum() > 90, lambda: x.sum(0) * w, lambda: x.max(0) / w),
    "while": lambda x, w: (
        w * lax.while_loop(lambda y: y.sum() < 999, lambda y: y * 2 + 1, lax.stop_gradient(x))
    ),
    "checkpoint": lambda x, w: jax.checkpoint(lambda x: (x / w).sum(0))(x),
    "custom derivatives": lambda x, w: steep(x * w) + flipped(x * w),
    "random": lambda x, w: x * w * jax.random.uniform(jax.random.key(3), x.shape),
    "matrices": lambda x, w: jnp.linalg.cholesky((x * w)[..., None] * (x * w)[..., None, :] + np.eye(4)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name):
    function, random = FUNCTIONS[name], np.random.default_rng(0)
    with tracing():
        closed, bounds = trace(function)
        static = jaxpr_as_fun(padding.pad(closed, bounds))

        def with_gradients(function, x, w, cotangent):
            return function(x, w), *jax.vjp(function, x, w)[1](cotangent)

        padded = jax.jit(lambda sizes, *args: with_gradients(lambda *xs: static(*sizes, *xs)[0], *args))
        points = [dict(zip(BOUNDS, sizes)) for sizes in itertools.product([7, 4, 3, 5], [6, 3, 4])]
        points = [x for x in points if all(padding.evaluate(guard, x) for guard in bounds.guards)]
        for sizes in points[0], points[len(points) // 2]:
            x, w = random.uniform(0.5, 1.5, (*sizes.values(), 4)), random.uniform(0.5, 1.5, 4)
            out = closed.out_avals[0].shape
            cotangent = random.normal(size=[padding.evaluate(size, sizes) for size in out])
            wanted = jax.jit(with_gradients, static_argnums=0)(function, x, w, cotangent)
            args = (
                with_nan(x, bounds.shape(closed.in_avals[0].shape)),
                w,
                with_nan(cotangent, bounds.shape(out)),
            )
            for got, exact in zip(padded(np.int32(list(sizes.values())), *args), wanted):
                np.testing.assert_allclose(got[tuple(map(slice, exact.shape))], exact, 1e-9, 1e-12)


def test_rows_need_no_mask():
    with tracing():
        static = inline_calls(padding.pad(*trace(lambda x, w: jnp.tanh(x @ W[0] + w).sum(2))))
    assert "select_n" not in {eqn.primitive.name for eqn in static.jaxpr.eqns}


def test_a_primitive_with_no_rule_is_refused():
    with tracing(), pytest.raises(padding.NoRuleError, match="fft of a length that varies"):
        padding.pad(*trace(lambda x, w: jnp.fft.fft(x, axis=0)))


def test_spans():
    bounds = padding.Bounds({"a": (0, 5000), "b": (0, 5000)}, ["a != 0"])
    assert bounds.dim("(a + (100 - a))") == 100
    assert bounds.span("((((a + 1) // 2) * 2) - a)") == (0, 1)
    assert bounds.span("((a * (b // 2)) - min(a, b))") == (-5000, 12_500_000)
