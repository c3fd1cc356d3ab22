import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, floats, graph, ints, variable

FILTER, IMAGES = floats(3, 3, 2, 4), floats(16, 6, 6, 2)


def detector(image, threshold):
    scores = tf.reshape(tf.nn.conv2d(image, FILTER, 1, "SAME"), [-1, 4], name="scores")
    kept = tf.gather(scores, tf.where(scores[:, 0] > threshold, name="keep")[:, 0])
    return {"scores": scores, "boxes": tf.concat([tf.sigmoid(kept), kept * 2], 1)}


def growing(x):
    """The convolution sees the same shape on each turn, and what it is joined to never does."""

    def body(i, rows):
        y = tf.nn.conv2d(x * tf.cast(i, tf.float32), FILTER, 1, "SAME")
        return i + 1, tf.concat([rows, tf.reshape(y, [-1, 4])], 0)

    invariants = [tf.TensorShape(()), tf.TensorShape((None, 4))]
    return tf.while_loop(lambda i, _: i < 8, body, [0, tf.zeros((0, 4))], invariants)[1]


def update_around_a_barrier(handle, x):
    before = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    with tf.control_dependencies([before]):
        update = tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.reduce_sum(tf.unique(x).y))
    with tf.control_dependencies([update]):
        return before, tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) * 2


def translated(function, *inputs):
    return tx.translate(
        tf.function(function, autograph=False).get_concrete_function(*map(tf.constant, inputs))
    )


image = floats(1, 6, 6, 2)
CASES = [
    graph("detector", detector, image, np.float32(0)).bounded().with_gradient(0),
    graph("nothing found", detector, image, np.float32(99)).bounded(),
    graph("heavy tail", lambda x: tf.boolean_mask(x, x[:, 0] > 0) @ floats(3, 5), floats(9, 3))
    .bounded()
    .with_gradient(),
    graph("range by data", lambda x: tf.range(tf.math.count_nonzero(x > 0)), floats(20)).bounded(),
    graph("slice by data", lambda x: x[: tf.argmax(x)], floats(20)).bounded().with_gradient(),
    graph("growing", growing, image).bounded().with_gradient(),
    graph("state", update_around_a_barrier, variable(np.float32(1)), np.float32([1, 2, 1])).bounded(),
    graph("check in the tail", lambda x: tf.gather([1, 2], tf.unique(x).y), ints([0, 5])).refused("Gather"),
]
test_against_tensorflow = compare(CASES)


def test_a_new_size_compiles_nothing(compiles):
    model = translated(detector, image, 0.0)
    model(image, 0.0)
    before = len(compiles)
    assert len({model(image, threshold)["boxes"].shape for threshold in (-2.0, 1.0, 3.0)}) == 3
    assert len(compiles) == before


def second_stage(finish):
    """A model that convolves as many images as data says, and the same in TensorFlow."""

    def function(images, scores):
        return finish(tf.nn.relu(tf.nn.conv2d(tf.boolean_mask(images, scores > 0), FILTER, 1, "SAME") + 1))

    return translated(function, IMAGES, np.zeros(16, np.float32)), function


def test_new_numbers_of_rows_share_a_compile(compiles):
    model, function = second_stage(lambda y: tf.nn.softmax(tf.reshape(y, [-1, 144])))
    for count in (16, 15):
        model(IMAGES, np.arange(16) < count)
    before = len(compiles)
    for count in (14, 9, 11):
        assert_same(
            model(IMAGES, scores := np.float32(np.arange(16) < count))["output_0"], function(IMAGES, scores)
        )
    assert len(compiles) == before


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y - tf.reduce_mean(y, 0),
        lambda y: y / tf.cast(tf.shape(y)[0], tf.float32),
        lambda y: y + tf.cast(tf.range(tf.shape(y)[0]), tf.float32)[:, None, None, None],
        lambda y: y[::-1],
    ],
)
def test_padded_rows_never_show(finish):
    model, function = second_stage(finish)
    for count in (9, 7, 6, 0):
        scores = np.float32(np.arange(16) < count)
        assert_same(model(IMAGES, scores)["output_0"], function(IMAGES, scores))


def test_a_loop_compiles_its_static_part_not_once_for_each_turn(compiles):
    translated(growing, image)(image)
    assert len(compiles) <= 3


def test_ever_new_fed_sizes_stop_recompiling_the_static_part(compiles):
    model = translated(lambda x, n: tf.reshape(tf.nn.conv2d(x, FILTER, 1, "SAME"), [-1])[:n], image, 1)
    for n in range(1, 20):
        assert model(image, n)["output_0"].shape == (n,)
    assert len(compiles) <= 4


@pytest.mark.parametrize(
    "use", [lambda model: model.hlo(), lambda model: model.export(), lambda model: jax.jit(model)(image)]
)
def test_one_program_is_refused_with_the_outputs_that_would_work(use):
    def unbounded(image):
        scores = detector(image, 0.0)["scores"]
        return {"scores": scores, "steps": tf.range(tf.cast(scores[0, 0], tf.int32), name="steps")}

    with pytest.raises(tx.DynamicShapeError, match=r"'steps' = Range.*has no bound.*static: \['scores'"):
        use(translated(unbounded, image))


def test_under_jit_strings_cannot_be_picked_by_traced_data():
    g = tx.Graph()
    labels = g.op("GatherV2", np.array([b"no", b"yes"], object), g.placeholder("i", (40,), "int32"), 0)
    model = tx.translate(g, outputs={"label": labels})
    with pytest.raises(tx.DynamicShapeError, match="strings stay on the host"):
        jax.jit(lambda i: model.apply({}, i) and 0)(np.zeros(40, np.int32))
