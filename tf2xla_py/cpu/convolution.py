"""Brings any `conv_general_dilated` into the one layout that the CPU's forms take."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.cpu import choose
from tf2xla_py.cpu.window import Window
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


def choose_forms(closed: ClosedJaxpr) -> ClosedJaxpr:
    return jaxprs.substitute(closed, _replacement)


def _replacement(eqn: JaxprEqn) -> Callable[[Array, Array], Array] | None:
    result: Any = eqn.outvars[0].aval if eqn.primitive is lax.conv_general_dilated_p else None
    if result is None or result.ndim < 3 or not jnp.issubdtype(result.dtype, jnp.floating):
        return None
    wide = jnp.promote_types(result.dtype, np.float32)
    convolve: Callable[..., Array] = functools.partial(_convolution, shape=result.shape, **eqn.params)
    return lambda lhs, rhs: convolve(lhs.astype(wide), rhs.astype(wide)).astype(result.dtype)


def _convolution(
    lhs: Array,
    rhs: Array,
    *,
    shape: tuple[int, ...],
    dimension_numbers: lax.ConvDimensionNumbers,
    window_strides: tuple[int, ...],
    padding: tuple[tuple[int, int], ...],
    lhs_dilation: tuple[int, ...],
    rhs_dilation: tuple[int, ...],
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Array:
    """Moves the channels last, and tells a filter gradient, which sums over the batch, from the rest."""
    (n, c, *space), (o, i, *taps), (out_n, out_c, *out_space) = dimension_numbers
    w = rhs.transpose(*taps, i, o)
    if batch_group_count > 1 or (c == 0 and i == 0 and feature_group_count == 1):
        x, dy = lhs.transpose(c, *space, n), rhs.transpose(i, *taps, o)
        size = tuple(shape[axis] for axis in out_space)
        # Strides and dilation trade places. The input is cut to what the taps reach, so that sizes agree.
        reach = [
            (k - 1) * step + (m - 1) * stride + 1
            for k, step, m, stride in zip(size, window_strides, dy.shape[1:], rhs_dilation)
        ]
        padding = tuple(
            (low, end - low - (m - 1) * spread - 1)
            for (low, _), end, m, spread in zip(padding, reach, x.shape[1:], lhs_dilation)
        )
        dw = choose.filter_gradient(
            x, dy, Window(size, rhs_dilation, padding, lhs_dilation, window_strides), batch_group_count
        )
        return dw.transpose(np.argsort([*out_space, out_n, out_c]))
    window = Window(w.shape[:-2], window_strides, padding, lhs_dilation, rhs_dilation)
    y = choose.convolve(lhs.transpose(n, *space, c), w, window, feature_group_count)
    return y.transpose(np.argsort([out_n, *out_space, out_c]))


def fold_pads(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Makes the zeros that pad a convolution's input the convolution's own padding."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        graph = jaxprs.DefUse(jaxpr)
        for eqn in jaxpr.eqns:
            pad = (
                graph.producer(eqn.invars[0], "pad") if eqn.primitive is lax.conv_general_dilated_p else None
            )
            yield _absorb(eqn, pad) if pad and _is_zero(pad.invars[1], graph) else eqn

    return jaxprs.rewrite(closed, edit)


def _is_zero(atom: Any, graph: jaxprs.DefUse) -> bool:
    if eqn := graph.producer(atom, "stop_gradient"):
        return _is_zero(eqn.invars[0], graph)
    return isinstance(atom, Literal) and not np.any(atom.val)


def _absorb(conv: JaxprEqn, pad: JaxprEqn) -> JaxprEqn:
    batch, channels, *space = (
        pad.params["padding_config"][axis] for axis in conv.params["dimension_numbers"][0]
    )
    amounts = [amount for config in space for amount in config]
    is_plain = all(isinstance(amount, int) and amount >= 0 for amount in amounts) and not any(amounts[2::3])
    if not is_plain or any((*batch, *channels)) or set(conv.params["lhs_dilation"]) != {1}:
        return conv
    padding = tuple((a + low, b + high) for (a, b), (low, high, _) in zip(conv.params["padding"], space))
    return conv.replace(invars=[pad.invars[0], conv.invars[1]], params=conv.params | {"padding": padding})
