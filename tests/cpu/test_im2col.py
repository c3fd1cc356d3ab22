import functools

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py import cpu


def pairs(items):
    return st.tuples(items, items)


@given(
    size=pairs(st.integers(2, 7)),
    taps=pairs(st.integers(1, 4)),
    strides=pairs(st.integers(1, 3)),
    padding=pairs(pairs(st.integers(-1, 3))),
    lhs_dilation=pairs(st.integers(1, 3)),
    rhs_dilation=pairs(st.integers(1, 2)),
)
def test_any_geometry(size, taps, strides, **geometry):
    x, w = floats(2, *size, 3), floats(*taps, 3, 4)
    actual = jax.jit(functools.partial(cpu.im2col_conv2d, strides=strides, **geometry))(x, w)
    layout = ("NHWC", "HWIO", "NHWC")
    assert_same(actual, lax.conv_general_dilated(x, w, strides, dimension_numbers=layout, **geometry))


def test_a_mismatch_is_named():
    with pytest.raises(tx.InvalidArgumentError, match="lhs has 3 channels, but rhs takes 2"):
        cpu.im2col_conv2d(floats(1, 4, 4, 3), floats(1, 1, 2, 5))
