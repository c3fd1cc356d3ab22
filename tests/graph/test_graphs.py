"""Building graphs, choosing their ends, and what is said of broken ones."""

import ast
import dataclasses
import re

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from tf2xla_py.graph import Function, FunctionRef, GraphData, Node, Tensor


def chain():
    g = tx.Graph()
    x = g.placeholder("x", (None, 2), "float32")
    g.op("Square", g.op("AddV2", x, 1, name="middle"), name="y")
    return g, x


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda g, x: g.op("Rellu", x), tx.UnsupportedOpError, "did you mean 'Relu'"),
        (lambda g, x: g.op("Relu", x, alpha=1), tx.InvalidArgumentError, "Relu: has no attribute 'alpha'"),
        (lambda g, x: g.op("Mul", x, np.int32(1)), tx.InvalidArgumentError, "y must be float32, got int32"),
        (lambda g, x: g.op("Relu", x, x), tx.InvalidArgumentError, "takes 1 inputs"),
        (lambda g, x: g.op("Relu", x, name="y"), tx.InvalidArgumentError, "named 'y' already"),
        (
            lambda g, x: g.op("Relu", tx.Graph().placeholder("z", (), "float32")),
            tx.InvalidArgumentError,
            "this graph",
        ),
    ],
)
def test_a_mistake_is_reported_at_its_line_and_leaves_no_trace(mistake, error, message):
    g, x = chain()
    before = list(g.nodes)
    with pytest.raises(error, match=message):
        mistake(g, x)
    assert list(g.nodes) == before


def test_ends_default_to_the_placeholders_and_the_final_tensors():
    model = tx.translate(chain()[0])
    assert model.inputs == {"x": tx.TensorSpec((None, 2), "float32")}
    assert model.outputs == {"y": tx.TensorSpec((None, 2), "float32")}
    for results in (model([[1, 2]]), model(x=[[1, 2]]), model({"x:0": [[1, 2]]})):
        assert results["y"].tolist() == [[4, 9]]


def test_any_tensor_can_be_an_input_and_names_keep_their_spelling():
    model = tx.translate(chain()[0], inputs=["middle:0"], outputs=["y:0", "middle"])
    assert {name: y.tolist() for name, y in model({"middle:0": [3]}).items()} == {"y:0": [9], "middle": [3]}


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ({"outputs": ["midle"]}, "did you mean 'middle'"),
        ({"outputs": ["y:1"]}, "has 1 outputs"),
        ({"inputs": [], "outputs": ["y"]}, r"need \['x'\]"),
        ({"inputs": ["x", "x:0"]}, "twice"),
        ({"signature": "serve"}, "no signature 'serve'"),
    ],
)
def test_bad_ends_are_named(ends, message):
    with pytest.raises(tx.InvalidArgumentError, match=message):
        tx.translate(chain()[0], **ends)


def test_all_unsupported_ops_come_in_one_error_whose_advice_works():
    g = tx.Graph()
    text = g.op("ReadFile", g.placeholder("path", (), "string"), name="text")
    ids = g.op("PyFuncStateless", [text], token="f", Tout=["int64"], name="ids")[0]
    g.op("Square", ids, name="y")
    g.op("MatchingFiles", text, name="off_the_path")
    with pytest.raises(tx.UnsupportedOpError) as caught:
        tx.translate(g, outputs=["y"])
    message = str(caught.value)
    for part in (
        "ReadFile (it would run Python or touch files): node 'text'",
        "PyFuncStateless (it would run Python or touch files): node 'ids'",
        "['ids:0']",
        "register_op",
    ):
        assert part in message
    assert "MatchingFiles" not in message
    assert tx.translate(g, inputs=["ids:0"], outputs=["y"])([3])["y"].tolist() == [9]


def test_a_saved_model_can_be_cut_inside_its_functions(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1]), 0)
    module.rows = tf.Variable([[1.0, 2.0], [3.0, 4.0]])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(words):
        stems = tf.numpy_function(lambda x: x, [words], tf.string, stateful=False)
        return {"y": tf.reshape(tf.gather(module.rows, module.table.lookup(stems)), [-1, 2])}

    tf.saved_model.save(module, tmp_path, serve)
    with pytest.raises(tx.UnsupportedOpError, match="PyFunc") as caught:
        tx.load(tmp_path)
    (stems,) = ast.literal_eval(re.search(r"inputs=(\[.*?\])", str(caught.value))[1])
    assert tx.load(tmp_path, inputs=[stems])(["b"])["y"].tolist() == [[3, 4]]


@pytest.mark.parametrize("effect", ["WriteFile", "PyFunc"])
def test_a_model_is_data(tmp_path, effect):
    target = tmp_path / "written"

    def model(x):
        if effect == "WriteFile":
            tf.io.write_file(str(target), "text")
        else:
            tf.numpy_function(target.touch, [], [])
        return x + 1

    with pytest.raises(tx.UnsupportedOpError, match=f"{effect} .*run Python or touch files"):
        tx.translate(tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(())))
    assert not target.exists()


def calls(count, width=1):
    """Functions that each call the last one `width` times in a row, around a negation."""
    x, float32 = Tensor("x"), np.dtype("float32")
    functions = {"f0": Function("f0", {x: float32}, {"c0": Node("c0", "Neg", (x,))}, (Tensor("c0"),))}
    for level in range(1, count + 1):
        sources = [x, *(Tensor(f"c{i}") for i in range(width))]
        nodes = {f"c{i}": Node(f"c{i}", f"f{level - 1}", (sources[i],)) for i in range(width)}
        functions[f"f{level}"] = Function(f"f{level}", {x: float32}, nodes, (sources[-1],))
    nodes = [Node("x", "Placeholder", attrs={"dtype": float32}), Node("y", f"f{count}", (x,))]
    return GraphData({node.name: node for node in nodes}, functions)


def test_depth_is_no_obstacle():
    assert tx.translate(calls(1500), outputs=["y"])(2.0)["y"] == -2
    g = tx.Graph()
    y = g.placeholder("x", (), "float32")
    for _ in range(5000):
        y = g.op("Identity", y)
    assert tx.translate(g, outputs={"y": y})(2.0)["y"] == 2


def test_calls_that_multiply_are_refused_and_the_limit_can_be_raised(monkeypatch):
    with pytest.raises(tx.LimitError, match=r"limits\.max_nodes"):
        tx.translate(calls(60, width=2), outputs=["y"])
    monkeypatch.setattr(tx.limits, "max_nodes", 10)
    with pytest.raises(tx.LimitError):
        tx.translate(calls(3, width=2), outputs=["y"])
    monkeypatch.setattr(tx.limits, "max_nodes", 100)
    assert tx.translate(calls(3, width=2), outputs=["y"])(2.0)["y"] == 2


def test_nesting_past_the_limit_is_refused():
    g = calls(tx.limits.max_depth + 1)
    for name, function in list(g.functions.items())[1:]:
        branch = FunctionRef(function.nodes["c0"].op)
        node = Node("c0", "If", (Tensor("x"),) * 2, {"then_branch": branch, "else_branch": FunctionRef("f0")})
        g.functions[name] = dataclasses.replace(function, nodes={"c0": node})
    with pytest.raises(tx.LimitError, match=r"limits\.max_depth"):
        tx.translate(g, outputs=["y"])


def test_the_folder_refuses_to_fill_the_memory():
    g = tx.Graph()
    huge = g.op("Cumsum", g.op("Fill", [1 << 20, 1 << 20], 1), 0)
    model = tx.translate(g, outputs={"y": g.op("Fill", g.op("Max", huge, [0, 1], keep_dims=True), 0.0)})
    with pytest.raises(tx.LimitError, match=r"limits\.max_bytes"):
        model()


@pytest.mark.parametrize("place", [np.asarray, jax.device_put])
def test_running_out_of_memory_after_dispatch_keeps_the_variables(place):
    g = tx.Graph()
    x = g.placeholder("x", (None, 1), "float32")
    largest = g.op("TopKV2", g.op("AddV2", x, g.op("Transpose", x, [1, 0])), 2)[0]
    total = g.op("AssignAdd", g.variable("total", 0.0), g.op("Max", largest, [0, 1]))
    model = tx.translate(g, outputs={"y": total})
    with pytest.raises(tx.LimitError, match="out of memory"):
        model(place(np.ones((1 << 22, 1), np.float32)))
    assert model([[1], [1]])["y"] == 2


def test_running_out_of_memory_is_our_error():
    g = tx.Graph()
    model = tx.translate(
        g, outputs={"y": g.op("Fill", [1 << 22, 1 << 22], g.placeholder("x", (), "float32"))}
    )
    with pytest.raises(tx.LimitError, match="out of memory"):
        model(1.0)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((Tensor("y"),) * 2, "cycle: .*'middle'"),
        ((Tensor("gone"),) * 2, "'middle' .* 'gone'"),
        ((Tensor("x", 3),) * 2, "x:3"),
    ],
)
def test_a_malformed_graph_is_named_by_node(inputs, message):
    g = chain()[0].snapshot()
    g.nodes["middle"] = dataclasses.replace(g.nodes["middle"], inputs=inputs)
    with pytest.raises(tx.ModelFileError, match=message):
        tx.translate(g, outputs=["y"])([[1, 2]])


def test_recursion_is_named_by_function_and_node():
    g = calls(2)
    g.functions["f0"].nodes["c0"] = Node("c0", "f2", (Tensor("x"),))
    with pytest.raises(tx.ModelFileError, match=r"recursive.*'f2'.*node 'c0'"):
        tx.translate(g, outputs=["y"])
