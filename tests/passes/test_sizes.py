"""Sizes that only seem to depend on data."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph, ints

CASES = [
    *(
        graph("size of where", lambda x: [tf.size(tf.where(x), t) for t in (tf.int32, tf.int64)], x > 0)
        for x in (floats(3, 4), floats(0, 2), floats(low=1))
    ),
    graph("where too", lambda x: [tf.size(y := tf.where(x)), y], floats(3, 4) > 0).bounded(),
    graph("equal lengths", lambda x: tf.math.bincount(x, minlength=4, maxlength=4), ints([1, 1, 9])),
    graph("unequal", lambda x: tf.math.bincount(x, minlength=2, maxlength=9), ints([1, 4])).dynamic(),
]
test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras 2", "keras 3"])
def test_integer_lookups_are_one_program(library):
    options = [{"output_mode": mode} for mode in ("one_hot", "multi_hot", "count")] + [{"num_oov_indices": 0}]
    layers = [library.layers.IntegerLookup(vocabulary=[5, 2**40, 3], **x) for x in options]
    function = tf.function(lambda x: [layer(x) for layer in layers], autograph=False)
    model = tx.translate(function.get_concrete_function(tf.TensorSpec([None, 1], tf.int64)))
    x = np.array([[3], [5], [3]])
    assert len(model.export(x).results) == len(layers) + 1
    for result, expected in zip(model(x).values(), function(x), strict=True):
        assert_same(result, expected)
    with pytest.raises(tx.InvalidArgumentError, match="should be in vocabulary"):
        model(x + 1)
