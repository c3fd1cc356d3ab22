"""A convolution makes only the part of its result that is kept."""

import jax
import pytest
from jax import lax
from jax.extend.core import check_jaxpr, jaxpr_as_fun

from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends.pads import fold_crops

NONE = 0, 0, 0
FOLDED = {
    "a slice": lambda y: y[:, :, 1:-1, :-1],
    "a negative pad": lambda y: lax.pad(y, 0.0, [NONE, NONE, (-1, 0, 0), (0, -2, 0)]),
}
KEPT = {
    "more than the padding": lambda y: y[:, :, 2:],
    "channels": lambda y: y[:, 1:, 1:],
    "a stride": lambda y: lax.slice(y, [0] * 4, y.shape, [1, 1, 2, 1]),
    "a pad that also adds": lambda y: lax.pad(y, 0.0, [NONE, NONE, (-1, 1, 0), NONE]),
    "a second reader": lambda y: y[:, :, 1:] + y.sum(),
}


@pytest.mark.parametrize("name", [*FOLDED, *KEPT])
def test_a_crop_becomes_less_padding(name):
    def network(x):
        y = lax.conv_general_dilated(x, floats(3, 2, 3, 3), (2, 1), [(3, 2), (2, 2)], lhs_dilation=(1, 2))
        return (FOLDED | KEPT)[name](y)

    x = floats(2, 2, 8, 7)
    closed = fold_crops(jaxprs.inline_calls(jax.make_jaxpr(network)(x)))
    check_jaxpr(closed.jaxpr)
    assert (closed.jaxpr.eqns[-1].primitive is lax.conv_general_dilated_p) == (name in FOLDED)
    assert_same(*jaxpr_as_fun(closed)(x), network(x))
