"""How a graph is cut into regions and host steps, and what a call on a new size costs."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph, ints
from tf2xla_py.runtime import cache
from tf2xla_py.runtime.plan import Control, HostStep
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator.context import Context

W = floats(4, 4)
v1 = tf.compat.v1


def translated(function, *shapes, **options):
    specs = [x if isinstance(x, tf.TensorSpec) else tf.TensorSpec(x) for x in shapes]
    return tx.translate(tf.function(function, autograph=False).get_concrete_function(*specs), **options)


def steps(model):
    """The heavy and the data-sized ops of each step."""
    shown = {"MatMul", "Where", "StridedSlice", "Tanh", "While", "StatelessWhile"}
    found = []
    for step in model.runner.plan.walk():
        nodes = step.function.nodes.values() if isinstance(step, Region) else getattr(step, "nodes", ())
        if ops := [step.node.op] if isinstance(step, Control) else sorted({n.op for n in nodes} & shown):
            found.append((type(step), *ops))
    return found


def positive_rows(x):
    return tf.gather(x, tf.reshape(tf.where(tf.reduce_sum(x, 1) > 0), [-1]))


def two_stages(x):
    return positive_rows(tf.tanh(x @ W)) @ W


def rows(count, total=40):
    """`count` of them are positive."""
    return floats(total, 4, low=0.1) * np.float32(np.where(np.arange(total) < count, 1, -1))[:, None]


@pytest.fixture
def compiled_regions(monkeypatch):
    """These regions are so small that they would run in NumPy."""
    monkeypatch.setattr("tf2xla_py.jaxprs.work.DISPATCH", 0)


@pytest.fixture
def traces(monkeypatch):
    ops, trace = [], Context.trace_kernel
    monkeypatch.setattr(Context, "trace_kernel", lambda s, b, *a: ops.append(b.kernel.op) or trace(s, b, *a))
    return ops


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: tf.tanh(x @ W)[tf.argmax(x)[0], 1:3], [(Region, "MatMul", "StridedSlice", "Tanh")]),
        (two_stages, [(Region, "MatMul", "Tanh"), (HostStep, "Where"), (Region, "MatMul")]),
        (lambda x: tf.tanh(positive_rows(x)), [(HostStep, "Tanh", "Where")]),
        (
            lambda x: (x @ W)[: tf.size(tf.unique(tf.reshape(x, [-1])).y)],
            [(Region, "MatMul"), (HostStep, "StridedSlice")],
        ),
        (
            lambda x: tf.map_fn(lambda r: tf.reduce_sum(positive_rows(r[None] @ W)), x),
            [
                (HostStep, "StridedSlice"),
                (Control, "StatelessWhile"),
                (HostStep, "StridedSlice"),
                (Region, "MatMul"),
                (HostStep, "Where"),
            ],
        ),
    ],
)
def test_the_plan_needs_no_call(function, expected, traces):
    assert steps(translated(function, [None, 4])) == expected
    assert not traces


def post_process(x):
    kept = positive_rows(x)
    scores = tf.nn.top_k(kept[:, 0] * kept[:, 1], tf.shape(kept)[0])
    boxes = tf.concat([tf.gather(kept, scores.indices), tf.zeros([41 - tf.shape(kept)[0], 4])], 0)
    return tf.reshape(boxes[1:], [-1]), tf.range(tf.size(kept)), tf.tile(scores.values[:, None], [1, 2])


def test_light_nodes_are_traced_once_for_all_sizes(traces, compiles):
    model = translated(post_process, [40, 4])
    for count in (5, 7, 0, 1, 2, 40):
        model(rows(count))
    traces.clear()
    for count in range(41):
        for ours, theirs in zip(model(rows(count)).values(), post_process(rows(count))):
            assert_same(ours, theirs)
    assert len(traces) < 5 and not compiles  # A collision in JAX's caches may add a guard by chance.


@pytest.mark.parametrize(
    "function, bad, message",
    [
        (lambda x: tf.gather(positive_rows(x), 4), 4, r"in \[0, 4\)"),
        (lambda x: tf.slice(positive_rows(x), [0, 0], [5, 4]), 3, "5 of 3 elements"),
        (lambda x: tf.reshape(positive_rows(x), [-1, 8]), 7, "cannot reshape 28"),
        (lambda x: tf.argmax(positive_rows(x)), 0, "empty"),
        (lambda x: tf.nn.top_k(positive_rows(x)[:, 0], 6), 5, "5"),
    ],
)
def test_a_refusal_outlasts_the_symbols(function, bad, message):
    model = translated(function, [40, 4])
    for count in (6, 8, 10):
        model(rows(count))
    with pytest.raises(tx.InvalidArgumentError, match=message):
        model(rows(bad))


def test_a_size_of_one_still_squeezes():
    model = translated(lambda x: tf.squeeze(positive_rows(x)), [40, 4])
    assert [model(rows(count))["output_0"].shape for count in (3, 5, 1, 0)] == [(3, 4), (5, 4), (4,), (0, 4)]


def nested_gradient(x):
    """The gradient of a loop that writes a tensor array, in a loop that data ends."""

    def body(y):
        def write(i, array):
            return i + 1, array.write(i, (y @ W) * tf.cast(i, tf.float32))

        array = v1.while_loop(lambda i, _: i < 3, write, [0, tf.TensorArray(tf.float32, 3)])[1]
        return [y - 1 + 0.01 * tf.gradients(tf.sin(array.stack()), y)[0]]

    return v1.while_loop(lambda y: tf.reduce_sum(tf.where(y > 0)) > 0, body, [x], back_prop=False)


def after_a_mask(x):
    return tf.boolean_mask(x, tf.not_equal(x, 0))


CASES = [
    graph("nested gradient", nested_gradient, floats(2, 4)).in_tf1().bounded(),
    graph(
        "resized by data",
        lambda x, n: tf.image.resize(x, tf.reduce_max(n, 0)) * 2,
        floats(1, 3, 3, 1),
        ints([[2, 5]] * 20),
    ).dynamic(),
]
test_against_tensorflow = compare(CASES)


def test_host_steps_flush_denormals():
    results = translated(lambda x: tf.where(tf.exp(after_a_mask(x)) > 0), [4])([-1, -90, -95, -200])
    feeds = translated(lambda x: tf.where(x > 0), [2])([1e-40, 1])
    assert [y["output_0"].tolist() for y in (results, feeds)] == [[[0]], [[1]]]


@pytest.mark.parametrize("as_variable", [False, True])
def test_work_on_weights_flushes_denormals(as_variable):
    g = tx.Graph()
    value = np.full(40 if as_variable else 2, 1e-20, np.float32)
    w = g.variable("w", value) if as_variable else g.constant(value)
    y = g.op("AddV2", g.op("DivNoNan", 1.0, g.op("Mul", w, w)), g.placeholder("x", (), "float32"))
    assert not np.any(tx.translate(g, outputs={"y": y})(0)["y"])


def test_a_read_stays_before_a_later_update():
    g = tx.Graph()
    x, w = g.placeholder("x", (None, 4), "float32"), g.variable("w", W)
    kept = g.op("GatherNd", x, g.op("Where", g.op("Greater", g.op("Sum", x, 1), 0.0)))
    ends = {"y": g.op("MatMul", kept, w), "w": g.op("AssignAdd", w, np.ones((4, 4), np.float32))}
    model = tx.translate(g, outputs=ends)
    for step in range(2):
        assert_same(model(rows(3))["y"], rows(3)[:3] @ (W + step))


def test_a_loop_too_long_to_unroll_leaves_a_short_one_static():
    def grow(n):
        invariants = [tf.TensorShape(()), tf.TensorShape([None])]
        return tf.while_loop(
            lambda i, _: i < n,
            lambda i, y: (i + 1, tf.concat([y, [i]], 0)),
            [0, tf.zeros([0], tf.int32)],
            invariants,
        )[1]

    model = translated(grow, tf.TensorSpec((), tf.int32))
    assert_same(model(n=1100)["output_0"], np.arange(1100, dtype=np.int32))
    assert "s32[2]" in model.hlo({"n": 2})
    assert_same(jax.jit(lambda: model.apply({}, {"n": 2})[0]["output_0"])(), ints([0, 1]))


def test_the_control_flow_inside_a_loop_that_follows_feeds_follows_them_too():
    def slope(n, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.while_loop(lambda y: y < 10.0, lambda y: [y + y * x], [n])[0]
        return tape.gradient(y, x)

    def outer(x):
        return tf.while_loop(lambda n: n < 6.0, lambda n: [slope(n, x)], [x])[0]

    model, feeds = translated(outer, tf.TensorSpec((), tf.float32)), {"x": np.float32(1)}
    assert "ENTRY" in model.hlo(feeds)
    assert_same(model(feeds)["output_0"], np.float32(32))


def test_many_regions_are_all_kept(compiles, compiled_regions, monkeypatch):
    monkeypatch.setattr("tf2xla_py.runtime.programs.CAPACITY", 2)

    def layers(x):
        for _ in range(6):
            x = positive_rows(x @ abs(W))
        return x

    model = translated(layers, [40, 4])
    model(rows(9))
    compiles.clear()
    model(rows(9))
    assert len(model.regions(rows(9))) == 6 and not compiles


def test_a_cycle_past_a_caches_capacity_still_mostly_hits():
    entries, hits = cache.Cache(64), 0
    for key in [*range(70)] * 10:
        hits += key in entries
        entries.put(key, key)
    assert len(entries) == 64 and hits > 400


def test_a_gradient_on_new_numbers_of_rows_compiles_nothing(compiles):
    def function(x):
        kept = positive_rows(x)
        return tf.reduce_sum(tf.tanh(kept @ W) * tf.sigmoid(kept))

    model = translated(function, [40, 4])
    gradient = jax.grad(lambda x: model.apply({}, x)[0]["output_0"])
    for count in (32, 31, 30):
        gradient(rows(count))
    compiles.clear()
    for count in (29, 20, 17):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(rows(count)))
            y = function(x)
        assert_same(gradient(rows(count)), tf.convert_to_tensor(tape.gradient(y, x)))
    assert not compiles


@pytest.mark.parametrize("count, is_compiled", [(9, False), (100_000, True)])
def test_a_tiny_region_runs_in_numpy(count, is_compiled, compiles):
    x = rows(count, count)
    assert_same(translated(two_stages, [None, 4])(x)["output_0"], two_stages(x))
    assert bool(compiles) == is_compiled


def test_a_region_sees_each_value_that_it_is_specialized_to():
    def function(x):
        return tf.image.resize(x[None, ..., None], [tf.shape(positive_rows(x))[0], 2])

    model = translated(function, [40, 4])
    for count in (3, 4, 3, 5, 4, 6, 7, 3):
        assert_same(model(rows(count))["output_0"], function(rows(count)))


def test_regions_are_models_of_fixed_shapes():
    model = translated(two_stages, [None, 4])
    x = floats(9, 4)
    first, second = model.regions(x)
    kept = positive_rows(tf.tanh(x @ W)).numpy()
    assert [spec.shape for region in (first, second) for spec in region.inputs.values()] == [
        (9, 4),
        kept.shape,
    ]
    assert "tanh" in first.hlo() and "tanh" not in second.hlo()
    assert_same(second.export().call(kept)[0], kept @ W)
    with pytest.raises(tx.DynamicShapeError):
        model.regions(jax.ShapeDtypeStruct((9, 4), np.float32))


def test_a_static_model_is_its_own_region():
    (region,) = translated(lambda x: x @ W, [None, 4]).regions(jax.ShapeDtypeStruct((3, 4), np.float32))
    assert region.inputs["x"].shape == (3, 4)
    assert_same(region(W[:3])["output_0"], W[:3] @ W)


@pytest.mark.parametrize(
    "function, feed",
    [
        (lambda x: x @ W, jax.ShapeDtypeStruct((40, 4), np.float32)),
        (lambda x: positive_rows(x @ W), jax.ShapeDtypeStruct((40, 4), np.float32)),
        (two_stages, rows(9)),
    ],
)
def test_compile_leaves_nothing_for_the_call(function, feed, compiles, compiled_regions):
    calls = tf.Variable(0)
    model = translated(lambda x: (function(x), calls.assign_add(1))[0], [None, 4])
    model.compile(feed)
    assert compiles and list(model.variables.values()) == [0]
    compiles.clear()
    model(rows(9))
    assert not compiles


def test_the_outputs_that_advice_names_are_static():
    with tf.Graph().as_default() as built:
        v1.disable_control_flow_v2()
        try:
            x = tf.tanh(v1.placeholder(tf.float32, [3, 4], "x"), "squashed")
            tf.identity(tf.map_fn(lambda r: tf.reduce_sum(tf.range(r[0] + 2)), x), "y")
        finally:
            v1.enable_control_flow_v2()
    with pytest.raises(tx.DynamicShapeError) as refusal:
        tx.translate(built.as_graph_def(), outputs="y").hlo()
    names = eval(str(refusal.value).rpartition("static: ")[2].rstrip("."))
    assert "tanh" in tx.translate(built.as_graph_def(), outputs=names).hlo()


@pytest.mark.parametrize(
    "transform",
    [
        jax.hessian,
        jax.jacfwd,
        jax.jacrev,
        lambda f: lambda x: jax.jvp(jax.grad(f), [x], [x])[1],
        lambda f: lambda x: jax.jit(jax.vjp(f, x)[1])(np.float32(2))[0],
        lambda f: jax.jit(jax.grad(f)),
    ],
)
def test_host_nodes_under_other_transformations(transform):
    def function(x, mask):
        kept = tf.boolean_mask(x, mask)
        return tf.reduce_sum(
            tf.math.segment_sum(tf.sin(kept) * kept, tf.cast(tf.where(mask)[:, 0], tf.int32))
        )

    model, mask = translated(function, [5], tf.TensorSpec([5], tf.bool)), np.array([1, 0, 1, 1, 0], bool)
    ours = transform(lambda x: model.apply({}, {"x": x, "mask": mask})[0]["output_0"])
    theirs = transform(lambda x: (jax.numpy.sin(x) * x * mask).sum())
    assert_same(ours(floats(5)), theirs(floats(5)))


def test_a_light_node_with_no_numpy_form_shares_compiles(compiles):
    def function(x):
        return tf.math.cumulative_logsumexp(tf.math.lgamma(positive_rows(x)))

    model = translated(function, (40, 4))
    assert steps(model) == [(HostStep, "Where")]
    for count in range(41):
        assert_same(model(x := rows(count))["output_0"], function(x))
    assert len(compiles) <= 12


def test_host_work_that_a_region_does_not_need_runs_after_its_dispatch():
    def function(x):
        return tf.tanh(x @ W), tf.where(x > 0)

    model = translated(function, (40, 4))
    assert steps(model) == [(Region, "MatMul", "Tanh"), (HostStep, "Where")]
    for ours, theirs in zip(model(x := rows(7)).values(), function(x)):
        assert_same(ours, theirs)


def test_a_region_takes_ids_and_not_their_embeddings():
    def function(x):
        return tf.tanh(tf.gather(floats(40, 4), tf.where(x[:, 0] > 0)[:, 0])) @ W

    model = translated(function, (40, 4))
    assert [x.dtype for x in model.regions(rows(7))[-1].inputs.values()] == [np.int64]
    for count in (0, 1, 7, 9, 30):
        assert_same(model(x := rows(count))["output_0"], function(x))
