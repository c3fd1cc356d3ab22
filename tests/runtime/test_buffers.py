"""A caller may reuse a NumPy array as soon as they have handed it over."""

import numpy as np
import pytest

import tf2xla_py as tx
from oracle import aligned

SIZE = 1 << 20  # Large enough that XLA is still at work when the call returns.


def fed(op, dynamic=False):
    g = tx.Graph()
    x = g.placeholder("x", None, "float32")
    outputs = {"y": g.op(op, x) if op else x} | ({"where": g.op("Where", x)} if dynamic else {})
    return tx.translate(g, outputs=outputs)


def with_variable():
    g = tx.Graph()
    return tx.translate(g, outputs={"y": g.op("Abs", g.variable("v", np.zeros(SIZE, np.float32)))})


@pytest.mark.parametrize(
    ("model", "call"),
    [
        (fed("Identity"), lambda model, x: model(x)["y"]),
        (fed("Abs"), lambda model, x: model(x)["y"]),
        (fed(None, dynamic=True), lambda model, x: model(x)["y"]),
        (fed("Abs"), lambda model, x: model.apply({}, x)[0]["y"]),
        (with_variable(), lambda model, x: model.apply({"v": x})[1]["v"]),
        (None, lambda _, x: tx.ops.Abs(x=x)),
    ],
    ids=["passed through", "computed", "on the host", "apply", "apply's variables", "ops"],
)
def test_a_result_keeps_its_value(model, call):
    for _ in range(10):
        x = aligned(np.ones(SIZE, np.float32))
        y = call(model, x)
        x[::-1] = 7
        assert (np.asarray(y) == 1).all()


def test_an_assigned_variable_keeps_its_value():
    model, x = with_variable(), aligned(np.ones(SIZE, np.float32))
    model.variables = {"v": x}
    x[:] = 7
    assert (np.asarray(model()["y"]) == 1).all()


def test_a_graph_keeps_the_values_it_was_built_with():
    g, x = tx.Graph(), aligned(np.ones(100, np.float32))
    tensors = [g.constant(x), g.variable("v", x), g.op("Const", value=x, dtype=x.dtype), g.op("Abs", x)]
    x[:] = 7
    assert (np.asarray(tx.translate(g, outputs={"y": g.op("AddN", tensors)})()["y"]) == 4).all()
