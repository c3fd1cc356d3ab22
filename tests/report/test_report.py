"""What the report says. test_report_page.py tests the page in a browser."""

import itertools
import json
import pathlib
import re
import sys

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import floats
from tf2xla_py import cli
from tf2xla_py.report.contents import contents

DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"


def by_name(data):
    return {node["name"]: node for node in data["nodes"]}


def with_op(data, op):
    return [node for node in data["nodes"] if node["op"] == op]


def traced(function, *specs):
    return contents(tx.translate(tf.function(function, autograph=False).get_concrete_function(*specs)), None)


def test_a_node_has_its_attributes_shapes_hlo_and_costs(compiles):
    g = tx.Graph()
    x = g.placeholder("x", (2, 6, 6, 3), "float32")
    y = g.op("Conv2D", x, floats(3, 3, 3, 4), strides=[1, 1, 1, 1], padding="VALID", name="conv")
    y = g.op("Neg", g.op("Tanh", y, name="squash"), name="flip")
    data = contents(tx.translate(g, outputs={"y": y}, tune=False), None)
    assert len(compiles) == 1

    nodes = by_name(data)
    conv = nodes["conv"]
    assert conv["attributes"].items() >= {"padding": "VALID", "data_format": "NHWC", "T": "float32"}.items()
    inputs = [data["nodes"][index]["outputs"][port] for index, port in conv["inputs"]]
    assert (inputs, conv["outputs"]) == (["float32[2,6,6,3]", "float32[3,3,3,4]"], {0: "float32[2,4,4,4]"})
    assert [" convolution(" in line for line in conv["hlo"]] == [True]
    assert (conv["flops"], conv["bytes"]) == (2 * 128 * 27, 4 * (216 + 108 + 128))
    assert (nodes["squash"]["flops"], nodes["squash"]["bytes"]) == (128, 4 * 256)

    fused = [{key for _, key in k["lines"]} for k in data["kernels"] if k["opcode"] == "fusion"]
    assert any(keys >= {nodes["squash"]["hloKey"], nodes["flip"]["hloKey"]} for keys in fused)
    assert (data["memory"]["arguments"], data["memory"]["results"]) == (4 * (216 + 108), 4 * 128)


def test_flops_agree_with_xla_and_a_gather_reads_only_its_rows():
    def model(x, table, rows):
        pooled = tf.nn.max_pool2d(
            tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1] * 4, "VALID"), 2, 2, "VALID"
        )
        return tf.einsum("bhwc,cd->bhwd", pooled, floats(8, 16)), tf.gather(table, rows)

    specs = tf.TensorSpec((2, 10, 10, 4)), tf.TensorSpec((1000, 8)), tf.TensorSpec((3,), tf.int32)
    data = traced(model, *specs)
    matmuls = jax.jit(
        lambda x, k, y, w: (
            jax.lax.conv_general_dilated(x, k, (1, 1), "VALID", feature_group_count=4),
            y @ w,
        )
    ).lower(floats(2, 4, 10, 10), floats(8, 1, 3, 3), floats(2, 4, 4, 8), floats(8, 16))
    assert (
        sum(node["flops"] for node in data["nodes"] if node["hasMatmul"]) == matmuls.cost_analysis()["flops"]
    )
    assert with_op(data, "MaxPool")[0]["flops"] == 2 * 8 * 8 * 8
    assert 2 * 3 * 8 * 4 <= with_op(data, "GatherV2")[0]["bytes"] < 300


def test_loops_multiply_where_their_length_is_known():
    def repeat(x, steps, step):
        return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, step(x)), (0, x))[1]

    def model(x, steps):
        nested = repeat(x, 3, lambda x: repeat(x, 5, lambda x: x @ x))
        growing = tf.while_loop(
            lambda x: tf.shape(x)[0] < 16,
            lambda x: [tf.sin(tf.concat([x, x], 0))],
            [x],
            [tf.TensorShape([None, 4])],
        )
        return nested, repeat(x, steps, tf.tanh), growing[0]

    data = traced(model, tf.TensorSpec((4, 4)), tf.TensorSpec((), tf.int32))
    found = {op: with_op(data, op)[0] for op in ("MatMul", "Tanh", "Sin")}
    assert {op: (node["runs"], node["flops"], node["isPartial"]) for op, node in found.items()} == {
        "MatMul": (15, 15 * 128, False),
        "Tanh": (1, 16, True),
        "Sin": (2, 32 + 64, False),
    }
    assert found["MatMul"]["bytes"] == 15 * 128
    assert any(" dot(" in line for line in found["MatMul"]["hlo"])


def test_branches_with_the_same_names_stay_apart():
    def model(x, y, choice):
        return tf.cond(choice, lambda: tf.reduce_sum(x * x), lambda: tf.reduce_sum(y * y))

    data = traced(model, tf.TensorSpec((10,)), tf.TensorSpec((7,)), tf.TensorSpec((), tf.bool))
    boxes = data["boxes"]
    found = {boxes[boxes[node["box"]]["parent"]]["label"]: node["flops"] for node in with_op(data, "Mul")}
    assert found == {"then_branch": 10, "else_branch": 7}
    for node in with_op(data, "Mul"):
        assert [f"f32[{node['flops']}]" in line for line in node["hlo"]] == [True]


def test_a_custom_gradient_is_passed_by():
    @tf.custom_gradient
    def steep(x):
        return tf.sin(x), lambda gradient: 2 * gradient

    data = traced(lambda x: tf.cos(steep(x)), tf.TensorSpec((3,)))
    assert [with_op(data, op)[0]["flops"] for op in ("Sin", "Cos")] == [3, 3]
    assert len(data["boxes"][0]["picture"]["edges"]) >= 3


def test_the_command_draws_only_what_computes(tmp_path):
    assert not cli.main(["report", str(DIGITS), "--out", str(tmp_path / "report.html")])
    data = json.loads(re.search(r'json">(.*?)</script>', (tmp_path / "report.html").read_text())[1])
    ops = {data["nodes"][box["node"]]["op"] for box in data["boxes"] if box["node"] is not None}
    assert ops >= {"Input", "Conv2D", "Softmax", "Output"}
    assert not ops & {"Const", "Identity", "NoOp", "ReadVariableOp", "VarHandleOp"}
    assert not any("PartitionedCall" in box["label"] for box in data["boxes"])
    assert with_op(data, "ReadVariableOp")

    picture = data["boxes"][0]["picture"]
    tops = {box: top for box, _, top, _, _ in picture["boxes"]}
    assert len(picture["edges"]) == len(tops) - 1
    assert all(tops[tail] < tops[head] for tail, head, _ in picture["edges"])


def test_a_tangle_loses_its_longest_edges_and_says_so():
    g = tx.Graph()
    made = [g.placeholder("x", (), "float32")]
    for _ in range(30):
        made.append(g.op("AddN", made))
    picture = contents(tx.translate(g, outputs={"y": made[-1]}), None)["boxes"][0]["picture"]
    assert picture["omitted"] > 0
    assert len(picture["edges"]) + picture["omitted"] == 30 * 31 // 2 + 1
    assert {(tail, head) for tail, head, _ in picture["edges"]} >= set(itertools.pairwise(range(1, 33)))


def test_host_nodes_have_their_shapes_and_region_nodes_their_hlo():
    g = tx.Graph()
    x, text = g.placeholder("x", (4, 8), "float32"), g.placeholder("text", (4,), "string")
    match = g.op("Equal", text, np.array(b"a", object), name="match")
    x = g.op("MatMul", x, floats(8, 8), name="first")
    rows = g.op("Where", g.op("LogicalAnd", match, g.op("IsFinite", g.op("Sum", x, 1))), name="find")
    y = g.op("GatherNd", x, rows, name="pick")
    y = g.op("Neg", g.op("Tanh", g.op("MatMul", y, floats(8, 3), name="second"), name="squash"), name="flip")
    model, feeds = tx.translate(g, outputs={"y": y}), {"x": floats(4, 8), "text": ["a", "secret", "a", "a"]}
    data = contents(model, feeds)
    nodes = by_name(data)
    found = {name: (nodes[name]["place"], nodes[name]["outputs"][0]) for name in ("match", "find", "second")}
    assert found == {
        "match": ("host", "bool[4]"),
        "find": ("host", "int64[3,1]"),
        "second": ("region 1", "float32[3,3]"),
    }
    assert (nodes["first"]["place"], nodes["first"]["flops"]) == ("region 0", 2 * 4 * 8 * 8)
    assert " dot(" in nodes["second"]["hlo"][0] and not nodes["find"]["hlo"]
    assert "second" in model.regions(feeds)[1].hlo() and data["regions"] == 2
    fused = [{key for _, key in kernel["lines"]} for kernel in data["kernels"]]
    assert any(keys >= {nodes["squash"]["hloKey"], nodes["flip"]["hloKey"]} for keys in fused)
    assert "secret" not in json.dumps(data)
    with pytest.raises(tx.DynamicShapeError, match="give arrays"):
        contents(model, feeds | {"x": jax.ShapeDtypeStruct((4, 8), np.float32)})


def test_shapes_alone_give_the_padded_program():
    g = tx.Graph()
    x = g.placeholder("x", (4, 8), "float32")
    rows = g.op("GatherNd", x, g.op("Where", g.op("Greater", x[:, 0], 0.0), name="find"))
    model = tx.translate(g, outputs={"y": g.op("MatMul", rows, np.ones((8, 3), np.float32), name="dense")})
    data = contents(model, jax.ShapeDtypeStruct((4, 8), np.float32))
    (dense,) = [node for node in data["nodes"] if node["name"] == "dense"]
    assert data["regions"] == 0 and dense["flops"] == 2 * 4 * 8 * 3
    assert "float32[<=4,3]" in json.dumps(dense) and " dot(" in "".join(dense["hlo"])


def test_a_loop_on_the_host_sums_its_steps_and_changes_no_state():
    calls = tf.Variable(0)

    def step(i, x):
        return i + 1, tf.gather(x @ tf.ones((2, 2)), tf.where(tf.reduce_sum(x, 1) > 1)[:, 0])

    def model(x):
        calls.assign_add(1)
        return tf.while_loop(
            lambda i, _: i < 3, step, (0, x), (tf.TensorShape([]), tf.TensorShape([None, 2]))
        )[1]

    model = tx.translate(tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec((3, 2))))
    data = contents(model, np.float32([[0, 0], [1, 1], [2, 2]]))
    (matmul,), (where,) = with_op(data, "MatMul"), with_op(data, "Where")
    assert (matmul["runs"], matmul["flops"]) == (3, 2 * 4 * (3 + 2 + 2))
    assert (matmul["place"], matmul["outputs"][0]) == ("regions 0-1", "float32[3,2], float32[2,2]")
    assert (where["isOnHost"], where["runs"], where["outputs"][0]) == (True, 3, "int64[2,1]")
    assert any(key == matmul["hloKey"] for kernel in data["kernels"] for _, key in kernel["lines"])
    assert [int(x) for x in model.variables.values()] == [0]


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.delattr(tx, "report")
    for name in [name for name in sys.modules if name.startswith("tf2xla_py.report")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(tx.Error, match=r"needs pygraphviz.*\[report\]"):
        __import__("tf2xla_py.report")


@pytest.mark.parametrize("on_host", [False, True])
def test_a_profile_gives_the_time_to_the_nodes_that_take_it(on_host):
    g = tx.Graph()
    x, calls = g.placeholder("x", (256, 256), "float32"), g.variable("calls", 0)
    (y,) = g.op("While", [0, x], cond=lambda i, y: i < 9, body=lambda i, y: (i + 1, y @ x), name="loop")[1:]
    y = g.op("MatMul", y[:2], x, name="small", after=[g.op("AssignAdd", calls, 1)])
    model = tx.translate(g, outputs={"y": g.op("AsString", y[0], name="text") if on_host else y})
    data = contents(model, np.eye(256), is_timed=True)
    seconds = {name: node["seconds"] for name, node in by_name(data).items()}
    assert seconds["loop/MatMul"] > 5 * seconds["small"] > 0
    assert sum(seconds.values()) <= data["profile"]["timed"] * (1 + 1e-9)
    assert max(kernel["seconds"] for kernel in data["kernels"]) >= seconds["loop/MatMul"] / 2
    assert not on_host or seconds["text"] > 0
    assert model.variables["calls"] == 0
    with pytest.raises(tx.Error, match="give arrays"):
        contents(model, None, is_timed=True)


def test_a_run_of_boxes_is_labelled_by_its_layers():
    g = tx.Graph()
    y = g.placeholder("x", (2,), "float32")
    for index in range(130):
        y = g.op("Tanh", y, name=f"net/layer_{index}/Tanh")
    labels = [box["label"] for box in contents(tx.translate(g), None)["boxes"] if box["parent"] == 0]
    assert labels[1:-1] == ["layer_0 … layer_42", "layer_43 … layer_85", "layer_86 … layer_129"]
