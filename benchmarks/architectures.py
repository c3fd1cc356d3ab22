"""Networks written once, against layers that build a TensorFlow graph or run PyTorch. Weights are random."""

import math

import numpy as np

import tf2xla_py as tx


class Layers:
    """Draws the same weights in the same order for each framework."""

    def __init__(self, training: bool = False) -> None:
        self.training, self._random = training, np.random.default_rng(0)

    def weight(self, *shape: int, deviation: float, mean: float = 0) -> np.ndarray:
        return mean + deviation * self._random.standard_normal(shape, np.float32)

    def kernel(self, *shape: int) -> np.ndarray:
        return self.weight(*shape, deviation=math.prod(shape[:-1]) ** -0.5)

    def vectors(self, size: int, *means: float) -> list[np.ndarray]:
        return [self.weight(size, deviation=0.05, mean=mean) for mean in means]


class GraphLayers(Layers):
    """The ops that Keras exports. A value is a tensor with its number of channels."""

    def __init__(self, training: bool = False) -> None:
        super().__init__(training)
        self.graph = tx.Graph()
        self.op = self.graph.op

    def _variables(self, *values: np.ndarray, trainable: bool = True) -> list:
        return [self.graph.variable(f"v{len(self.graph.nodes)}", x, trainable=trainable) for x in values]

    def conv(self, x, channels: int, filters: int, size: int, stride: int = 1, depthwise: bool = False):
        w = self.kernel(size, size, 1 if depthwise else channels, filters)
        options = {"strides": [1, stride, stride, 1], "padding": "SAME" if stride == 1 else "VALID"}
        if stride > 1 < size:
            x = self.op("Pad", x, [[0, 0], *[[size // 2] * 2] * 2, [0, 0]])
        op = "DepthwiseConv2dNative" if depthwise else "Conv2D"
        return self.op(op, x, *self._variables(w.swapaxes(2, 3) if depthwise else w), **options)

    def batch_norm(self, x, channels: int):
        scale, offset, mean, variance = self.vectors(channels, 1, 0, 0, 1)
        weights = [*self._variables(scale, offset), *self._variables(mean, variance, trainable=False)]
        return self.op("FusedBatchNormV3", x, *weights, epsilon=1e-3, is_training=self.training, U="float32")[
            0
        ]

    def layer_norm(self, x, channels: int):
        scale, offset = self._variables(*self.vectors(channels, 1, 0))
        mean = self.op("Mean", x, -1, keep_dims=True)
        variance = self.op("Mean", self.op("SquaredDifference", x, mean), -1, keep_dims=True)
        factor = self.mul(self.op("Rsqrt", self.add(variance, 1e-3)), scale)
        return self.add(self.mul(self.op("Sub", x, mean), factor), offset)

    def dense(self, x, channels: int, units: int):
        w, bias = self._variables(self.kernel(channels, units), *self.vectors(units, 0))
        return self.op("BiasAdd", self.op("BatchMatMulV2", x, w), bias)

    def embedding(self, tokens, count: int, units: int):
        return self.op("GatherV2", *self._variables(self.weight(count, units, deviation=1)), tokens, 0)

    def attention(self, q, k, v, length: int, heads: int, depth: int):
        q, k, v = (self.op("Reshape", x, [-1, length, heads, depth]) for x in (q, k, v))
        scores = self.op("Einsum", [k, self.mul(q, depth**-0.5)], equation="aecd,abcd->acbe")
        mixed = self.op("Einsum", [self.op("Softmax", scores), v], equation="acbe,aecd->abcd")
        return self.op("Reshape", mixed, [-1, length, heads * depth])

    def lstm(self, x, channels: int, units: int):
        """Time is the first axis."""
        w, bias = self._variables(self.kernel(channels + units, 4 * units), *self.vectors(4 * units, 0))
        length, batch, _ = self.op("Unpack", self.op("Shape", x, out_type="int64"), num=3)
        zeros = self.op("Fill", self.op("Pack", [batch, np.int64(units)]), 0.0)
        return self.op("BlockLSTMV2", length, x, zeros, zeros, w, *[np.zeros(units, np.float32)] * 3, bias)[
            -1
        ]

    def max_pool(self, x):
        x = self.op("Pad", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return self.op("MaxPool", x, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID")

    def average(self, x):
        return self.op("Mean", x, [1, 2])

    def scale_channels(self, x, factors):
        return self.mul(x, self.op("ExpandDims", self.op("ExpandDims", factors, 1), 1))

    def activation(self, x, name: str):
        if name == "silu":
            return self.mul(x, self.op("Sigmoid", x))
        if name == "gelu":
            return self.mul(self.mul(x, 0.5), self.add(self.op("Erf", self.mul(x, 0.5**0.5)), 1.0))
        return self.op(name.capitalize(), x)

    def add(self, x, y):
        return self.op("AddV2", x, y)

    def mul(self, x, y):
        return self.op("Mul", x, y)


class TorchLayers(Layers):
    """Makes its modules on the first pass, and takes them in the same order on later ones."""

    def __init__(self, device: str, training: bool = False) -> None:
        import torch

        super().__init__(training)
        self.torch, self.nn, self.device = torch, torch.nn, device
        self.modules, self._next = torch.nn.ModuleList(), 0

    def run(self, network, x):
        self._next = 0
        return network(self, x.permute(0, 3, 1, 2) if x.ndim == 4 else x)  # Channels stay last in memory.

    def _module(self, make, weights):
        if self._next == len(self.modules):
            module = make()
            values = (self.torch.from_numpy(np.ascontiguousarray(x)) for x in weights())
            module.load_state_dict(module.state_dict() | dict(zip(module.state_dict(), values)))
            layout = self.torch.channels_last
            self.modules.append(module.to(self.device, memory_format=layout).train(self.training))
        self._next += 1
        return self.modules[self._next - 1]

    def conv(self, x, channels: int, filters: int, size: int, stride: int = 1, depthwise: bool = False):
        groups = channels if depthwise else 1
        return self._module(
            lambda: self.nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False),
            lambda: [self.kernel(size, size, channels // groups, filters).transpose(3, 2, 0, 1)],
        )(x)

    def batch_norm(self, x, channels: int):
        return self._module(
            lambda: self.nn.BatchNorm2d(channels, 1e-3), lambda: self.vectors(channels, 1, 0, 0, 1)
        )(x)

    def layer_norm(self, x, channels: int):
        return self._module(lambda: self.nn.LayerNorm(channels, 1e-3), lambda: self.vectors(channels, 1, 0))(
            x
        )

    def dense(self, x, channels: int, units: int):
        return self._module(
            lambda: self.nn.Linear(channels, units),
            lambda: [self.kernel(channels, units).T, *self.vectors(units, 0)],
        )(x)

    def embedding(self, tokens, count: int, units: int):
        return self._module(
            lambda: self.nn.Embedding(count, units), lambda: [self.weight(count, units, deviation=1)]
        )(tokens)

    def attention(self, q, k, v, length: int, heads: int, depth: int):
        q, k, v = (x.view(-1, length, heads, depth).transpose(1, 2) for x in (q, k, v))
        return self.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def lstm(self, x, channels: int, units: int):
        def weights():
            w, (bias,) = self.kernel(channels + units, 4 * units), self.vectors(4 * units, 0)
            return w[:channels].T, w[channels:].T, bias, 0 * bias

        return self._module(lambda: self.nn.LSTM(channels, units), weights)(x)[0]

    def max_pool(self, x):
        return self.nn.functional.max_pool2d(x, 3, 2, 1)

    def average(self, x):
        return x.mean((2, 3))

    def scale_channels(self, x, factors):
        return x * factors[:, :, None, None]

    def activation(self, x, name: str):
        return getattr(self.nn.functional, name)(x)

    def add(self, x, y):
        return x + y


def _unit(layers, x, channels: int, filters: int, size: int, stride: int = 1, activation=None, **options):
    x = layers.batch_norm(layers.conv(x, channels, filters, size, stride, **options), filters)
    return layers.activation(x, activation) if activation else x


def resnet50(layers, x):
    x, channels = layers.max_pool(_unit(layers, x, 3, 64, 7, 2, "relu")), 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block else _unit(layers, x, channels, 4 * width, 1, stride)
            x = _unit(layers, x, channels, width, 1, stride, "relu")
            x = _unit(layers, _unit(layers, x, width, width, 3, 1, "relu"), width, 4 * width, 1)
            x, channels = layers.activation(layers.add(shortcut, x), "relu"), 4 * width
    return layers.dense(layers.average(x), channels, 1000)


def _inverted_residuals(layers, x, stages, activation: str, excites: bool):
    """A stage is its expansion, its channels, its number of blocks, its stride and its filter's size."""
    x, channels = _unit(layers, x, 3, 32, 3, 2, activation), 32
    for expansion, filters, count, stride, size in stages:
        for block in range(count):
            wide = expansion * channels
            y = _unit(layers, x, channels, wide, 1, 1, activation) if expansion > 1 else x
            y = _unit(layers, y, wide, wide, size, 1 if block else stride, activation, depthwise=True)
            if excites:
                squeezed = layers.activation(layers.dense(layers.average(y), wide, channels // 4), activation)
                gates = layers.activation(layers.dense(squeezed, channels // 4, wide), "sigmoid")
                y = layers.scale_channels(y, gates)
            y = _unit(layers, y, wide, filters, 1)
            x, channels = layers.add(x, y) if block else y, filters
    return layers.dense(layers.average(_unit(layers, x, channels, 1280, 1, 1, activation)), 1280, 1000)


def mobilenet_v2(layers, x):
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)]
    return _inverted_residuals(layers, x, [(*s, 3) for s in [*stages, (6, 320, 1, 1)]], "relu6", False)


def efficientnet_b0(layers, x):
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5)]
    return _inverted_residuals(layers, x, [*stages, (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)], "silu", True)


def bert_base(layers, tokens):
    x = layers.layer_norm(layers.embedding(tokens, 30522, 768), 768)
    for _ in range(12):
        mixed = layers.attention(*[layers.dense(x, 768, 768) for _ in "qkv"], 128, 12, 64)
        x = layers.layer_norm(layers.add(x, layers.dense(mixed, 768, 768)), 768)
        hidden = layers.activation(layers.dense(x, 768, 3072), "gelu")
        x = layers.layer_norm(layers.add(x, layers.dense(hidden, 3072, 768)), 768)
    return x


def lstm(layers, x):
    return layers.lstm(layers.lstm(x, 128, 256), 256, 256)
