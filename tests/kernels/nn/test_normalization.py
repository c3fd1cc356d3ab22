import numpy as np
import tensorflow as tf

from oracle import bfloat16, compare, floats, graph, old_op, op, raw

x, dy = floats(2, 3, 4, 3), floats(2, 3, 4, 3, seed=1)
scale, offset, mean, variance = *(floats(3, seed=seed) for seed in range(3)), floats(3, low=0.1)
none = floats(0)
lrn = {"depth_radius": 1, "bias": 1.5, "alpha": 0.3, "beta": 0.75}


def batch_norm(name, x, *vectors, outputs=3, **attrs):
    """A case of the first outputs; TensorFlow leaves the later ones unset."""
    vectors = vectors or (scale, offset, mean, variance)
    return graph(name, lambda *args: raw(name, *args, **attrs)[:outputs], x, *vectors)


def batch_norm_grad(name, **attrs):
    def build(dy, x, scale, *statistics):
        saved = raw("FusedBatchNormV3", x, scale, scale, *statistics, **attrs)[3:]
        saved = saved if attrs["is_training"] else (*statistics, tf.constant(0.0))
        return raw(name, dy, x, scale, *saved[: 3 if name.endswith("V3") else 2], **attrs)[:3]

    return graph(name, build, dy, x, scale, mean, variance)


CASES = [
    batch_norm("FusedBatchNorm", x, scale, offset, none, none, outputs=5).with_gradient(0, 1, 2),
    batch_norm("FusedBatchNormV2", x, is_training=False, epsilon=0.1).with_gradient(),
    batch_norm("FusedBatchNormV2", x.astype(np.float16), data_format="NCHW"),
    batch_norm("FusedBatchNormV3", x + 100, exponential_avg_factor=0.25).with_gradient(),
    batch_norm("FusedBatchNormV3", floats(2, 3, 2, 2, 2), is_training=False, data_format="NCDHW"),
    batch_norm("FusedBatchNormV3", x.astype(bfloat16), is_training=False),
    batch_norm("FusedBatchNormV3", x[:1, :1, :1]),
    batch_norm("FusedBatchNormV3", x[:0]),
    batch_norm("FusedBatchNormV3", x, scale[:2], offset, mean, variance).refused(
        r"scale must have shape \[3\]"
    ),
    batch_norm("FusedBatchNormV3", x, scale, offset, none, none, is_training=False).refused("mean must have"),
    batch_norm("FusedBatchNormV3", x[0]).refused("x must have rank 4"),
    batch_norm_grad("FusedBatchNormGrad", is_training=True).with_gradient(),
    batch_norm_grad("FusedBatchNormGradV2", is_training=False).with_gradient(),
    batch_norm_grad("FusedBatchNormGradV3", is_training=True, data_format="NCHW").with_gradient(),
    op("FusedBatchNormGradV3", dy[:0], x[:0], scale, mean, variance, none),
    op("FusedBatchNormGrad", dy[:1], x, scale, mean, variance).refused("y_backprop must have shape"),
    *[
        case
        for attrs in ({"variance_epsilon": 0.01, "scale_after_normalization": s} for s in (False, True))
        for case in (
            old_op(
                "BatchNormWithGlobalNormalization", x, mean, variance, offset, scale, **attrs
            ).with_gradient(),
            old_op("BatchNormWithGlobalNormalizationGrad", x, mean, variance, scale, dy, **attrs),
        )
    ],
    op("LRN", floats(1, 2, 2, 7), **lrn).with_gradient(),
    op("LRN", x.astype(np.float16), depth_radius=100),
    op("LRN", x[0]).refused("must have rank 4"),
    op("LRNGrad", dy, x, floats(*x.shape, seed=2), **lrn),
    op("LRNGrad", dy[:1], x, x).refused("input_grads must have shape"),
]

test_against_tensorflow = compare(CASES)
