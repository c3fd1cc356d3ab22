"""On the host, a size that has not been seen costs neither a trace nor a compile."""

import jax
import numpy as np
import pytest
import tensorflow as tf

from oracle import assert_same, graph, raw, strings


def batch(rows, width):
    """A sparse tensor, which has empty rows, and its row splits."""
    lengths = np.arange(1, rows + 1) % width
    indices = np.argwhere(np.arange(width) < lengths[:, None])
    return indices, np.arange(len(indices)), np.array([rows, width]), np.append(0, lengths.cumsum())


def on_the_host(indices, values, shape, splits, words):
    kept = tf.where(values >= 0)[:, 0]
    indices, values, none = tf.gather(indices, kept), tf.gather(values, kept), tf.zeros(0)
    floats, bins = tf.cast(values, tf.float32), tf.constant(9, tf.int64)
    return [
        tf.stack([kept, values], 1),
        raw("SparseFillEmptyRows", indices, words, shape, ""),
        raw("SparseToDense", indices, shape, words, ""),
        raw("SparseReshape", indices, shape, [shape[0], 1, -1]),
        raw("SparseReshape", indices, shape, [shape[0], -1]),
        raw("SparseReorder", indices[::-1], words, shape),
        raw("SparseBincount", indices, values, shape, bins, none),
        raw("SparseReduceSum", indices, floats, shape, [1]),
        raw("SparseSoftmax", indices, floats, shape),
        raw("RaggedBincount", splits, values, bins, none),
        raw("RaggedRange", splits[:-1], splits[1:], 1),
        raw("RaggedTensorToTensor", shape, words, "", [splits], row_partition_types=["ROW_SPLITS"]),
    ]


@pytest.fixture
def events():
    """The traces and compiles that JAX reports."""
    seen = []

    def listen(event, *_, **__):
        seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_new_size_is_neither_traced_nor_compiled(events):
    batches = [batch(rows, width) for rows, width in [(3, 4), (5, 3), (6, 5), (11, 7)]]
    cases = [graph("host", on_the_host, *x, strings(x[1].astype(str))) for x in batches]
    definition, _, tensors = cases[0].build(shaped=False)
    model = cases[0].translate(definition, tensors)
    for case in cases[:-1]:
        model(case.feeds)
    assert events
    events.clear()
    results = model(cases[-1].feeds)
    assert events == []
    for tensor, wanted in zip(tensors, cases[-1].run_tensorflow(definition, tensors)):
        assert_same(results[tensor.name], wanted, tensor.name)
