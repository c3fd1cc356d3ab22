"""Ragged and sparse tensors as variants and as strings."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, const, floats, graph, ints, op, raw, strings

splits, inner = ints([0, 2, 2, 3, 5], np.int64), ints([0, 1, 1, 4, 5, 6], np.int64)
cells, size = ints([[0, 1], [0, 3], [2, 0]], np.int64), ints([4, 5], np.int64)
words = strings(["a", "", b"\0", "d" * 200, "é"])


def ragged(values, *nested):
    return tf.RaggedTensor.from_nested_row_splits(values, nested, validate=False)


def parts(x):
    return tf.nest.flatten(x, expand_composites=True)


def moved(move, rank):
    def function(values, *nested):
        encoded = move(raw("RaggedTensorToVariant", list(nested), values, batched_input=True)[0])
        attrs = {"input_ragged_rank": -1, "output_ragged_rank": rank, "Tvalues": values.dtype}
        return raw("RaggedTensorFromVariant", encoded, **attrs)

    return function


def mapped(values, *nested):
    return parts(
        tf.map_fn(
            lambda row: tf.concat([row, row[:1]], 0),
            ragged(values, *nested),
            tf.RaggedTensorSpec([None] * len(nested), values.dtype, len(nested) - 1),
        )
    )


def row_sums(values, splits):
    return tf.map_fn(
        lambda row: tf.reduce_sum(row * row), ragged(values, splits), fn_output_signature=tf.float32
    )


def with_its_gradient(function):
    return lambda values, *rest: tf.gradients(tf.square(tf.nest.flatten(function(values, *rest))[-1]), values)


def doubled(values, splits):
    spec = tf.RaggedTensorSpec([None], tf.float32, 0)
    return tf.map_fn(lambda row: row * 2, ragged(values, splits), fn_output_signature=spec).values


def round_trip(name, out_type, move=lambda x: x):
    return lambda *x: raw("DeserializeSparse", move(raw(name, *x, out_type=out_type)[0]), dtype=x[1].dtype)


def mapped_sparse(*x):
    return parts(tf.map_fn(lambda row: row * 2, tf.SparseTensor(*x)))


def serialized(*tensors):
    return strings([tf.make_tensor_proto(x).SerializeToString() for x in tensors])


VARIANTS = [
    graph("round_trip", moved(lambda x: x, 2), floats(6, 2), splits, inner).with_gradient(),
    graph("reshaped", moved(lambda x: tf.reshape(x, [2, 2]), 2), words, splits),
    graph(
        "reordered",
        moved(lambda x: tf.gather(x[::-1], [3, 0, 0]), 2),
        floats(6),
        splits,
        inner,
    ),
    graph("three_axes", moved(lambda x: tf.reshape(x, [2, 1, 2]), 3), words, splits),
    graph("one_row", moved(lambda x: x[3], 0), words, splits),
    graph("no_rows", moved(lambda x: x[:0], 2), floats(6), splits, inner),
    graph("dense_rows", moved(lambda x: x, 0), floats(3, 2)),
    graph("wrong_rank", moved(lambda x: x, 3), floats(5), splits).refused(
        "variant 0 must have ragged rank 2"
    ),
    graph("mapped", mapped, floats(6), splits, inner),
    graph("mapped_strings", mapped, words, splits),
    graph("mapped_in_tf1", mapped, floats(5), splits).in_tf1(),
    graph("row_sums", row_sums, floats(5), splits).with_gradient(),
    graph("constant_splits", doubled, floats(5), const(splits)).with_gradient(),
    graph("saved_gradient", with_its_gradient(doubled), floats(5), splits),
    graph("gradient_of_one_row", with_its_gradient(moved(lambda x: x[3], 0)), floats(5, 2), splits),
    graph(
        "gradient_of_two_uses",
        with_its_gradient(moved(lambda x: tf.stack([x[3]] * 2), 1)),
        floats(5),
        splits,
    ),
    op("SerializeSparse", cells, words[2:], size),
    op("SerializeManySparse", cells, floats(3), size),
    op("SerializeManySparse", cells[::-1], floats(3), size).refused("row-major order"),
    graph("strings", round_trip("SerializeManySparse", tf.string), cells, words[2:], size),
    graph(
        "variants", round_trip("SerializeSparse", tf.variant, lambda x: [[x, x]] * 3), cells, floats(3), size
    ),
    graph("mapped_sparse", mapped_sparse, cells, floats(3), size),
    op(
        "DeserializeManySparse",
        np.stack([serialized(cells, ints([1, 2, 3]), size * n) for n in (2, 1)]),
        dtype=tf.int32,
    ),
    op("DeserializeSparse", serialized(cells, floats(3), size), dtype=tf.int32).refused("must be int32"),
    op("DeserializeSparse", strings([["a", "b", "c"]]), dtype=tf.int32).refused(
        "sparse tensor 0 cannot be read"
    ),
]

CASES = [case.dynamic() for case in VARIANTS]

test_against_tensorflow = compare(CASES)


def test_a_serialized_tensor_past_the_limit_is_refused():
    huge = [
        tf.make_tensor_proto(1, tf.int64, shape).SerializeToString() for shape in ([2**40, 1], [2**40], [1])
    ]
    with pytest.raises(tx.LimitError, match="max_bytes"):
        tx.ops.DeserializeSparse(serialized_sparse=strings([huge]), dtype=np.int64)
