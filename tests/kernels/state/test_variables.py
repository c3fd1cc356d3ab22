import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, floats, graph, ints, op, raw, variable

x, y = floats(2, 3), floats(2, 3, seed=1)
resource, ref = variable(x), variable(x, ref=True)


def unset():
    handle = tf.raw_ops.VarHandleOp(shape=[], dtype=tf.float32, shared_name="handle")
    reference = tf.raw_ops.VariableV2(shape=[], dtype=tf.float32)
    return raw("VarIsInitializedOp", handle) + raw("IsVariableInitialized", reference)


def accumulate(a, b):
    total = tf.raw_ops.TemporaryVariable(shape=a.shape, dtype=a.dtype, var_name="total")
    total = tf.raw_ops.AssignAdd(ref=tf.raw_ops.Assign(ref=total, value=a), value=b)
    return tf.raw_ops.DestroyTemporaryVariable(ref=total, var_name="total")


def destroy(value):
    handle = tf.raw_ops.VarHandleOp(shape=value.shape, dtype=value.dtype, shared_name="gone")
    with tf.control_dependencies([raw("AssignVariableOp", handle, value)]):
        destroyed = raw("DestroyResourceOp", handle, ignore_lookup_error=False)
    with tf.control_dependencies([destroyed]):
        return raw("VarIsInitializedOp", handle)


def resize(first, second):
    """A second handle hides the first value's type and shape from TensorFlow's graph builder."""
    assigned = []
    for value in (first, second):
        handle = tf.raw_ops.VarHandleOp(shape=None, dtype=value.dtype, shared_name="resized")
        with tf.control_dependencies(assigned):
            assigned = [raw("AssignVariableOp", handle, value)]
    with tf.control_dependencies(assigned):
        return raw("ReadVariableOp", handle, dtype=second.dtype)


def legacy(value):
    return tf.raw_ops.Assign(ref=tf.raw_ops.Variable(shape=value.shape, dtype=value.dtype), value=value)


CASES = [
    op("AssignVariableOp", resource, y),
    op("AssignVariableOp", resource, floats(4), validate_shape=True).refused(r"\(2, 3\), but .* \(4,\)"),
    graph("resize", resize, x, floats(4)),
    graph("retype", resize, x, ints(1)).refused("holds float32, not int32"),
    op("AssignAddVariableOp", resource, y),
    op("AssignAddVariableOp", resource, floats(3)).refused(r"update has shape \(3,\)"),
    op("AssignSubVariableOp", variable(ints([5, 1 << 40], np.int64)), ints([7, 1], np.int64)),
    op("Assign", ref, y),
    op("Assign", ref, floats(4)).refused(r"\(2, 3\), but .* \(4,\)"),
    op("AssignAdd", ref, y),
    op("AssignSub", ref, y),
    op("VarIsInitializedOp", resource),
    op("IsVariableInitialized", ref),
    op("VariableShape", resource, out_type=tf.int64),
    op("DisableCopyOnRead", resource),
    op("RefSelect", ints(1), [ref, variable(y, ref=True)]),
    op("RefSelect", ints(1), [ref]).refused(r"\[0, 1\), got 1"),
    op("CountUpTo", variable(ints(2), ref=True), limit=3),
    op("CountUpTo", variable(ints(3), ref=True), limit=3).refused("Reached limit of 3"),
    op("ResourceCountUpTo", variable(ints(2, np.int64)), limit=3, T=tf.int64),
    graph("unset", unset),
    graph("temporary", accumulate, x, y),
    graph("destroy", destroy, x),
    graph("legacy", legacy, x),
]

test_against_tensorflow = compare(CASES)


def test_a_variable_that_nothing_set_is_named():
    g = tx.Graph()
    total = g.op("AssignAdd", g.op("VariableV2", name="total", shape=(), dtype="float32"), 1.0)
    model = tx.translate(g, outputs={"total": total})
    with pytest.raises(tx.InvalidArgumentError, match="variable 'total' has no value"):
        model()
    model.variables = {"total": np.float32(2)}
    assert [model()["total"] for _ in range(2)] == [3, 4]
