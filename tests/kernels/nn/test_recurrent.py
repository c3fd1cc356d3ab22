import jax
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import rnn_grad  # noqa: F401  (registers the gradient of BlockLSTM)

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, op, raw


def many(count, *shape):
    return [floats(*shape, seed=seed) for seed in range(count)]


x = floats(4, 2, 5)
lstm = [*many(2, 2, 3), floats(8, 12), *many(3, 3), floats(12)]
gru = [x[0], floats(2, 3), floats(8, 6), floats(8, 3), floats(6), floats(3)]


def block(name, length, **attrs):
    """TensorFlow leaves all but the states unset past the sequence's length."""

    def build(*args):
        return [y if i in (1, 6) else y[:length] for i, y in enumerate(raw(name, *args, **attrs))]

    return graph(name, build, np.int64(length), x, *lstm)


CASES = [
    op("LSTMBlockCell", x[0], *lstm, use_peephole=True, cell_clip=0.5, forget_bias=0.3),
    op("LSTMBlockCell", *[y.astype(np.float16) for y in (x[0], *lstm)]),
    op("LSTMBlockCell", x[0, :, :4], *lstm).refused(r"w must have shape \[7, 12\], got \[8, 12\]"),
    *[op("LSTMBlockCellGrad", x[0], *lstm, *many(8, 2, 3), use_peephole=p) for p in (False, True)],
    block("BlockLSTM", 3, use_peephole=True, cell_clip=0.5).with_gradient(),
    block("BlockLSTM", 4).with_gradient(),
    block("BlockLSTMV2", 3, use_peephole=True),
    op("BlockLSTMGrad", np.int64(3), x, *lstm, *many(9, 4, 2, 3), use_peephole=True),
    op("BlockLSTMGradV2", np.int64(4), x, *lstm, *many(9, 4, 2, 3), use_peephole=False),
    op("GRUBlockCell", *gru),
    op("GRUBlockCell", *gru[:-1], floats(2)).refused(r"b_c must have shape \[3\]"),
    op("GRUBlockCellGrad", *gru, *many(4, 2, 3)),
]

test_against_tensorflow = compare(CASES)


@covers("BlockLSTMV2")
def test_the_derivative_of_block_lstm_v2_is_its_own_gradient_op():
    names = "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"
    inputs = {"seq_len_max": np.int64(4), **dict(zip(names, lstm)), "use_peephole": True}
    saved = tf.raw_ops.BlockLSTMV2(x=x, **inputs)._asdict()
    zeros = np.zeros((4, 2, 3), np.float32)
    expected = tf.raw_ops.BlockLSTMGradV2(x=x, **inputs, **saved, cs_grad=zeros, h_grad=zeros + 1)
    assert_same(jax.grad(lambda x: tx.ops.BlockLSTMV2(x=x, **inputs)[6].sum())(x), expected.x_grad)


def test_a_length_past_the_end_is_refused():
    case = block("BlockLSTM", 5)
    built, _, tensors = case.build()
    with pytest.raises(tx.InvalidArgumentError, match="seq_len_max must be from 0 to 4"):
        case.translate(built, tensors)(case.feeds)
