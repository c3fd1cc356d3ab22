"""Softmax, and the cross entropies built on it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.cwise import broadcast
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives, in_float32, widen
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check


@register_op("Softmax")
@in_float32
@derivatives(lambda dx, y, x: y * (dx - _total(y * dx)))
def softmax(logits: Array) -> Array:
    weights = lax.exp(_shifted(logits))
    return lax.div(weights, _total(weights))


@register_op("LogSoftmax")
@in_float32
def log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    return lax.sub(shifted, lax.log(_total(lax.exp(shifted))))


@register_op("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    shapes = f"{list(features.shape)} and {list(labels.shape)}"
    require(max(features.ndim, labels.ndim) == 2, f"features and labels must make a matrix, got {shapes}")
    loss, backprop = _cross_entropy(*broadcast(widen(features), widen(labels)))
    return loss.astype(features.dtype), backprop.astype(features.dtype)


@jax.custom_jvp
def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    return jnp.sum(labels * -log_softmax(logits), 1), softmax(logits) - labels


@_cross_entropy.defjvp
def _cross_entropy_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    # TensorFlow's gradient takes each row of labels to sum to 1, whether or not it does.
    (logits, labels), (d_logits, d_labels) = primals, tangents
    loss, backprop = _cross_entropy(logits, labels)
    d_loss = jnp.sum(backprop * d_logits - log_softmax(logits) * d_labels, 1)
    return (loss, backprop), (d_loss, jax.jvp(softmax, [logits], [d_logits])[1])


@register_op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    require_rank(2, features=features)
    batch, classes = features.shape
    require_shape("labels", labels.shape, [batch])
    require(classes != 0, f"there must be at least one class, got features of shape {list(features.shape)}")
    check((labels >= 0) & (labels < classes), f"a label is outside the valid range [0, {classes})")
    chosen = lax.broadcasted_iota(labels.dtype, features.shape, 1) == labels[:, None]
    logits = widen(features)
    loss = jnp.sum(-log_softmax(logits), 1, where=chosen)
    return loss.astype(features.dtype), (softmax(logits) - chosen).astype(features.dtype)


def _shifted(logits: Array) -> Array:
    """The logits less the largest of their row, so that no exponential overflows."""
    require(logits.ndim >= 1, "logits must have at least rank 1, got a scalar")
    return lax.sub(
        logits, lax.expand_dims(lax.reduce_max(lax.stop_gradient(logits), [logits.ndim - 1]), [-1])
    )


def _total(x: Array) -> Array:
    return lax.expand_dims(lax.reduce_sum(x, [x.ndim - 1]), [-1])
