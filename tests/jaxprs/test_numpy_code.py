"""NumPy's evaluation of a jaxpr gives XLA's results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import numpy_code, numpy_rules

EDGES = np.float32([np.nan, -np.inf, -3e9, -2.5, -0.5, -0.0, 0.0, 0.49999997, 0.5, 1.5, 7, 3e9, np.inf])
INTS = np.int32([-(2**31), -7, -1, 0, 3, 8, 2**31 - 1])
DIVISORS = np.int32([-3, -1, 1, 2, 5])
x = floats(3, 4, 5)
indices = np.int32([[2, 0], [9, 1]])


def pairs(functions, left, right):
    return (lambda a, b: [f(*jnp.broadcast_arrays(a[:, None], b)) for f in functions]), left, right


def each(functions, value):
    return (lambda a: [f(a) for f in functions]), value


COMPARISONS = [lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
UNARY = [
    lax.abs,
    lax.neg,
    lax.sign,
    lax.square,
    lambda a: a**3,
    lambda a: lax.clamp(a.dtype.type(0), a, a.dtype.type(5)),
]
REDUCTIONS = [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.cumsum, jnp.any, jnp.all]
PROGRAMS = {
    "float pairs": pairs([*COMPARISONS, lax.div, lax.rem], EDGES, EDGES),
    "int pairs": pairs([*COMPARISONS, lax.div, lax.rem, jnp.floor_divide, jnp.remainder], INTS, DIVISORS),
    "bits": pairs([lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda a, _: ~a], INTS, INTS),
    "powers": pairs([lax.pow], EDGES, np.float32([-1, 0, 0.5, 2])),
    "floats": each(
        [*UNARY, lax.floor, lax.ceil, lax.round, jnp.rint, lax.is_finite, lax.sqrt, lax.rsqrt], EDGES
    ),
    "curves": each([lax.exp, lax.log, lax.sin, lax.cos, lax.tanh, lax.logistic], x),
    "ints": each(UNARY, INTS),
    "casts": each([lambda a, t=t: a.astype(t) for t in (bool, "int8", "uint8", "int32", "uint64")], EDGES),
    "reductions": each([*REDUCTIONS, lambda a: lax.cumsum(a, reverse=True)], EDGES[::-1]),
    "int reductions": each([*REDUCTIONS, lambda a: lax.reduce_max(a[:0], [0])], INTS),
    "moves": each(
        [
            lambda a: a[::-1, 1:4:2, None, -1],
            lambda a: jnp.tile(a.T, (1, 2, 1)).reshape(5, -1),
            lambda a: [*jnp.split(a, [1], 1), *jnp.unstack(a), jnp.stack([a, a], 2), jnp.concatenate([a, a])],
            lambda a: lax.pad(a, np.float32(9), [(1, -1, 2), (-2, 3, 0), (-1, -1, 1)]),
            lambda a: lax.dynamic_update_slice(a, lax.dynamic_slice(a, (9, 1, 0), (2, 2, 2)), (0, 7, 1)),
            lambda a: lax.select_n(lax.broadcasted_iota(np.int32, a.shape, 0), a, -a, a * a),
        ],
        x,
    ),
    "more curves": each([lax.expm1, lambda a: lax.log1p(abs(a)), lambda a: lax.sort(a, 1)], x),
    "matmuls": each(
        [lambda a: a @ a[0].T, lambda a: jnp.einsum("bij,bkj->bik", a, a), lambda a: jnp.vdot(a, a)], x
    ),
    "running": each([lax.cumprod, lax.cummax, lambda a: lax.cummin(a, reverse=True)], EDGES[::-1]),
    "top": each([lambda a: lax.top_k(a, 13), lambda a: lax.top_k(jnp.stack([a, -a]), 4)], EDGES),
    "sorts": ((lambda a: [lax.top_k(a % 3, 7), lax.sort([a % 2, a % 3, a], num_keys=2)]), INTS),
    "denormals": each(
        [
            lambda a: a > 0,
            lambda a: a * a > 0,
            lambda a: a / np.float32(1e30) != 0,
            lambda a: jnp.exp(-90 * a) > 0,
        ],
        np.float32([1e-40, 1e-20, 1e-10, 1]),
    ),
    "no-ops": each(
        [
            lax.stop_gradient,
            lax.optimization_barrier,
            jnp.copy,
            lambda a: lax.reduce_precision(a, 11, 52),
            lambda a: lax.reshape(a, [60], [2, 0, 1]),
            lambda a: lax.tile(a, [1, 2, 1]),
            lambda a: [lax.reduce_min(a, [1]), lax.iota(np.uint8, 300), jnp.broadcast_to(a, (90, 3, 4, 5))],
            jax.grad(lambda a: (a * a).sum()),
        ],
        x,
    ),
    "scatters": (
        lambda a, i: [
            *[
                getattr(a.at[i], how)(a[0] * 2, mode="drop")
                for how in ("set", "add", "multiply", "min", "max")
            ],
            a.at[i[0], i[1]].add(a[0, 0], mode="drop", wrap_negative_indices=False),
            a.at[:, i[0]].add(1, mode="clip"),
            a.at[i[0], :, i[1]].add(a[:2, :, 0], mode="drop"),
            jax.vmap(lambda row, k: row.at[k].set(0, mode="drop"))(a[:2], i),
        ],
        x,
        indices,
    ),
    "gathers": (
        lambda a, i: [
            jnp.take(a, i, 1, mode="clip"),
            jnp.take(a, i, 2, mode="fill", fill_value=4),
            jnp.take(a, i[:0], 0),
            a.at[i[0], :, i[1]].get(mode="clip"),
            a.at[i[0], i[1]].get(mode="clip"),
            a.at[i, i, i].get(mode="clip"),
            jax.vmap(lambda row, k: jnp.take(row, k, 1, mode="clip"))(a[:2], i),
        ],
        x,
        indices,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_xla(name):
    function, *args = PROGRAMS[name]
    with jax.enable_x64(True):
        jaxpr, expected = jax.make_jaxpr(function)(*args), jax.tree.leaves(jax.jit(function)(*args))
    assert numpy_code.can_evaluate(jaxpr)
    for index, (actual, wanted) in enumerate(zip(numpy_code.evaluate(jaxpr, args), expected, strict=True)):
        assert_same(actual, wanted, f"result {index}")


def test_every_rule_is_compared():
    with jax.enable_x64(True):
        traced = [jax.make_jaxpr(function)(*args) for function, *args in PROGRAMS.values()]
    flat = [jaxprs.inline_calls(closed) for closed in traced]
    seen = {eqn.primitive.name for closed in flat for eqn in closed.jaxpr.eqns}
    assert numpy_rules.RULES.keys() - seen == {"dim_as_value", "size"}  # XLA has no symbols to compare with.


def test_denormals_come_back_afterwards():
    numpy_code.evaluate(jax.make_jaxpr(lax.neg)(x), [x])
    assert np.float32(1e-20) * np.float32(1e-20) > 0
