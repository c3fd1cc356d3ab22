import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import bfloat16, compare, floats, graph, op


def complexes(*shape):
    return floats(*shape, dtype=np.complex64)


def whole(*shape, dtype):
    return floats(*shape, low=0, high=100).astype(dtype)


def einsum(equation, *shapes):
    return op("Einsum", [floats(*shape) for shape in shapes], equation=equation)


def every_transpose(a):
    return [tf.matmul(a, a * a, ta, tb) for ta in (False, True) for tb in (False, True)]


def every_type(a):
    types = [tf.float16, tf.bfloat16, tf.float64, tf.int32, tf.int64]
    return [tf.raw_ops.MatMul(a=tf.cast(a, t), b=tf.cast(a, t), transpose_b=True) for t in types]


CASES = [
    graph("transposes", every_transpose, complexes(3, 3)).with_gradient(),
    graph("types", every_type, floats(2, 300, low=0, high=4)),
    op("MatMul", floats(2, 0), floats(0, 3)),
    op("MatMul", floats(2, 3), floats(2, 3)).refused("'inner' sizes 3 and 2"),
    op("MatMul", floats(2, 3, 3), floats(3, 3)).refused("must be matrices"),
    op("SparseMatMul", floats(3, 2), floats(3, 4), transpose_a=True, a_is_sparse=True).with_gradient(),
    op("SparseMatMul", floats(2, 3, dtype=bfloat16), floats(3, 4, dtype=bfloat16)),
    op("BatchMatMul", complexes(2, 4, 3), complexes(2, 4, 5), adj_x=True).with_gradient(),
    op("BatchMatMul", floats(2, 3, 3), floats(1, 3, 3)).refused("batch shapes"),
    op("BatchMatMulV2", complexes(3, 1, 2, 4), complexes(2, 5, 4), adj_y=True).with_gradient(),
    op("BatchMatMulV2", floats(1, 2, 3), floats(0, 3, 4)),
    op("BatchMatMulV2", floats(2, 3, 3), floats(4, 3, 3)).refused("batch sizes 2 and 4"),
    op("BatchMatMulV2", floats(3), floats(3, 3)).refused("rank 2 or more"),
    op("BatchMatMulV3", floats(2, 3), floats(2, 3, 4), Tout=tf.float32).with_gradient(),
    op("BatchMatMulV3", -whole(2, 2, 3, dtype=np.int8), whole(3, 4, dtype=np.uint8), Tout=tf.int32),
    einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)).with_gradient(),
    einsum("i...j,...jk->k...", (2, 3, 1, 4), (5, 4, 2)).with_gradient(),
    einsum("iji,kk->kjj", (2, 3, 2), (4, 4)).with_gradient(),
    einsum("iii->ii", (3, 3, 3)),
    einsum(",a->", (), (3,)),
    einsum("ab,bc->ca", (2, 0), (0, 3)),
    einsum("ab,bc->ac", (2, 1), (3, 3)).refused("'b' sizes 1 and 3"),
    einsum("...a->a", (2, 3)).refused("lacks '...'"),
    einsum("ab->a", (2,)).refused("rank of 1"),
    op("Cross", floats(2, 3), floats(2, 3, seed=1)).with_gradient(),
    op("Cross", whole(3, dtype=np.uint8), whole(3, dtype=np.uint8)[::-1]),
    op("Cross", floats(2), floats(2)).refused("must be 3"),
]

test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize(
    "case",
    [
        op("MatMul", floats(3, 2), floats(4, 3), transpose_a=True, transpose_b=True),
        op("BatchMatMulV2", floats(5, 2, 3), floats(1, 3, 4)),
        einsum("ab,bc->ca", (2, 3), (3, 4)),
    ],
)
def test_a_product_is_one_exact_dot(case):
    built, _, tensors = case.build()
    text = tx.translate(built.as_graph_def(), outputs=[tensors[0].name]).hlo(stage="stablehlo")
    assert text.count("stablehlo.dot_general") == text.count("[HIGHEST, HIGHEST]") == 1
    assert "stablehlo.transpose" not in text and "stablehlo.broadcast" not in text
