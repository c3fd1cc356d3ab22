import pathlib

import iree.compiler
import iree.runtime
import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, ints
from tf2xla_py.inspection import PLATFORMS

DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"
OK = 2**31 - 1


def symbolic(text, dtype=np.float32, scope=None):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(text, scope=scope), dtype)


def translated(function, **specs):
    named = [tf.TensorSpec(*spec, name=name) for name, spec in specs.items()]
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*named))


def round_trip(exported):
    return jax.export.deserialize(exported.serialize(vjp_order=1))


@pytest.fixture(scope="module")
def tensorflow_digits():
    loaded = tf.saved_model.load(DIGITS)
    return lambda images: loaded.serve(images)["probabilities"]


def test_a_symbolic_batch_runs_at_any_size_with_its_gradient(tensorflow_digits):
    exported = tx.load(DIGITS).export(symbolic("b,8,8,1"), PLATFORMS)
    assert isinstance(exported, jax.export.Exported) and exported.platforms == PLATFORMS
    data = exported.serialize(vjp_order=1)
    assert b".py" not in data
    loaded = jax.export.deserialize(data)
    for size in 1, 3:
        images = floats(size, 8, 8, 1)
        assert_same(loaded.call(images)[0], tensorflow_digits(images))
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(images))
        chance = tensorflow_digits(watched)[:, 3]
    assert_same(jax.grad(lambda x: loaded.call(x)[0][:, 3].sum())(images), tape.gradient(chance, watched))


def test_iree_runs_the_text_with_tensorflows_results(tensorflow_digits):
    images = floats(2, 8, 8, 1)
    binary = iree.compiler.compile_str(
        tx.load(DIGITS).export(images).text(),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=generic"],
    )
    result = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync").main(images)
    assert_same(result.to_host(), tensorflow_digits(images))


def test_order_of_arguments_and_results():
    total, scale = tf.Variable(1.0, name="total"), tf.Variable(2.0, name="scale")

    def step(x, shape, at):
        total.assign_add(tf.gather(x, at) * scale)
        return {"y": tf.reshape(x, shape), "z": tf.random.uniform([2])}

    model = translated(step, x=[[4]], shape=[[2], tf.int32], at=[[], tf.int32])
    feeds = {"x": np.float32([1, 2, 3, 4]), "shape": ints([2, 2]), "at": ints(2)}
    exported = model.export(feeds)
    assert exported.arguments == ("x", "at", "total", "rng")
    assert exported.results == ("y", "z", "total", "status")
    text = exported.text()
    assert "callback" not in text and "sdy." not in text and exported.failures[0].split(": ")[-1] in text

    call, key = round_trip(exported).call, jax.random.key(5)
    y, z, after, status = call(feeds["x"], feeds["at"], np.float32(10), key)
    assert (y.tolist(), after, status) == ([[1, 2], [3, 4]], 16, OK)
    assert_same(z, model.apply({}, feeds, rng=key)[0]["z"], exact=True)
    assert "GatherV2" in exported.failures[int(call(feeds["x"], ints(4), after, key)[-1])]


def test_an_unused_input_is_still_an_argument():
    exported = translated(lambda x, y: -y, x=[[2]], y=[[3]]).export()
    assert '%arg0: tensor<2xf32> loc("x"), %arg1: tensor<3xf32> loc("y")' in exported.text()


def test_float64_and_its_gradient_stay_exact():
    exported = round_trip(translated(lambda x: x * x, x=[[], tf.float64]).export())
    with jax.enable_x64(True):
        assert jax.value_and_grad(lambda x: exported.call(x)[0])(np.float64(0.1)) == (0.1 * 0.1, 0.2)


def test_inputs_share_their_symbols():
    scope = jax.export.SymbolicScope()
    model = translated(lambda x, y: tf.concat([x + y, x], 0), x=[[None]], y=[[None]])
    exported = model.export({"x": symbolic("n", scope=scope), "y": symbolic("n", scope=scope)})
    assert exported.call(np.float32([1, 2]), np.float32([3, 4]))[0].tolist() == [4, 6, 1, 2]


def test_the_same_model_gives_the_same_bytes():
    first, second = (tx.load(DIGITS).export(symbolic("b,8,8,1")).serialize() for _ in range(2))
    assert first == second


def test_an_unbounded_loop_exports_without_a_gradient():
    model = translated(lambda x: tf.while_loop(lambda y: y < 9, lambda y: [y * 2], [x])[0], x=[[]])
    assert model.export().call(np.float32(1))[0] == 16
    with pytest.raises(tx.UnsupportedOpError, match="no reverse-mode gradient"):
        model.export().serialize(vjp_order=1)


def test_refusals():
    with pytest.raises(tx.InvalidArgumentError, match="platform must be one of"):
        translated(lambda x: -x, x=[[2]]).export(platforms=["gpu"])
    with pytest.raises(tx.DynamicShapeError, match="not one static program"):
        translated(lambda x: tf.range(x[0]), x=[[20]]).export()
    with pytest.raises(tx.Error, match="TopKV2"):
        translated(lambda x: tf.math.top_k(x, 3).values, x=[[None]]).export(symbolic("n"))

    size = tf.Variable(2, name="size")
    with pytest.raises(tx.DynamicShapeError, match="'size' is needed at compile time, and each call changes"):
        translated(lambda x: (tf.fill([size], x), size.assign_add(1)), x=[[]]).export()
