import operator
import random

import jax
import numpy as np
import pytest

from tf2xla_py.jaxprs.sizes import Guards, Size

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.floordiv, operator.mod]


def computed(seed, n, m):
    chance, values = random.Random(seed), [n, m]
    for _ in range(7):
        other = chance.choice(values) if chance.random() < 0.4 else chance.choice([-3, 1, 2, 2, 4, 6])
        values.append(chance.choice(OPERATIONS)(chance.choice(values[-2:]), other))
    return values[-1]


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_an_expression_is_right_wherever_its_guards_hold(first):
    compared = 0
    for seed in range(first, first + 100):
        guards = Guards()
        try:
            size = computed(seed, Size("n", 37, guards), Size("m", 11, guards))
        except (TypeError, ZeroDivisionError):  # A division by zero.
            continue
        for n, m in zip(range(20), [0, 1, 5, 12] * 5):
            if all(eval(guard, {"n": n, "m": m}) for guard in guards):
                assert eval(str(size), {"n": n, "m": m}) == computed(seed, n, m)
                compared += 1
    assert compared > 1000


def test_like_terms_cancel_and_strides_do_not_nest():
    n, m = Size("n", 37, guards := Guards()), Size("m", 11, guards)
    halved = n
    for _ in range(5):
        halved = (halved + 1) // 2
    assert str(halved) == "((n + 31) // 32)"
    assert (n + 4) - n == 4 and (n + 1) - 1 == n and n * m * 6 % 3 == 0
    assert not guards
    assert str((n + 2) * (m - 1) * 8 // ((m - 1) * 4)) == "(2 * n + 4)"


def test_jax_interns_no_symbol_for_its_example():
    with Guards() as guards:
        symbolic = [jax.core.ShapedArray((Size("n", 3, guards), k), np.int8) for k in range(3000)]
        traced = dict(guards)
        concrete = [jax.core.ShapedArray((3, k), np.int8) for k in range(3000)]
    assert "n == 3" not in traced and guards == traced
    assert [{type(x.shape[0]) for x in avals} for avals in (symbolic, concrete)] == [{Size}, {int}]


def test_jax_adds_no_guard_to_a_finished_trace():
    def fill(shapes):
        return jax.make_jaxpr(lambda: [jax.lax.broadcast(np.int8(1), shape) for shape in shapes])()

    with Guards() as guards:
        symbolic = fill([(Size("n", 3, guards), k) for k in range(1000)])
    traced, concrete = dict(guards), fill([(3, k) for k in range(1000)])
    assert guards == traced
    assert [{type(x.shape[0]) for x in y.out_avals} for y in (symbolic, concrete)] == [{Size}, {int}]
