import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jaxlib.xla_client import hlo as xla

import tf2xla_py as tx
from oracle import floats
from tf2xla_py.inspection import PLATFORMS, STAGES
from tf2xla_py.inspection.hlo import node_of

DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"
IMAGES = jax.ShapeDtypeStruct((2, 8, 8, 1), np.float32)
TEXT_STAGES = STAGES[:3]


def small(name="conv"):
    g = tx.Graph()
    x = g.placeholder("x", (1, 6, 6, 3), "float32")
    kernel = g.op("Const", value=floats(3, 3, 3, 4), dtype="float32", name="weights/kernel")
    y = g.op("Conv2D", x, kernel, strides=[1, 1, 1, 1], padding="SAME", name=name)
    return tx.translate(g, outputs={"y": g.op("Tanh", y, name="squash")})


def nodes_in(text):
    return set(map(node_of, text.splitlines())) - {None}


@pytest.mark.parametrize("stage", TEXT_STAGES)
def test_instructions_carry_node_names_and_no_python_paths(stage):
    text = small().hlo(stage=stage)
    assert nodes_in(text) == {"conv", "squash"}
    assert '"x"' in text
    assert ".py" not in text


def test_parameters_are_named_after_inputs_variables_and_constants():
    def parameters(text):
        return re.findall(r'parameter\(\d+\), metadata=\{op_name="([^"]*)"', text)

    assert parameters(small().hlo()) == ["x", "weights/kernel"]
    model = tx.load(DIGITS)
    assert sorted(parameters(model.hlo(IMAGES))) == sorted(["image", *model.variables])
    assert all(f'loc("{name}")' in model.hlo(IMAGES, "stablehlo") for name in model.variables)
    assert {"image", "digits/classify/bias"} <= set(parameters(model.hlo(IMAGES, "optimized_hlo")))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_direct_stages_need_no_device_and_keep_each_convolution(platform):
    model = tx.load(DIGITS)
    text = model.hlo(IMAGES, platform=platform)
    assert text.count(" convolution(") == 3
    assert xla.hlo_module_from_text(text).name == "jit_model"
    assert model.hlo(IMAGES, "stablehlo", platform).count("stablehlo.convolution") == 3


@pytest.mark.parametrize("stage", STAGES)
def test_text_does_not_depend_on_what_ran_before(stage):
    used = small()
    used(floats(1, 6, 6, 3))
    assert small().hlo(stage=stage) == used.hlo(stage=stage)


def test_dot_graph_names_the_nodes():
    graph = small().hlo(stage="optimized_hlo_dot")
    assert graph.startswith("digraph") and "squash" in graph


@pytest.mark.parametrize("stage", TEXT_STAGES)
def test_any_name_survives(stage):
    name = 'a "b"\\c/é\x1b[31m'
    text = small(name).hlo(stage=stage)
    assert name in nodes_in(text)
    assert text.isascii() and "\x1b" not in text


@pytest.mark.parametrize("stage", TEXT_STAGES)
@pytest.mark.parametrize("pattern", ["squ", "^squash$", "*ash"])
def test_node_keeps_only_the_matching_instructions(stage, pattern):
    lines = small().hlo(stage=stage, node=pattern).splitlines()
    assert lines and all(node_of(line) == "squash" for line in lines)


@pytest.mark.parametrize("stage", TEXT_STAGES)
def test_nodes_in_a_loop_are_named_after_the_loop(stage):
    def repeat(x):
        body = lambda i, y: (i + 1, tf.sin(y, name="wave"))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 9, body, (0, x), name="loop")[1]

    function = tf.function(repeat, autograph=False).get_concrete_function(tf.TensorSpec([64]))
    text = tx.translate(function).hlo(stage=stage)
    assert {node_of(line) for line in text.splitlines() if re.search(r"[ .]sine[ (]", line)} == {
        "loop/loop/wave"
    }


@pytest.mark.parametrize("stage", TEXT_STAGES)
def test_loops_whose_nodes_share_a_name_are_told_apart(stage):
    g = tx.Graph()
    x = g.placeholder("x", (64,), "float32")
    for op in ("Sin", "Cos"):
        cond, body = tx.Graph(), tx.Graph()
        i, j = (f.placeholder("i", (), "int32") for f in (cond, body))
        _, y = (f.placeholder("x", (64,), "float32") for f in (cond, body))
        goes_on = g.function(f"cond_{op}", cond, [cond.op("Less", i, 9)])
        step = g.function(f"body_{op}", body, [body.op("AddV2", j, 1), body.op(op, y, name="wave")])
        _, x = g.op("While", [0, x], cond=goes_on, body=step, name=op)
    text = tx.translate(g, outputs={"y": x}).hlo(stage=stage)
    assert {node_of(line) for line in text.splitlines() if re.search(r"[ .]cosine[ (]", line)} == {"Cos/wave"}


def test_a_primitive_is_not_taken_for_part_of_a_name():
    g = tx.Graph()
    x = g.op("Tanh", g.placeholder("x", (3,), "float32"), name="a")
    x = g.op("ArgMax", g.op("Sin", x, name="a/tanh"), np.int32(0), name="a/ArgMax")
    lines = tx.translate(g, outputs=[x]).hlo().splitlines()
    found = {op: node_of(line) for line in lines for op in ("tanh", "sine", "call") if f" {op}(" in line}
    assert found.items() <= {"tanh": "a", "sine": "a/tanh", "call": "a/ArgMax"}.items() and len(found) >= 2


def test_jitted_helpers_are_inlined_and_dead_code_is_dropped(monkeypatch):
    def sloppy(x: jax.Array) -> jax.Array:
        jnp.cos(x)
        return jnp.where(x > 0, x, jnp.roll(x, 1))

    monkeypatch.setitem(tx.registry.KERNELS, "Sloppy", None)
    tx.register_op("Sloppy", override=True)(sloppy)
    g = tx.Graph()
    model = tx.translate(g, outputs=[g.op("Sloppy", g.placeholder("x", (4,), "float32"), name="n")])
    for stage in "hlo", "stablehlo":
        text = model.hlo(stage=stage)
        assert "cosine" not in text and "call" not in text
        assert all(node_of(line) == "n" for line in text.splitlines() if re.search(r"select|slice", line))


def test_a_status_is_a_result_only_if_a_check_can_fail():
    def results(divisor, **options):
        g = tx.Graph()
        x = g.placeholder("x", (40,), "int32")
        model = tx.translate(
            g, outputs={"y": g.op("FloorDiv", x, x if divisor is None else divisor)}, **options
        )
        return re.findall(r'jax.result_info = "(\w+)"', model.hlo(stage="stablehlo"))

    assert results(None) == ["y", "status"]
    assert results(None, checks=False) == ["y"]
    assert results(np.arange(1, 41, dtype=np.int32)) == ["y"]


def test_symbolic_sizes_reach_stablehlo():
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b,8,8,1"), np.float32)
    model = tx.load(DIGITS)
    assert 'tensor<?x8x8x1xf32> loc("image")' in model.hlo(images, "stablehlo")
    with pytest.raises(tx.InvalidArgumentError, match=r"HLO needs sizes, not the symbols \[b\]"):
        model.hlo(images)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": "mlir"}, "stage must be one of"),
        ({"platform": "gpu"}, "platform must be one of"),
        ({"stage": "optimized_hlo", "platform": "tpu"}, "device's compiler.*not on tpu"),
        ({"stage": "optimized_hlo_dot", "node": "conv"}, "needs a stage of text"),
        ({"node": "sqash"}, "did you mean 'squash'"),
        ({"node": "("}, "must be a regular expression"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tx.InvalidArgumentError, match=message):
        small().hlo(**options)


def test_an_op_made_of_a_high_level_primitive():
    g = tx.Graph()
    draws = g.op("StatelessMultinomial", g.placeholder("logits", (2, 3), "float32"), 4, [1, 2], name="draw")
    assert 'op_name="draw"' in tx.translate(g, outputs=[draws]).hlo()
