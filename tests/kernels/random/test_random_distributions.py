"""The random ops whose numbers are their own, and whose distributions are TensorFlow's."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import covers, ints, op

COUNT = 4000
SEEDS = {"seed": 1, "seed2": 2}
key, counter = ints([3], np.uint64), ints([0, 0], np.uint64)
rates = np.float32([0.4, 1, 25])
fractions = np.tile(np.float32([0.25, -1.9, 3, 1e9, -np.inf, np.nan]), (COUNT, 1))

# Each case, and the axis of its result along which the samples run.
SAMPLERS = [
    (op("RandomUniform", [COUNT], dtype=np.float32, **SEEDS), 0),
    (op("RandomUniformInt", [COUNT], ints(-2), ints(5), **SEEDS), 0),
    (op("RandomStandardNormal", [COUNT, 2], dtype=np.float16, **SEEDS), 0),
    (op("TruncatedNormal", [COUNT], dtype=np.float64, **SEEDS), 0),
    (op("ParameterizedTruncatedNormal", [3, COUNT], rates, 2.0, [0.0], rates + 1, **SEEDS), 1),
    (op("Multinomial", np.float32([[0, 1, -np.inf, 2], [5, 5, 4, 0]]), COUNT, **SEEDS), 1),
    (op("RandomGamma", [COUNT], rates, **SEEDS), 0),
    (op("RandomPoissonV2", [COUNT], rates, **SEEDS), 0),
    (op("StochasticCastToInt", fractions, key, counter, 1, Tout=np.int8), 0),
]


def assert_same_distribution(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for ours, theirs in zip(*(np.sort(x.reshape(COUNT, -1), 0).T for x in (actual, expected))):
        gaps = np.searchsorted(ours, theirs, "right") - np.searchsorted(theirs, theirs, "right")
        # Kolmogorov and Smirnov's bound, which equal distributions pass 9,999 times in 10,000.
        assert np.abs(gaps).max() < 2.23 * np.sqrt(2 * COUNT)


@covers(*(case.name for case, _ in SAMPLERS))
@pytest.mark.parametrize(("case", "axis"), SAMPLERS, ids=[case.name for case, _ in SAMPLERS])
def test_distribution(case, axis):
    graph, _, tensors = case.build()
    (expected,) = case.run_tensorflow(graph, tensors)
    (actual,) = case.translate(graph, tensors, seed=0)(case.feeds).values()
    assert_same_distribution(np.moveaxis(actual, axis, 0), np.moveaxis(expected, axis, 0))


@covers("RandomPoisson")
def test_retired_poisson_has_its_successors_distribution():
    actual = tx.ops.RandomPoisson([COUNT], rates, rng=jax.random.key(0))
    assert_same_distribution(
        actual, tf.random.stateless_poisson([COUNT, 3], [1, 2], rates, tf.float32).numpy()
    )


@covers("RandomShuffle")
def test_every_order_is_as_likely():
    rows = ints([[0, 10], [1, 11], [2, 12]])
    shuffled = jax.vmap(lambda rng: tx.ops.RandomShuffle(rows, rng=rng))(
        jax.random.split(jax.random.key(0), 600)
    )
    orders, counts = np.unique(shuffled, axis=0, return_counts=True)
    np.testing.assert_array_equal(np.sort(orders, 1), [rows] * 6)
    assert np.abs(counts - 100).max() < 37  # Four standard deviations.


def test_each_node_call_and_seed_has_its_own_stream():
    graph = tx.Graph()
    outputs = {name: graph.op("RandomUniform", ints([8]), dtype="float64", name=name) for name in "ab"}
    first, again, other = (tx.translate(graph, outputs=outputs, seed=seed) for seed in (1, 1, 2))
    draws = np.array([list(model().values()) for model in (first, first, other)])
    assert np.unique(draws).size == draws.size
    np.testing.assert_array_equal(list(again().values()), draws[0])
