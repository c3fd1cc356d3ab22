"""Which stateful random ops draw alike."""

import functools

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats

function = functools.partial(tf.function, autograph=False)


def draw(size=2, seed=42):
    return tf.random.uniform([size], seed=seed)


def loop(steps):
    start = 0, tf.zeros(2)  # Steps that run in parallel would draw in any order.
    return tf.while_loop(lambda i, _: i < steps, lambda i, _: (i + 1, draw()), start, parallel_iterations=1)[
        1
    ]


def twice(f, **options):
    inner = function(f, **options)

    def outer(p, q):
        with tf.control_dependencies([first := inner(p)]):
            return first, inner(q), draw()

    return outer


def branch(n):
    return tf.cond(n > 0, draw, lambda: tf.zeros(2))


def sized_by_data(n):
    rows = tf.where(tf.range(3) <= n)
    return tf.reduce_sum(tf.random.uniform(tf.shape(rows), seed=42), 0) + loop(n)


GRAPHS = {
    "sizes": lambda p, q: (draw(), draw(), draw(4), draw(seed=7), draw(seed=-1)),
    "calls": twice(lambda _: draw()),
    "calls that are not inlined": twice(
        lambda n: function(loop)(n) + draw(), experimental_attributes={"_noinline": True}
    ),
    "loops": twice(loop),
    "branches": twice(branch),
    "cases": twice(lambda n: tf.switch_case(n, [draw, draw, lambda: loop(2)])),
    "sizes that depend on data": twice(sized_by_data),
    "other ops": lambda p, q: (
        tf.random.normal([3], seed=1),
        tf.random.truncated_normal([3], seed=1),
        tf.random.uniform([3], 0, 100, tf.int32, seed=1),
        tf.random.shuffle(tf.range(6), seed=1),
        tf.random.categorical(tf.zeros([1, 9]), 5, seed=1),
        tf.random.gamma([3], 2.0, seed=1),
        tf.random.poisson([3], 20.0, seed=1),
    ),
}
CALLS = np.int32([[1, 0], [0, 1], [2, 2], [0, 2]])


@pytest.mark.parametrize("name", GRAPHS)
def test_a_key_of_zero_gives_tensorflows_numbers_call_after_call(name, monkeypatch):
    monkeypatch.setattr("tf2xla_py.model.key_from_seed", lambda *_: np.zeros(2, np.uint32))
    concrete = function(GRAPHS[name]).get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
    model = tx.translate(concrete)
    for p, q in CALLS:
        for actual, expected in zip(model(p=p, q=q).values(), concrete(p, q), strict=True):
            assert_same(actual, expected.numpy())


def test_images_flip_like_their_masks():
    def flip(x):
        return [tf.image.random_flip_left_right(x, seed=seed) for seed in (42, 42, None, None)]

    x = floats(100, 1, 2, 1)
    concrete = function(flip).get_concrete_function(x=tf.TensorSpec(x.shape))
    model, key = tx.translate(concrete, seed=1), jax.random.key(0)
    runs = [
        model(x).values(),
        model(x).values(),
        tx.translate(concrete, seed=2)(x).values(),
        model.apply({}, x, rng=key)[0].values(),
        model.export(x).call(x, jax.random.key(1)),
    ]
    for image, mask, *_ in runs:
        assert_same(image, mask, exact=True)
    assert len({np.asarray(y).tobytes() for run in runs for y in run}) == 3 * len(runs)


def test_unseeded_ops_in_one_function_are_independent():
    inner = function(lambda n: tf.cond(n > 0, lambda: draw(seed=None), lambda: tf.zeros(2)))
    model = tx.translate(function(lambda n: (inner(n), inner(n))).get_concrete_function(tf.constant(1)))
    assert np.unique([list(model(1).values()) for _ in range(2)]).size == 8


def test_a_kernel_gets_a_new_key_each_time(registry):
    @tx.register_op("Noise")
    def noise(ctx: tx.Context) -> jax.Array:
        return jax.random.uniform(ctx.random_key(), [2], np.float32)

    g = tx.Graph()
    model = tx.translate(g, outputs={name: g.op("Noise", name=name) for name in "ab"})
    assert np.unique([list(model().values()) for _ in range(2)]).size == 8
