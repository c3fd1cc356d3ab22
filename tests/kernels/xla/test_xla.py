import jax
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, floats, graph, ints, op, raw

x = floats(4, 6)
keys = np.float32([[1, -0.0, np.nan, 0, -np.inf, -np.nan, 1, -0.0, -3]])
places = np.arange(9, dtype=np.int64)[None]


def scalars(function, *types):
    return tf.function(function, autograph=False).get_concrete_function(
        *(tf.TensorSpec((), t) for t in types)
    )


def pair(function):
    return scalars(function, tf.float32, tf.float32)


def proto(kind, **fields):
    return getattr(xla_data_pb2, kind)(**fields).SerializeToString()


def dot(name, lhs, rhs, **attrs):
    numbers = proto(
        "DotDimensionNumbers",
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[2],
        lhs_batch_dimensions=[1],
        rhs_batch_dimensions=[0],
    )
    return op(name, lhs, rhs, dimension_numbers=numbers, precision_config="", **attrs)


def gather(indices, sizes, vector_axis):
    numbers = proto(
        "GatherDimensionNumbers",
        offset_dims=[0],
        collapsed_slice_dims=[0],
        start_index_map=[0, 1] if vector_axis == 0 else [0],
        index_vector_dim=vector_axis,
    )
    return op("XlaGather", x, indices, sizes, dimension_numbers=numbers, indices_are_sorted=False)


def scatter(operand, indices, updates):
    numbers = xla_data_pb2.ScatterDimensionNumbers(
        update_window_dims=[1], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1
    )
    return xla.scatter(operand, indices, updates, pair(lambda old, new: old - 2 * new), numbers)


def reduce(x, axes=(0,), function=tf.maximum):
    return xla.reduce(x, -np.inf, axes, pair(function))


def larger_by_table(a, b):
    return tf.maximum(a, b) * tf.gather(np.ones(40, np.float32), tf.cast(a > b, tf.int32))


def larger_past_table(a, b):
    """Only the bridge runs a reducer, and it clamps an index."""
    return tf.maximum(a, b) * tf.gather(np.float32([3, 1]), 2 + tf.cast(a > b, tf.int32))


def argmin(x, indices):
    def least(a, i, b, j):
        return tf.minimum(a, b), tf.where(a < b, i, j)

    reducer = scalars(least, *[tf.float32, tf.int64] * 2)
    return xla.variadic_reduce([x, indices], [np.float32(np.inf), np.int64(-1)], [1], reducer)


def sum_and_product(x):
    reducer = scalars(lambda a, b, c, d: (a + c, b * d), *[tf.float32] * 4)
    return raw("XlaVariadicReduce", [x, x], [0.0, 1.0], dimensions_to_reduce=[0], reducer=reducer)


def reduce_window(x):
    return xla.reduce_window(x, 0.0, pair(tf.add), [2, 3], [1, 2], [2, 1], [1, 2], [[1, 0], [2, 1]])


def select_and_scatter(x, source):
    return xla.select_and_scatter(
        x, [2, 3], [2, 2], [[0, 0], [1, 0]], source, 1.0, pair(tf.greater_equal), pair(tf.add)
    )


def sort_by_size(x, places):
    comparator = scalars(
        lambda a, b, i, j: tf.round(abs(a)) > tf.round(abs(b)), *[tf.float32] * 2, *[tf.int64] * 2
    )
    return xla.variadic_sort([x, places], 0, comparator=comparator, is_stable=True)


def sorted_bits(keys):
    return tf.bitcast(xla.sort(keys), tf.int32)


def spectra(a):
    w, v = xla.self_adjoint_eig(a, lower=False, max_iter=100, epsilon=1e-7)
    s, left, right = xla.svd(a[:, :2], 100, 1e-7)
    return w, abs(v), s, abs(left), abs(right)


def dynamic_mean(x, size):
    cut = xla.set_dynamic_dimension_size(x, 1, size)
    return cut, tf.shape(cut), tf.reduce_mean(cut, 1), tf.range(xla.set_bound(size, 6))


def cut_and_restore(x, size):
    cut = xla.set_dynamic_dimension_size(xla.set_dynamic_dimension_size(x, 1, size), 0, size)
    return xla.remove_dynamic_dimension_size(tf.transpose(2 * cut), 0)


ON_BRIDGE = [
    op("XlaBroadcastHelper", floats(2, 4), floats(2, 3, 4), [0, 2]),
    op("XlaBroadcastHelper", x, floats(4), ints([2])).refused("ascending axes"),
    dot("XlaDot", floats(3, 2, 4), floats(2, 5, 3)),
    dot("XlaDot", floats(3, 2, 4), floats(2, 5, 4)).refused("contracting"),
    dot("XlaDotV2", *np.full((2, 3, 3, 3), -100, np.int8), preferred_element_type=tf.int32),
    dot("XlaDotV2", floats(2, 2, 2, dtype=bfloat16), floats(2, 2, 2), preferred_element_type=tf.float32),
    op("XlaEinsum", x, floats(3, 6), equation="ab,cb->ca").with_gradient(),
    op("XlaDynamicSlice", x, ints([-1, 5]), [2, 3]),
    op("XlaDynamicSlice", x, ints([0, 0]), [5, 3]).refused("slice_sizes"),
    op("XlaDynamicUpdateSlice", x, floats(2, 2), ints([3, -2], np.int64)),
    op("XlaDynamicUpdateSlice", x, floats(2, 2), ints([3])).refused("2 indices"),
    gather(ints([[0, 9, -1], [5, 1, 2]]), [1, 2], vector_axis=0),
    gather(ints([3, 1]), [1, 6], vector_axis=1),
    op("XlaReducePrecision", x * 9, exponent_bits=3, mantissa_bits=2).exactly(),
    op("XlaOptimizationBarrier", [x, places]),
    *[
        op("XlaDequantize", words, min_range=-1, max_range=3, mode="MIN_COMBINED", transpose_output=transpose)
        for words, transpose in [
            (ints([[0x01FF4080, 7]], np.uint32), False),
            (ints([[[9, 99]]], np.uint32), True),
        ]
    ],
    op("XlaRngBitGenerator", 1, ints([1, 2, 3], np.uint64), [2, 3], dtype=tf.uint32),
    op("XlaRngBitGenerator", 2, ints([1, 2], np.uint64), [5]),
    op("XlaRngBitGenerator", 3, ints([1, 2], np.uint64), [5], dtype=tf.uint8),
    graph("spectra", spectra, floats(3, 3)),
    op("XlaSelfAdjointEig", np.float32([[1, 0], [2, 7]]), lower=True, max_iter=100, epsilon=1e-7),
    graph("reduce", reduce, x),
    graph("reduce_twice", lambda x: reduce(x, [0, 0]), x).refused("distinct axes"),
    graph("reduce_to_bool", lambda x: reduce(x, function=tf.less), x).refused("must return"),
    graph("reduce_by_table", lambda x: reduce(x, function=larger_by_table), x),
    graph("reduce_past_table", lambda x: reduce(x, function=larger_past_table), x),
    graph("argmin", argmin, floats(1, 9), places),
    graph("sum_and_product", sum_and_product, x),
    graph("reduce_window", reduce_window, x),
    graph("select_and_scatter", select_and_scatter, x, floats(2, 3)),
    graph("select_and_scatter_misfit", select_and_scatter, x, floats(2, 2)).refused(r"\(2, 3\)"),
    graph("scatter", scatter, x, ints([1, 4, 1, -1]), floats(4, 5)),
    graph("sort", sorted_bits, keys),
    op("XlaKeyValueSort", ints([[3, 1, 2]], np.uint8), floats(1, 3, dtype=np.complex64)),
    op("XlaKeyValueSort", x, places).refused("one shape"),
    graph("sort_by_size", sort_by_size, floats(9, 1), places.T),
    op("XlaSplitND", floats(3, 5), N=6, num_splits=[2, 3], paddings=[1, 1]),
    op("XlaSplitND", x, N=3, num_splits=[3, 1]).refused("divisible"),
    op("XlaConcatND", list(floats(6, 2, 2)), num_concats=[2, 3], paddings=[1, 0]),
    op("XlaConcatND", list(floats(3, 2, 2)), num_concats=[2, 2]).refused("3 tiles"),
    graph("dynamic_mean", dynamic_mean, x, ints(3)),
    graph("cut_and_restore", cut_and_restore, x, ints(3)),
    op("XlaRemoveDynamicDimensionSize", x, 1),
    op("XlaSharding", x).with_gradient(),
]

CASES = [
    *(case.on_bridge() for case in ON_BRIDGE),
    op("CollectiveReduceV2", x, 1, 7, 7, [], merge_op="Add", final_op="Div"),
    op("CollectiveAssignGroupV2", ints([[0, 1], [3, 2]]), ints(2), ints(5)),
    op("CollectiveAssignGroupV2", ints([[0, 1]]), ints(2), ints(5)).refused("in no group"),
]

test_against_tensorflow = compare(CASES)


def translate(case, **options):
    built, _, tensors = case.build()
    return case.translate(built, tensors, **options)


def run(case, **options):
    return list(translate(case, **options)(case.feeds).values())


@covers("ReadVariableXlaSplitND", "AssignVariableXlaConcatND")
def test_tiles_of_a_variable():
    v = tf.Variable(x)

    @tf.function(jit_compile=True)
    def shuffle():
        tiles = raw("ReadVariableXlaSplitND", v.handle, T=v.dtype, N=6, num_splits=[3, 2], paddings=[2, 0])
        raw("AssignVariableXlaConcatND", v.handle, tiles[::-1], num_concats=[3, 2], paddings=[2, 0])
        return tiles[1] + v[:2, :3]

    model = tx.translate(shuffle.get_concrete_function())
    assert_same(*model().values(), shuffle())
    assert_same(*model.variables.values(), v.numpy())


def test_a_size_from_data():
    case = graph("positive", lambda x: cut_and_restore(x, tf.reduce_sum(tf.cast(x[0] > 0, tf.int32))), x)
    model = translate(case)
    for count in range(5):
        fed = np.where(np.arange(6) < count, abs(x), -abs(x))
        assert_same(*model(fed).values(), 2 * fed[:count].T)


def test_a_bound_out_of_reach_is_refused():
    def in_branch(x, flag):
        cut = xla.set_dynamic_dimension_size(x, 0, 2)
        return tf.cond(flag, lambda: xla.remove_dynamic_dimension_size(cut, 0), lambda: x)

    with pytest.raises(tx.UnsupportedOpError, match="bound cannot be traced"):
        run(graph("in_branch", in_branch, x, np.True_))


def test_emitted_ops_batch_but_have_no_gradient():
    model = translate(graph("reduce_window", reduce_window, x))
    batch = floats(3, 4, 6)
    assert_same(
        *jax.vmap(model)(batch).values(), np.stack([next(iter(model(item).values())) for item in batch])
    )
    with pytest.raises(tx.UnsupportedOpError, match="XlaReduceWindow: the op has no gradient"):
        jax.grad(lambda x: sum(model(x).values()).sum())(x)


def test_a_random_reducer_is_refused():
    with pytest.raises(tx.UnsupportedOpError, match="random ops"):
        run(graph("noisy", lambda x: reduce(x, function=lambda a, b: a + b + tf.random.normal([])), x))


HUGE = 2**31 - 1


@pytest.mark.parametrize(
    "case",
    [
        op("XlaReducePrecision", x, exponent_bits=2**33, mantissa_bits=2),
        op("XlaReducePrecision", x, exponent_bits=2, mantissa_bits=2**33),
        op("XlaRngBitGenerator", 1, np.uint64([1, 2]), [HUGE] * 3),
        op("XlaSplitND", x, N=2, num_splits=[2, 1], paddings=[0, 2**62]),
        op("XlaPad", x, 0.0, [HUGE] * 2, [HUGE] * 2, [HUGE] * 2),
        graph(
            "XlaReduceWindow",
            lambda x: xla.reduce_window(x, 0.0, pair(tf.add), [1, 1], base_dilations=[HUGE] * 2),
            x,
        ),
    ],
    ids=lambda case: case.name,
)
def test_sizes_that_xla_cannot_hold_are_refused(case):
    """XLA would end the process."""
    with pytest.raises(tx.InvalidArgumentError, match=r"int32|too many elements"):
        run(case.unshaped())


def asserting(a, b):
    tf.Assert(b < 9, ["too large"])
    return tf.maximum(a, b)


@pytest.mark.parametrize(
    "function", [asserting, lambda a, b: tf.debugging.check_numerics(tf.maximum(a, b), "")]
)
def test_a_check_in_a_reducer_is_refused(function):
    case = graph("checked", lambda x: reduce(x, function=function), x)
    with pytest.raises(tx.UnsupportedOpError, match=r"has a check.*checks=False"):
        run(case)
    assert_same(*run(case, checks=False), x.max(0))


@covers("XlaReplicaId", "XlaAllReduce", "XlaReduceScatter")
def test_a_model_is_the_only_replica():
    """TensorFlow's CPU bridge has no replicas to compare with."""
    assert_same(tx.ops.XlaReplicaId(), np.int32(0))
    assert_same(*run(op("XlaAllReduce", x, [[0]], reduce_op="Mean", mode="CrossReplica")), x)
    assert_same(*run(op("XlaReduceScatter", x, [[0]], 1, reduce_op="Add")), x)


@pytest.mark.parametrize(
    "case",
    [
        op("XlaAllReduce", x, [[0, 1]], reduce_op="Add", mode="CrossReplica"),
        op("XlaReduceScatter", x, [[0], [1]], 0, reduce_op="Add"),
        op("CollectiveReduceV2", x, 2, 1, 1, [], merge_op="Add", final_op="Id"),
    ],
    ids=lambda case: case.name,
)
def test_other_replicas_are_refused(case):
    with pytest.raises(tx.UnsupportedOpError, match="replica"):
        run(case)


@covers("XlaSpmdFullToShardShape", "XlaSpmdShardToFullShape")
def test_manual_partitioning_into_one_shard():
    """TensorFlow runs these on TPUs only."""

    def double(x, sharding):
        shard = xla.spmd_full_to_shard_shape(x, sharding)
        return xla.spmd_shard_to_full_shape(2 * shard, sharding, x.shape)

    assert_same(*run(graph("replicated", double, x, b"")), 2 * x)
    halves = proto(
        "OpSharding", type="OTHER", tile_assignment_dimensions=[2, 1], tile_assignment_devices=[0, 1]
    )
    with pytest.raises(tx.UnsupportedOpError, match=r"\[2, 1\] shards"):
        run(graph("halves", double, x, halves))


@covers("XlaCustomCall", "XlaCustomCallV2")
@pytest.mark.parametrize(
    "call",
    [
        lambda x, target: xla.custom_call([x], target, "options", tf.int32, [2]),
        lambda x, target: xla.custom_call_v2(target, [x], [tf.TensorSpec([2], tf.int32)], "options"),
    ],
)
def test_custom_calls_reach_only_allowed_targets(call):
    text = translate(graph("call", call, x, "mine"), custom_calls=["mine"]).hlo()
    assert 'custom_call_target="mine"' in text and 'backend_config="options"' in text
    with pytest.raises(tx.UnsupportedOpError, match=r"custom_calls=\['mine'\]"):
        run(graph("call", call, x, "mine"), custom_calls=["other"])
    callback = "xla_ffi_python_cpu_callback"
    with pytest.raises(tx.UnsupportedOpError, match="would run Python"):
        run(graph("call", call, x, callback), custom_calls=[callback])
