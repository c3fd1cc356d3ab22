"""Tensor lists, tensor arrays and stacks."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import list_ops as lists

import tf2xla_py as tx
from oracle import assert_same, compare, const, covers, floats, graph, ints, op, raw

F = tf.float32


def repeat(steps, step, x, **options):
    return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, step(i, x)), (0, x), **options)[1]


def reserve(count, shape=None):
    return lists.tensor_list_reserve(shape, count, F)


def empty(**options):
    return lists.empty_tensor_list(None, F, **options)


def of(x):
    return lists.tensor_list_from_tensor(x, None)


def stack(items):
    return lists.tensor_list_stack(items, F)


def get(items, index):
    return lists.tensor_list_get_item(items, index, F)


put, push = lists.tensor_list_set_item, lists.tensor_list_push_back


def with_its_gradient(build):
    def both(x, *rest):
        y = build(x, *rest)
        return y, tf.convert_to_tensor(tf.gradients(y * y, x)[0])

    return both


def elements(x, i):
    items = put(put(reserve(4), 0, x[0]), i, x[1])
    shapes = [lists.tensor_list_element_shape(y, tf.int64) for y in (items, reserve(1, [None, 2]))]
    return stack(items), get(items, i), get(items, 3), lists.tensor_list_length(items), shapes


def ragged(x):
    items = push(push(push(empty(), x), x[:1]), x[:0])
    items, last = lists.tensor_list_pop_back(items, F)
    joined = raw("TensorListConcat", items, element_dtype=F)
    return last, get(items, 1), joined, lists.tensor_list_gather(items, [0, 0], F)


def rearranged(x, indices):
    scattered = lists.tensor_list_scatter(x, [4, 0, 2])
    old = raw("TensorListScatter", x, [2, 0, 1], -1)[0]
    longer = lists.tensor_list_scatter(x, [6, 1, 5], input_handle=scattered)
    pieces = lists.tensor_list_split(x, None, [1, 0, 2])
    return (
        stack(old),
        stack(longer),
        lists.tensor_list_gather(longer, indices, F),
        lists.tensor_list_concat(pieces, F),
    )


def resized(x):
    shorter, _ = lists.tensor_list_pop_back(of(x), F)
    return [stack(*raw("TensorListResize", items, size)) for items, size in [(shorter, 4), (of(x), 1)]]


def sums(x, i):
    sparse = put(reserve(3), 1, x[0])
    total = tf.add_n([of(x), sparse, put(reserve(3), i, x[1]), tf.raw_ops.ZerosLike(x=of(x))])
    return stack(total), stack(tf.add_n([sparse, sparse])), tf.add_n([x, x, tf.raw_ops.ZerosLike(x=x)])


def batches(x):
    (pushed,) = raw("TensorListPushBackBatch", tf.stack([of(x), of(x[:1])]), x[1:])
    (both,) = raw("TensorListConcatLists", pushed, pushed, element_dtype=F)
    return list(map(stack, tf.unstack(both, 2)))


def fibonacci(x):
    """Reads the list that it writes."""
    items = put(put(reserve(6), 0, x), 1, x * x)
    return stack(repeat(4, lambda i, y: put(y, i + 2, get(y, i) + get(y, i + 1)), items))


def shape_learned_late(x):
    def step(i, items):
        return put(items, i, x + tf.cond(i > 0, lambda: tf.sin(get(items, i - 1)), lambda: x))

    return stack(repeat(3, step, reserve(3)))


def pushes(x, steps=4):
    return stack(repeat(steps, lambda i, y: push(push(y, x * tf.cast(i, F)), x), push(empty(), -x)))


def filtered(x):
    def step(i, items):
        return tf.cond(x[i] > 0, lambda: push(items, x[i]), lambda: items)

    return repeat(x.shape[0], step, empty())


def array(size, **options):
    return tf.TensorArray(F, size, **options)


def grown(x, steps=5, **options):
    start = array(1, dynamic_size=True).write(0, x)
    return repeat(steps, lambda i, y: y.write(i + 2, x * tf.cast(i, F)), start, **options).stack()


def recurrence(x):
    return tf.scan(lambda state, row: tf.tanh(state * row), x, reverse=True)


def map_in_map(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda y: y * tf.reduce_sum(row), row), x)


def stops_early(x, steps):
    start = array(4).unstack(x)
    write = lambda i, y: y.write(i, x[i] * 2)  # noqa: E731
    return repeat(steps, write, start, maximum_iterations=4).stack()


def tensor_arrays(x, i):
    items = array(3, clear_after_read=False).scatter([2, 0, 1], x)
    pieces = array(2, infer_shape=False).split(x, [1, 2])
    results = [items.read(i), items.read(0), items.gather([1, 1]), pieces.concat()]
    return tf.concat([tf.reshape(y, [-1]) for y in results], 0) * tf.cast(items.size(), F)


def gradient_with_shape(x):
    handle, flow = raw("TensorArrayV3", 2, dtype=F, element_shape=x.shape)
    gradient, flow = raw("TensorArrayGradWithShape", handle, flow, [3], source="jacobian")
    (zeros,) = raw("TensorArrayReadV3", gradient, 0, flow, dtype=F)
    with tf.control_dependencies([zeros]):
        return zeros + x, raw("TensorArrayCloseV3", handle)


def stacks(version, *size):
    def build(x):
        (handle,) = raw(f"Stack{version}", *size, elem_type=F)
        results = [x]
        for name, inputs in [("Push", [x]), ("Push", [x[0]]), ("Pop", []), ("Pop", [])]:
            with tf.control_dependencies(results):
                results += raw(f"Stack{name}{version}", handle, *inputs, **{} if inputs else {"elem_type": F})
        with tf.control_dependencies(results):
            return results, raw(f"StackClose{version}", handle)

    return build


def read_twice(x):
    items = array(1).write(0, x)
    with tf.control_dependencies([items.read(0)]):
        return items.read(0)


def map_over_selection(x):
    return tf.map_fn(tf.tanh, tf.boolean_mask(x, x[:, 0] > 0))


def concat_v2(x, i, leading, shape=(-1, 2)):
    return raw("TensorListConcatV2", put(reserve(3), i, x), shape, np.int64(leading), element_dtype=F)


def written_if(x, wanted):
    return tf.cond(wanted, lambda: put(reserve(2), 0, x), lambda: reserve(2))


def unlike(size, **options):
    return array(size, infer_shape=False, **options)


def first_steps(x, steps, items):
    return repeat(steps, lambda i, y: y.write(i, x), items)


def array_written_if(x, wanted):
    handle, flow = raw("TensorArrayV3", 2, dtype=F, identical_element_shapes=True)
    flow = tf.cond(wanted, lambda: raw("TensorArrayWriteV3", handle, 0, x, flow)[0], lambda: flow)
    return raw("TensorArrayReadV3", handle, 1, flow, dtype=F)


def either(name, function, good, bad, v1=False):
    """TensorFlow gives zeros for the one last input and refuses the other, be it fed or constant."""
    for place in (np.asarray, lambda x: const(np.asarray(x))):
        yield dataclasses.replace(graph(name, function, X, place(good)), v1=v1)
        yield dataclasses.replace(graph(name, function, X, place(bad)), v1=v1).refused("written")


def gather(items, indices):
    return lists.tensor_list_gather(items, indices, F)


def pop(items):
    return lists.tensor_list_pop_back(items, F)[1]


X = floats(3, 2)
UNWRITTEN = [
    *either("get", lambda x, p: get(written_if(x, p), 1), True, False),
    *either("stack", lambda x, p: stack(written_if(x, p)), True, False),
    *either("gather", lambda x, i: gather(put(reserve(3), i, x), [0, 1]), ints(1), ints(2)),
    *either("pop", lambda x, i: pop(put(reserve(3), i, x)), ints(2), ints(1)),
    *either("loop", lambda x, n: stack(repeat(n, lambda i, y: put(y, i, x), reserve(3))), ints(1), ints(0)),
    *either("read", lambda x, i: unlike(3).write(1, x).read(i), ints(1), ints(2), v1=True),
    *either("pack", lambda x, n: first_steps(x, n, unlike(3)).stack(), ints(3), ints(2), v1=True),
    *either("one shape", array_written_if, True, False, v1=True),
    graph("a gap", lambda x: unlike(2).write(0, x).concat(), X).in_tf1().refused("unwritten"),
    graph(
        "grown past a gap", lambda x: first_steps(x, 2, unlike(0, dynamic_size=True)).write(3, x).stack(), X
    )
    .in_tf1()
    .refused("unwritten"),
    graph("a declared shape", lambda x: unlike(2, element_shape=x.shape).write(0, x).stack(), X).in_tf1(),
    graph("leading_dims", lambda x: concat_v2(x, 1, [1, 3, 5]), X),
    graph("too few leading_dims", lambda x: concat_v2(x, 1, [1]), X),
    graph("leading_dims and a whole shape", lambda x: concat_v2(x, 1, [1, 3, 0], [3, 2]), X),
    graph("leading_dims and a fed index", lambda x, i: concat_v2(x, i, [1, 2, 5]), X, ints(1)).dynamic(),
]
CASES = [
    graph("elements", elements, X, ints(2)).with_gradient(),
    graph("ragged", ragged, X),
    graph("rearranged", rearranged, X, ints([6, 3, 0])),
    graph(
        "gathered", lambda x: lists.tensor_list_gather(lists.tensor_list_scatter(x, [4, 0, 2]), [2, 4], F), X
    ).with_gradient(),
    graph(
        "split", lambda x: lists.tensor_list_concat(lists.tensor_list_split(x, None, [1, 2]), F), X
    ).with_gradient(),
    graph("resized", resized, X).with_gradient(),
    graph("sums", sums, X, ints(2)),
    graph("batches", batches, X),
    op("AddN", [X, floats(3, 2, seed=1), X]).with_gradient(),
    op("AddN", [X, floats(2, 3)]).refused("one shape"),
    graph("fibonacci", fibonacci, floats(2)).with_gradient(),
    graph("a shape learned late", shape_learned_late, floats(2)),
    graph("pushes", pushes, floats(2)).with_gradient(),
    graph("a fed number of pushes", pushes, floats(2), ints(3)),
    graph("the last that passes", lambda x: lists.tensor_list_pop_back(filtered(x), F)[1], floats(6)),
    graph("all that pass", lambda x: stack(filtered(x)), floats(6)).bounded(),
    graph("grown", grown, floats(2)),
    graph("grown in TF1", lambda x: grown(x[0]), X).in_tf1(),
    graph(
        "grown by data",
        lambda x: grown(x, tf.argmax(x, output_type=tf.int32), maximum_iterations=9),
        floats(5),
    ).bounded(),
    graph("stops early", stops_early, floats(4, 2), ints(2)).with_gradient(),
    graph("recurrence", with_its_gradient(recurrence), floats(40, 2)).with_gradient(),
    graph("recurrence in TF1", recurrence, floats(40, 2)).in_tf1().with_gradient(),
    graph("its gradient in TF1", with_its_gradient(recurrence), floats(40, 2)).in_tf1(),
    graph("data sizes a map", map_over_selection, floats(6, 2)).bounded().with_gradient(),
    graph("data sizes a TF1 map", map_over_selection, floats(6, 2)).in_tf1().bounded().with_gradient(),
    graph(
        "a map of tiny matmuls",
        lambda x, w: tf.map_fn(lambda row: tf.tanh(row[None] @ w), x),
        X,
        floats(2, 2),
    ),
    graph("map in map", with_its_gradient(map_in_map), X),
    graph("map in map in TF1", with_its_gradient(map_in_map), X).in_tf1(),
    graph("tensor arrays", tensor_arrays, X, ints(1)).in_tf1().with_gradient(),
    graph("their gradient", with_its_gradient(tensor_arrays), X, const(ints(0))).in_tf1(),
    graph("TensorArrayGradWithShape", gradient_with_shape, floats(2)),
    graph("Stack", stacks(""), X),
    graph("StackV2", stacks("V2", -1), X),
    graph("a full stack", stacks("V2", 1), X).refused("full"),
    graph("a fed index", lambda x, i: get(of(x), i), X, ints(3)).refused("out of range"),
    graph("a negative index", lambda x, i: stack(put(of(x), i, x[0])), X, ints(-1)).refused("out of range"),
    graph(
        "a loop past the end", lambda x: stack(repeat(4, lambda i, y: put(y, i, x), reserve(3))), X
    ).refused("out of range"),
    graph("ragged rows", lambda x: stack(push(push(empty(), x), x[:1])), X).refused("incompatible"),
    graph("nothing written", lambda: stack(reserve(2))).refused("no written element"),
    graph("nothing to pop", lambda: lists.tensor_list_pop_back(empty(), F)[1]).refused("empty"),
    graph("a second write", lambda x: array(1).write(0, x).write(0, x).stack(), X)
    .in_tf1()
    .refused("already been written"),
    graph("a second read", read_twice, X).in_tf1().refused("cleared"),
    *UNWRITTEN,
]
test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("v1", [False, True])
def test_a_loop_that_fills_its_list_tracks_nothing(v1):
    def fill(x):
        return first_steps(x, 5, unlike(5)).stack()

    case = dataclasses.replace(graph("", fill, X), v1=v1)
    built, _, tensors = case.build()
    assert "pred[5]" not in case.translate(built, tensors).hlo(case.feeds)


def test_a_new_length_compiles_nothing(compiles):
    case = graph("", map_over_selection, floats(30, 2))
    built, _, tensors = case.build()
    model = case.translate(built, tensors)
    model(case.feeds)
    compiles.clear()
    for count in (3, 11):
        x = np.abs(floats(30, 2)) * np.where(np.arange(30) < count, 1, -1).astype(np.float32)[:, None]
        assert_same(*model(x).values(), np.tanh(x[:count]))
    assert not compiles


OLD_OPS = ["", "Scatter", "Write", "Grad", "Read", "Gather", "Size", "Split", "Concat", "Close"]


def every_op(x):
    def call(name, *inputs, **attrs):
        return raw(f"TensorArray{name}V3", *inputs, **attrs)

    handle, flow = call("", 3, dtype=F, clear_after_read=False)
    (flow,) = call("Write", handle, 2, x[0], *call("Scatter", handle, [1, 0], x[1:], 0.0))
    gradient, _ = call("Grad", handle, flow, source="loss")
    other, _ = call("", 2, dtype=F)
    results = [
        *call("Read", handle, 1, flow, dtype=F),
        *call("Gather", handle, [2, 0], flow, dtype=F),
        *call("Size", handle, flow),
        *call("Read", gradient, 1, flow, dtype=F),
        *call("Concat", other, *call("Split", other, x, [1, 2], 0.0), dtype=F),
    ]
    with tf.control_dependencies(results):
        return results, call("Close", handle)


@covers(*(f"TensorArray{name}{version}" for name in OLD_OPS for version in ("", "V2")))
@pytest.mark.parametrize("version", ["", "V2"])
def test_older_versions_are_like_v3(version):
    """TensorFlow no longer runs them."""
    case = graph("", every_op, X)
    built, _, tensors = case.build()
    definition = built.as_graph_def()
    for node in definition.node:
        if node.op.startswith("TensorArray"):
            node.op = node.op.replace("V3", version)
            node.attr.pop("identical_element_shapes", None)
    results = tx.translate(definition, outputs=[tensor.name for tensor in tensors])(X)
    for actual, expected in zip(results.values(), case.run_tensorflow(built, tensors), strict=True):
        assert_same(actual, expected)


@covers("TensorArrayPack", "TensorArrayUnpack")
def test_pack_undoes_unpack():
    g = tx.Graph()
    handle = g.op("TensorArray", 3, dtype="float32")
    flow = g.op("TensorArrayUnpack", handle, g.placeholder("x", (3, 2), "float32"), 0.0)
    model = tx.translate(g, outputs={"y": g.op("TensorArrayPack", handle, flow, dtype="float32")})
    np.testing.assert_array_equal(model(X)["y"], X)


def test_lists_made_from_one_long_list_do_not_see_each_other():
    """Long ones share their storage."""

    def build(x):
        trunk = tf.TensorArray(tf.string, 103, element_shape=[])
        _, trunk = tf.while_loop(lambda i, _: i < 100, lambda i, a: (i + 1, a.write(i, x + "a")), (0, trunk))
        left, right = trunk.write(100, x + "l").write(101, "l"), trunk.write(101, x + "r").write(0, "r")
        return left.stack(), right.stack(), trunk.stack()

    graph("forks", build, np.array(b"x", object)).check()
