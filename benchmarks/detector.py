"""An SSD-MobileNet with the post-processing of TensorFlow's Object Detection API, as a TF1 graph."""

import numpy as np
import tensorflow.compat.v1 as tf

BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
MAX_DETECTIONS = 100


def build(classes: int, threshold: float) -> tf.GraphDef:
    """From `image`, uint8[?,300,300,3], to `boxes`, `scores`, `classes` and `count`."""
    random = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        image = tf.placeholder(tf.uint8, (None, 300, 300, 3), "image")
        maps = features(tf.cast(image, tf.float32) * (2 / 255) - 1, random)
        codes, logits = (heads(maps, width, random) for width in (4, classes + 1))
        # As after training, few boxes score well.
        scores = tf.sigmoid(standardized(logits) * 1.5 - 4.5)[:, :, 1:]
        results = tf.map_fn(
            lambda pair: suppress(*pair, classes, threshold),
            [decode(standardized(codes), anchors(maps)), scores],
            [tf.float32] * 4,
        )
        for name, result in zip(("boxes", "scores", "classes", "count"), results):
            tf.identity(result, name)
    return graph.as_graph_def()


def weights(random: np.random.Generator, *shape: int, fan_in: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / fan_in))


def convolve(x: tf.Tensor, size: int, outputs: int, stride: int, random: np.random.Generator) -> tf.Tensor:
    w = weights(random, size, size, x.shape[-1], outputs, fan_in=size * size * x.shape[-1])
    return tf.nn.bias_add(tf.nn.conv2d(x, w, stride, "SAME"), weights(random, outputs, fan_in=200))


def features(x: tf.Tensor, random: np.random.Generator) -> list[tf.Tensor]:
    x, maps = tf.nn.relu6(convolve(x, 3, 32, 2, random)), []
    for outputs, stride in BLOCKS:
        w = weights(random, 3, 3, x.shape[-1], 1, fan_in=9)
        x = tf.nn.relu6(tf.nn.depthwise_conv2d_native(x, w, (1, stride, stride, 1), "SAME"))
        maps.append(x := tf.nn.relu6(convolve(x, 1, outputs, 1, random)))
    maps = [maps[-3], maps[-1]]
    for outputs in (512, 256, 256, 128):
        narrow = tf.nn.relu6(convolve(maps[-1], 1, outputs // 2, 1, random))
        maps.append(tf.nn.relu6(convolve(narrow, 3, outputs, 2, random)))
    return maps


def heads(maps: list[tf.Tensor], width: int, random: np.random.Generator) -> tf.Tensor:
    parts = [convolve(x, 1, width * (6 if index else 3), 1, random) for index, x in enumerate(maps)]
    return tf.concat([tf.reshape(y, (tf.shape(y)[0], -1, width)) for y in parts], 1)


def standardized(x: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) * tf.rsqrt(variance)


def anchors(maps: list[tf.Tensor]) -> np.ndarray:
    """The centre and the size of each of 1,917."""
    return np.float32(
        [
            ((row + 0.5) / side, (column + 0.5) / side, scale / ratio**0.5, scale * ratio**0.5)
            for index, (side, scale) in enumerate(zip((x.shape[1] for x in maps), np.linspace(0.2, 0.95, 6)))
            for row in range(side)
            for column in range(side)
            for ratio in (1, 2, 1 / 2, 3, 1 / 3, 1.2)[: 6 if index else 3]
        ]
    )


def decode(codes: tf.Tensor, anchors: np.ndarray) -> tf.Tensor:
    centre = codes[..., :2] / 10 * anchors[:, 2:] + anchors[:, :2]
    size = tf.exp(codes[..., 2:] / 5) * anchors[:, 2:]
    return tf.concat([centre - size / 2, centre + size / 2], -1)


def keep(is_kept: tf.Tensor, *fields: tf.Tensor) -> list[tf.Tensor]:
    indices = tf.cast(tf.reshape(tf.where(is_kept), [-1]), tf.int32)
    return [tf.gather(field, indices) for field in fields]


def area(boxes: tf.Tensor) -> tf.Tensor:
    top, left, bottom, right = tf.split(boxes, 4, 1)
    return tf.squeeze((bottom - top) * (right - left), [1])


def suppress(all_boxes: tf.Tensor, all_scores: tf.Tensor, classes: int, threshold: float) -> list[tf.Tensor]:
    chosen = []
    for label in range(classes):
        column = tf.slice(all_scores, [0, label], tf.stack([tf.shape(all_scores)[0], 1]))
        scores = tf.reshape(column, [-1])
        boxes, scores = keep(scores > threshold, all_boxes, scores)
        boxes = tf.concat([tf.maximum(tf.minimum(side, 1.0), 0.0) for side in tf.split(boxes, 4, 1)], 1)
        boxes, scores = keep(area(boxes) > 0, boxes, scores)
        boxes = tf.concat([1.0 * side for side in tf.split(boxes - [0.0] * 4, 4, 1)], 1)
        indices = tf.image.non_max_suppression(
            boxes, scores, tf.minimum(MAX_DETECTIONS, tf.shape(boxes)[0]), 0.6
        )
        boxes, scores = tf.gather(boxes, indices), tf.gather(scores, indices)
        chosen.append((boxes, scores, tf.zeros_like(scores) + label))
    fields = [tf.concat(parts, 0) for parts in zip(*chosen)]
    count = tf.shape(fields[0])[0]
    with tf.control_dependencies([tf.Assert(tf.equal(count, tf.size(fields[1])), ["a score for each box"])]):
        order = tf.nn.top_k(fields[1], count).indices
    best = tf.range(tf.minimum(MAX_DETECTIONS, count))
    fields = [tf.gather(tf.gather(field, order), best) for field in fields]
    return [*map(padded, fields), tf.cast(tf.size(best), tf.float32)]


def padded(x: tf.Tensor) -> tf.Tensor:
    missing = MAX_DETECTIONS - tf.shape(x)[0]
    return tf.cond(missing > 0, lambda: tf.concat([x, tf.zeros([missing, *x.shape[1:]])], 0), lambda: x)
