"""Conditionals and loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import tf2xla_py as tx
from oracle import Case, assert_same, compare, const, floats, graph, ints, op, raw, variable

YES, NO = np.array(True), np.array(False)


def function(body, *examples):
    return tf.function(body, autograph=False).get_concrete_function(*examples)


def autograph(body):
    return lambda *args: tf.function(body)(*args)


def translate(body, *inputs, **options):
    """The model of what `body` builds, and its feeds."""
    case = Case("", body, inputs)
    built, _, tensors = case.build()
    return case.translate(built, tensors, **options), case.feeds


def first(results):
    return next(iter(results.values()))


def primitives(model, feeds):
    return str(model.program(feeds)[0].jaxpr)


def add_to(handle, x):
    with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)]):
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)


def repeat(steps, step, x, **options):
    return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, step(i, x)), (0, x), **options)[1]


def checked(condition, x, message="too large"):
    with tf.control_dependencies([tf.Assert(condition, [message])]):
        return tf.identity(x)


def truthiness(*predicates):
    branches = {"then_branch": function(lambda: 1), "else_branch": function(lambda: 0)}
    return [raw("If", x, [], Tout=[tf.int32], **branches) + raw("ToBool", x) for x in predicates]


def switch(index, x):
    return tf.switch_case(index, [lambda: x * 2, lambda: tf.sin(x), lambda: x])


def counters(x):
    ends = [
        (0, tf.less, 7, 2),
        (1, tf.less_equal, 7, 3),
        (5, tf.greater, -1, -2),
        (5, tf.greater_equal, 1, -1),
    ]
    return [
        tf.while_loop(lambda i, _: test(i, end), lambda i, x: (i + by, x * 1.1), (start, x))  # noqa: B023
        for start, test, end, by in [*ends, (3, tf.less, 3, 1), (9, tf.less, 3, 1)]
    ]


def never_starts(n, x):
    """The tiling makes `n` known, which must not hide the other term."""
    start = (0, tf.tile(x, [n]))
    return tf.while_loop(lambda i, _: tf.logical_and(i < n, False), lambda i, x: (i + 1, x * 2), start)


def with_break(x):
    for _ in tf.range(6):
        if tf.reduce_sum(x * x) > 20:
            break
        x = x * 1.7
    return x


def with_its_gradient(build):
    def both(x, *rest):
        y = build(x, *rest)
        return y, tf.gradients(y, x)

    return both


def branch_in_loop(x):
    return repeat(4, lambda i, x: tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x) * x - 1, lambda: x * x), x)


def nested(x):
    return repeat(3, lambda _, y: repeat(2, lambda _, z: tf.tanh(z * y), y) + x, x)


def doubling(x, steps):
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return repeat(steps, lambda _, x: tf.concat([x, x + 1], 0), x, shape_invariants=shapes)


def counting_condition(count, x):
    return tf.while_loop(lambda _: add_to(count, tf.constant(1)) < 4, lambda x: (x * 2,), (x,))


def optionals(x):
    (some,), (none,) = raw("OptionalFromValue", [x, x + 1]), raw("OptionalNone")
    total = tf.add_n([some, some, tf.raw_ops.ZerosLike(x=some)])
    values = raw("OptionalGetValue", total, output_types=[x.dtype] * 2, output_shapes=[None] * 2)
    return values, raw("OptionalHasValue", some), raw("OptionalHasValue", none)


def fake_param(flag, x):
    fake = lambda: raw("FakeParam", dtype=x.dtype, shape=[3])[0]  # noqa: E731
    return tf.cond(flag, lambda: x * 2, fake)


def xla_forms(flag, x):
    branches = {"then_branch": function(lambda x: x + 1, x), "else_branch": function(tf.sin, x)}
    cond, body = function(lambda x: tf.reduce_sum(x) < 50, x), function(lambda x: x * x + 2, x)
    chosen = raw("XlaIf", flag, [x], Tout=[x.dtype], **branches)
    chosen[0].op._set_attr("output_shapes", tf.compat.v1.AttrValue(list={}))  # The bridge asks for it.
    return chosen, xla.while_loop([x], cond, body)


def stateful_loop_around_a_case(v, x):
    def step(i, y):
        return i + 1, tf.switch_case(i, [lambda: y * y, lambda: y * tf.stop_gradient(add_to(v, tf.ones(3)))])

    return tf.while_loop(lambda i, _: i < 3, step, (0, x), parallel_iterations=1)[1]


CASES = [
    graph(
        "stateful loop around a case", stateful_loop_around_a_case, variable(floats(3)), floats(3)
    ).with_gradient(),
    graph("If", lambda p, x: tf.cond(p, lambda: tf.sin(x), lambda: x * x), NO, floats(3)).with_gradient(),
    graph("predicates", truthiness, ints(2), np.float32(0), floats(0), ints([0]), const(ints(0)), "", "a"),
    graph("Case", lambda x, *i: [switch(j, x) for j in i], floats(2), *map(ints, [1, -1, 7])).with_gradient(),
    graph(
        "updates in branches",
        lambda p, i, v, x: tf.cond(
            p, lambda: tf.switch_case(i, [lambda: x, lambda: add_to(v, x)]), lambda: x
        ),
        *(YES, ints(1), variable(floats(2)), floats(2, seed=1)),
    ),
    graph("branches of two shapes", lambda p, x: tf.cond(p, lambda: x, lambda: x[:1]), NO, floats(3)),
    graph(
        "data picks a shape", lambda x: tf.cond(tf.reduce_sum(x) > 9, lambda: x, lambda: x[:1]), floats(3)
    ).bounded(),
    graph(
        "a flag picks a size", lambda p, x: tf.tile(x, tf.cond(p, lambda: [2], lambda: [3])), YES, floats(2)
    ),
    graph("counters", counters, floats(2)).with_gradient(),
    graph("a false term", never_starts, ints(3), floats(2)),
    graph("a fed limit", lambda n, x: repeat(n, lambda _, x: x * 2, x), ints(5), floats(2)),
    graph(
        "a bounded loop",
        lambda n, x: repeat(n, lambda _, x: tf.sin(x) * 2, x, maximum_iterations=6),
        *(ints(3), floats(2)),
    ).with_gradient(),
    graph("break", autograph(with_break), floats(3)).with_gradient(),
    graph("nested", nested, floats(2)).with_gradient(),
    graph(
        "updates in a loop",
        lambda v, x: repeat(3, lambda _, x: add_to(v, x), x),
        variable(floats(2)),
        floats(2),
    ),
    graph("updates in a condition", counting_condition, variable(ints(0)), floats(2)),
    graph(
        "a loop gives a shape",
        lambda x: tf.tile(x, repeat(3, lambda _, n: n * 2, tf.constant([1]))),
        floats(2),
    ),
    graph(
        "a counter gives a shape", lambda x: repeat(4, lambda i, y: y + tf.reduce_sum(x[:i]), 0.0), floats(4)
    ),
    graph("a growing variable", lambda x: doubling(x, 3), floats(2)).with_gradient(),
    graph(
        "data sizes a variable", lambda x: doubling(x, tf.argmax(x, output_type=tf.int32)), floats(3)
    ).dynamic(),
    graph("gradient of nested loops", with_its_gradient(nested), floats(2)),
    graph("gradient of a branch in a loop", with_its_gradient(branch_in_loop), floats(2)).with_gradient(),
    graph("gradient of nested TF1 loops", with_its_gradient(nested), floats(2)).in_tf1(),
    graph("gradient of a branch in a TF1 loop", with_its_gradient(branch_in_loop), floats(2)).in_tf1(),
    graph("optionals", optionals, floats(2)),
    graph("FakeParam", fake_param, YES, floats(3)),
    graph("Xla forms", xla_forms, NO, floats(2)).on_bridge(),
    op("DeviceIndex", device_names=["GPU", "CPU"]),
    graph(
        "an empty optional",
        lambda: raw("OptionalGetValue", *raw("OptionalNone"), output_types=[tf.int32], output_shapes=[None]),
    ).refused("does not have a value"),
    graph(
        "a check in a loop", lambda x: repeat(9, lambda _, x: checked(x < 100, x * 2), x), np.float32(1)
    ).refused("too large"),
    graph(
        "a check ends an endless loop",
        lambda x: tf.while_loop(lambda x: x > 0, lambda x: (checked(x < 100, x * 2),), (x,)),
        np.float32(1),
    ).refused("too large"),
]
test_against_tensorflow = compare(CASES)


def misshapen(x):
    """Fails when it is translated for three elements, though not when TensorFlow builds it."""
    return tf.reshape(tf.compat.v1.placeholder_with_default(x, None), [2, -1])[0]


@pytest.mark.parametrize(
    "guard",
    [
        lambda n, f, x: tf.cond(n > 0, lambda: f(x), lambda: x),
        lambda n, f, x: repeat(n, lambda _, x: tf.reshape(f(x), [3]), x),
        lambda n, f, x: repeat(n, lambda _, x: tf.reshape(f(x), [3]), x, maximum_iterations=2),
    ],
    ids=["branch", "loop", "bounded loop"],
)
@pytest.mark.parametrize("failing", [misshapen, lambda x: checked(x[0] > 9, x)], ids=["static", "run time"])
def test_only_what_runs_can_fail(guard, failing):
    model, feeds = translate(lambda n, x: guard(n, failing, x), ints(0), floats(3))
    x = feeds["feed_1:0"]

    def run(n):
        return first(model.apply({}, feeds | {"feed_0:0": n})[0])

    assert_same(jax.vmap(run)(jnp.array([0, 0])), np.stack([x, x]))
    with pytest.raises(tx.InvalidArgumentError, match=r"Reshape|too large"):
        jax.vmap(run)(jnp.array([0, 1]))


def test_a_branch_not_taken_need_not_translate():
    def build(flag, x):
        return tf.cond(flag, lambda: tf.numpy_function(np.sin, [x], x.dtype), lambda: x + 1)

    model, feeds = translate(build, NO, floats(2))
    assert_same(first(model(feeds)), floats(2) + 1)
    assert "cond" not in primitives(model, feeds)
    with pytest.raises(tx.UnsupportedOpError, match="PyFunc"):
        model(feeds | {"feed_0:0": YES})


def test_a_counted_loop_is_one_scan_without_checks():
    def size(steps):
        model, feeds = translate(
            lambda x: tf.scan(lambda total, row: tf.tanh(total + row), x), floats(steps, 2)
        )
        text = primitives(model, feeds)
        assert text.count("scan[") == 1
        assert "while" not in text
        assert not model.program(feeds)[0].updates
        return len(model.hlo(feeds).splitlines())

    assert size(50) == size(500)


def test_rows_stream_through_the_scan():
    model, feeds = translate(lambda x: tf.map_fn(tf.sin, x), floats(40, 2))
    assert "dynamic_" not in primitives(model, feeds)


def test_a_data_dependent_loop_has_only_forward_mode():
    model, _ = translate(lambda x: tf.while_loop(lambda x: x < 10, lambda x: (x * x,), (x,)), np.float32(2))

    def run(x):
        return first(model.apply({}, x)[0])

    assert jax.jvp(run, [2.0], [1.0]) == (16, 32)
    with pytest.raises(tx.UnsupportedOpError, match="maximum_iterations"):
        jax.grad(run)(2.0)


def test_the_gradient_of_a_bounded_loop_keeps_the_weights_once():
    def build(x, weights, steps):
        return repeat(steps, lambda _, x: tf.tanh(x @ weights), x, maximum_iterations=100)

    model, feeds = translate(build, floats(1, 64), floats(64, 64), ints(5))
    gradient = jax.jit(jax.grad(lambda feeds: first(model.apply({}, feeds)[0]).sum(), allow_int=True))
    assert gradient.lower(feeds).compile().memory_analysis().temp_size_in_bytes < 20 * floats(64, 64).nbytes


def test_each_step_draws_its_own_numbers():
    model, feeds = translate(
        lambda x: tf.map_fn(lambda x: x + tf.random.uniform([]), x), np.zeros(8, np.float32)
    )
    assert len(set(first(model.apply({}, feeds, rng=jax.random.key(0))[0]).tolist())) == 8


def test_what_a_loop_only_reads_is_not_updated():
    weight = tf.Variable(2.0)

    def build(x):
        return tf.cond(x > 0, lambda: repeat(3, lambda _, x: x * weight, x), lambda: x)

    model = tx.translate(function(build, tf.TensorSpec([])))
    results, updates = model.apply({}, 1.0)
    assert first(results) == 8
    assert not updates


def test_deep_nesting_traces_each_body_a_few_times(registry):
    traces = []

    @tx.register_op("Softsign", override=True)
    def count(x: jax.Array) -> jax.Array:
        traces.append(x)
        return x

    def nest(depth, total, x):
        if not depth:
            return add_to(total, tf.nn.softsign(x))
        return repeat(1, lambda _, x: nest(depth - 1, total, x), x)

    model, feeds = translate(lambda total, x: nest(20, total, x), variable(np.float32(1)), np.float32(2))
    assert first(model(feeds)) == 3
    assert len(traces) <= 3 * 20


def test_a_symbolic_number_of_steps():
    def build(x):
        array = tf.TensorArray(x.dtype, 0, dynamic_size=True)
        array = repeat(tf.shape(x)[0], lambda i, array: array.write(i, x[i] * 2), array)
        return tf.scan(tf.add, x) + array.stack()

    model = tx.translate(function(build, tf.TensorSpec([None, 2])))
    exported = model.export({"x": jax.ShapeDtypeStruct(jax.export.symbolic_shape("t + 1, 2"), np.float32)})
    for x in (floats(3, 2), floats(7, 2)):
        assert_same(jax.tree.leaves(exported.call(x))[0], x.cumsum(0) + x * 2)


def test_a_flag_gets_a_program_for_each_value(compiles):
    model, feeds = translate(lambda on, x: tf.cond(on, lambda: tf.sin(x), lambda: tf.cos(x)), YES, floats(3))
    (flag, _), (name, x) = feeds.items()
    for value in [YES, NO, jax.device_put(YES), False] * 3:
        assert_same(first(model({flag: value, name: x})), np.sin(x) if value else np.cos(x))
    assert len(compiles) == 2
    assert "conditional" not in model.hlo(feeds, "optimized_hlo")
    assert_same(model.export(feeds).call(NO, x)[0], np.cos(x))
    traced = jax.jit(lambda value: first(model.apply({}, {flag: value, name: x})[0]))
    assert_same(traced(NO), np.cos(x))
    assert_same(traced(YES), np.sin(x))


def test_many_flags_do_not_multiply_programs(compiles):
    model, feeds = translate(lambda *flags: tf.cast(tf.stack(flags), tf.int32), *[YES] * 5)
    for values in np.indices([2] * 5, np.int32).reshape(5, -1).T:
        assert_same(first(model(dict(zip(feeds, values.astype(bool))))), values)
    assert len(compiles) == 4


def test_a_check_on_a_flag_is_a_run_time_check():
    model, feeds = translate(checked, NO, floats(3))
    with pytest.raises(tx.InvalidArgumentError, match="too large"):
        model(feeds)
    assert_same(first(model.select(checks=False)(feeds)), floats(3))
