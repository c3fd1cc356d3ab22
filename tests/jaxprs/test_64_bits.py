"""64-bit types stay exact in JAX's default mode, whatever the caller wraps around the model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tf2xla_py as tx
from tf2xla_py.jaxprs.x64 import X64Function

TINY = 2.0**-40


def build():
    """3x², by a way that only works in 64 bits."""
    g = tx.Graph()
    x = g.op("Cast", g.placeholder("x", (3,), "float32"), DstT="float64")
    survives = g.op(
        "RealDiv", g.op("Sub", g.op("AddV2", g.op("Mul", g.op("Square", x), TINY), 2.0**-10), 2.0**-10), TINY
    )
    last = g.op("ArgMax", g.op("Abs", x), 0)
    three = g.op("Sub", g.op("AddV2", last, 2**40 + 1), 2**40)
    return tx.translate(
        g,
        outputs={
            "y": g.op("Cast", g.op("Mul", survives, g.op("Cast", three, DstT="float64")), DstT="float32")
        },
    )


def total(f):
    return lambda x: f(x).sum()


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: lambda x: jax.vmap(f)(jnp.stack([x, 2 * x])),
    "jit of vmap": lambda f: jax.jit(lambda x: jax.vmap(f, 1)(jnp.stack([x, 2 * x], 1))),
    "grad": lambda f: jax.grad(total(f)),
    "jit of grad": lambda f: jax.jit(jax.grad(total(f))),
    "grad of jit": lambda f: jax.grad(total(jax.jit(f))),
    "jacfwd": jax.jacfwd,
    "jacrev": jax.jacrev,
    "hessian": lambda f: jax.hessian(total(f)),
    "grad of remat": lambda f: jax.grad(total(jax.checkpoint(f))),
    "grad of scan": lambda f: jax.grad(
        total(lambda x: jax.lax.scan(lambda c, _: (f(c), None), x, length=2)[0])
    ),
    "cond": lambda f: lambda x: jax.lax.cond(x[0] > 0, f, jnp.zeros_like, x),
    "export": lambda f: lambda x: jax.export.export(jax.jit(f))(x).call(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_transformations(name):
    model, transform, x = build(), TRANSFORMS[name], jnp.array([1.0, 2.0, 3.0])
    actual = transform(lambda x: model.apply({}, x)[0]["y"])(x)
    np.testing.assert_allclose(actual, transform(lambda x: 3 * x**2)(x), rtol=1e-6)
    assert not jax.config.jax_enable_x64


def test_results_feeds_and_variables():
    g = tx.Graph()
    y = g.op("AddV2", g.placeholder("x", (), "int64"), g.variable("v", np.int64(2**50)))
    model = tx.translate(g, outputs={"y": y})
    jitted = jax.jit(lambda variables: model.apply(variables, np.int64(2**40 + 1))[0])
    for results in (model(2**40 + 1), jitted(model.variables)):
        assert np.asarray(results["y"]).dtype == np.int64
        assert np.asarray(results["y"]) == 2**50 + 2**40 + 1


def test_a_python_float_stays_float32():
    assert jax.hessian(lambda x: tx.ops.Mul(x=x, y=x))(1.0).dtype == np.float32


def test_vmap_does_not_run_a_loop_on_the_rows_that_its_guard_excludes():
    def guarded(x):
        def double(x):
            return jax.lax.while_loop(lambda x: x < 1, lambda x: x * 2, x)

        return [jax.lax.cond(x > 0, double, lambda x: x, x)]

    f, x = jax.vmap(X64Function(guarded)), jnp.float32([0.25, 0])
    assert "stablehlo.case" in jax.jit(f).lower(x).as_text()  # First, as the call would never return.
    np.testing.assert_array_equal(f(x)[0], [1, 0])
