"""Strings go through the same kernels as numbers, at sizes that change from call to call."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph, ints, op, raw, strings, variable

WORDS = strings([["a", "", b"c\0"], [b"\xff", "naïve", "a"]])
ROW, AT = WORDS[0], ints([[1], [0], [1]])
CUBE = np.tile(WORDS[:, :2], 4).reshape(1, 2, 2, 4)

CASES = [
    op("Add", strings(b"a\0"), strings(b"\0")),
    graph(
        "weighted", lambda s, x: (s, tf.where(tf.equal(s, "a"), x, 0.0)), WORDS, floats(2, 3)
    ).with_gradient(),
    op("ScatterNd", AT, ROW, [4]),
    op("InplaceUpdate", WORDS, ints([1]), WORDS[:1]),
    op("Empty", ints([2, 1]), dtype=tf.string, init=True),
    op("DepthToSpace", CUBE, block_size=2),
    op("SpaceToDepth", CUBE, block_size=2),
    op("StridedSliceGrad", [5], [1], [4], [1], ROW),
    op("ConjugateTranspose", WORDS, [1, 0]),
    op("Cast", WORDS, DstT=tf.string),
    op("StatelessShuffle", WORDS.ravel(), ints([1], np.uint64), ints([1, 2], np.uint64), 1),
    graph("shuffled", lambda x: tf.sort(tf.strings.length(tf.random.shuffle(x))), WORDS.ravel()),
    graph("unwritten", lambda: tf.TensorArray(tf.string, 2, element_shape=[3]).read(0)),
    graph("unwritten", lambda: tf.TensorArray(tf.string, 2, element_shape=[3]).read(0))
    .in_tf1()
    .refused("unwritten"),
    graph("from_shape", lambda x: from_shape(x), floats(2, 2)),
    graph("result", lambda x: (x + 1, tf.constant("a")), floats(2)),
    op("GatherNd", WORDS, ints([[0, 2], [5, 0]]), bad_indices_policy="IGNORE"),
    op("Assign", variable(ROW, ref=True), WORDS[1]),
    op("Assign", variable(ROW, ref=True), WORDS).refused("shape"),
    op("AssignVariableOp", variable(ROW), WORDS[1]),
    op("ResourceGather", variable(WORDS), ints([1, 1]), dtype=tf.string),
    op("ResourceGatherNd", variable(WORDS), AT, dtype=tf.string),
    op("ResourceScatterUpdate", variable(WORDS), ints(1), strings("x")),
    op("ScatterUpdate", variable(ROW, ref=True), ints([[2], [0]]), WORDS[:, :1]),
    op("ScatterUpdate", variable(ROW, ref=True), ints([3]), ROW[:1]).refused("indices"),
    op("ScatterNdUpdate", variable(ROW, ref=True), AT[:2], WORDS[1, :2]),
    op("ResourceScatterNdUpdate", variable(WORDS), AT[:1], WORDS[:1]),
    op("StridedSliceAssign", variable(ROW, ref=True), [1], [3], [1], WORDS[1, :2]),
    op("ResourceStridedSliceAssign", variable(ROW), ints([1]), ints([3]), [1], WORDS[1, :2]),
    graph("temporary", lambda x: temporary(x), ROW),
    graph("constant", lambda: tf.strings.join([tf.strings.format("{}", tf.range(3)), "!"])),
    graph(
        "chosen", lambda p: tf.cond(p, lambda: tf.constant("a"), lambda: tf.constant("b")), np.array(False)
    ),
    graph("labels", lambda x: tf.gather(tf.constant(ROW), tf.argmax(x, 1)), floats(4, 3)),
    graph("counted", lambda x: x * tf.cast(tf.strings.length(tf.constant(ROW)), x.dtype), floats(3)),
    graph("carried", lambda x: tf.while_loop(lambda x, s: x < 5, lambda x, s: (x + 1, s), (x, "a")), ints(1)),
    graph(
        "swapped",
        lambda n: tf.while_loop(lambda i, *_: i < n, lambda i, a, b: (i + 1, b, a), (0, "a", "b")),
        ints(3),
    ),
]
test_against_tensorflow = compare(CASES)


def temporary(x):
    [ref] = raw("TemporaryVariable", shape=[3], dtype=tf.string, var_name="t")
    return raw("DestroyTemporaryVariable", *raw("ScatterUpdate", ref, [0], x[2:]), var_name="t")


def from_shape(x):
    """A string that follows from a shape alone, and that both a region and the host need."""
    text = tf.strings.as_string(tf.shape(y := x @ x))
    return text, y @ y * tf.cast(tf.strings.length(text), y.dtype)


def rows(x):
    return tf.shape(x)[0]


def moves(x):
    return [
        tf.gather(x, tf.range(rows(x))[::-1]),
        tf.gather(x, [2, 0], axis=1),
        tf.gather(x, tf.range(rows(x)) % 3, batch_dims=1),
        tf.gather_nd(x, tf.where(tf.not_equal(x, "a"))),
        tf.stack([x, x], 1),
        tf.unstack(x, 3, 1),
        tf.concat([x, [["p", "q", "r"]]], 0),
        tf.split(x, [1, -1], 1),
        tf.tile(x, [2, 2]),
        tf.transpose(x),
        tf.reshape(x, [-1]),
        x[1:, None, ::-2],
        tf.slice(x, [0, 1], [-1, 1]),
        tf.reverse(x, [0]),
        tf.roll(x, 1, 1),
        tf.reverse_sequence(x, tf.range(rows(x)) % 4, 1, 0),
        tf.stop_gradient(tf.squeeze(tf.expand_dims(x, 2), [2])),
    ]


def fills(x):
    return [
        raw("Pad", x, [[1, 0], [0, 2]]),
        tf.pad(x, [[0, 5 - rows(x) % 5], [1, 0]], constant_values=b"\0"),
        tf.pad(x, [[0, 0], [1, 2]], "SYMMETRIC"),
        tf.fill(tf.shape(x), b"\xff"),
        raw("ZerosLike", x),
        tf.broadcast_to(x[:, :1], [2, rows(x), 2]),
        tf.one_hot(tf.range(rows(x)), 3, "on", "off"),
        tf.scatter_nd(tf.range(rows(x))[:, None] // 2, x, [rows(x) + 1, 3]),
        tf.tensor_scatter_nd_update(
            x, tf.where(tf.equal(x, "")), tf.boolean_mask(x, tf.equal(x, "")) + "empty"
        ),
        raw("TensorStridedSliceUpdate", x, [0, 0], [rows(x), 1], [1, 1], x[:, 2:]),
        tf.sparse.to_dense(tf.sparse.from_dense(x), "?"),
    ]


def choices(x):
    flat = tf.reshape(x, [-1])
    longer = tf.concat([x, WORDS[:1]], 0)  # TensorFlow aborts on no rows.
    places = tf.dynamic_partition(tf.range(rows(flat)), tf.strings.length(flat) % 2, 2)
    parts = tf.dynamic_partition(flat, tf.strings.length(flat) % 2, 2)
    return [
        tf.where(tf.equal(x, x[:, :1]), x, "other"),
        raw("Select", tf.not_equal(x[:, 0], "a"), x, x + x),
        tf.unique_with_counts(flat),
        raw("UniqueV2", longer, [0]),
        raw("UniqueWithCountsV2", longer, [1]),
        raw("ListDiff", flat, ["a", b"c\0"]),
        parts,
        tf.dynamic_stitch(places, parts),
        raw("ToBool", flat),
        raw("ToBool", tf.strings.reduce_join(x[:1, 1])),
    ]


def mapped(x):
    return [
        tf.map_fn(lambda row: row + "!", x),
        tf.map_fn(lambda word: tf.strings.length(word), x[:, 0], fn_output_signature=tf.int32),
        tf.map_fn(tf.strings.as_string, tf.range(rows(x)), fn_output_signature=tf.string),
        tf.scan(lambda total, row: total + row[2], x, tf.constant("")),
    ]


def branched(x):
    flat = tf.reshape(x, [-1])
    return [
        tf.cond(rows(x) > 2, lambda: x[2], lambda: tf.constant(["none"])),
        tf.cond(tf.reduce_any(tf.equal(x, "naïve")), lambda: tf.strings.upper(x), lambda: x),
        tf.while_loop(lambda i, s: i < rows(flat), lambda i, s: (i + 2, s + flat[i]), (0, ""))[1],
    ]


def arrays(x):
    def new(size, shape=(3,), **options):
        return tf.TensorArray(tf.string, size, element_shape=shape, clear_after_read=False, **options)

    order = tf.range(rows(x))[::-1]
    return [
        new(rows(x)).unstack(x).gather(order),
        new(rows(x)).scatter(order, x).concat(),
        new(0, dynamic_size=True).unstack(x).write(rows(x), ROW).stack(),
        new(2, (None, 3), infer_shape=False).split(x, [rows(x) // 2, rows(x) - rows(x) // 2]).concat(),
    ]


def lists(x):
    kind = {"element_dtype": tf.string}
    [items] = raw("TensorListFromTensor", x, [3])
    [longer] = raw("TensorListPushBack", items, ROW)
    [stack] = raw("StackV2", -1, elem_type=tf.string)
    with tf.control_dependencies(raw("StackPushV2", stack, x)):
        popped = raw("StackPopV2", stack, elem_type=tf.string)
    made = [
        longer,
        *raw("TensorListResize", items, 4),
        *raw("TensorListScatterIntoExistingList", items, WORDS[:1], [0]),
        *raw("TensorListConcatLists", items, longer, **kind),
        tf.unstack(raw("TensorListPushBackBatch", tf.stack([items, longer]), WORDS)[0], 2)[1],
    ]
    return [
        popped,
        raw("TensorListPopBack", longer, [3], **kind)[1],
        [raw("TensorListStack", x, [3], **kind) for x in made],
        raw(
            "OptionalGetValue", *raw("OptionalFromValue", [x]), output_types=[tf.string], output_shapes=[None]
        ),
    ]


BY_SIZE = [graph(f.__name__, f, WORDS) for f in (moves, fills, choices, mapped, branched, arrays, lists)]
BY_SIZE += [graph(f"{f.__name__}-tf1", f, WORDS).in_tf1() for f in (mapped, branched, arrays)]


@pytest.mark.parametrize("case", BY_SIZE, ids=lambda case: case.name)
def test_one_model_serves_every_size(case):
    built = tf.Graph()
    with case.building(built):
        x = tf.compat.v1.placeholder(tf.string, (None, 3), "feed_0")
        tensors = list(map(tf.identity, tf.nest.flatten(case.function(x))))
    model, random = case.translate(built, tensors), np.random.default_rng(0)
    for size in (2, 3, 0, 1, 40, 3):
        sized = dataclasses.replace(case, inputs=(random.choice(WORDS.ravel(), (size, 3)),))
        results = model(sized.feeds)
        for index, (tensor, expected) in enumerate(zip(tensors, sized.run_tensorflow(built, tensors))):
            assert_same(results[tensor.name], expected, f"result {index} of {size} rows")


WITHOUT_KERNELS = [
    op("Cast", WORDS, DstT=tf.float32),
    op("Cast", floats(2), DstT=tf.string),
    op("Snapshot", WORDS),
    op("InplaceAdd", WORDS, ints([1]), WORDS[:1]),
    op("TensorScatterAdd", ROW, AT, ROW),
    op("TensorScatterMax", ROW, AT, ROW),
    op("ResourceScatterNdAdd", variable(ROW), AT, ROW),
    op("AssignAddVariableOp", variable(ROW), ROW),
    op("MatrixDiag", ROW),
    op("MatrixDiagPart", WORDS),
    op("MatrixSetDiag", WORDS, ROW[:2]),
    op("MatrixBandPart", WORDS, 0, 0),
    op("MirrorPadGrad", ROW, [[1, 0]], mode="SYMMETRIC"),
    op("SpaceToBatchND", WORDS, [3], [[0, 0]]),
    op("BatchToSpaceND", WORDS, [2], [[0, 0]]),
    op("Einsum", [WORDS], equation="ab->ba"),
    op("LowerBound", WORDS, WORDS),
]


@pytest.mark.parametrize("case", WITHOUT_KERNELS, ids=lambda case: case.name)
def test_what_tensorflow_cannot_do_with_strings_is_refused(case):
    built, _, tensors = case.build()
    with pytest.raises(tf.errors.OpError):
        case.run_tensorflow(built, tensors)
    with pytest.raises(tx.Error, match="string"):
        case.translate(built, tensors)(case.feeds)
