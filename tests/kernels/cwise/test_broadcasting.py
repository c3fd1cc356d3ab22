import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.kernels.cwise import BCast, binary_map_op, binary_op, broadcast

shapes = st.lists(st.sampled_from([0, 1, 1, 2, 3]), max_size=4).map(tuple)
compatible = mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=3)


@given(st.tuples(shapes, shapes) | compatible.map(lambda found: found.input_shapes))
def test_broadcasting_agrees_with_tensorflow(pair):
    x, y = floats(*pair[0]), floats(*pair[1], seed=1)
    try:
        expected = tf.raw_ops.Sub(x=x, y=y)
    except tf.errors.InvalidArgumentError:
        with pytest.raises(tx.InvalidArgumentError, match="incompatible shapes"):
            tx.ops.Sub(x=x, y=y)
        return
    assert_same(tx.ops.Sub(x=x, y=y), expected, exact=True)
    bcast = BCast(x.shape, y.shape)
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(y))
    assert bcast.output_shape == expected.shape
    assert [bcast.lhs_reduce_axes, bcast.rhs_reduce_axes] == [tuple(side.numpy()) for side in axes]


def test_broadcast_stretches_both_sides():
    lhs, rhs = broadcast(jnp.array([[1], [2]]), jnp.array([3, 4]))
    assert (lhs.tolist(), rhs.tolist()) == ([[1, 1], [2, 2]], [[3, 4], [3, 4]])


def test_a_users_binary_op_gets_broadcast_inputs_and_its_attributes(registry):
    @binary_op("Blend")
    def blend(start, end, *, weight=0.5):
        assert start.shape == end.shape == (2, 3)
        return start + weight * (end - start)

    x, y = floats(2, 1), floats(3)
    assert_same(tx.ops.Blend(x, y), (x + y) / 2)
    assert_same(tx.ops.Blend(start=x, end=y, weight=0.25), 0.75 * x + 0.25 * y)
    with pytest.raises(tx.InvalidArgumentError, match="types must match, got float32 and int32"):
        tx.ops.Blend(x, np.int32(1))


def test_a_users_map_op_gets_scalars(registry):
    @binary_map_op("Gcd")
    def gcd(a, b):
        return jax.lax.while_loop(lambda p: p[1] != 0, lambda p: (p[1], p[0] % p[1]), (a, b))[0]

    a, b = np.int32([[12], [35]]), np.int32([8, 21, 5])
    assert_same(tx.ops.Gcd(a, b), np.gcd(a, b))
    assert_same(tx.ops.Gcd(a[0, 0], b[0]), np.int32(4))


def test_a_built_in_op_is_replaced_only_on_request(registry):
    with pytest.raises(tx.InvalidArgumentError, match="override=True"):
        binary_op("Sub")(jnp.add)
    binary_op("Sub", override=True)(jnp.add)
    assert tx.ops.Sub(x=np.float32(1), y=np.float32(2)) == 3
