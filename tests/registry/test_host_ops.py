"""Ops of a user's own that run on the host, and the options that place a node."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tf2xla_py as tx

pytestmark = pytest.mark.usefixtures("registry")


def text_model(*ops, **outputs):
    g = tx.Graph()
    x = g.placeholder("text", (None,), "string")
    for name in ops:
        x = g.op(name, x)
    return tx.translate(g, outputs={"y": x} | {name: build(g, x) for name, build in outputs.items()})


@pytest.mark.parametrize("dtype", [object, str])
def test_text_in_a_result_becomes_bytes(dtype):
    @tx.register_op("Title", host=True)
    def title(text: tx.Static) -> np.ndarray:
        return np.array([item.decode().title() for item in text.flat], dtype).reshape(text.shape)

    model = text_model("Title", length=lambda g, x: g.op("StringLength", x))
    results = model(text=["élan vital", ""])
    assert results["y"].tolist() == ["Élan Vital".encode(), b""]
    assert results["length"].tolist() == [11, 0]
    assert tx.ops.Title(text=["a b"]).tolist() == [b"A B"]


def test_the_numbers_behind_a_host_op_are_compiled_and_differentiable():
    @tx.register_op("Letters", dynamic=True)
    def letters(text: tx.Static) -> np.ndarray:
        tx.require(all(item.islower() for item in text.flat), "text must be in lower case")
        return np.array([letter - ord("a") for item in text.flat for letter in item], np.int32)

    def score(g, ids):
        rows = g.op("GatherV2", g.variable("table", np.ones((26, 2), np.float32)), ids, 0)
        return g.op("MatMul", rows, np.float32([[1], [2]]))

    model = text_model("Letters", score=score)
    for text in (["ab", "a"], ["z"], []):
        assert model(text=text)["score"].tolist() == [[3]] * len("".join(text))
    feeds = {"text": np.array([b"ab", b"a"], object)}
    assert "dot" in model.regions(feeds)[-1].hlo()
    gradient = jax.grad(lambda params: model.apply(params, feeds)[0]["score"].sum())(dict(model.variables))
    assert gradient["table"][:3].tolist() == [[2, 4], [1, 2], [0, 0]]
    with pytest.raises(tx.InvalidArgumentError, match=r"Letters.*lower case"):
        model(text=["A"])


def test_a_host_op_may_take_numbers():
    @tx.register_op("Median", host=True)
    def median(x: tx.Static) -> np.ndarray:
        return np.asarray(np.median(x))

    g = tx.Graph()
    x = g.placeholder("x", (None, 2), "float32")
    model = tx.translate(
        g, outputs={"y": g.op("Neg", g.op("Median", g.op("MatMul", x, x, transpose_a=True)))}
    )
    assert [model(np.float32(x))["y"] for x in ([[1, 2]], [[1, 2], [1, 0]])] == [-2, -2]
    assert model(np.float32([[3, 1]]))["y"] == -3


@pytest.mark.parametrize("heavy", [False, True])
def test_only_a_heavy_op_is_compiled_for_sizes_that_data_decides(heavy):
    tx.register_op("Double", heavy=heavy)(lambda x: 2 * x)
    g = tx.Graph()
    found = g.op("Where", g.op("StringLength", g.placeholder("text", (None,), "string")))
    model = tx.translate(g, outputs={"y": g.op("Double", found)})
    feeds = {"text": np.array([b"", b"a", b"b"], object)}
    assert model(feeds)["y"].tolist() == [[2], [4]]
    assert len(model.regions(feeds)) == heavy


def test_an_input_that_sizes_the_result_is_computed_first():
    @tx.register_op("Ones", sized_by=lambda attrs: {"count": -1}, heavy=True)
    def ones(ctx, count: tx.MaybeStatic) -> jax.Array:
        return jnp.ones(ctx.known(count, "count").item())

    g = tx.Graph()
    count = g.op("ArgMax", g.placeholder("x", (40,), "float32"), 0)
    model = tx.translate(g, outputs={"y": g.op("Ones", count)})
    assert [model(np.eye(40, dtype=np.float32)[n])["y"].shape for n in (3, 0, 7)] == [(3,), (0,), (7,)]


def test_a_result_of_shapes_alone_sizes_one_static_program():
    @tx.register_op("Rows", shape_only=True)
    def rows(x: jax.Array) -> np.ndarray:
        return np.array(x.shape[:1], np.int32)

    g = tx.Graph()
    model = tx.translate(
        g, outputs={"y": g.op("Fill", g.op("Rows", g.placeholder("x", (50, 2), "float32")), 1.0)}
    )
    assert "f32[50]" in model.hlo()
