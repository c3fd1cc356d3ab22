"""Activation functions and their gradient ops, which also serve as their derivatives."""

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.kernels.cwise.broadcasting import same_shape_op
from tf2xla_py.kernels.cwise.unary import absolute
from tf2xla_py.kernels.helpers.calculus import constant, derivatives, in_float32
from tf2xla_py.registry import register_op

SELU_SCALE = 1.0507009873554804934193349852946
SELU_SCALE_TIMES_ALPHA = 1.7580993408473768599402175208123


def _masked(mask: Array, gradients: Array) -> Array:
    """A product, as in TensorFlow, so that a gradient that overflowed still shows as NaN."""
    return gradients * jnp.where(mask, constant(1, gradients), 0)


@same_shape_op("ReluGrad")
def relu_grad(gradients: Array, features: Array) -> Array:
    return _masked(features > 0, gradients)


@register_op("Relu")
@derivatives(lambda dx, y, x: relu_grad(dx, y))
def relu(features: Array) -> Array:
    return lax.max(features, constant(0, features))


@same_shape_op("Relu6Grad")
def relu6_grad(gradients: Array, features: Array) -> Array:
    return _masked((features > 0) & (features < 6), gradients)


@register_op("Relu6")
@derivatives(lambda dx, y, x: relu6_grad(dx, y))
def relu6(features: Array) -> Array:
    return lax.clamp(constant(0, features), features, constant(6, features))


@same_shape_op("LeakyReluGrad")
def leaky_relu_grad(gradients: Array, features: Array, *, alpha: float) -> Array:
    return lax.select(features > 0, gradients, gradients * alpha)


@register_op("LeakyRelu")
def leaky_relu(features: Array, *, alpha: float) -> Array:
    return lax.select(features > 0, features, features * alpha)


@same_shape_op("EluGrad")
def elu_grad(gradients: Array, outputs: Array) -> Array:
    return lax.select(outputs < 0, gradients * (outputs + 1), gradients)


@register_op("Elu")
@derivatives(lambda dx, y, x: elu_grad(dx, y))
def elu(features: Array) -> Array:
    return lax.select(features < 0, lax.expm1(features), features)


@same_shape_op("SeluGrad")
def selu_grad(gradients: Array, outputs: Array) -> Array:
    return gradients * jnp.where(outputs >= 0, SELU_SCALE, outputs + SELU_SCALE_TIMES_ALPHA)


@register_op("Selu")
@derivatives(lambda dx, y, x: selu_grad(dx, y))
def selu(features: Array) -> Array:
    return lax.select(features < 0, SELU_SCALE_TIMES_ALPHA * lax.expm1(features), SELU_SCALE * features)


@same_shape_op("SoftplusGrad")
def softplus_grad(gradients: Array, features: Array) -> Array:
    return gradients * lax.logistic(features)


@register_op("Softplus")
@derivatives(lambda dx, y, x: softplus_grad(dx, x))
@in_float32
def softplus(features: Array) -> Array:
    return relu(features) + lax.log1p(lax.exp(-lax.abs(features)))


@same_shape_op("SoftsignGrad")
def softsign_grad(gradients: Array, features: Array) -> Array:
    return gradients / lax.square(1 + absolute(features))


@register_op("Softsign")
@derivatives(lambda dx, y, x: softsign_grad(dx, x))
def softsign(features: Array) -> Array:
    return features / (1 + lax.abs(features))
