"""Times models on shapes that vary, beside TensorFlow: NumPy in and out, compiles counted and included."""

import argparse
import functools
import gc
import os
import pathlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import jax
import keras
import numpy as np
import tensorflow as tf
import timing
from keras import layers

import tf2xla_py as tx

RANDOM = np.random.default_rng(0)
WORDS = 1000
Rival = Callable[[np.ndarray], Sequence[np.ndarray]]


def transformer() -> keras.Model:
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(WORDS, 128)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def recurrent() -> keras.Model:
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(WORDS, 64, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(x)
    return keras.Model(tokens, layers.Dense(10)(x))


def convolutional() -> keras.Model:
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Conv1D(128, 5, padding="same", activation="relu")(layers.Embedding(WORDS, 64)(tokens))
    x = layers.Conv1D(128, 3, padding="same", activation="relu")(layers.MaxPooling1D()(x))
    x = layers.Conv1D(128, 3, strides=2, padding="same", activation="relu")(x)
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalMaxPooling1D()(x)))


def decoder(steps: int, width: int = 128, heads: int = 4, depth: int = 2) -> Callable:
    """Greedy decoding, in which each layer's keys and values gain a row with each step."""

    def weight(*shape: int) -> tf.Tensor:
        return tf.constant(RANDOM.standard_normal(shape, np.float32) / shape[0] ** 0.5)

    embedding, positions, logits = weight(WORDS, width), weight(steps, width), weight(width, WORDS)
    blocks = [
        (weight(width, 3 * width), weight(width, width), weight(width, 4 * width), weight(4 * width, width))
        for _ in range(depth)
    ]

    def step(i, token, caches, tokens):
        x, grown = width**0.5 * (tf.gather(embedding, token) + positions[i]), []
        for (projection, mix, up, down), (keys, values) in zip(blocks, caches):
            q, k, v = tf.unstack(tf.reshape(x @ projection, [-1, 3, heads, 1, width // heads]), axis=1)
            grown.append((keys := tf.concat([keys, k], 2), values := tf.concat([values, v], 2)))
            attention = tf.nn.softmax(tf.matmul(q, keys, transpose_b=True) * (heads / width) ** 0.5)
            x += tf.reshape(attention @ values, [-1, width]) @ mix
            x += tf.nn.relu(x @ up) @ down
        token = tf.argmax(x @ logits, 1, tf.int32)
        return i + 1, token, grown, tf.concat([tokens, token[:, None]], 1)

    @tf.function(input_signature=[tf.TensorSpec([1], tf.int32)], autograph=False)
    def decode(token):
        empty, shape = (
            tf.zeros([1, heads, 0, width // heads]),
            tf.TensorShape([1, heads, None, width // heads]),
        )
        start = 0, token, [(empty, empty)] * depth, token[:, None]
        invariants = tf.TensorShape([]), token.shape, [(shape, shape)] * depth, tf.TensorShape([1, None])
        return tf.while_loop(lambda i, *_: i < steps, step, start, invariants)[-1]

    return decode.get_concrete_function()


def rivals(function: Callable) -> tuple[Rival, Rival]:
    model = tx.translate(function)
    return (
        lambda x: [np.asarray(y) for y in model(x).values()],
        lambda x: [y.numpy() for y in tf.nest.flatten(function(tf.constant(x)))],
    )


def published(path: pathlib.Path, feed: str, outputs: list[str], **others: object) -> tuple[Rival, Rival]:
    inputs, values = [feed, *(f"{name}:0" for name in others)], [np.float32(x) for x in others.values()]
    model = tx.load(path, inputs=inputs, outputs=outputs)
    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        run = tf.compat.v1.Session().make_callable(outputs, inputs)
    return lambda x: [np.asarray(y) for y in model(x, *values).values()], lambda x: run(x, *values)


def works(models: pathlib.Path | None) -> Iterator[tuple[str, Callable[[], tuple[Rival, Rival]], list]]:
    shapes = RANDOM.integers((1, 5), (9, 129), (500, 2))
    requests = [RANDOM.integers(WORDS, size=shape, dtype=np.int32) for shape in shapes]
    for name, build in (
        ("Transformer", transformer),
        ("Bidirectional LSTM", recurrent),
        ("1-D CNN", convolutional),
    ):

        def traced(build: Callable = build) -> tuple[Rival, Rival]:
            function = tf.function(build(), autograph=False)
            return rivals(function.get_concrete_function(tf.TensorSpec([None, None], tf.int32)))

        yield f"{name}, 500 requests", traced, requests
    yield "Decoder, 300 steps", lambda: rivals(decoder(300)), list(np.arange(8, dtype=np.int32)[:, None])
    if models:
        ends = "input:0", ["prob:0", "landmarks:0", "box:0"]
        settings = {"min_size": 20, "thresholds": [0.6, 0.7, 0.7], "factor": 0.709}
        picture = np.load(models / "mtcnn/in_0.npy")
        yield (
            "mtcnn, 200 new pictures of one size",
            lambda: published(models / "mtcnn/mtcnn.pb", *ends, **settings),
            [altered(picture, *picture.shape[:2]) for _ in range(200)],
        )
        picture = np.load(models / "faceboxes/in_0.npy")[0]
        sizes = RANDOM.integers(200, 600, (20, 2))
        yield (
            "faceboxes, 100 pictures of 20 sizes",
            lambda: published(models / "faceboxes/model.pb", "image_tensor:0", ["scores:0", "num_boxes:0"]),
            [altered(picture, *size)[None] for size in [*sizes] * 5],
        )


def altered(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Moved, darkened, and cropped or repeated to this size."""
    rows, columns = (np.arange(n) + RANDOM.integers(-20, 20) for n in (height, width))
    moved = picture.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
    return (moved * RANDOM.uniform(0.6, 1)).astype(picture.dtype)


def resident_megabytes() -> float:
    gc.collect()
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure(ours: Rival, theirs: Rival, requests: Sequence[np.ndarray], compiles: list[str]) -> list[str]:
    """The rivals take turns of 25 requests, which each sees once."""
    times: dict[Rival, list[float]] = {ours: [], theirs: []}
    growth, before, turn = [], len(compiles), min(25, len(requests) // 4)
    for start in range(0, len(requests), turn):
        for rival, found in times.items():
            memory = resident_megabytes()
            time.sleep(0.05)  # The last rival's threads spin for a while.
            found += [timing.seconds(functools.partial(rival, x)) for x in requests[start : start + turn]]
            growth += [resident_megabytes() - memory] * (rival is ours)
    count = len(compiles) - before
    for x in requests[-4:]:
        assert all(timing.error(*pair) < 1e-3 for pair in zip(ours(x), theirs(x), strict=True))
    median, peer = map(statistics.median, times.values())
    return [
        str(count),
        f"{times[ours][0]:.1f}",
        f"{sum(times[ours]):.1f}",
        f"{median * 1e3:.2f}",
        f"{peer * 1e3:.2f}",
        f"{peer / median:.2f}×",
        f"{round(sum(growth[len(growth) // 2 :]))}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=pathlib.Path, help="a folder that holds mtcnn and faceboxes")
    parser.add_argument("-k", default="", help="only the rows whose names hold this")
    args, compiles = parser.parse_args(), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: event.endswith("backend_compile_duration") and compiles.append(event)
    )
    columns = "Work", "Compiles", "First call, s", "All calls, s", "Median, ms", "TensorFlow, ms", "Ratio"
    print("|", " | ".join([*columns, "Growth in the second half, MB"]), "|\n" + "| --- " * 8 + "|")
    for name, make, requests in works(args.models):
        if args.k in name:
            print("|", " | ".join([name, *measure(*make(), requests, compiles)]), "|", flush=True)


if __name__ == "__main__":
    main()
