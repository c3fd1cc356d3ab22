"""Elementary functions of one input, rounding, and the gradient ops that go with them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.kernels.cwise.broadcasting import same_shape_op
from tf2xla_py.kernels.cwise.calculus import derivatives, scalar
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
        "Exp": lax.exp,
        "Expm1": lax.expm1,
        "Floor": lax.floor,
        "IsFinite": lax.is_finite,
        "IsInf": jnp.isinf,
        "IsNan": jnp.isnan,
        "Log": lax.log,
        "Log1p": lax.log1p,
        "Neg": lax.neg,
        "Rsqrt": lax.rsqrt,
        "Sigmoid": lax.logistic,
        "Sign": lax.sign,
        "Sin": lax.sin,
        "Sinh": lax.sinh,
        "Sqrt": lax.sqrt,
        "Square": lax.square,
        "Tan": lax.tan,
        "Tanh": lax.tanh,
    }
)


@register_op("Abs")
@derivatives(lambda dx, y, x: dx * lax.sign(x))
def absolute(x: Array) -> Array:
    return lax.abs(x)


@register_op("Reciprocal", "Inv")
def reciprocal(x: Array) -> Array:
    return lax.div(scalar(1, x), x)


@register_op("Round", "Rint")
def round_to_even(x: Array) -> Array:
    return x if x.dtype.kind == "i" else lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


# Each scales `dy` by the derivative of a function whose result was `y`.
same_shape_op("ReciprocalGrad", "InvGrad")(lambda y, dy: -dy * y.conj() * y.conj())
same_shape_op("RsqrtGrad")(lambda y, dy: -0.5 * (dy * y.conj()) * lax.square(y.conj()))
same_shape_op("SigmoidGrad")(lambda y, dy: dy * (y * (1 - y)).conj())
same_shape_op("SqrtGrad")(lambda y, dy: 0.5 * dy / y.conj())
same_shape_op("TanhGrad")(lambda y, dy: dy * (1 - y * y).conj())
