"""Elementary functions of one input, rounding, and the gradient ops that go with them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.jaxprs.rounding import sealed
from tf2xla_py.kernels.cwise.broadcasting import same_shape_op
from tf2xla_py.kernels.cwise.scaling import scale
from tf2xla_py.kernels.helpers.calculus import constant, derivatives, in_float32
from tf2xla_py.registry import register_op


def register_unary(functions: dict[str, Callable[[Array], Array]]) -> None:
    def kernel(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: function(x)  # Whatever else the function takes is no input of the op.

    for name, function in functions.items():
        register_op(name)(kernel(function))


register_unary(
    {
        "Acos": lax.acos,
        "Acosh": lax.acosh,
        "Asin": lax.asin,
        "Asinh": lax.asinh,
        "Atan": lax.atan,
        "Atanh": lax.atanh,
        "Ceil": lax.ceil,
        "Cos": lax.cos,
        "Cosh": lax.cosh,
        "Exp": lambda x: sealed(lax.exp(x)),
        "Expm1": lax.expm1,
        "Floor": lax.floor,
        "IsFinite": lax.is_finite,
        "IsInf": jnp.isinf,
        "IsNan": jnp.isnan,
        "Log": lax.log,
        "Log1p": lax.log1p,
        "Neg": lax.neg,
        "Rint": jnp.round,
        "Round": jnp.round,
        "Sigmoid": lax.logistic,
        "Sign": lambda x: lax.sign(lax.stop_gradient(x)),
        "Sin": lax.sin,
        "Sinh": lax.sinh,
        "Square": lax.square,
        "Tan": lax.tan,
        "Tanh": lax.tanh,
    }
)


@register_op("Abs")
@derivatives(lambda dx, y, x: dx * lax.sign(x))
def absolute(x: Array) -> Array:
    # XLA drops the `abs` of a square, though that of an integer may have wrapped below zero.
    return lax.max(x, lax.neg(x)) if x.dtype.kind == "i" else lax.abs(x)


@register_op("Sqrt")
@derivatives(lambda dx, y, x: scale(dx, 0.5 / y))
def sqrt(x: Array) -> Array:
    return lax.sqrt(sealed(x))


@register_op("Rsqrt")
@in_float32
@derivatives(lambda dx, y, x: scale(dx, -0.5 * y**3))
def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


@register_op("Reciprocal", "Inv")
@in_float32
@derivatives(lambda dx, y, x: scale(dx, -y * y))
def reciprocal(x: Array) -> Array:
    return lax.div(constant(1, x), x)


# Each scales `dy` by the derivative of a function whose result was `y`.
same_shape_op("ReciprocalGrad", "InvGrad")(in_float32(lambda y, dy: scale(dy, -(y.conj() ** 2))))
same_shape_op("RsqrtGrad")(in_float32(lambda y, dy: scale(dy, -0.5 * y.conj() ** 3)))
same_shape_op("SigmoidGrad")(lambda y, dy: dy * y * (1 - y))
same_shape_op("SqrtGrad")(lambda y, dy: scale(dy, 0.5 / y.conj()))
same_shape_op("TanhGrad")(lambda y, dy: dy * (1 - y * y))
