"""No JAX setting of the caller's changes a model's results or its gradient."""

import contextlib
import functools

import jax
import numpy as np
import pytest

import tf2xla_py as tx
from oracle import assert_same, floats

SETTINGS = {
    "strict promotion": {"numpy_dtype_promotion": "strict", "numpy_rank_promotion": "raise"},
    "random bits": {"default_prng_impl": "rbg", "threefry_partitionable": False, "legacy_prng_key": "error"},
    "precision": {"default_matmul_precision": "BF16_BF16_F32", "allow_f16_reductions": False},
    "debugging": {"disable_jit": True, "check_tracer_leaks": True, "debug_key_reuse": True},
}
x = floats(1, 6, 6, 2)


def noise(ctx: tx.Context, x: jax.Array) -> jax.Array:
    return x + jax.random.uniform(ctx.random_key(), x.shape[-1:], x.dtype)


def build():
    g = tx.Graph()
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    y = g.op("Conv2D", g.placeholder("x", x.shape, "float32"), floats(3, 3, 2, 2), **window)
    y = g.op("MaxPool", y, ksize=[1, 2, 2, 1], **window)
    y = g.op("Noise", g.op("Mul", y, g.op("RandomUniform", np.int32([2]), dtype="float32")))
    return tx.translate(g, outputs={"y": y}, seed=0)


def run(key):
    model = build()

    def pure(x, key):
        return model.apply({}, x, rng=key)[0]["y"]

    gradient = jax.jit(jax.grad(lambda x, key: pure(x, key).sum()))(x, key)
    exported = jax.jit(model.export(x).call)
    draw = tx.ops.RandomUniform([2], dtype="float32", rng=key)
    return [model(x)["y"], pure(x, key), gradient, draw], exported


@functools.cache
def by_default():
    return run(jax.random.key(3))[0]


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_do_not_show(name, registry):
    tx.register_op("Noise")(noise)
    key = jax.random.key(3)
    with contextlib.ExitStack() as scopes:
        for setting, value in SETTINGS[name].items():
            scopes.enter_context(getattr(jax, setting)(value))
        results, exported = run(key)
    for result, expected in zip(results, by_default()):
        assert_same(result, expected, exact=True)
    assert_same(exported(x, key)[0], by_default()[1])


def test_keys_of_any_kind_are_taken():
    def draw(rng):
        return tuple(tx.ops.RandomUniform([2], dtype="float32", rng=rng).tolist())

    assert draw(jax.random.key(1)) == draw(jax.random.PRNGKey(1))
    with jax.default_prng_impl("rbg"):
        assert draw(jax.random.key(1)) == draw(jax.random.PRNGKey(1)) != draw(jax.random.key(2))
    with pytest.raises(tx.Error, match="rng must be a key"):
        draw(jax.random.split(jax.random.key(0)))
