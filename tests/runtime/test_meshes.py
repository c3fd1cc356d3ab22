"""Many devices and many processes. The number of devices is fixed when JAX starts, so each needs its own."""

import contextlib
import os
import pathlib
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import tf2xla_py as tx

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
on_four_devices = pytest.mark.skipif("jax.device_count() != 4", reason="run by test_four_devices")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_four_devices():
    output = python(
        "-m", "pytest", __file__, "-k", "sharded", "-p", "no:cacheprovider", JAX_NUM_CPU_DEVICES="4"
    )
    assert "passed" in output
    assert "skipped" not in output


def test_two_processes_agree_with_one(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import two_hosts

    def figures(text):
        return np.float64(re.findall(r"(\d+) rows .* loss (\S+), and after a step (\S+)", text))

    ((rows, before, after),) = figures(two_hosts.work())
    assert after < before
    np.testing.assert_allclose(
        figures(python(two_hosts.__file__)), [[rows / 2, before, after]] * 2, rtol=1e-4
    )


def build(**options):
    """Sums over its batch, updates a variable, convolves and checks."""
    random = np.random.default_rng(0)
    g = tx.Graph()
    x = g.placeholder("x", (None, 4, 4, 2), "float32")
    x = g.op(
        "DepthwiseConv2dNative", x, random.random((3, 3, 2, 3), np.float32), strides=[1] * 4, padding="SAME"
    )
    y = g.op("MatMul", g.op("Reshape", x, [-1, 96]), g.variable("w", random.random((96, 8), np.float32)))
    mean = g.op("Mean", g.op("CheckNumerics", y, message="y"), [0])
    total = g.op("AssignAdd", g.variable("total", np.zeros(8, np.float32), trainable=False), mean)
    return tx.translate(g, outputs={"y": g.op("Sub", y, mean), "total": total}, **options)


def gradient(model, x):
    return jax.jit(jax.grad(lambda v, x: jnp.square(model.apply(v, x)[0]["y"]).sum()))(model.variables, x)[
        "w"
    ]


@on_four_devices
@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize(
    ("batch", "is_set", "is_placed"), [(8, 0, 0), (7, 0, 0), (8, 0, 1), (8, 1, 1), (8, 1, 0), (1, 1, 0)]
)
def test_sharded_results_are_those_of_one_device(axis_type, batch, is_set, is_placed):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (axis_type,) * 2)
    x = np.random.default_rng(1).random((batch, 4, 4, 2), np.float32)
    plain, model = build(), build(mesh=mesh)
    expected = [[plain(x) for _ in range(2)], gradient(plain, x)]
    if is_placed:
        x = jax.device_put(x, NamedSharding(mesh, PartitionSpec("data")))
        model.variables = {
            "w": jax.device_put(model.variables["w"], NamedSharding(mesh, PartitionSpec(None, "model"))),
            "total": jax.device_put(model.variables["total"], NamedSharding(mesh, PartitionSpec("model"))),
        }
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        actual = [[model(x) for _ in range(2)], gradient(model, x)]
        with pytest.raises(tx.InvalidArgumentError, match="CheckNumerics"):
            model(x * np.nan)
    for ours, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-3, atol=1e-3)
    if batch == 8:
        assert len(actual[0][1]["y"].addressable_shards[0].data) == 4
    if is_placed:
        shards = {name: value.addressable_shards[0].data.shape for name, value in model.variables.items()}
        assert shards == {"w": (96, 4), "total": (4,)}


@on_four_devices
def test_sharded_feeds_need_no_mesh_option():
    x = np.random.default_rng(1).random((8, 4, 4, 2), np.float32)
    model, mesh = build(), jax.make_mesh((4,), ("data",))
    expected = model(x)["y"]
    actual = model(jax.device_put(x, NamedSharding(mesh, PartitionSpec("data"))))["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert len(actual.addressable_shards[0].data) == 2


@on_four_devices
@pytest.mark.parametrize("is_set", [False, True])
def test_sharded_feeds_of_a_graph_sized_by_data(is_set):
    mesh = jax.make_mesh((4,), ("data",))
    g = tx.Graph()
    y = g.op("Unique", g.op("Square", g.placeholder("x", (8,), "float32"))).y
    x = jax.device_put(np.arange(-4, 4, dtype=np.float32), NamedSharding(mesh, PartitionSpec("data")))
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        assert tx.translate(g, outputs={"y": y}, mesh=mesh)(x)["y"].tolist() == [16, 9, 4, 1, 0]


@on_four_devices
def test_sharded_programs_print_and_export():
    model, x = build(mesh=jax.make_mesh((4,), ("data",))), np.ones((8, 4, 4, 2), np.float32)
    assert "sharding" in model.hlo(x).lower()
    assert "all-reduce" in model.hlo(x, stage="optimized_hlo")
    assert model.export(x).nr_devices == 4
