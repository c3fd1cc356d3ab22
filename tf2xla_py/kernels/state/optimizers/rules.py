"""Each optimizer's step, from the values of its variables to their next values."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.kernels.state.optimizers.forms import Slot, update_rule
from tf2xla_py.translator import check

Values = tuple[Array, ...]


@update_rule("GradientDescent")
def gradient_descent(var: Slot, alpha: Array, grad: Array) -> Values:
    return (var - alpha * grad,)


@update_rule("Momentum", sparse=True)
def classic_momentum(
    var: Slot, accum: Slot, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> Values:
    accum = accum * momentum + grad
    return var - lr * (grad + accum * momentum if use_nesterov else accum), accum


@update_rule("KerasMomentum", sparse=True, references=False)
def keras_momentum(
    var: Slot, accum: Slot, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> Values:
    accum = accum * momentum - lr * grad
    return var + (accum * momentum - lr * grad if use_nesterov else accum), accum


@update_rule("Adagrad", sparse=True)
def adagrad(var: Slot, accum: Slot, lr: Array, grad: Array, *, update_slots: bool) -> Values:
    accum = accum + grad * grad if update_slots else accum
    return var - lr * grad * lax.rsqrt(accum), accum


@update_rule("AdagradV2", sparse=True)
def adagrad_v2(
    var: Slot, accum: Slot, lr: Array, epsilon: Array, grad: Array, *, update_slots: bool
) -> Values:
    accum = accum + grad * grad if update_slots else accum
    return var - lr * grad / (lax.sqrt(accum) + epsilon), accum


@update_rule("Adadelta", sparse=True)
def adadelta(
    var: Slot, accum: Slot, accum_update: Slot, lr: Array, rho: Array, epsilon: Array, grad: Array
) -> Values:
    accum = _average(accum, grad * grad, rho)
    update = lax.sqrt(accum_update + epsilon) * lax.rsqrt(accum + epsilon) * grad
    return var - lr * update, accum, _average(accum_update, update * update, rho)


@update_rule("RMSProp", sparse=True)
def rms_prop(
    var: Slot, ms: Slot, mom: Slot, lr: Array, rho: Array, momentum: Array, epsilon: Array, grad: Array
) -> Values:
    ms = _average(ms, grad * grad, rho)
    mom = mom * momentum + lr * grad / lax.sqrt(ms + epsilon)
    return var - mom, ms, mom


@update_rule("CenteredRMSProp", sparse=True)
def centered_rms_prop(
    var: Slot,
    mg: Slot,
    ms: Slot,
    mom: Slot,
    lr: Array,
    rho: Array,
    momentum: Array,
    epsilon: Array,
    grad: Array,
) -> Values:
    mg, ms = _average(mg, grad, rho), _average(ms, grad * grad, rho)
    mom = mom * momentum + lr * grad / lax.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


@update_rule("Adam")
def adam(
    var: Slot, m: Slot, v: Slot, beta1_power: Array, beta2_power: Array, lr: Array, beta1: Array,
    beta2: Array, epsilon: Array, grad: Array, *, use_nesterov: bool,
) -> Values:  # fmt: skip
    m, v = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    direction = _average(m, grad, beta1) if use_nesterov else m
    return var - _unbiased(lr, beta1_power, beta2_power) * direction / (lax.sqrt(v) + epsilon), m, v


@update_rule("AdamWithAmsgrad", references=False)
def amsgrad(
    var: Slot, m: Slot, v: Slot, vhat: Slot, beta1_power: Array, beta2_power: Array, lr: Array, beta1: Array,
    beta2: Array, epsilon: Array, grad: Array,
) -> Values:  # fmt: skip
    m, v = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    vhat = lax.max(vhat, v)
    return var - _unbiased(lr, beta1_power, beta2_power) * m / (lax.sqrt(vhat) + epsilon), m, v, vhat


@update_rule("AdaMax")
def adamax(
    var: Slot, m: Slot, v: Slot, beta1_power: Array, lr: Array, beta1: Array, beta2: Array, epsilon: Array,
    grad: Array,
) -> Values:  # fmt: skip
    m, v = _average(m, grad, beta1), lax.max(beta2 * v, lax.abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@update_rule("AddSign")
def add_sign(
    var: Slot, m: Slot, lr: Array, alpha: Array, sign_decay: Array, beta: Array, grad: Array
) -> Values:
    m = _average(m, grad, beta)
    return var - lr * (alpha + sign_decay * lax.sign(grad) * lax.sign(m)) * grad, m


@update_rule("PowerSign")
def power_sign(
    var: Slot, m: Slot, lr: Array, logbase: Array, sign_decay: Array, beta: Array, grad: Array
) -> Values:
    m = _average(m, grad, beta)
    return var - lr * lax.exp(logbase * sign_decay * lax.sign(grad) * lax.sign(m)) * grad, m


def _average(old: Array, new: Array, decay: Array) -> Array:
    return old + (new - old) * (1 - decay)


def _unbiased(lr: Array, beta1_power: Array, beta2_power: Array) -> Array:
    return lr * lax.sqrt(1 - beta2_power) / (1 - beta1_power)


# The rules with L1 and L2 penalties.


def _check_penalties(lr: Array, multiply_linear_by_lr: bool = False, **scalars: Any) -> None:
    check(lr >= 0 if multiply_linear_by_lr else lr > 0, "lr must be positive")
    for name, value in scalars.items():
        if name == "lr_power":
            check(value <= 0, "lr_power must not be positive")
        else:
            check(value >= 0, f"{name} must not be negative")


def _shrink(x: Array, l1: Array, scale: Array) -> Array:
    """`x`, moved towards zero by `l1 * scale`."""
    return jnp.where(l1 > 0, lax.sign(x) * jnp.maximum(lax.abs(x) - l1 * scale, 0), x)


@update_rule("ProximalGradientDescent", sparse=True)
def proximal_gradient_descent(var: Slot, alpha: Array, l1: Array, l2: Array, grad: Array) -> Values:
    return (_shrink(var - alpha * grad, l1, alpha) / (1 + l2 * alpha),)


@update_rule("ProximalAdagrad", sparse=True, checks={"": _check_penalties, "Sparse": _check_penalties})
def proximal_adagrad(var: Slot, accum: Slot, lr: Array, l1: Array, l2: Array, grad: Array) -> Values:
    accum += grad * grad
    return *proximal_gradient_descent(var, lr * lax.rsqrt(accum), l1, l2, grad), accum


@update_rule("AdagradDA", sparse=True)
def adagrad_dual_averaging(
    var: Slot, total: Slot, squares: Slot, grad: Array, lr: Array, l1: Array, l2: Array, global_step: Array
) -> Values:
    total, squares, steps = total + grad, squares + grad * grad, global_step.astype(var.dtype)
    return -lr * _shrink(total, l1, steps) / (l2 * steps * lr + lax.sqrt(squares)), total, squares


@update_rule("FtrlV2", sparse=True, checks={"Sparse": _check_penalties})
def ftrl_v2(
    var: Slot, accum: Slot, linear: Slot, grad: Array, lr: Array, l1: Array, l2: Array, l2_shrinkage: Array,
    lr_power: Array, *, multiply_linear_by_lr: bool,
) -> Values:  # fmt: skip
    new_accum = accum + grad * grad
    old_weight, weight = accum**-lr_power, new_accum**-lr_power
    grad += 2 * l2_shrinkage * var
    if multiply_linear_by_lr:
        grad, l1, l2 = grad * lr, l1 * lr, l2 * lr
    else:
        old_weight, weight = old_weight / lr, weight / lr
    linear += grad - (weight - old_weight) * var
    var = jnp.where(lax.abs(linear) > l1, (l1 * lax.sign(linear) - linear) / (weight + 2 * l2), 0)
    return var, new_accum, linear


@update_rule("Ftrl", sparse=True, checks={"Sparse": _check_penalties})
def ftrl(
    var: Slot, accum: Slot, linear: Slot, grad: Array, lr: Array, l1: Array, l2: Array, lr_power: Array,
    *, multiply_linear_by_lr: bool,
) -> Values:  # fmt: skip
    scalars = lr, l1, l2, jnp.zeros_like(l2), lr_power
    return ftrl_v2(var, accum, linear, grad, *scalars, multiply_linear_by_lr=multiply_linear_by_lr)
