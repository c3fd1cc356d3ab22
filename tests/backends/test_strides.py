"""Layers before a strided 1×1 convolution make only the pixels that it reads."""

import jax
import pytest
from jax import lax
from jax.extend.core import check_jaxpr, jaxpr_as_fun

from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends.strides import propagate_strides


def convolve(x, size, stride=1, padding="SAME"):
    w = floats(size, size, 4, 4, seed=size) / 4
    return lax.conv_general_dilated(
        x, w, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


ENDS = {
    "a residual network's next stage": (lambda y: convolve(y, 1, 2) + convolve(y * 2, 1, 2), (2, 2)),
    "a stride of three": (lambda y: convolve(y, 1, 3), (3, 3)),
    "two strides": (lambda y: (convolve(y, 1, 2), convolve(y, 1, 3)), (1, 1)),
    "a result": (lambda y: (convolve(y, 1, 2), y), (1, 1)),
    "a sum": (lambda y: convolve(y, 1, 2) + y.sum(), (1, 1)),
    "a window": (lambda y: convolve(y, 3, 2), (1, 1)),
    "padding": (lambda y: convolve(y, 1, 2, [(1, 0), (0, 0)]), (1, 1)),
}


@pytest.mark.parametrize("end", ENDS)
def test_the_stride_moves_only_if_every_reader_has_it(end):
    def network(x):
        y = convolve(lax.max(convolve(x, 3) + floats(4), 0.0), 1) * x[:, :, :1]
        return ENDS[end][0](lax.max(y + x, lax.broadcast_in_dim(x[0, :, 0, 0], x.shape, [1])))

    x = floats(2, 7, 8, 4)
    closed = propagate_strides(jaxprs.inline_calls(jax.make_jaxpr(network)(x)))
    check_jaxpr(closed.jaxpr)
    assert closed.jaxpr.eqns[0].params["window_strides"] == ENDS[end][1]
    for actual, expected in zip(jax.jit(jaxpr_as_fun(closed))(x), jax.tree.leaves(jax.jit(network)(x))):
        assert_same(actual, expected)
