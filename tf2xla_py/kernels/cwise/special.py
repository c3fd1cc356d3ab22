"""Special functions: error, Bessel, gamma, zeta and beta, with TensorFlow's values at the edges."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.kernels.cwise.arithmetic import xlog1py, xlogy
from tf2xla_py.kernels.cwise.broadcasting import binary_op
from tf2xla_py.kernels.cwise.unary import register_unary
from tf2xla_py.kernels.helpers.calculus import Function, derivatives, in_float32, keep
from tf2xla_py.registry import register_op


@derivatives(lambda dx, y, x: dx * bessel_i1(x))
def bessel_i0(x: Array) -> Array:
    return lax.exp(abs(x)) * lax.bessel_i0e(x)


@derivatives(lambda dx, y, x: dx * jnp.where(x == 0, 0.5, bessel_i0(x) - y / jnp.where(x == 0, 1, x)))
def bessel_i1(x: Array) -> Array:
    return lax.exp(abs(x)) * lax.bessel_i1e(x)


def _trigamma(x: Array) -> Array:
    return zeta(jnp.full_like(x, 2), x)


@derivatives(lambda dx, y, x: dx * _trigamma(x))
def digamma(x: Array) -> Array:
    return jnp.where(x == 0, -jnp.inf, lax.digamma(x))


@derivatives(lambda dx, y, x: dx * digamma(x))
def lgamma(x: Array) -> Array:
    return lax.lgamma(x)


@derivatives(lambda dx, y, x: dx * (lax.exp(x) / x))
def expint(x: Array) -> Array:
    return _nan_unless(x >= 0, special.expi(x))


@derivatives(lambda dx, y, x: dx * jnp.where(x == 1, -1, lax.log(x) / (1 - x)))
def spence(x: Array) -> Array:
    return special.spence(x)


_UNARY: dict[str, Function] = {
    "BesselI0": bessel_i0,
    "BesselI0e": lax.bessel_i0e,
    "BesselI1": bessel_i1,
    "BesselI1e": lax.bessel_i1e,
    "Dawsn": special.dawsn,
    "Digamma": digamma,
    "Erf": lax.erf,
    "Erfc": lax.erfc,
    "Erfinv": lax.erf_inv,
    "Expint": expint,
    "FresnelCos": lambda x: special.fresnel(x)[1],
    "FresnelSin": lambda x: special.fresnel(x)[0],
    "Lgamma": lgamma,
    "Ndtri": special.ndtri,
    "Spence": spence,
}
register_unary({name: in_float32(function) for name, function in _UNARY.items()})


@binary_op("IgammaGradA")
def igamma_grad_a(a: Array, x: Array) -> Array:
    return _flat_at_the_ends(a, x, lax.igamma_grad_a(a, x))


@binary_op("Igamma")
@in_float32
@derivatives(lambda da, z, a, x: da * igamma_grad_a(a, x), lambda dx, z, a, x: dx * _gamma_density(a, x))
def igamma(a: Array, x: Array) -> Array:
    return keep(x != 0, _nan_unless(a > 0, lax.igamma(a, x)))


@binary_op("Igammac")
@in_float32
@derivatives(lambda da, z, a, x: -da * igamma_grad_a(a, x), lambda dx, z, a, x: -dx * _gamma_density(a, x))
def igammac(a: Array, x: Array) -> Array:
    return _nan_unless(a > 0, lax.igammac(a, x))


@binary_op("RandomGammaGrad")
def random_gamma_grad(alpha: Array, sample: Array) -> Array:
    return _flat_at_the_ends(alpha, sample, lax.random_gamma_grad(alpha, sample))


def _gamma_density(a: Array, x: Array) -> Array:
    return lax.exp(xlogy(a - 1, x) - x - lgamma(a))


def _flat_at_the_ends(a: Array, x: Array, slope: Array) -> Array:
    """The gamma distribution is 0 at 0 and 1 at infinity, whatever its parameter."""
    return jnp.where((x == 0) | (x == jnp.inf) & (a > 0), 0, slope)


def _no_derivative(*_: Array) -> Array:
    raise UnsupportedOpError("Betainc, Polygamma and Zeta have a derivative by their last input only")


def _zeta_tangent(dq: Array, z: Array, x: Array, q: Array) -> Array:
    return dq * (-x * zeta(x + 1, q))


@binary_op("Zeta")
@derivatives(_no_derivative, _zeta_tangent)
def zeta(x: Array, q: Array) -> Array:
    # XLA's series fails far below zero. There, the terms with a negative base are summed by their magnitudes.
    is_mirrored = (q < 0) & (q != lax.floor(q)) & (x == lax.floor(x)) & (x > 1)
    fraction = q - lax.floor(q)
    starts = jnp.stack([jnp.where(is_mirrored, fraction, q), lax.ceil(q) - q, 1 - q])
    direct, near, far = lax.zeta(jnp.broadcast_to(x, starts.shape), starts)
    return _nan_unless(x >= 1, direct + keep(is_mirrored, (-1) ** x * (near - far)))


def _polygamma_tangent(dx: Array, z: Array, a: Array, x: Array) -> Array:
    return dx * polygamma(a + 1, x)


@binary_op("Polygamma")
@derivatives(_no_derivative, _polygamma_tangent)
def polygamma(a: Array, x: Array) -> Array:
    higher = (-1) ** (a + 1) * lax.exp(lgamma(a + 1)) * zeta(a + 1, x)
    return jnp.where(a == 0, _nan_unless(x != 0, digamma(x)), higher)


@register_op("Betainc")
def betainc(a: Array, b: Array, x: Array) -> Array:
    shapes = [a.shape, b.shape, x.shape]
    require(len(set(shapes) - {()}) <= 1, f"a, b and x must be scalars or have one shape, got {shapes}")
    return _betainc(*jnp.broadcast_arrays(a, b, x))


@derivatives(_no_derivative, _no_derivative, lambda dx, z, a, b, x: dx * _beta_density(a, b, x))
def _betainc(a: Array, b: Array, x: Array) -> Array:
    z = lax.betainc(a, b, x)
    # With a parameter of zero, all of the mass is at one end.
    return jnp.where(((a == 0) | (b == 0)) & ~jnp.isnan(z), a == 0, z)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return lax.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) + lgamma(a + b) - lgamma(a) - lgamma(b))


def _nan_unless(is_defined: Array, z: Array) -> Array:
    return jnp.where(is_defined, z, jnp.nan)
