"""Strings go through the same kernels as numbers."""

import tensorflow as tf

from oracle import compare, floats, graph, ints, op, strings

WORDS = strings([["a", "", b"c\0"], [b"\xff", "naïve", "a"]])

CASES = [
    op("GatherV2", WORDS, ints([2, 0]), 1),
    op("Add", strings(b"a\0"), strings(b"\0")),
    op("Equal", WORDS, strings("a")),
    graph(
        "weighted", lambda s, x: (s, tf.where(tf.equal(s, "a"), x, 0.0)), WORDS, floats(2, 3)
    ).with_gradient(),
]
test_against_tensorflow = compare(CASES)
