"""The scanner beside protobuf's own parser, on random Examples and on damaged ones."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError

import tf2xla_py as tx
from tf2xla_py.kernels.parsing import features, wire

FIELDS = {wire.BYTES_LIST: "bytes_list", wire.FLOAT_LIST: "float_list", wire.INT64_LIST: "int64_list"}
KEYS = (b"", b"b", b"a", b"ab", b"aa", b"ba", b"k" * 200, "é".encode(), b"zz")
KINDS = tuple(FIELDS) * 3


def random_example(random):
    example = tf.train.Example()
    for key, kind in zip([*KEYS, b"other", b"c"], [*KINDS, *KINDS]):
        if random.random() < 0.7:
            count = random.choice([0, 1, 1, 3, 70])
            values = {
                wire.BYTES_LIST: [random.bytes(n) for n in random.choice([0, 2, 130], count)],
                wire.FLOAT_LIST: random.standard_normal(count),
                wire.INT64_LIST: random.integers(-(2**63), 2**63, count) >> random.integers(0, 64, count),
            }
            getattr(example.features.feature[key.decode()], FIELDS[kind]).value.extend(values[kind])
    return example.SerializeToString(deterministic=True)


def scanned(batch):
    reader = features.Reader(batch)
    columns = reader.columns(reader.cells(features.FEATURES, KEYS), KINDS, (len(batch),) * len(KEYS))
    return [(values.tolist(), lengths.counts.tolist(), lengths.width) for values, lengths in columns]


def parsed(batch):
    maps = [tf.train.Example.FromString(item).features.feature for item in batch]
    columns = [[getattr(x[key.decode()], FIELDS[kind]).value for x in maps] for key, kind in zip(KEYS, KINDS)]
    return [([x for row in rows for x in row], [*map(len, rows)], max(map(len, rows))) for rows in columns]


@pytest.mark.parametrize("most_words", [10, 1 << 20])
def test_random_examples(most_words, monkeypatch):
    monkeypatch.setattr(features, "_MOST_WORDS", most_words)
    batch = [random_example(np.random.default_rng(seed)) for seed in range(60)]
    assert scanned(batch) == parsed(batch)


def test_damage_is_refused_or_read_as_protobuf_reads_it():
    random, refused, compared = np.random.default_rng(0), 0, 0
    for _ in range(1500):
        item = bytearray(random_example(random))
        for place in random.integers(0, len(item), random.integers(1, 12)):
            item[place] = random.choice([0, 8, 10, 13, 18, 26, 127, 128, 255])
        batch = [b"", bytes(item[: None if random.random() < 0.9 else len(item) // 2]), b"\n\0"]
        try:
            ours = scanned(batch)
        except (tx.InvalidArgumentError, features.CellError) as error:
            assert "input 1" in str(error) or error.args[1] == 1
            refused += 1
            continue
        try:
            theirs = parsed(batch)
        except DecodeError:  # Of a feature that no one asked for.
            continue
        assert repr(ours) == repr(theirs)
        compared += 1
    assert min(refused, compared) > 200
