import numpy as np
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, floats, ints, op, strings
from tf2xla_py.kernels.text import hashing

MOST = 2**63 - 1


def noise(lengths, seed):
    random = np.random.default_rng(seed)
    return strings([random.bytes(n) for n in lengths])


def long(values):
    return ints(values, np.int64)


def cross(name, words, *rest, **attrs):
    """Of a sparse column of words, one of numbers with an empty row, and a dense one."""
    indices = [long([[0, 0], [0, 1], [1, 0], [2, 0]]), long([[0, 0], [0, 1], [0, 2], [2, 0]])]
    return op(name, indices, [words, long([7, -1, 2**40, 0])], [long([3, 2]), long([3, 3])], *rest, **attrs)


def ragged_cross(order, splits=(0, 2, 2, 4), **attrs):
    sparse = [long([[0, 0], [2, 1], [1, 0]])], [long([4, 5, 6])], [long([3, 2])]
    attrs |= {"input_order": order, "hash_key": -5, "out_row_splits_type": tf.int64}
    return op("RaggedCross", [WORDS], [long(splits)], *sparse, [DENSE], **attrs)


WORDS, DENSE = strings(["a", "", b"\xff\0", "naïve"]), strings([["x", "y"], ["z", "x"], ["", "w"]])
JOINED = {"hashed_output": False, "num_buckets": 0, "hash_key": 0, "out_type": tf.string}
HASHED = {"hashed_output": True, "hash_key": -3, "out_type": tf.int64, "internal_type": tf.int64}

CASES = [
    op("StringToHashBucketFast", noise(range(0, 200, 7), 0), num_buckets=MOST),
    # Enough of each length to be hashed as arrays.
    op("StringToHashBucketFast", noise([*range(260)] * 40, 1).reshape(40, -1), num_buckets=MOST),
    op("StringToHashBucketFast", strings("scalar"), num_buckets=10),
    op("StringToHashBucketFast", strings([]), num_buckets=10),
    op("StringToHashBucket", noise(range(40), 2), num_buckets=MOST),
    op("StringToHashBucketStrong", noise(range(20), 3), num_buckets=MOST, key=[-1, 7]),
    op("StringToHashBucketStrong", WORDS, num_buckets=5, key=[1]).refused("2 elements"),
    *[op("Fingerprint", x, "farmhash64") for x in [WORDS, DENSE, floats(3, 2, 5), floats(0, 2)]],
    op("Fingerprint", WORDS, strings("md5")).refused("farmhash64"),
    cross("SparseCross", WORDS, [DENSE], **JOINED, internal_type=tf.int64),
    cross("SparseCross", WORDS, [DENSE], **JOINED, internal_type=tf.string).refused("internal_type"),
    cross("SparseCross", WORDS, [DENSE], **HASHED, num_buckets=0),
    cross("SparseCross", WORDS, [DENSE[:2]], **HASHED, num_buckets=9).refused("batch size"),
    op("SparseCross", [], [], [], [DENSE[:, :1], long([[1], [2], [3]])], **HASHED, num_buckets=100),
    op("SparseCrossV2", [long([[0, 0], [2, 0], [1, 0], [2, 1]])], [WORDS], [long([3, 2])], [DENSE], "+"),
    cross("SparseCrossHashed", WORDS, [DENSE], long(1000), True, long([3, -4])),
    cross("SparseCrossHashed", WORDS, [DENSE, long([[1], [2], [3]])], long(0), False, long([3, -4])),
    ragged_cross("DRS", hashed_output=False, num_buckets=0, out_values_type=tf.string),
    ragged_cross("SDR", hashed_output=True, num_buckets=77, out_values_type=tf.int64),
    ragged_cross("RSD", (0, 3, 2, 4), hashed_output=True, num_buckets=0, out_values_type=tf.int64).refused(
        "ascends"
    ),
]
test_against_tensorflow = compare(CASES)


def test_hashes_stay_right_while_the_memo_turns_over(monkeypatch):
    monkeypatch.setattr(hashing._Memoized, "MAX_STRINGS", 8)
    words = noise([1, 5, 9, 20, 40, 200] * 4, 4)
    for start, end in [(0, 6), (3, 8), (3, 8), (5, 12), (0, 24), (10, 11)]:
        ours = tx.ops.StringToHashBucketFast(input=words[start:end], num_buckets=MOST)
        np.testing.assert_array_equal(ours, tf.strings.to_hash_bucket_fast(words[start:end], MOST))
        assert len(hashing.fingerprint64._recent) <= 8
