import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tf2xla_py as tx
from tf2xla_py.graph import GraphData, Node, Tensor

pytestmark = pytest.mark.usefixtures("registry")
x = np.float32([[1, 2], [3, 4]])


def repeat(x: jax.Array, times: tx.StaticInts, *, axis: int = 0) -> jax.Array:
    return jnp.repeat(x, np.array(times), axis)


def test_a_signature_serves_as_the_schema():
    assert tx.register_op("Repeat", "RepeatV2")(repeat) is repeat
    assert {"Repeat", "RepeatV2"} <= set(tx.supported_ops())
    assert tx.ops.Repeat(x=x, times=[2, 1]).tolist() == [[1, 2], [1, 2], [3, 4]]
    assert tx.ops.RepeatV2(x, [0, 1], axis=1).tolist() == [[2], [4]]

    g = tx.Graph()
    y = g.op("Neg", g.op("Repeat", g.placeholder("x", (2, 2), "float32"), [1, 2], axis=1))
    model = tx.translate(g, outputs={"y": y})
    assert model.outputs == {"y": tx.TensorSpec((2, 3), "float32")}
    assert model(x)["y"].tolist() == [[-1, -2, -2], [-3, -4, -4]]


def test_lists_in_and_several_results_out():
    @tx.register_op("Extremes")
    def extremes(values: list[jax.Array], shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.stack(values).min(0) + shift, jnp.stack(values).max(0) + shift

    low, high = tx.ops.Extremes(values=[x, -x, 2 * x], shift=1.0)
    assert (low.tolist(), high.tolist()) == ((1 - x).tolist(), (2 * x + 1).tolist())


def test_a_duplicate_is_refused_unless_it_overrides():
    assert tx.ops.Neg(x=x)[0, 0] == -1
    with pytest.raises(tx.Error, match="override=True"):
        tx.register_op("Fresh", "Neg")(lambda x: x)
    assert "Fresh" not in tx.supported_ops()
    tx.register_op("Neg", override=True)(lambda x: x + 10)
    assert tx.ops.Neg(x=x)[0, 0] == 11


def test_a_kernel_may_call_ops_and_their_checks_are_the_models():
    tx.register_op("Pick")(lambda x, i: tx.ops.GatherV2(params=x, indices=i, axis=0))
    g = tx.Graph()
    model = tx.translate(g, outputs={"y": g.op("Pick", x, g.placeholder("i", (), "int32"))})
    assert model(1)["y"].tolist() == [3, 4]
    assert "callback" not in model.hlo()
    with pytest.raises(tx.InvalidArgumentError, match="GatherV2"):
        model(2)


def test_an_attribute_that_the_kernel_does_not_name_is_never_ignored():
    tx.register_op("MatMul", override=True)(lambda a, b: a @ b)
    assert tx.ops.MatMul(a=x, b=x, transpose_a=False)[0, 0] == 7
    with pytest.raises(tx.UnsupportedOpError, match="transpose_a=True"):
        tx.ops.MatMul(a=x, b=x, transpose_a=True)


def test_a_kernels_own_exception_keeps_its_type_and_names_the_node():
    tx.register_op("Broken")(lambda x: 1 // 0)
    with pytest.raises(ZeroDivisionError) as caught:
        tx.ops.Broken(x, name="here")
    assert "'here' = Broken(float32[2,2])" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("AddV2", {"x": x, "y": x.astype(np.int32)}, "y must be float32, got int32"),
        ("AddV2", {"x": x}, "input 'y' is missing"),
        ("AddV2", {"x": np.int8(1), "y": 300}, "cannot hold 300"),
        ("Tanh", {"x": np.int32(1)}, "'T' must be one of .*; got int32"),
        ("MatMul", {"a": x, "b": x, "transpose": True}, "did you mean 'transpose_"),
        ("MatMul", {"a": x, "b": x, "transpose_a": "yes"}, "must be bool, got 'yes'"),
        ("MirrorPad", {"input": x, "paddings": [[0, 0]] * 2}, "attribute 'mode' is missing"),
        ("MirrorPad", {"input": x, "paddings": [[0, 0]] * 2, "mode": "WRAP"}, "REFLECT, SYMMETRIC; got WRAP"),
        ("ConcatV2", {"values": x, "axis": 0}, "must be a list"),
    ],
)
def test_a_bad_call_is_named(op, arguments, message):
    with pytest.raises(tx.InvalidArgumentError, match=message):
        getattr(tx.ops, op)(**arguments)


def test_an_unknown_op_gets_a_suggestion():
    assert not hasattr(tx.ops, "Conv2d")
    with pytest.raises(tx.UnsupportedOpError, match="did you mean 'Conv2D'"):
        tx.ops.Conv2d()


def test_results_are_grouped_as_in_raw_ops():
    parts = tx.ops.Split(split_dim=0, value=x, num_split=2)
    assert [part.tolist() for part in parts] == [[[1, 2]], [[3, 4]]]
    assert [part.tolist() for part in tx.ops.Split(axis=1, value=x, num_split=1)] == [x.tolist()]
    unique = tx.ops.Unique(x=[5, 3, 5])
    assert (unique.y.tolist(), unique.idx.tolist()) == ([5, 3], [0, 1, 0])


def test_ops_take_any_byte_order():
    assert tx.ops.Neg(x=x.astype(">f4")).tolist() == (-x).tolist()


def test_ops_work_under_transformations():
    def loss(x):
        return tx.ops.Sum(input=tx.ops.Mul(x=x, y=x), axis=[0, 1])

    assert jax.jit(jax.vmap(jax.grad(loss)))(x[None]).tolist() == [(2 * x).tolist()]


def test_a_random_op_under_jit_needs_a_key():
    def draw(rng=None):
        return tx.ops.RandomUniform(shape=[4], dtype="float32", rng=rng)

    assert draw().tolist() != draw().tolist()
    assert jax.jit(draw)(jax.random.key(1)).tolist() == draw(jax.random.key(1)).tolist()
    with pytest.raises(tx.InvalidArgumentError, match="needs rng"):
        jax.jit(draw)()


def test_attribute_values_that_python_takes_for_equal_stay_apart():
    for alpha in (0.0, -0.0):
        y = tx.ops.LeakyRelu(features=np.float32(-1), alpha=alpha)
        assert np.signbit(y) == np.signbit(np.float32(-1) * np.float32(alpha))


def test_rng_must_be_a_key():
    with pytest.raises(tx.InvalidArgumentError, match=r"rng must be a key.*got 3"):
        tx.ops.RandomUniform(shape=[2], dtype="float32", rng=3)


@pytest.mark.parametrize("read_only", [False, True])
def test_a_read_only_node_that_is_only_waited_for_is_left_out(read_only):
    calls = []

    @tx.register_op("Watch", read_only=read_only)
    def watch(x: tx.MaybeStatic) -> None:
        calls.append(x)

    nodes = [
        Node("x", "Const", attrs={"value": x, "dtype": x.dtype}),
        Node("watch", "Watch", (Tensor("x"),)),
        Node("y", "Neg", (Tensor("x"),), after=("watch",)),
    ]
    tx.translate(GraphData({node.name: node for node in nodes}), outputs="y")()
    assert bool(calls) != read_only
