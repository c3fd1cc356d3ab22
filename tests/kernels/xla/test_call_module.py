import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from jax.extend import mlir as artifacts
from jax.extend.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph

w, x = floats(3, 3), floats(4, 3)


def dense(w, x):
    return jnp.tanh(x @ w).sum(0) / x.shape[0]


def save(path, function, w, x_spec, **options):
    """A SavedModel of `function(w, x)`, with `w` as its variable."""
    module = tf.Module()
    module.w = tf.Variable(w, name="w")
    converted = jax2tf.convert(function, **options)
    module.f = tf.function(lambda x: {"y": converted(module.w, x)}, input_signature=[x_spec], autograph=False)
    tf.saved_model.save(module, str(path), module.f)
    return path


def translate(function, *specs, **options):
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*specs), **options)


def of_text(body, platforms=("CPU",), **options):
    """The model of a module from a vector of 3 to another."""
    text = f"func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{ {body} \n return %y : tensor<3xf32> }}"
    module = artifacts.serialize_portable_artifact(text, stablehlo.get_minimum_version())
    attrs = {"version": 9, "module": module, "Tout": [tf.float32], "Sout": [[3]], "platforms": platforms}
    return translate(lambda x: xla.call_module([x], **attrs), tf.TensorSpec([3]), **options)


def calling_back(x):
    def mixed(x):
        return jnp.sin(jax2tf.call_tf(lambda x: tf.cumsum(x) * 2, call_tf_graph=True)(x))

    return jax2tf.convert(mixed, with_gradient=False)(x)


def several(x):
    return jax2tf.convert(
        lambda x: (jax.lax.top_k(x, 2), x > 0, x.astype(jnp.bfloat16)), with_gradient=False
    )(x)


CASES = [graph("several_results", several, x), graph("calling_back", calling_back, x)]

test_against_tensorflow = compare(CASES)


@pytest.fixture(scope="module")
def polymorphic(tmp_path_factory):
    options = {"polymorphic_shapes": [None, "b, 3"], "native_serialization_platforms": ["tpu", "cpu"]}
    return tx.load(save(tmp_path_factory.mktemp("dense"), dense, w, tf.TensorSpec([None, 3]), **options))


def test_a_polymorphic_module_takes_any_batch(polymorphic):
    for batch in (x, x[:1]):
        assert_same(polymorphic(batch)["y"], dense(w, batch))
    with pytest.raises(tx.InvalidArgumentError, match="Expected value >= 1"):
        polymorphic(x[:0])


def test_transformations_use_the_saved_gradient(polymorphic):
    def ours(w, x):
        return polymorphic.apply({"w": w}, x)[0]["y"]

    def transformed(function):
        def loss(w, batches):
            return (jax.vmap(function, (None, 0))(w, batches) ** 2).sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1)))(w, floats(2, 4, 3))

    jax.tree.map(assert_same, transformed(ours), transformed(dense))


def test_a_module_lowers_for_its_own_platforms_only(polymorphic):
    assert "stablehlo.tanh" in polymorphic.hlo(x, "stablehlo", platform="tpu")
    with pytest.raises(tx.InvalidArgumentError, match=r"for \['TPU', 'CPU'\], not for CUDA"):
        polymorphic.hlo(x, platform="cuda")


def test_each_platform_of_an_export_gets_its_own_branch():
    def scaled(x):
        return jax.lax.platform_dependent(x, cpu=lambda x: x * 2, tpu=lambda x: x * 3)

    converted = jax2tf.convert(scaled, with_gradient=False, native_serialization_platforms=["tpu", "cpu"])
    model = translate(converted, tf.TensorSpec([4, 3]))
    exported = jax.export.export(jax.jit(model), platforms=["tpu", "cpu"])(x)
    assert_same(*exported.call(x).values(), 2 * x)


def test_64_bits_under_a_32_bit_caller(tmp_path):
    w64, x64 = floats(3, 3, dtype=np.float64), floats(4, 3, dtype=np.float64)
    with jax.enable_x64(True):
        save(tmp_path, dense, w64, tf.TensorSpec([4, 3], tf.float64))
        expected, pull = jax.vjp(dense, w64, x64)
        (gradient, _), x64 = pull(expected), jnp.asarray(x64)
    model = tx.load(tmp_path)
    actual, pull = jax.vjp(jax.jit(lambda variables: model.apply(variables, x64)[0]["y"]), model.variables)
    assert_same(actual, expected)
    assert_same(pull(actual)[0]["w"], gradient)


def test_no_saved_gradient_is_an_error(tmp_path):
    saved = tx.load(save(tmp_path, dense, w, tf.TensorSpec([4, 3]), with_gradient=False))
    with pytest.raises(tx.Error, match="gradient"):
        jax.grad(lambda x: saved(x)["y"].sum())(x)
    bare = of_text("%y = stablehlo.sine %x : tensor<3xf32>")
    with pytest.raises(tx.UnsupportedOpError, match="no gradient"):
        jax.grad(lambda x: sum(bare(x).values()).sum())(x[0])
    with pytest.raises(tx.UnsupportedOpError, match="no gradient"):
        jax.jvp(bare, [x[0]], [x[0]])


def test_lapack_in_a_process_that_never_used_it(tmp_path):
    def factor(w, x):
        return jnp.linalg.cholesky(w @ w.T + x)

    save(
        tmp_path,
        factor,
        w,
        tf.TensorSpec([]),
        with_gradient=False,
        native_serialization_platforms=["cpu", "cuda"],
    )
    script = f"import tf2xla_py as tx; print(tx.load({str(tmp_path)!r})(1.0)['y'][2, 2])"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert float(printed) == pytest.approx(float(factor(w, 1.0)[2, 2]), rel=1e-4)


def test_a_module_reaches_only_allowed_targets():
    call = "%y = stablehlo.custom_call @{}(%x) : (tensor<3xf32>) -> tensor<3xf32>"
    assert "mine" in of_text(call.format("mine"), custom_calls=["mine"]).hlo()
    with pytest.raises(tx.UnsupportedOpError, match=r"custom_calls=\['mine'\]"):
        of_text(call.format("mine"))(x[0])
    callback = "xla_ffi_python_cpu_callback"
    with pytest.raises(tx.UnsupportedOpError, match="would run Python"):
        of_text(call.format(callback), custom_calls=[callback])(x[0])
    outfeed = """%t = stablehlo.create_token : !stablehlo.token
        %u = "stablehlo.outfeed"(%x, %t) : (tensor<3xf32>, !stablehlo.token) -> !stablehlo.token
        %y = stablehlo.sine %x : tensor<3xf32>"""
    with pytest.raises(tx.UnsupportedOpError, match="outfeed"):
        of_text(outfeed)(x[0])


def test_a_module_written_for_many_devices_runs_on_one():
    mesh = jax.sharding.AbstractMesh((2,), ("batch",), (jax.sharding.AxisType.Auto,))
    rows = jax.NamedSharding(mesh, jax.P("batch"))
    sharded = jax.jit(lambda x: jax.lax.with_sharding_constraint(x * 2, rows).sum(0), in_shardings=rows)
    module = jax.export.export(sharded, platforms=["cpu"])(jax.ShapeDtypeStruct(x.shape, x.dtype))
    attrs = {"version": 10, "Tout": [tf.float32], "Sout": [[3]], "platforms": ["CPU"]}
    model = translate(
        lambda x: xla.call_module([x], module=module.mlir_module_serialized, **attrs), tf.TensorSpec([4, 3])
    )
    assert_same(*model(x).values(), 2 * x.sum(0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"module": b"garbage"}, "damaged"),
        ({"args": [x]}, r"takes \(tensor<3xf32>\), got \(tensor<4x3xf32>\)"),
    ],
)
def test_a_call_that_does_not_fit(changes, message):
    module = jax.export.export(jax.jit(jnp.sin))(x[0]).mlir_module_serialized
    attrs = {"args": [x[0]], "module": module, "Tout": [np.float32], "Sout": [[3]], "platforms": ["CPU"]}
    with pytest.raises(tx.InvalidArgumentError, match=message):
        tx.ops.XlaCallModule(version=9, **attrs | changes)
