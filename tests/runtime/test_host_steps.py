"""The quick ways that a host step takes from its second run on give what the first run gives."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, graph, ints, strings
from tf2xla_py.kernels.parsing import wire
from tf2xla_py.runtime import fission
from tf2xla_py.runtime.plan import HostStep

TEXTS = tf.TensorSpec([None], tf.string)


def both(function, *specs):
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tx.translate(concrete), concrete


def assert_agree(model, concrete, *feeds):
    expected = tf.nest.flatten(concrete(*map(tf.constant, feeds)))
    for ours, theirs in zip(model(*feeds).values(), expected, strict=True):
        assert_same(ours, theirs.numpy())


@pytest.fixture
def early_steps(monkeypatch):
    """How many steps each run ahead of a loop has served."""
    counts, steps = [], fission.Steps
    monkeypatch.setattr(fission, "Steps", lambda ctx, count: counts.append(count) or steps(ctx, count))
    return counts


def test_a_later_refusal_names_its_node():
    model, _ = both(lambda x: tf.strings.to_number(x, name="parse"), TEXTS)
    for _ in range(3):
        model(["1"])
    with pytest.raises(tx.InvalidArgumentError, match=r"'parse' = StringToNumber\(string\[2\]\).*item 1"):
        model(["1", "one"])


def test_memoized_arithmetic_follows_values_and_ranks():
    def function(text, sizes):
        return tf.strings.length(text) * tf.reduce_prod(sizes) + tf.reshape(sizes, [-1])[0]

    model, concrete = both(function, TEXTS, tf.TensorSpec(None, tf.int32))
    for sizes in [[2, 3], [2, 4], [[2], [3]], [2, 3], 2, [2], [5, 1, 7], [2, 4]]:
        assert_agree(model, concrete, strings(["ab"]), ints(sizes))


def test_parallel_chains_run_side_by_side():
    model, _ = both(lambda x: [tf.strings.length(tf.strings.strip(x + end)) for end in "ab"], TEXTS)
    [step] = [step for step in model.runner.plan.steps if isinstance(step, HostStep)]
    ops = [node.op for node in step.nodes if node.op.startswith("String")]
    assert ops == ["StringStrip"] * 2 + ["StringLength"] * 2


def test_a_constant_outlives_the_region_that_reads_it():
    def function(text):
        scale = tf.constant(floats(1, 1))
        lengths = tf.cast(tf.strings.length(text), tf.float32)[:, None]
        return tf.strings.as_string(tf.cast(lengths @ scale + scale, tf.int32)), tf.where(
            lengths @ scale > scale
        )

    assert_agree(*both(function, TEXTS), strings(["ab", "c"]))


def sequence_example(seed):
    random, example = np.random.default_rng(seed), tf.train.SequenceExample()
    example.context.feature["id"].int64_list.value.append(seed)
    example.context.feature["tags"].bytes_list.value.extend([b"%d" % seed] * random.integers(3))
    lists = example.feature_lists.feature_list
    for _ in range(random.integers(3)):
        lists["scores"].feature.add().float_list.value.extend(random.random(random.integers(4)))
        lists["pairs"].feature.add().int64_list.value.extend(random.integers(9, size=2))
    return example.SerializeToString()


CONTEXT = {"id": tf.io.FixedLenFeature([], tf.int64), "tags": tf.io.VarLenFeature(tf.string)}
LISTS = {
    "scores": tf.io.VarLenFeature(tf.float32),
    "pairs": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
}


def with_v2_ops(serialized):
    return tf.io.parse_single_sequence_example(serialized, CONTEXT, LISTS)


def with_the_context_apart(serialized):
    return tf.io.parse_single_example(serialized, CONTEXT), with_v2_ops(serialized)[1]


def with_the_first_op(serialized):
    found = tf.raw_ops.ParseSingleSequenceExample(
        serialized=serialized,
        feature_list_dense_missing_assumed_empty=["pairs"],
        context_sparse_keys=["tags"],
        context_dense_keys=["id"],
        feature_list_sparse_keys=["scores"],
        feature_list_dense_keys=["pairs"],
        context_dense_defaults=[ints([], np.int64)],
        debug_name="",
        context_sparse_types=[tf.string],
        context_dense_shapes=[[]],
        feature_list_sparse_types=[tf.float32],
        feature_list_dense_types=[tf.int64],
        feature_list_dense_shapes=[[2]],
    )
    parts = [x for [x] in found]
    context = {"tags": tf.SparseTensor(*parts[:3]), "id": parts[3]}
    return context, {"scores": tf.SparseTensor(*parts[4:7]), "pairs": parts[7]}


def summary(context, lists):
    scores, tags = lists["scores"], context["tags"]
    return (
        tf.raw_ops.SparseToDense(
            sparse_indices=scores.indices,
            output_shape=ints([2, 3], np.int64),
            sparse_values=scores.values,
            default_value=-1.0,
        ),
        tf.strings.reduce_join(tags.values),
        tf.concat([scores.dense_shape, tags.dense_shape, tf.shape(lists["pairs"], tf.int64)], 0),
        context["id"] + tf.reduce_sum(lists["pairs"]) + tf.reduce_sum(tags.indices),
    )


@pytest.fixture(scope="module", params=[with_v2_ops, with_the_context_apart, with_the_first_op])
def parser(request):
    types = tf.float32, tf.string, tf.int64, tf.int64
    return both(
        lambda x: tf.map_fn(lambda item: summary(*request.param(item)), x, fn_output_signature=types), TEXTS
    )


@pytest.mark.parametrize("count, expected", [(3, []), (6, [4]), (140, [4, 128, 8])])
def test_a_map_runs_many_steps_at_once(parser, count, expected, early_steps):
    assert_agree(*parser, strings(list(map(sequence_example, range(count)))))
    assert early_steps == expected


def test_a_map_parses_many_examples_as_one_batch(parser, monkeypatch):
    feed, sizes = strings(list(map(sequence_example, range(20)))), []
    parser[0](feed)
    read = wire.find_cells
    monkeypatch.setattr(wire, "find_cells", lambda *args: sizes.append(len(args[1])) or read(*args))
    parser[0](feed)
    assert set(sizes) == {4, 16}


def test_a_bad_item_of_a_map_is_refused_by_its_node(parser):
    feed = strings([*map(sequence_example, range(9)), b"\xff", sequence_example(0)])
    with pytest.raises(tx.InvalidArgumentError, match=r"= Parse\w*Example.*Could not parse"):
        parser[0](feed)


def test_few_steps_run_ahead_if_their_arrays_are_large(early_steps, monkeypatch):
    monkeypatch.setattr(fission, "_MOST_BYTES", 1 << 22)

    def total(text):
        return tf.reduce_sum(tf.ones([tf.strings.length(text) * 2**20]))

    model, concrete = both(lambda x: tf.map_fn(total, x, fn_output_signature=tf.float32), TEXTS)
    assert_agree(model, concrete, strings(["a"] * 12))
    assert early_steps == [4, 4, 4]


@pytest.mark.parametrize("side", [8, 80])
def test_a_map_decodes_images_side_by_side(side):
    def corner(file):
        return (
            tf.raw_ops.DecodeImage(contents=file, channels=3)[-4:, -4:] + tf.io.decode_jpeg(file, 1)[:4, :4]
        )

    pictures = [
        np.random.default_rng(n).integers(256, size=(side + n, 2 * side, 3), dtype="u1") for n in range(9)
    ]
    files = [encode(x).numpy() for x in pictures for encode in (tf.io.encode_jpeg, tf.io.encode_png)]
    model, concrete = both(lambda x: tf.map_fn(corner, x, fn_output_signature=tf.uint8), TEXTS)
    for _ in range(2):
        assert_agree(model, concrete, strings(files))
    with pytest.raises(tx.InvalidArgumentError, match=r"= Decode.*cut short"):
        model(strings([*files, files[0][:-20], *files]))


@pytest.mark.parametrize("carries", [False, True])
def test_a_map_starts_its_regions_ahead_unless_they_read_a_carried_value(carries, calls_of):
    matrix = np.eye(300, dtype=np.float32)[::-1]

    def function(texts):
        def body(i, total):
            row = tf.fill([1, 300], tf.strings.to_number(texts[i]))
            return i + 1, total + tf.reduce_sum(tf.tanh((row + total if carries else row) @ matrix)) / 300

        return tf.scan(lambda total, i: body(i, total)[1], tf.range(tf.size(texts)), 0.0)

    started = calls_of(fission.Steps, "run_region")
    assert_agree(*both(function, TEXTS), strings([str(n / 9) for n in range(9)]))
    assert bool(started) != carries


def test_state_and_carried_values_wait_for_their_step(early_steps):
    total = tf.Variable(0)

    def function(texts):
        def body(i, joined):
            total.assign_add(tf.strings.length(texts[i]))
            return i + 1, joined + tf.strings.as_string(total.read_value()) + tf.strings.upper(texts[i])

        return tf.while_loop(lambda i, _: i < tf.size(texts), body, (0, ""))[1]

    assert_agree(*both(function, TEXTS), strings(["a" * n for n in range(9)]))
    assert early_steps == [4, 5]


def test_a_tf1_map_reads_its_input_ahead(early_steps):
    def lengths(x):
        return tf.map_fn(tf.strings.length, x, fn_output_signature=tf.int32)

    graph("map", lengths, strings(["a" * n for n in range(9)])).in_tf1().check()
    assert early_steps[:2] == [4, 5]


def test_no_step_runs_ahead_of_a_loop_that_data_ends(early_steps):
    def function(texts):
        def body(i, total):
            return i + 1, total + tf.strings.to_number(texts[i])

        return tf.while_loop(lambda _, total: total < 6, body, (0, 0.0))

    assert_agree(*both(function, TEXTS), strings(["1"] * 6 + ["no number"]))
    assert not early_steps


def test_a_map_groups_its_steps_by_their_shapes():
    def dense(text):
        words = tf.strings.split(text)
        sparse = tf.sparse.from_dense(tf.strings.length(words) - 1)
        return tf.reduce_sum(tf.sparse.to_dense(sparse, -7) * tf.range(tf.size(words)))

    model, concrete = both(lambda x: tf.map_fn(dense, x, fn_output_signature=tf.int32), TEXTS)
    for _ in range(3):
        assert_agree(model, concrete, strings(["a bb", "ccc d ee", "fff gg", "", "h i j"] * 12))


def test_a_map_checks_a_constant_assertion():
    def step(text):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.constant(False), data=["never"])]):
            return tf.strings.length(text)

    model, _ = both(lambda x: tf.map_fn(step, x, fn_output_signature=tf.int32), TEXTS)
    assert [y.shape for y in model(strings([])).values()] == [(0,)]
    with pytest.raises(tx.InvalidArgumentError, match="never"):
        model(["a"] * 9)


def test_a_reference_is_no_constant():
    with tf.Graph().as_default() as built:
        v1, text = tf.compat.v1, tf.compat.v1.placeholder(tf.string, [None], "text")
        times = v1.Variable([2], use_resource=False, name="times")
        tf.raw_ops.Tile(input=text, multiples=times._ref(), name="tiled")
    model = tx.translate(built.as_graph_def(), outputs=["tiled"])
    for count in 2, 2, 3, 1:
        model.variables["times"] = ints([count])
        assert model(["a"])["tiled"].tolist() == [b"a"] * count
