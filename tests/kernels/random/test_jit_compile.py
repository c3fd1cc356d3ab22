"""In a `jit_compile=True` function, random ops give the numbers of TensorFlow's XLA bridge."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, ints

plain = functools.partial(tf.function, autograph=False)
compiled = functools.partial(plain, jit_compile=True)
random, raw = tf.random, tf.raw_ops
SEED = ints([-1, 2])
uniform = functools.partial(random.stateless_uniform, [3])


def distributions(dtype):
    samplers = random.stateless_uniform, random.stateless_normal, random.stateless_truncated_normal
    return lambda seed: [sample([3, 2, 5], seed, dtype=dtype) for sample in samplers]


OPS = {
    **{dtype: distributions(dtype) for dtype in ("float32", "float64", "float16", "bfloat16")},
    "integers": lambda seed: [
        uniform(seed, -5, 100, tf.int32),
        uniform(tf.cast(seed, tf.int64) * (2**40 + 3), -5, 2**50, tf.int64),
        random.split(seed),
    ],
    "first versions": lambda seed: [
        raw.StatelessRandomUniform(shape=[3], seed=seed),
        raw.StatelessRandomNormal(shape=[], seed=seed),
        raw.StatelessRandomUniformInt(shape=[3], seed=seed, minval=0, maxval=99),
        *raw.StatelessRandomGetKeyCounterAlg(seed=seed),
    ],
    "categorical": lambda seed: [random.stateless_categorical(floats(3, 7), n, seed) for n in (1, 5)],
    "between bounds": lambda seed: [
        random.stateless_parameterized_truncated_normal(
            [4, 5], seed, 0.5, 2.0, [-1.0, 1.0, -4.0, 20.0, -30.0], [2.0, 3.0, -1.0, np.inf, -20.0]
        )
    ],
}


def check(model, function):
    for actual, expected in zip(model(SEED).values(), tf.nest.flatten(function(SEED)), strict=True):
        assert_same(actual, expected.numpy())


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function = compiled(OPS[name]).get_concrete_function(tf.constant(SEED))
    check(tx.translate(function), function)


@pytest.mark.parametrize("saved", [False, True])
def test_only_the_compiled_calls_of_a_function_change(saved, tmp_path):
    inner = plain(lambda seed: uniform(seed))

    @plain
    def nest(seed):
        def body(i, total):
            return i + 1, total + tf.cond(i > 0, lambda: inner(seed + i), lambda: uniform(seed))

        return inner(seed) + tf.while_loop(lambda i, _: i < seed[1], body, (0, tf.zeros(3)))[1]

    in_xla = compiled(lambda seed: nest(seed))

    def outer(seed):
        return nest(seed), in_xla(seed), tf.cond(seed[1] > 0, lambda: in_xla(seed + 1), lambda: tf.zeros(3))

    function = plain(outer).get_concrete_function(tf.constant(SEED))
    if saved:
        tf.saved_model.save(tf.Module(), tmp_path, function)
    check(tx.load(tmp_path) if saved else tx.translate(function), function)


def test_a_compiled_signature_with_a_generator(tmp_path):
    module = tf.Module()
    module.generator = random.Generator.from_seed(1)
    module.draw = compiled(lambda seed: module.generator.normal([3]) + uniform(seed))
    tf.saved_model.save(module, tmp_path, module.draw.get_concrete_function(tf.constant(SEED)))
    model = tx.load(tmp_path)
    for _ in range(2):
        check(model, module.draw)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        *((raw.StatefulUniform, {"dtype": dtype}) for dtype in ("float32", "float64")),
        (raw.StatefulStandardNormalV2, {"dtype": "float32"}),
        (raw.StatefulTruncatedNormal, {"dtype": "float32"}),
        (raw.StatefulUniformFullInt, {"dtype": "int64"}),
        (raw.StatefulUniformInt, {"minval": 3, "maxval": 99}),
    ],
)
def test_the_ops_on_a_generators_variable(op, options):
    state = tf.Variable(np.int64([-2, 5, 7]))
    function = compiled(lambda _: op(resource=state.handle, algorithm=1, shape=[3, 3], **options))
    model = tx.translate(function.get_concrete_function(tf.constant(SEED)))
    for _ in range(2):
        check(model, function)


def test_stateful_ops_ignore_their_seeds():
    function = compiled(lambda: [random.uniform([4], seed=1) for _ in range(2)]).get_concrete_function()
    assert np.unique(function()).size == np.unique(list(tx.translate(function)().values())).size == 8
