"""What the benchmarks run. Each workload is a TensorFlow function of arrays that returns a list."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable

import jax
import keras
import numpy as np
import tensorflow as tf

import tf2xla_py as tx

RANDOM = np.random.default_rng(0)
RATE = 1e-12  # So small that the rivals can share the weights.


@dataclasses.dataclass
class Workload:
    function: Callable
    inputs: list[np.ndarray]
    flops: int = 0
    is_inference: bool = False
    load: Callable[..., Callable[..., dict]] | None = None
    """Makes our model, given options. Left out, the function is translated."""


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


# The shapes of the input and of the filter, and the stride. A filter with one output is depthwise.
CONVOLUTIONS = {
    "7×7/2, 224²×3→64": ((8, 224, 224, 3), (7, 7, 3, 64), 2),
    "3×3, 56²×64": ((8, 56, 56, 64), (3, 3, 64, 64), 1),
    "3×3, 14²×256": ((8, 14, 14, 256), (3, 3, 256, 256), 1),
    "3×3/2, 56²×128": ((8, 56, 56, 128), (3, 3, 128, 128), 2),
    "1×1, 56²×64→256": ((8, 56, 56, 64), (1, 1, 64, 256), 1),
    "depthwise 3×3, 56²×144": ((8, 56, 56, 144), (3, 3, 144, 1), 1),
    "depthwise 3×3/2, 112²×96": ((8, 112, 112, 96), (3, 3, 96, 1), 2),
    "depthwise 5×5, 14²×480": ((8, 14, 14, 480), (5, 5, 480, 1), 1),
    "3×3×3, 32³×32": ((1, 32, 32, 32, 32), (3, 3, 3, 32, 32), 1),
}
PASSES = ("forward", "input gradient", "filter gradient")


def convolution(name: str, direction: str) -> Workload:
    """The filter is fed, so its transforms are timed too."""
    x_shape, w_shape, stride = CONVOLUTIONS[name]
    rank, is_depthwise = len(x_shape) - 2, w_shape[-1] == 1
    op = "DepthwiseConv2dNative" if is_depthwise else f"Conv{rank}D"
    y_shape = (x_shape[0], *(n // stride for n in x_shape[1:-1]), w_shape[-2 if is_depthwise else -1])
    x, w, dy = normal(*x_shape), normal(*w_shape), normal(*y_shape)
    version = "V2" * (rank == 3)
    suffix, sizes, inputs = {
        "forward": ("", {}, {"input": x, "filter": w}),
        "input gradient": (
            f"BackpropInput{version}",
            {"input_sizes": x_shape},
            {"filter": w, "out_backprop": dy},
        ),
        "filter gradient": (
            f"BackpropFilter{version}",
            {"filter_sizes": w_shape},
            {"input": x, "out_backprop": dy},
        ),
    }[direction]
    raw = functools.partial(
        getattr(tf.raw_ops, op + suffix), strides=[1, *[stride] * rank, 1], padding="SAME"
    )
    flops = 2 * dy.size // y_shape[-1] * w.size
    return Workload(lambda *arrays: [raw(**sizes, **dict(zip(inputs, arrays)))], list(inputs.values()), flops)


def fitted(network: str, images: np.ndarray) -> keras.Model:
    """A network with random weights, its batch norms fitted to the images so that activations survive."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, network)(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    model(images, training=True)
    return model


def _inference(model: keras.Model, x: np.ndarray, folder: pathlib.Path) -> Workload:
    model.export(str(folder), input_signature=[tf.TensorSpec(x.shape, x.dtype)], verbose=False)
    return Workload(lambda x: [model(x)], [x], is_inference=True, load=functools.partial(tx.load, folder))


def classifier(network: str, batch: int, folder: pathlib.Path) -> Workload:
    images = normal(batch, 224, 224, 3)
    return _inference(fitted(network, images), images, folder)


def bert(folder: pathlib.Path) -> Workload:
    layers = keras.layers
    tokens = keras.Input((128,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(30522, 768)(tokens))
    for _ in range(12):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
    return _inference(keras.Model(tokens, x), RANDOM.integers(30522, size=(1, 128), dtype=np.int32), folder)


def lstm(folder: pathlib.Path) -> Workload:
    recurrent = [keras.layers.LSTM(256, return_sequences=True) for _ in range(2)]
    return _inference(keras.Sequential([keras.Input((200, 128)), *recurrent]), normal(8, 200, 128), folder)


def training_step(_: pathlib.Path, in_jax: bool = False) -> Workload:
    images, labels = normal(8, 224, 224, 3), RANDOM.integers(1000, size=8, dtype=np.int32)
    model = fitted("MobileNetV2", images)

    def step(images, labels):
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        gradients = tape.gradient(loss, model.trainable_variables)
        for variable, gradient in zip(model.trainable_variables, gradients):
            variable.assign_sub(RATE * gradient)
        return [loss, gradients[-2]]

    return Workload(step, [images, labels], load=functools.partial(_jax_step, model) if in_jax else None)


def _jax_step(network: keras.Model, **options) -> Callable[..., dict]:
    """As in fine-tuning: only the network is translated, and a plain `jax.jit` holds its gradient."""
    forward = tf.function(lambda images: network(images, training=True), autograph=False)
    model = tx.translate(forward.get_concrete_function(tf.TensorSpec((8, 224, 224, 3))), **options)

    def loss(weights, variables, images, labels):
        results, variables = model.apply(variables | weights, images)
        (logits,) = results.values()
        return -jax.nn.log_softmax(logits)[np.arange(len(labels)), labels].mean(), variables

    @jax.jit
    def step(variables, *batch):
        weights = {name: variables[name] for name in model.trainable}
        (value, variables), gradients = jax.value_and_grad(loss, has_aux=True)(weights, variables, *batch)
        stepped = {name: x - RATE * gradients[name] for name, x in weights.items()}
        return value, gradients["predictions/kernel"], variables | stepped

    def call(*batch):
        value, gradient, model.variables = step(model.variables, *batch)
        return {"loss": value, "gradient": gradient}

    return call


def ffn(meta_file: pathlib.Path) -> Workload:
    """The flood-filling network of github.com/google/ffn, from its fib25 checkpoint."""
    feeds, fetch = ["patches:0", "seed:0"], "seed_update/conv_lom/BiasAdd:0"
    load = functools.partial(tx.load, meta_file, inputs=feeds, outputs=[fetch])
    variables = load().variables
    # The whole graph has an op that stock TensorFlow lacks, so it gets the needed part, frozen.
    graph = tf.compat.v1.MetaGraphDef.FromString(meta_file.read_bytes()).graph_def
    graph = tf.compat.v1.graph_util.extract_sub_graph(graph, [fetch[:-2]])
    for node in graph.node:
        node.attr.pop("_output_shapes", None)
        node.attr.pop("_class", None)
        node.device = ""
        if node.op == "VariableV2":
            node.op = "Const"
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.asarray(variables[node.name])))
            for name in ("shape", "container", "shared_name"):
                node.attr.pop(name, None)

    def function(*arrays):
        return tf.import_graph_def(graph, dict(zip(feeds, arrays)), [fetch])

    return Workload(function, [normal(1, 33, 33, 33, 1), normal(1, 33, 33, 33, 1)], load=load)


MODELS: dict[str, Callable[[pathlib.Path], Workload]] = {
    "MobileNetV2, batch 1": functools.partial(classifier, "MobileNetV2", 1),
    "EfficientNetB0, batch 1": functools.partial(classifier, "EfficientNetB0", 1),
    "ResNet50, batch 1": functools.partial(classifier, "ResNet50", 1),
    "ResNet50, batch 8": functools.partial(classifier, "ResNet50", 8),
    "BERT-base, 128 tokens": bert,
    "Two-layer LSTM, 200 steps": lstm,
    "MobileNetV2 training step, batch 8": training_step,
    "The same training step by jax.grad": functools.partial(training_step, in_jax=True),
}
