"""Lookup tables and tensor maps."""

import copy
import functools
import pickle

import jax
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import map_ops  # noqa: F401  (registers the gradients of maps)

import tf2xla_py as tx
from oracle import compare, const, covers, floats, graph, ints, raw, strings
from tf2xla_py.kernels.state.tables.contents import Table

longs = functools.partial(ints, dtype=np.int64)
WORDS, ASKED = strings(["a", b"b\0", "", b"\xff"]), strings([["b", b"b\0"], [b"\xff", ""]])
IDS, SCORES = longs([7, -1, 2**40, 3]), floats(4)
MARKS = {"empty_key": np.int64(0), "deleted_key": np.int64(-9)}


def table(op, *steps, **attrs):
    """A case that opens a table, and takes each (op, *inputs) in turn. It has the first step's types."""
    names, inputs = [step[0] for step in steps], [list(step[1:]) for step in steps]

    def build(*inputs):
        types = {"key_dtype": inputs[0][0].dtype, "value_dtype": inputs[0][1].dtype}
        given = {"value_dtype": types["value_dtype"]} if "Dense" in op else types
        handle, results = getattr(tf.raw_ops, op)(**given | attrs), []
        is_v1 = handle.dtype.base_dtype == tf.string
        for name, args in zip(names, inputs):
            name = name if name == "InitializeTable" else f"LookupTable{name}"
            exported = {"Tkeys": types["key_dtype"], "Tvalues": types["value_dtype"]}
            with tf.control_dependencies(results):
                found = raw(
                    name + "V2" * (not is_v1), handle, *args, **(exported if "Export" in name else {})
                )
            results += tf.nest.flatten(found)
        return results

    return graph("-".join([op, *names]), build, *inputs).dynamic()


def edits(op, keys, values, default, **attrs):
    removal = [("Remove", keys[1:3]), ("Remove", keys[1:2])] * ("V2" in op or "Anonymous" in op)
    return table(
        op,
        ("Insert", keys[:3], values[:3]),
        ("Insert", keys[[2, 3, 2]], values[:3]),
        ("Size",),
        *removal,
        ("Find", keys, default),
        ("Size",),
        **attrs,
    )


def in_a_loop(keys):
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    def body(i):
        with tf.control_dependencies([counts.insert(keys[i], counts.lookup(keys[i]) + 1)]):
            return i + 1

    with tf.control_dependencies(
        tf.while_loop(lambda i: i < tf.size(keys), body, [0], parallel_iterations=1)
    ):
        return counts.lookup(keys)


def maps(first, second, x, y):
    types = {"value_dtype": x.dtype}
    full = tf.raw_ops.EmptyTensorMap()
    for key, value in (first, y), (second, y), (first, x):
        full = tf.raw_ops.TensorMapInsert(input_handle=full, key=key, value=value)
    rest = tf.raw_ops.TensorMapErase(input_handle=full, key=second, **types)
    return [
        *(tf.raw_ops.TensorMapLookup(input_handle=full, key=key, **types) for key in (first, second)),
        *(tf.raw_ops.TensorMapHasKey(input_handle=m, key=second) for m in (full, rest)),
        *(tf.raw_ops.TensorMapSize(input_handle=m) for m in (full, rest)),
        tf.raw_ops.TensorMapStackKeys(input_handle=rest, key_dtype=first.dtype),
    ]


def absent(op):
    return lambda key: raw(op, tf.raw_ops.EmptyTensorMap(), key, value_dtype=tf.float32)


ZERO = np.float32(0)
FILL = "Import", WORDS, SCORES
CASES = [
    *(
        table(op, (fill, WORDS, IDS), ("Find", ASKED, np.int64(-5)), ("Size",))
        for op in ("HashTable", "HashTableV2", "AnonymousHashTable")
        for fill in ("InitializeTable", "Import")
    ),
    table("HashTableV2", ("Import", IDS, WORDS), ("Find", IDS[::-1] % 8, strings("?"))),
    table("HashTableV2", ("Import", IDS[[0, 0]], IDS[[1, 1]]), ("Find", IDS, IDS + 1), ("Export",)),
    table("HashTableV2", FILL, ("Import", WORDS, -SCORES), ("Find", WORDS[0, ...], ZERO)),
    table("HashTableV2", FILL, ("Find", WORDS[:0], SCORES[:0])),
    table("HashTableV2", FILL, ("Import", WORDS[:2], SCORES[:2])).refused("already initialized"),
    table("HashTableV2", ("Import", WORDS[[0, 0]], IDS[:2])).refused("different value for same key"),
    table("HashTableV2", ("Import", WORDS[:0], IDS[:0])).refused("cannot be empty"),
    table("HashTableV2", ("Import", WORDS, IDS[:2])).refused(r"Expected shape \[4\]"),
    table("HashTableV2", ("Find", WORDS, ZERO)).refused("not initialized"),
    table("HashTableV2", FILL, ("Find", IDS, ZERO)).refused("Key must be type string"),
    table("HashTableV2", FILL, ("Find", WORDS, SCORES[:2])).refused("for default value"),
    table("HashTableV2", FILL, ("Insert", WORDS, SCORES)).refused("is static"),
    table("MutableHashTableV2", ("InitializeTable", WORDS, SCORES)).refused("not initializable"),
    *(
        edits(op, WORDS, SCORES, SCORES * 3)
        for op in ("MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable")
    ),
    *(
        edits(op, IDS, floats(4, 2), floats(2), value_shape=[2])
        for op in (
            "MutableHashTableOfTensors",
            "MutableHashTableOfTensorsV2",
            "AnonymousMutableHashTableOfTensors",
        )
    ),
    edits("MutableHashTableOfTensorsV2", IDS, WORDS[:, None], WORDS[::-1, None], value_shape=[1]),
    table("MutableHashTable", FILL, ("Import", WORDS[:1], SCORES[1:2]), ("Export",)),
    *(
        edits(op, IDS, SCORES, SCORES * 3, **MARKS)
        for op in ("MutableDenseHashTableV2", "AnonymousMutableDenseHashTable")
    ),
    edits(
        "MutableDenseHashTableV2",
        IDS[:, None] + [0, 1],
        floats(4, 3),
        floats(3),
        value_shape=[3],
        empty_key=longs([7, 7]),
        deleted_key=longs([0, 0]),
    ),
    table("MutableDenseHashTableV2", ("Insert", IDS * 0, SCORES), **MARKS).refused("Using the empty_key"),
    table("MutableDenseHashTableV2", ("Find", IDS.reshape(2, 2), ZERO), **MARKS).refused("key shape"),
    table("MutableDenseHashTableV2", ("Find", IDS, ZERO), **MARKS, initial_num_buckets=6).refused("power"),
    graph("in a loop", in_a_loop, WORDS[[0, 1, 0, 0]]),
    graph("maps of strings", maps, strings(["a"]), strings("b"), WORDS, ASKED),
    graph("maps", maps, const(np.int32(1)), const(ints([1])), floats(2), floats(3)).with_gradient(),
    *(graph(op, absent(op), IDS).refused("non-existent") for op in ("TensorMapLookup", "TensorMapErase")),
]
test_against_tensorflow = compare(CASES)


def translated(function, *specs):
    """The graph of a function that makes its own tables, with TensorFlow's way to run that."""
    with tf.Graph().as_default() as g:
        y = function(*(tf.compat.v1.placeholder(t, shape, f"x{i}") for i, (t, shape) in enumerate(specs)))
        tf.identity(y, "y")
        session = tf.compat.v1.Session()
        session.run(tf.compat.v1.tables_initializer())

    def run(*arrays):
        return session.run("y:0", {f"x{i}:0": x for i, x in enumerate(arrays)})

    return tx.translate(g.as_graph_def(), [f"x{i}" for i in range(len(specs))], "y"), run


@covers("MutableDenseHashTable")
def test_the_first_dense_table_is_the_second_with_no_deleted_key():
    """TensorFlow can no longer run it."""
    case = table("MutableDenseHashTableV2", ("Insert", IDS, SCORES), ("Find", IDS % 9, ZERO), **MARKS)
    g, _, tensors = case.build()
    old = g.as_graph_def()
    for node in old.node:
        if "Table" in node.op:
            node.op = node.op.removesuffix("V2")
            del node.input[1 if "Dense" in node.op else 9 :]
    (result,) = tx.translate(old, list(case.feeds), tensors[0].name)(case.feeds).values()
    np.testing.assert_array_equal(result, case.run_tensorflow(g, tensors)[0])


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_static_table_of_numbers_is_compiled(size):
    keys = np.random.default_rng(0).permutation(size) * (2**33 + 1) - 2**33 - 1

    def look_up(x):
        pairs = tf.lookup.KeyValueTensorInitializer(keys, np.arange(size, dtype=np.float32))
        static = tf.lookup.StaticHashTable(pairs, -1.0)
        once = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + static.lookup(x)), (0, tf.zeros(6)))
        return once[1] + tf.cast(static.size(), tf.float32)

    model, run = translated(look_up, (tf.int64, [6]))
    x = longs([keys[0], keys[-1], keys[0] + 1, 2**63 - 1, -(2**63), keys[0] + 2**32])
    with jax.enable_x64(True):
        jitted = jax.jit(lambda x: model.apply({}, x)[0]["y"])(x)
        (exported,) = model.export(x).call(x)
    for result in model(x)["y"], jitted, exported:
        np.testing.assert_array_equal(result, run(x))
    assert len(model.regions(x)) == 1 and "callback" not in model.hlo(x)


def counter(words, limit):
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0, name="counts")
    new = counts.lookup(words) + 1
    with tf.control_dependencies([counts.insert(words, new)]):
        check = tf.Assert(limit > 0, [limit])
    with tf.control_dependencies([check]):
        return tf.identity(new)


def test_a_table_follows_the_rules_for_variables():
    model, run = translated(counter, (tf.string, [None]), (tf.int32, []))
    assert model.tables == {"counts": {}}
    for words in ["a", "b"], ["b"]:
        assert model(words, 1)["y"].tolist() == run(words, 1).tolist()
    before = model.tables["counts"]
    assert before == {b"a": 1, b"b": 2} and before["b"] == 2 and "c" not in before
    with pytest.raises(TypeError):
        before[b"a"] = 0

    with pytest.raises(tx.InvalidArgumentError, match="Assert"):
        model(["a", "c"], 0)
    with pytest.raises(tx.UnsupportedOpError, match="changes table 'counts'"):
        model.apply({}, {"x0": ["a"], "x1": 1})
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin(["a", "b"], 1)["y"].tolist() == [2, 3]
    assert model.tables["counts"] == before
    model(["c"], 1)
    assert len(model.tables["counts"]) == 3 and len(before) == 2


def test_an_export_never_drops_an_update():
    def mark(x):
        seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0)
        with tf.control_dependencies([seen.insert(IDS, SCORES)]):
            return seen.lookup(x)

    with pytest.raises(tx.UnsupportedOpError, match="changes table"):
        translated(mark, (tf.int64, [4]))[0].export()


def test_an_update_shares_most_of_a_large_table():
    first = latest = Table(IDS.dtype, IDS.dtype).filled(expected := {key: key for key in range(10_000)})
    expected, bases = dict(expected), []
    for step, key in enumerate(np.random.default_rng(0).integers(9_900, 10_100, 1000).tolist()):
        expected[key] = step
        if step % 3 == 0:
            del expected[key]
        latest = latest.updated({key: expected.get(key)})
        bases.append(latest.base)
        assert latest.size == len(expected) and next(latest.find([key], [None])) == expected.get(key)
    assert latest.entries == expected and first.entries == {key: key for key in range(10_000)}
    assert len(set(map(id, bases))) < 10


def test_a_region_inside_a_host_loop_takes_its_table_along():
    def scores(words, x):
        static = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(longs([0, 1]), SCORES[:2]), 0)

        def score(word):
            square = x @ x * tf.cast(tf.strings.length(word), tf.float32)
            return square @ (x * static.lookup(tf.argmax(square)))

        return tf.map_fn(score, words, fn_output_signature=tf.float32)

    model, run = translated(scores, (tf.string, [1]), (tf.float32, [300, 300]))
    feeds = {"x0": WORDS[:1], "x1": np.eye(300, dtype=np.float32)}
    np.testing.assert_allclose(model(feeds)["y"], run(*feeds.values()), 1e-6)
    (region,) = [region for region in model.regions(feeds) if region.tables]
    assert region.tables == model.tables and "dot" in region.hlo()


def test_a_gradient_reaches_the_embeddings_behind_a_table():
    def embed(words, rows):
        static = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS[:2], [1, 2]), 0)
        return tf.gather(rows, static.lookup(words))

    model, _ = translated(embed, (tf.string, [None]), (tf.float32, [3]))

    def loss(rows):
        return model.apply({}, {"x0": WORDS[[0, 3, 0]], "x1": rows})[0]["y"].sum()

    for gradient in jax.grad(loss), jax.jit(jax.grad(loss)):
        assert gradient(floats(3)).tolist() == [1, 2, 0]


def test_a_mutable_table_of_numbers_is_read_under_jit():
    dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [0, 0], *MARKS.values())
    dense.insert(IDS, floats(4, 2))
    function = tf.function(dense.lookup, autograph=False).get_concrete_function(tf.TensorSpec([2], tf.int64))
    model, x = tx.translate(function), longs([3, 4])
    with jax.enable_x64(True):
        (result,) = jax.jit(lambda x: model.apply({}, x)[0])(x).values()
    np.testing.assert_array_equal(result, function(tf.constant(x)))
