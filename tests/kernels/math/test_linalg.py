import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, op, raw

singular = np.float32([[1, 0, -1], [-1, 1, 0], [0, -1, 1]])
eye = np.eye(3, dtype=np.float32)


def complexes(*shape):
    return floats(*shape, dtype=np.complex128)


def definite(*shape, dtype=np.float32):
    """Its lower triangle is that of a positive definite matrix; the upper one is noise."""
    a = floats(*shape, dtype=dtype)
    return np.tril(a @ a.mT.conj() + np.eye(shape[-1], dtype=dtype)) + np.triu(a, 1)


def cholesky_below(a):
    """Where it fails, TensorFlow leaves the upper triangle uninitialized."""
    return tf.linalg.band_part(tf.linalg.cholesky(a), -1, 0)


def projectors(vectors):
    """The same whatever the vectors' signs."""
    return vectors[..., None, :] * tf.math.conj(vectors[..., None, :, :])


def eigh(a):
    e, v = tf.linalg.eigh(a)
    return tf.math.real(e), projectors(v)


def eig(a):
    e, v = tf.linalg.eig(a)
    order = tf.argsort(tf.math.real(e) + tf.math.imag(e))
    return tf.gather(e, order), tf.gather(projectors(v), order, axis=-1)


def svd(a, full=False):
    s, u, v = tf.linalg.svd(a, full_matrices=full)
    return (
        s,
        projectors(u),
        projectors(v),
        tf.matmul(u[..., : s.shape[-1]], v[..., : s.shape[-1]], adjoint_b=True),
    )


def log_determinant(a):
    sign, log = tf.linalg.slogdet(a)
    return tf.stop_gradient(sign), tf.math.real(log)


def triangular_solves(a, b):
    return [
        tf.linalg.triangular_solve(a, b, lower, adjoint)
        for lower in (True, False)
        for adjoint in (True, False)
    ]


def all_on_empty(a):
    results = [raw(name, a) for name in ("Cholesky", "Qr", "Svd", "Lu", "MatrixInverse", "SelfAdjointEigV2")]
    return results, tf.linalg.det(a), tf.linalg.slogdet(a), tf.linalg.eig(a), tf.linalg.solve(a, a)


CASES = [
    op("Cholesky", definite(2, 3, 3, dtype=np.complex128)).with_gradient(),
    graph("indefinite", cholesky_below, np.stack([definite(3, 3), -eye])),
    op("Cholesky", floats(2, 3)).refused("must be square"),
    op("CholeskyGrad", definite(2, 3, 3), floats(2, 3, 3, seed=1)),
    op("Qr", complexes(2, 4, 3)).with_gradient(),
    op("Qr", floats(2, 4), full_matrices=True).with_gradient(),
    op("Qr", floats(4, 2, dtype=np.float16), full_matrices=True),
    op("Qr", floats(2, 0), full_matrices=True),
    op("Qr", floats(2)).refused("rank 2 or more"),
    op("Lu", floats(2, 4, 4), output_idx_type=tf.int64),
    op("Lu", complexes(6, 5, 5)),
    op("Lu", singular).refused("not invertible"),
    op("MatrixDeterminant", complexes(2, 3, 3)).with_gradient(),
    op("MatrixDeterminant", np.stack([singular, eye, 0 * eye])).with_gradient(),
    op("MatrixDeterminant", np.diag(np.float32([1e30, 1e30, -1e-30, 1e-30]))),
    op("LogMatrixDeterminant", np.stack([singular, -eye, eye * np.nan])),
    graph("log_determinant", log_determinant, complexes(2, 3, 3)).with_gradient(),
    op("MatrixInverse", complexes(2, 3, 3), adjoint=True).with_gradient(),
    op("MatrixInverse", definite(3, 3).astype(np.float16)),
    op("MatrixInverse", np.stack([eye, singular])).refused("not invertible"),
    op("MatrixInverse", eye * np.nan).refused("not invertible"),
    op("MatrixSolve", floats(2, 3, 3), floats(2, 3, 2)).with_gradient(),
    op("MatrixSolve", singular, eye, adjoint=True).refused("not invertible"),
    op("MatrixSolve", eye[None], eye).refused("same batch shape"),
    graph("triangular", triangular_solves, complexes(2, 1, 3, 3), complexes(3, 3, 2)).with_gradient(),
    op("MatrixTriangularSolve", floats(2, 3, 3), floats(3, 3, 3)).refused("broadcast"),
    op("MatrixSolveLs", floats(2, 4, 3), floats(2, 4, 2), np.float64(0.5)).with_gradient(0, 1),
    op("MatrixSolveLs", complexes(2, 4), complexes(2, 1), np.float64(0)).with_gradient(0, 1),
    op("MatrixSolveLs", singular, floats(3, 2), 0.0, fast=False),
    op("MatrixSolveLs", 0 * eye, eye, 0.0).refused("rank deficient"),
    op("MatrixSolveLs", eye, eye, np.float64(-1)).refused("non-negative"),
    graph("eigh", eigh, complexes(2, 4, 4)).with_gradient(),
    op(
        "SelfAdjointEigV2",
        np.float64([[[2, 9], [1, 2]], [[1, 0], [2, 7]], [[3, 0], [-1, 1]], [[2, 0], [0, 1]]]),
    ),
    op("SelfAdjointEigV2", eye).with_gradient(),
    graph("eigvalsh", tf.linalg.eigvalsh, floats(3, 3)).with_gradient(),
    op("SelfAdjointEigV2", eye * np.nan).refused("NaN"),
    graph("eig", eig, floats(4, 4, dtype=np.float64)).with_gradient(),
    graph("eigvals", tf.linalg.eigvals, complexes(2, 4, 4)).with_gradient(),
    graph("svd_tall", svd, complexes(2, 4, 2)).with_gradient(),
    graph("svd_wide_full", lambda a: svd(a, full=True), floats(2, 3)).with_gradient(),
    graph("singular_values", lambda a: tf.linalg.svd(a, compute_uv=False), floats(2, 3, 5)).with_gradient(),
    op("Svd", np.float32([floats(2, 2), floats(2, 2, seed=1), [[np.inf, 0], [0, 1]]])),
    op("Svd", eye).with_gradient(),
    op("Svd", floats(2, 0), full_matrices=True),
    graph("empty_matrices", all_on_empty, floats(2, 0, 0)),
    graph("empty_batch", all_on_empty, floats(0, 2, 2)),
    op("TridiagonalMatMul", *complexes(3, 2, 1, 4), complexes(2, 4, 3)).with_gradient(),
    op("TridiagonalMatMul", *floats(3, 1, 4), floats(3, 2)).refused(r"shape \(1, 3\)"),
    op(
        "TridiagonalSolve", floats(2, 3, 6, dtype=np.float64), floats(2, 6, 2, dtype=np.float64)
    ).with_gradient(),
    op("TridiagonalSolve", complexes(3, 1), complexes(1, 2), perturb_singular=True),
    op(
        "TridiagonalSolve", np.float32([[[1, np.nan], [0, 1], [np.nan, 1]], np.ones((3, 2))]), floats(2, 2, 1)
    ),
    op(
        "TridiagonalSolve",
        np.float32([[[1, 0], [0, 1], [0, 1]], floats(3, 2)]),
        floats(2, 2, 1),
        partial_pivoting=False,
    ),
    op("TridiagonalSolve", floats(2, 4), floats(4, 1)).refused(r"shape \(3, 4\)"),
]

test_against_tensorflow = compare(CASES)


def test_perturbing_a_singular_system_finds_its_null_vector():
    diagonals, rhs = np.ones((3, 2), np.float32), np.float32([[1], [0]])
    x = np.asarray(tx.ops.TridiagonalSolve(diagonals=diagonals, rhs=rhs, perturb_singular=True))
    assert_same(x / x[0], np.float32([[1], [-1]]))


def test_full_singular_vectors_have_no_gradient():
    with pytest.raises(tx.UnsupportedOpError, match="no gradient"):
        jax.grad(lambda a: tx.ops.Svd(input=a, full_matrices=True)[1].sum())(floats(4, 2))


a, b = definite(2, 2, 2, dtype=np.float64)[:, ::-1, ::-1] + 9 * np.eye(2), floats(2, 2, 1, dtype=np.float64)
OLD_NAMES = {
    "SelfAdjointEig": [a[0]],
    "BatchSelfAdjointEig": [a],
    "BatchSelfAdjointEigV2": [a],
    "BatchCholesky": [a],
    "BatchCholeskyGrad": [a, a],
    "BatchSvd": [a],
    "BatchMatrixDeterminant": [a],
    "BatchMatrixInverse": [a],
    "BatchMatrixSolve": [a, b],
    "BatchMatrixSolveLs": [a, b, np.float64(0)],
    "BatchMatrixTriangularSolve": [a, b],
}


@covers(*OLD_NAMES)
def test_names_that_only_old_graphs_may_use():
    old = tf.Graph()
    with old.as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": 10}))
        outputs = [x.name for name, inputs in OLD_NAMES.items() for x in raw(name, *inputs)]
    results = tx.translate(old.as_graph_def(), outputs=outputs)()
    with tf.compat.v1.Session(graph=old) as session:
        for name, expected in zip(outputs, session.run(outputs)):
            assert_same(results[name], expected, name)
