"""Operators, shapes and types, and control flow from Python functions."""

import time

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
W = np.arange(8.0).reshape(4, 2)

EXPRESSIONS = """x + x; 1 - x; W[:, 0] * x; x / 4; 3 / x; x // 5; x % 5; 2 ** (x / 8); -x; abs(x - 9)
    x @ W; x[0] @ W; W.T[:, :3] @ x[1]; (x > 3) & ~(x >= 9) | (x <= 1) ^ (x < 0); x[1]; x[-1, 2, -2]
    x[:, ::-2]; x[..., None, 1:]; x[()]; x[:10**12]; i / 2; i[0] // -5; i & 6; ~i
    x[i[0, 0, 0]]; x[:, i[0, 0, 0] :, 2]; sum(x[0])"""


@pytest.mark.parametrize("expression", [x.strip() for x in EXPRESSIONS.replace("\n", ";").split(";")])
def test_operators_are_numpys(expression):
    g = tx.Graph()
    x, i = g.placeholder("x", X.shape, "float32"), g.placeholder("i", X.shape, "int32")
    y = eval(expression, {"x": x, "i": i, "W": W})
    wanted = np.asarray(eval(expression, {"x": X, "i": X.astype(np.int32), "W": W.astype(np.float32)}))
    got = tx.translate(g, outputs={"y": y})(x=X, i=X)["y"]
    np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-6, strict=True)
    assert y.dtype == wanted.dtype
    assert all(size in (None, true) for size, true in zip(y.shape or (), wanted.shape))
    assert y.shape == wanted.shape or "i[0, 0, 0] :" in expression


def test_rows_by_their_indices_and_strings():
    g = tx.Graph()
    x = g.placeholder("x", (None,), "string")
    y = x[[2, 0]] + "!"
    assert y.shape == (2,)
    assert tx.translate(g, outputs={"y": y})({x: ["a", "b", "c"]})["y"].tolist() == [b"c!", b"a!"]


def conv(g, x, padding="VALID"):
    return g.op("Conv2D", x, np.ones((3, 3, 3, 8), np.float32), strides=[1, 2, 2, 1], padding=padding)


def inputs(*shapes):
    g = tx.Graph()
    return g, *(g.placeholder(f"x{index}", shape, "float32") for index, shape in enumerate(shapes))


@pytest.mark.parametrize(
    ("shapes", "build", "wanted"),
    [
        ([(None, 3), (5, 3)], lambda g, x, y: x + y, (5, 3)),
        ([(None, 3), (None, 1)], lambda g, x, y: x * y, (None, 3)),
        ([(None, None), (5, 2)], lambda g, x, y: x @ y, (None, 2)),
        ([None, (5, 2)], lambda g, x, y: x + y, None),
        ([(None, 9, None, None)], conv, (None, 4, None, 8)),
        ([(None, 4)], lambda g, x: x[:5], (None, 4)),
        ([(None, 3)], lambda g, x: g.op("Reshape", x, [7, 6]), (7, 6)),
        ([None], lambda g, x: g.op("Reshape", x, [-1, 11]), (None, 11)),
        ([(None, 4, 5)], lambda g, x: g.op("Reshape", x, [g.op("Shape", x)[0], 20]), (None, 20)),
        ([(2, 4, 5)], lambda g, x: g.op("Reshape", x, [g.op("Shape", x)[0], -1]), (2, 20)),
        ([(None, None, 2), (3, 5, 2)], lambda g, x, y: g.op("ConcatV2", [y, x], 2), (3, 5, 4)),
        ([(None, 2)], lambda g, x: g.op("Squeeze", x, squeeze_dims=[0]), (2,)),
        ([(None, 2)], lambda g, x: g.op("Split", 0, x, num_split=11)[0], (None, 2)),
        ([(None, 2)], lambda g, x: g.op("RandomUniform", g.op("Shape", x), dtype="float32"), (None, 2)),
        ([(None, 2)], lambda g, x: g.op("Where", x > 0), (None, 2)),
        ([(None, 2)], lambda g, x: g.op("Unique", x[0]).y, (None,)),
        ([(4, 2), (None, None)], lambda g, x, i: g.op("GatherNd", x, g.op("Cast", i, DstT="int32")), None),
        ([(None, 2)], lambda g, x: g.op("AsString", x), (None, 2)),
        ([(None, 2), (None, 2)], lambda g, x, y: g.op("AddN", [x, y]), (None, 2)),
        ([(None, 4), (None, 1)], lambda g, x, y: g.op("MatrixSolve", x, y), None),
        ([], lambda g: g.op("HashTable", key_dtype="int64", value_dtype="int64"), None),
        ([None], lambda g, x: g.op("EnsureShape", x, shape=[None, 2]), (None, 2)),
        ([(2,)], lambda g, x: g.op("AssignAdd", g.variable("v", [1.0, 2.0]), x), (2,)),
    ],
)
def test_shapes_with_unknown_sizes(shapes, build, wanted):
    assert build(*inputs(*shapes)).shape == wanted


@pytest.mark.parametrize(
    ("shapes", "build", "message"),
    [
        ([(2, 3), (5, 2)], lambda g, x, y: g.op("MatMul", x, y), r"MatMul\(float32\[2,3\], float32\[5,2\]\)"),
        ([(None, 3), (5, 2)], lambda g, x, y: x @ y, r"MatMul\(float32\[\?,3\]"),
        ([(None, 3), (None, 4)], lambda g, x, y: x + y, "AddV2"),
        ([(None, None, None, 4)], conv, "Conv2D"),
        ([(2, 3)], lambda g, x: g.op("Reshape", x, [4, -1]), "Reshape"),
        ([(None, 3)], lambda g, x: x[:, 3], "StridedSlice"),
        ([(2, 3)], lambda g, x: x[0, 0, 0], "StridedSlice"),
        ([(2, 3)], lambda g, x: x[1.5], "index must be"),
        ([(2, 3)], lambda g, x: x[True], "index must be"),
        ([(2, 3)], lambda g, x: x + "a", "must be float32"),
        ([(2, 3)], lambda g, x: bool(x), "If"),
        ([(2, 3)], lambda g, x: x == 0, "Equal"),
        ([(2, 3)], lambda g, x: np.asarray(x), "no value yet"),
        ([(None, 3)], lambda g, x: list(x), "number of rows"),
        ([(2,)], lambda g, x: g.op("While", [x], cond=lambda x: x > 0, body=lambda x: x), "one scalar"),
        ([()], lambda g, x: g.op("While", [x], cond=lambda x: x > 0, body=lambda x: x > 0), "agree"),
        ([()], lambda g, x: g.op("If", x, [x], then_branch=lambda x: [x, x], else_branch=abs), "agree"),
        ([()], lambda g, x: g.op("If", x, [x], then_branch=abs), "all be Python functions"),
        (
            [()],
            lambda g, x: g.op("If", x, then_branch=lambda: g.variable("v", 1), else_branch=int),
            "outside",
        ),
    ],
)
def test_a_mistake_is_refused_at_its_line_and_leaves_no_trace(shapes, build, message):
    g, *tensors = inputs(*shapes)
    with pytest.raises(tx.InvalidArgumentError, match=message):
        build(g, *tensors)
    assert len(g.nodes) == len(shapes)


def test_a_custom_op_gets_its_type_from_its_kernel(registry):
    tx.register_op("Twice")(lambda x: jax.numpy.stack([x, x]) > 0)
    g, x = inputs((None, 3))
    y = g.op("Twice", x)
    assert (y.shape, y.dtype) == ((2, None, 3), bool)


def test_loops_and_branches_nest_and_close_over_tensors(tmp_path):
    g, x = inputs((2,))
    w = g.variable("w", [2.0, 3.0])

    def body(i, y):
        (y,) = g.op("If", i % 2 > 0, then_branch=lambda: y * w, else_branch=lambda: y + x)
        return i + 1, y

    steps, y = g.op("While", [0, x], cond=lambda i, y: i < 4, body=body, name="loop")
    (y,) = g.op("Case", steps - 3, [y], branches=[lambda y: y * 0, lambda y: -y])
    assert y.shape == (2,)
    model = tx.translate(g, outputs={"y": y})
    assert model([1, 1])["y"].tolist() == [-10, -21]  # -(2 * x * w + x) * w
    gradient = jax.grad(lambda variables: model.apply(variables, [1, 1])[0]["y"].sum())(model.variables)
    assert gradient["w"].tolist() == [-9, -13]

    g.save(tmp_path / "loop.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString((tmp_path / "loop.pb").read_bytes()), name="")
        assert session.run(y.name, {"x0:0": [1, 1]}).tolist() == [-10, -21]


def test_a_loop_variable_may_grow_and_a_body_may_update_a_variable():
    g, x = inputs((1, 2))
    count, inner = g.variable("count", 0), []

    def body(y):
        inner.append(g.op("AssignAdd", count, 1))
        return g.op("ConcatV2", [y, y], 0, name="twice")

    (y,) = g.op("While", [x], cond=lambda y: g.op("Shape", y)[0] < 5, body=body)
    assert y.shape == (None, 2)
    model = tx.translate(g, outputs={"y": y})
    assert model([[1, 2]])["y"].shape == (8, 2)
    assert model.variables["count"] == 3
    with pytest.raises(tx.InvalidArgumentError, match="of a function"):
        inner[0] + 1


def test_building_and_editing_are_linear():
    def seconds(count):
        start, (g, y) = time.process_time(), inputs((None, 4))
        for index in range(count):
            y = g.op("Relu", y * float(index))
        for node in g.find(op="Relu"):
            g.replace(g[node], g.op("Elu", *node.inputs))
        assert len(g.find(op="Elu")) == count
        return time.process_time() - start

    seconds(2)
    assert seconds(3200) < 24 * seconds(400)
