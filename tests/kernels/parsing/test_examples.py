"""ParseExample and ParseSequenceExample, in all their versions."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, graph, op, strings

io, train = tf.io, tf.train
NO_LIST = train.Feature()


def feature(values):
    if isinstance(values, train.Feature):
        return values
    kind = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}[np.asarray(values).dtype.kind]
    return train.Feature(**{kind: {"value": np.asarray(values).tolist()}})


def example(**values):
    return train.Example(features={"feature": {k: feature(x) for k, x in values.items()}}).SerializeToString()


def sequence(context=b"", **lists):
    steps = {key: {"feature": list(map(feature, values))} for key, values in lists.items()}
    return context + train.SequenceExample(feature_lists={"feature_list": steps}).SerializeToString()


def flat(parsed):
    return tf.nest.flatten(parsed, expand_composites=True)


def parse(name, serialized, **spec):
    parser = io.parse_example if isinstance(serialized, list) else io.parse_single_example
    return graph(name, lambda x: flat(parser(x, spec)), strings(serialized))


def parse_sequences(name, serialized, context, **lists):
    parser = io.parse_sequence_example if isinstance(serialized, list) else io.parse_single_sequence_example
    return graph(name, lambda x: flat(parser(x, context, lists)), strings(serialized))


words = strings([b"a\0", b"", b"\xff"])
full = example(f=[1.5, -np.inf, np.nan, -0.0], i=[-1, 2**62], s=words, other=[1])
BATCH = [
    full,
    b"",
    example(f=np.float32([]), i=NO_LIST, s=words[:1]),
    full + example(f=NO_LIST, i=[3, 4], s=NO_LIST) + b"\x12\x01\xff\x18\x05",
]
TYPES = {"f": tf.float32, "i": tf.int64, "s": tf.string}
SPARSE = {key: io.VarLenFeature(dtype) for key, dtype in TYPES.items()}
RAGGED = {key: io.RaggedFeature(dtype) for key, dtype in TYPES.items()}
FIXED = {
    "f": io.FixedLenFeature([2, 2], tf.float32, [[1, 2], [3, 4]]),
    "i": io.FixedLenFeature([2], tf.int64, [7, 8]),
    "s": io.FixedLenFeature([3], tf.string, ["x", "y", "z"]),
}
PADDED = {
    "f": io.FixedLenSequenceFeature([2], tf.float32, True, 9.0),
    "i": io.FixedLenSequenceFeature([], tf.int64, True, -5),
    "s": io.FixedLenSequenceFeature([], tf.string, True, "pad"),
}
one_int = io.FixedLenFeature([], tf.int64)
unpacked = b"\n\x0d\n\x0b\n\x01i\x12\x06\x1a\x04\x08\x01\x08\x02"
value_first = b"\n\x0c\n\x0a\x12\x05\x1a\x03\n\x01\x07\n\x01i"
# Its float list claims more bytes than its Feature has.
cut_short = b"\n\x0b\n\x09\n\x01f\x12\x04\x12\x0a\n\x08"
V1 = {"sparse_types": [tf.string], "dense_shapes": [[2], [None]]}
defaults = [np.int64([7, 8]), np.float32(0)]

EXAMPLES = [
    *[
        parse(f"{name}-{size}", serialized, **spec)
        for name, spec in {"sparse": SPARSE, "ragged": RAGGED, "padded": PADDED}.items()
        for size, serialized in {"batch": BATCH, "none": [], "one": [full], "single": BATCH[3]}.items()
    ],
    parse("fixed", [full, b"", BATCH[3]], **FIXED),
    parse("same-keys", [full] * 3, absent=SPARSE["i"], **FIXED),
    parse("same-keys-in-other-rows", [BATCH[2] + example(x=[1]), example(x=[2]), BATCH[2]], **SPARSE),
    parse("fixed-single", b"", **FIXED),
    parse("fixed-none", [], **FIXED),
    parse("mixed", BATCH, f=PADDED["f"], i=FIXED["i"], s=SPARSE["s"], absent=RAGGED["i"]),
    parse("other-encodings", [unpacked, value_first], i=SPARSE["i"]),
    parse("unread-damage", [cut_short], i=SPARSE["i"]),
    parse("damage", [full, cut_short, full], f=SPARSE["f"]).refused("Key: f, Index: 1. Can't parse"),
    parse("not-a-proto", [full, b"not a proto"], **SPARSE).refused("Could not parse example input 1"),
    parse("truncated", [full[:-1], full], **SPARSE).refused("Could not parse example input 0"),
    parse("no-value", [b"\n\x05\n\x03\n\x01i"], **SPARSE).refused("Could not parse example input 0"),
    parse("stray-field", [b"", b"\n\x02\x10\x01"], **SPARSE).refused("Could not parse example input 1"),
    parse("required", [example(i=[1]), example(i=NO_LIST)], i=one_int).refused("Index: 1. .* is required"),
    parse("empty-list", BATCH, **FIXED).refused("Key: f, Index: 2. Number of values != expected"),
    parse("evens-out", [example(i=[1, 2]), example(i=np.int64([]))], i=one_int).refused("Index: 0. Number"),
    parse("stride", [full, example(f=[1.0])], **PADDED).refused("Index: 1. .* not a multiple of 2"),
    parse("mistyped", [full, example(i=np.float32([]))], **SPARSE).refused(
        "Key: i, Index: 1. Data types .* int64_list, got float_list"
    ),
    op("ParseExample", strings(BATCH), strings([]), ["s"], ["i", "f"], defaults, **V1),
    op(
        "ParseExample", strings([example(s=[1])]), strings(["first"]), ["s"], ["i", "f"], defaults, **V1
    ).refused("Name: first, Key: s"),
    op(
        "ParseExample", strings(BATCH), strings([]), ["s"], ["i", "f"], [np.int64(1), defaults[1]], **V1
    ).refused("the default of i has shape"),
    op(
        "ParseSingleExample",
        strings(full),
        defaults,
        num_sparse=1,
        sparse_keys=["s"],
        dense_keys=["i", "f"],
        **V1,
    ),
]

long = sequence(full, f=[[1.0, 2.0], [3.0, 4.0]], i=[[1], NO_LIST, [2, 3], np.int64([])], s=[words[:1]] * 3)
SEQUENCES = [long, sequence(f=[], s=[words[2:]]), b"", long + sequence(example(i=[5, 6]), i=[[9]])]
STEPS = {
    "f": io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
    "s": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
}
LISTS = {
    "context_sparse_types": [tf.string],
    "context_dense_shapes": [[2]],
    "feature_list_sparse_types": [tf.int64],
    "feature_list_dense_types": [tf.float32],
    "feature_list_dense_shapes": [[2]],
}
KEYS = {
    "context_sparse": ["s"],
    "context_dense": ["i"],
    "feature_list_sparse": ["i"],
    "feature_list_dense": ["f"],
}

SEQUENCE_EXAMPLES = [
    *[
        parse_sequences(f"sequences-{name}-{size}", serialized, context, **lists)
        for name, context, lists in [
            ("sparse", SPARSE, SPARSE),
            ("ragged", RAGGED, RAGGED),
            ("dense", FIXED, STEPS),
        ]
        for size, serialized in {"batch": SEQUENCES, "single": long, "blank": b""}.items()
    ],
    parse_sequences("sequences-none", [], SPARSE, i=SPARSE["i"], **STEPS),
    parse_sequences("context-without-list", [full, example(i=NO_LIST)], FIXED).refused("Key: i, Index: 1"),
    parse_sequences("list-required", SEQUENCES, {}, f=io.FixedLenSequenceFeature([2], tf.float32)).refused(
        "Key: f, Index: 2. The feature list is required"
    ),
    parse_sequences("step-size", [b"", long], {}, i=io.FixedLenSequenceFeature([], tf.int64, True)).refused(
        "Index: 1. Step: 1. Number of values"
    ),
    parse_sequences("step-type", [long, b"", sequence(f=[[1.0], [1]])], {}, **SPARSE).refused(
        "Key: f, Index: 2. Step: 1. Data types"
    ),
    op(
        "ParseSequenceExample",
        *(strings(SEQUENCES), strings([]), defaults[:1]),
        feature_list_dense_missing_assumed_empty=["f"],
        **{f"{kind}_keys": keys for kind, keys in KEYS.items()},
        **{f"N{kind}": 1 for kind in KEYS},
        **LISTS,
    ),
    *[
        op(
            "ParseSingleSequenceExample",
            strings(x),
            strings(["f"]),
            *KEYS.values(),
            defaults[:1],
            "name",
            **LISTS,
        )
        for x in SEQUENCES
    ],
]

CASES = EXAMPLES + SEQUENCE_EXAMPLES
test_against_tensorflow = compare(CASES)


def test_padding_is_limited(monkeypatch):
    case = parse("uneven", [example(i=range(100)), *[b""] * 99], i=PADDED["i"])
    built, _, tensors = case.build()
    monkeypatch.setattr(tx.limits, "max_bytes", 10_000)
    with pytest.raises(tx.LimitError, match="after padding"):
        case.translate(built, tensors)(case.feeds)
