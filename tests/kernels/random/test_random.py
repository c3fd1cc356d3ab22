"""The random ops that give TensorFlow's own numbers."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import bfloat16, compare, floats, graph, ints, op, raw, variable

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
REALS = [np.float16, bfloat16, np.float32, np.float64]

seed = ints([-7, 11])
# The counter's low half is about to carry into its high half.
key, counter = ints([0x0123456789ABCDEF], np.uint64), ints([2**64 - 2, 5], np.uint64)
state = variable(ints([-300, 5, 1234], np.int64))
low, high = ints(-(2**31) + 1), ints(2**31 - 5)
logits = np.float32([[0, 1, 2, -1], [-np.inf, 300, np.nan, 301], [-np.inf] * 4])
alpha = np.float32([0.05, 0.7, 1, 1.1, 30])
# A central, a narrow and a far interval, and two that are mirrored.
bounds = np.float32([[-2, 0.4, 3, -np.inf, -9], [3, 1, np.inf, 0, -4]])


def in_each(dtypes, name, *inputs):
    return graph(name, lambda *args: [raw(name, *args, dtype=dtype) for dtype in dtypes], *inputs)


CASES = [
    op("StatelessRandomGetKeyCounter", seed),
    op("StatelessRandomGetKeyCounterAlg", ints([2**40, -1], np.int64)),
    op("StatelessRandomGetAlg"),
    op("StatelessRandomUniform", [3, 5], seed).exactly(),
    op("StatelessRandomUniform", [0, 5], seed),
    op("StatelessRandomUniform", ints([2, -1]), seed).refused(r"non-negative, got \[2, -1\]"),
    op("StatelessRandomUniform", [2], ints([1, 2, 3])).refused(r"seed must have shape \[2\]"),
    op("StatelessRandomNormal", ints([]), seed),
    op("StatelessTruncatedNormal", [7], seed, dtype=np.float16),
    op("StatelessRandomUniformInt", [9], seed, low, high),
    op("StatelessRandomUniformInt", [9], seed, low, low).refused("minval must be less than maxval"),
    op("StatelessRandomUniformFullInt", [3], seed),
    in_each(REALS, "StatelessRandomUniformV2", [3, 7], key, counter, AUTO_SELECT).exactly(),
    in_each(REALS[1::2], "StatelessRandomNormalV2", [3, 7], key, counter, PHILOX),
    in_each(REALS[2:], "StatelessTruncatedNormalV2", [301], key, counter, PHILOX),
    in_each([np.uint32, np.int64], "StatelessRandomUniformFullIntV2", [11], key, counter, PHILOX),
    op("StatelessRandomUniformIntV2", [9], key, counter, PHILOX, np.int64(-5), np.int64(2**40)),
    op("StatelessRandomUniformV2", [2], key, counter, 4).refused("algorithm .* got 4"),
    op("StatelessRandomUniformV2", [2], key, counter[:1], PHILOX).refused("at least 2"),
    in_each(REALS, "StatelessRandomUniformV2", [3, 7], key, counter, THREEFRY).on_bridge().exactly(),
    in_each(REALS[1:3], "StatelessRandomNormalV2", [3, 7], key, counter, THREEFRY).on_bridge(),
    op("StatelessTruncatedNormalV2", [3, 7], key, counter, THREEFRY).on_bridge(),
    op("StatelessRandomUniformIntV2", [9], key, counter, THREEFRY, low, high).on_bridge(),
    op("StatelessMultinomial", logits, 25, seed),
    op("StatelessMultinomial", logits[:, :0], 2, seed).refused("must have a class"),
    op("StatelessParameterizedTruncatedNormal", [30, 5], seed, np.float32(0.5), 1.2, *bounds).with_gradient(),
    op(
        "StatelessParameterizedTruncatedNormal",
        [3, 2, 5],
        seed,
        np.zeros((2, 1)),
        np.float64(1),
        *np.float64(bounds),
    ),
    op("StatelessParameterizedTruncatedNormal", [5], seed, 0.0, 1.0, *bounds[::-1]).refused(
        "less than maxvals"
    ),
    op("StatelessParameterizedTruncatedNormal", [5, 2], seed, 0.0, 1.0, *bounds).refused(
        r"end with .* \[5\]"
    ),
    op("StatelessRandomGammaV2", [200, 5], seed, alpha),
    op("StatelessRandomGammaV2", [3, 4], seed, alpha[1:]).with_gradient(),
    op("StatelessRandomGammaV3", [3, 4], key, counter, PHILOX, alpha[1:]).with_gradient(),
    op("StatelessRandomPoisson", [100, 5], seed, np.float32([0, 0.5, 9, 10, 200]), dtype=np.int32),
    op("StatelessShuffle", floats(50, 2), key, counter, PHILOX),
    op("StatelessShuffle", floats(), key, counter, PHILOX),
    op("RngReadAndSkip", state, PHILOX, np.uint64(3)),
    op("RngReadAndSkip", variable(ints([1, 2], np.int64)), PHILOX, np.uint64(3)).refused("at least 3"),
    op("RngSkip", state, PHILOX, np.int64(1)),
    op("StatefulUniform", state, PHILOX, [2, 3]).exactly(),
    op("StatefulStandardNormalV2", state, PHILOX, [5], dtype=np.float64),
    op("StatefulTruncatedNormal", state, PHILOX, [5]),
    op("StatefulUniformFullInt", state, PHILOX, [5]),
    op("StatefulUniformInt", state, PHILOX, [5], low, high),
]

test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("alg", ["philox", "threefry"])
def test_a_saved_generator_goes_on_where_tensorflow_would(tmp_path, alg):
    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(3, alg)
    module.draw = tf.function(lambda: module.generator.uniform([4]), [], jit_compile=alg == "threefry")
    tf.saved_model.save(module, tmp_path, signatures=module.draw)
    model = tx.load(tmp_path)
    for _ in range(2):
        np.testing.assert_array_equal(model()["output_0"], module.draw())
