"""Feeds, variables, the compile cache and threads."""

import concurrent.futures
import copy
import gc
import pathlib
import pickle
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tf2xla_py as tx


def echo(dtype, shape=None):
    g = tx.Graph()
    return tx.translate(g, outputs={"y": g.op("Identity", g.placeholder("image", shape, dtype))})


def counter():
    """Adds 12 // x to a variable."""
    g = tx.Graph()
    step = g.op("FloorDiv", 12, g.placeholder("x", (), "int32"), name="divide")
    return tx.translate(g, outputs={"y": g.op("AssignAdd", g.variable("count", 0), step)})


def scaled():
    """x / sqrt(w), of which the root depends only on the variable."""
    g = tx.Graph()
    root = g.op("Rsqrt", g.variable("w", np.full(40, 4, np.float32)), name="root")
    return tx.translate(g, outputs={"y": g.op("Mul", g.placeholder("x", (None, 40), "float32"), root)})


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [[1, 2.5]]),
        ("float32", 3),
        ("float32", np.float64([0.1, np.inf, np.nan])),
        ("float32", np.arange(6, dtype=">f4")),
        ("float32", np.arange(12, dtype=np.float32).reshape(3, 4).T[::-2]),
        ("float32", jnp.arange(3)),
        ("int32", np.int64([1, -5])),
        ("int32", [2.0]),
        ("int64", [2**62 + 1]),
        ("uint64", [2**64 - 1]),
        ("float64", [0.1]),
        ("bfloat16", [0.5]),
        ("bool", [1, 0]),
        ("complex64", [1, 2j]),
        ("int32", []),
    ],
)
def test_feeds_that_just_work(dtype, value):
    result = np.asarray(echo(dtype)(value)["y"])
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, np.asarray(value, result.dtype))


@pytest.mark.parametrize(
    ("dtype", "feeds", "message"),
    [
        ("float32", {}, r"'image', float32\[\?,2\], is missing"),
        ("float32", {"imgae": [[1, 2]]}, "did you mean 'image'"),
        ("float32", {"image": [[1, 2]], "mask": 1}, "no input 'mask'"),
        ("float32", {"image": [[1, 2]], "image:0": [[1, 2]]}, "twice"),
        ("float32", {"image": [1, 2]}, r"of rank 2, but has shape \(2,\)"),
        ("float32", {"image": [[1, 2, 3]]}, "size 3 on axis 1"),
        ("float32", {"image": [[1, 2], [3]]}, "not an array"),
        ("float32", {"image": [["a", "b"]]}, "must be float32"),
        ("float32", {"image": None}, "must be float32"),
        ("float32", {"image": [[1e60, 0]]}, r"cannot hold 1e\+60"),
        ("float32", {"image": [[1j, 0]]}, "cannot hold 1j"),
        ("float32", {"image": np.ma.masked_equal(np.float32([[1, 2]]), 1)}, "masked"),
        ("int32", {"image": [[1.5, 0]]}, "cannot hold 1.5"),
        ("int32", {"image": [[np.nan, 0]]}, "cannot hold nan"),
        ("int32", {"image": [[2**31, 0]]}, "cannot hold 2147483648"),
        ("int64", {"image": [[2**70, 0]]}, "cannot hold"),
        ("uint8", {"image": [[-1, 0]]}, "cannot hold -1"),
        ("bool", {"image": [[2, 0]]}, "cannot hold 2"),
    ],
)
def test_a_bad_feed_is_named(dtype, feeds, message):
    with pytest.raises(tx.InvalidArgumentError, match=message):
        echo(dtype, (None, 2))(feeds)


def test_updates_persist_and_a_failed_call_changes_nothing():
    model = counter()
    assert [int(model(x)["y"]) for x in (6, 4)] == [2, 5]
    with pytest.raises(tx.InvalidArgumentError, match=r"'divide' = FloorDiv\(int32\[\], int32\[\]\)"):
        model(0)
    assert model.variables == {"count": 5}


def test_apply_is_pure_and_scans():
    model = counter()

    def step(variables, x):
        results, variables = model.apply(variables, {"x": x})
        return variables, results["y"]

    variables, ys = jax.lax.scan(step, model.variables, jnp.array([6, 4, 1]))
    assert (ys.tolist(), variables, model.variables) == ([2, 5, 17], {"count": 17}, {"count": 0})
    with pytest.raises(tx.InvalidArgumentError, match=r"model\.apply"):
        jax.jit(model)(1)


@pytest.mark.parametrize(
    ("transform", "error"),
    [
        (lambda f: f, tx.InvalidArgumentError),
        (jax.grad, tx.InvalidArgumentError),
        (lambda f: lambda x: jax.vmap(f)(jnp.stack([x * 0 + 1, x])), tx.InvalidArgumentError),
        (jax.jit, jax.errors.JaxRuntimeError),
        (lambda f: jax.jit(jax.grad(f)), jax.errors.JaxRuntimeError),
        (lambda f: jax.jit(lambda x: jax.vmap(f)(jnp.stack([x * 0 + 1, x]))), jax.errors.JaxRuntimeError),
        (lambda f: lambda x: jax.lax.map(f, x[None]), jax.errors.JaxRuntimeError),
    ],
)
def test_checks_hold_under_transformations(transform, error):
    g = tx.Graph()
    checked = g.op(
        "CheckNumerics", g.op("Log", g.placeholder("x", (), "float32")), message="the log", name="guard"
    )
    model = tx.translate(g, outputs={"y": checked})
    function = transform(lambda x: model.apply({}, x)[0]["y"])
    assert np.isfinite(function(jnp.float32(2))).all()
    with pytest.raises(error, match=r"'guard'.*the log"):
        jax.block_until_ready(function(jnp.float32(-2)))
    assert np.isnan(model.apply({}, -2.0, checks=False)[0]["y"])


def test_work_on_weights_is_done_once_and_again_when_they_change():
    model, x = scaled(), np.ones((1, 40), np.float32)
    assert "rsqrt" in model.hlo(x)
    assert "rsqrt" not in model.hlo(x, stage="optimized_hlo")
    assert model(x)["y"][0, 0] == 0.5
    model.variables["w"] = np.full(40, 16.0)
    assert model(x)["y"][0, 0] == 0.25
    model.variables = {"w": jnp.ones(40)}
    assert model(x)["y"][0, 0] == 1


def test_a_bad_variable_is_named_and_changes_nothing():
    model = scaled()
    with pytest.raises(tx.InvalidArgumentError, match="no variable 'ww'"):
        model.variables = {"w": np.ones(40), "ww": 1}
    with pytest.raises(tx.InvalidArgumentError, match=r"Variable 'w' must be float32\[40\]"):
        model.apply({"w": np.ones(3)}, np.ones((1, 40)))
    assert model.variables["w"][0] == 4
    model.variables["w"] = np.ones(3)
    with pytest.raises(tx.InvalidArgumentError, match="Variable 'w'"):
        model(np.ones((1, 40)))
    model.variables = {"w": np.ones(40)}
    assert model(np.ones((1, 40)))["y"][0, 0] == 1


def test_one_compile_for_each_shape(compiles):
    model = scaled()
    for rows in (1, 2, 1, 2, 1):
        model(np.ones((rows, 40), np.float32))
        model.variables = {"w": np.full(40, rows, np.float32)}
    assert len(compiles) == 2


def test_a_fed_value_specializes_the_program(compiles):
    g = tx.Graph()
    half = g.op("FloorDiv", g.placeholder("size", (2,), "int32"), 2)
    model = tx.translate(g, outputs={"y": g.op("Reshape", g.placeholder("x", (6,), "float32"), half)})
    for size in ([4, 6], [6, 4], [4, 6]):
        assert model(size=size, x=np.arange(6))["y"].shape == (size[0] // 2, size[1] // 2)
    assert len(compiles) == 2
    padded, _ = jax.jit(lambda size: model.apply({}, {"size": size, "x": np.arange(6)}))(np.int32([4, 6]))
    assert padded["y/shape"].tolist() == [2, 3] and padded["y"][:2, :3].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_weights_are_arguments_and_shape_arithmetic_is_gone():
    g = tx.Graph()
    x = g.placeholder("x", (None, 4, 5), "float32")
    size = g.op("Prod", g.op("Slice", g.op("Shape", x), [1], [2]), [0])
    flat = g.op("Reshape", x, g.op("Pack", [-1, size]))
    model = tx.translate(g, outputs={"y": g.op("MatMul", flat, np.full((20, 3), 1.25, np.float32))})
    text = model.hlo({"x": np.zeros((2, 4, 5))})
    assert "f32[20,3]{1,0} parameter" in text
    assert "s32" not in text
    assert model.outputs["y"].shape == (None, 3)


def test_random_ops_advance_from_the_seed():
    g = tx.Graph()
    y = g.op("RandomUniform", [3], dtype="float32")
    first, second = (tx.translate(g, outputs={"y": y}, seed=7) for _ in range(2))
    draws = [[model()["y"].tolist() for _ in range(2)] for model in (first, second)]
    assert draws[0] == draws[1]
    assert draws[0][0] != draws[0][1]
    with pytest.raises(tx.InvalidArgumentError, match="needs rng"):
        first.apply({})


def test_threads_lose_no_update():
    model = counter()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: int(model(12)["y"]), range(400)))
    assert sorted(seen) == list(range(1, 401))


def test_threads_get_their_own_results():
    model = scaled()
    inputs = [np.full((1 + n % 5, 40), n, np.float32) for n in range(100)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, results in zip(inputs, pool.map(model, inputs)):
            np.testing.assert_allclose(results["y"], x / 2, rtol=1e-6)


def test_a_dropped_model_frees_its_weights():
    g = tx.Graph()
    x = g.op("Mul", g.placeholder("x", (77,), "float32"), np.arange(77, dtype=np.float32))
    model = tx.translate(g, outputs={"y": g.op("AddV2", x, g.variable("w", np.ones(77, np.float32)))})
    model(np.ones(77))
    jax.grad(lambda v, model: model.apply(v, np.ones(77))[0]["y"].sum())(model.variables, model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
    assert not [array for array in jax.live_arrays() if array.shape == (77,)]


def test_a_repeated_call_sees_new_feeds_variables_and_failures():
    g = tx.Graph()
    quotient = g.op("FloorDiv", g.variable("w", 12), g.placeholder("x", (None,), "int32"))
    model = tx.translate(g, outputs={"y": quotient})
    assert [model([x])["y"].item() for x in (1, 2, 3)] == [12, 6, 4]
    with pytest.raises(tx.InvalidArgumentError, match="division by zero"):
        model([0])
    variables = model.variables
    for w in (24, 36):
        variables["w"] = w
        assert [model([x])["y"].item() for x in (1, 2)] == [w, w // 2]
    assert model([1, 2])["y"].tolist() == [36, 18] and list(model.variables) == ["w"]


def wide_counter():
    g = tx.Graph()
    step = g.op("AssignAdd", g.variable("count", np.int64(2**40)), np.int64(1))
    return tx.translate(g, outputs={"count": g.op("Sub", step, np.int64(2**40))})


@pytest.mark.parametrize(
    "transform", [jax.jit, lambda f: lambda: jax.lax.scan(lambda *_: (0, f()), 0, length=3)]
)
def test_state_is_refused_under_a_transformation_with_no_traced_feed(transform):
    model = wide_counter()
    with pytest.raises(tx.InvalidArgumentError, match=r"call model\.apply"):
        transform(lambda: model()["count"])()
    assert int(model()["count"]) == 1


def test_a_held_dict_of_variables_stays_live():
    model = wide_counter()
    held = model.variables
    model()
    assert int(held["count"]) == 2**40 + 1
    held["count"] = 2**40 + 10
    assert [int(model()["count"]) for _ in range(2)] == [11, 12]


def test_a_model_keeps_its_kernels(registry):
    g = tx.Graph()
    y = g.op("Neg", g.placeholder("x", (None,), "float32"))
    model = tx.translate(g, outputs={"y": y})
    tx.register_op("Neg", override=True)(lambda x: x)
    assert model([1, 2])["y"].tolist() == [-1, -2]
    assert tx.translate(g, outputs={"y": y})([1, 2])["y"].tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_state_of_its_own(duplicate):
    model = wide_counter()
    model()
    other = duplicate(model)
    assert [int(m()["count"]) for m in (other, other, model)] == [2, 3, 2]

    digits = tx.load(pathlib.Path(__file__).parents[1] / "examples" / "digits")
    image = np.ones((1, 8, 8, 1), np.float32)
    assert duplicate(digits)(image)["probabilities"].tolist() == digits(image)["probabilities"].tolist()


def test_a_compile_blocks_no_other_thread(registry):
    started, released = threading.Event(), threading.Event()

    @tx.register_op("Slow")
    def slow(x):
        if x.size == 2:
            started.set()
            assert released.wait(30)
        return x

    g = tx.Graph()
    model = tx.translate(g, outputs={"y": g.op("Slow", g.placeholder("x", (None,), "float32"))})
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(model, [1, 2])
        assert started.wait(30)
        assert model([3])["y"] == 3
        released.set()
        assert waiting.result()["y"].tolist() == [1, 2]


def test_programs_for_several_shapes_share_what_they_precompute():
    def count():
        return sum(x.shape == (40,) for x in jax.live_arrays())

    model = scaled()
    model(np.ones((1, 40)))
    before = count()
    for rows in (2, 3, 4):
        assert model(np.ones((rows, 40)))["y"].tolist() == [[0.5] * 40] * rows
    assert count() <= before


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_import_leaves_the_collector_on_and_frozen_objects_frozen(is_frozen):
    program = f"import gc, tf2xla_py as tx; {'gc.freeze(); ' * is_frozen}tx.load"
    program += "; print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"True {is_frozen}\n"
