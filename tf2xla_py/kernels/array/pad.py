"""Padding with a constant, or with a reflection."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.helpers.arguments import may_ascend, require_numbers, valid_shape
from tf2xla_py.registry import Static, register_op


@register_op(
    "XlaPad", limit="Negative edge padding crops, as in today's TensorFlow; its 2018 kernel refused it."
)
def xla_pad(
    input: Array, padding_value: Array, padding_low: Static, padding_high: Static, padding_interior: Static
) -> Array:
    require(padding_value.ndim == 0, f"padding_value must be a scalar, got shape {padding_value.shape}")
    amounts = {"padding_low": padding_low, "padding_high": padding_high, "padding_interior": padding_interior}
    for name, amount in amounts.items():
        require(amount.shape == (input.ndim,), f"{name} must hold {input.ndim} sizes, got {amount.tolist()}")
    low, high, interior = (amount.tolist() for amount in amounts.values())
    require(all(gap >= 0 for gap in interior), f"padding_interior must be non-negative, got {interior}")
    config = list(zip(low, high, interior))
    require(
        all(
            lo + hi + n + max(n - 1, 0) * gap >= 0
            for n, (lo, hi, gap) in zip(input.shape, config)
            if min(lo, hi) < 0
        ),
        f"padding_low {low} and padding_high {high} crop more than the input has",
    )
    sizes = [lo + hi + n + max_dim(n - 1, 0) * gap for n, (lo, hi, gap) in zip(input.shape, config)]
    valid_shape(sizes, "the result's shape")
    return lax.pad(input, padding_value, config)


@register_op("Pad", "PadV2")
def pad(input: Array, paddings: Static, constant_values: Array | None = None) -> Array:
    value = jnp.zeros((), input.dtype) if constant_values is None else constant_values
    require(value.ndim == 0, f"constant_values must be a scalar, got shape {value.shape}")
    return lax.pad(
        input, lax.stop_gradient(value), [(low, high, 0) for low, high in _pairs(paddings, input.ndim)]
    )


@register_op("MirrorPad")
def mirror_pad(input: Array, paddings: Static, *, mode: str) -> Array:
    edge = int(mode == "REFLECT")  # A reflection does not repeat the edge.
    for axis, (low, high) in enumerate(_pairs(paddings, input.ndim)):
        if low or high:
            n = input.shape[axis]
            _require_room(low, high, n, edge)
            before = lax.slice_in_dim(input, edge, edge + low, axis=axis)
            after = lax.slice_in_dim(input, n - edge - high, n - edge, axis=axis)
            input = lax.concatenate([lax.rev(before, [axis]), input, lax.rev(after, [axis])], axis)
    return input


@register_op("MirrorPadGrad")
def mirror_pad_grad(input: Array, paddings: Static, *, mode: str) -> Array:
    require_numbers(input)
    edge = int(mode == "REFLECT")
    for axis, (low, high) in enumerate(_pairs(paddings, input.ndim)):
        if low or high:
            n = input.shape[axis] - low - high
            _require_room(low, high, n, edge)
            before, input, after = lax.split(input, [low, n, high], axis)
            input += _place(lax.rev(before, [axis]), axis, edge, n)
            input += _place(lax.rev(after, [axis]), axis, n - edge - high, n)
    return input


def _pairs(paddings: np.ndarray, rank: int) -> list[list[int]]:
    pairs = paddings.tolist()
    require(paddings.shape == (rank, 2), f"paddings must have shape {(rank, 2)}, got {pairs}")
    require(
        all(may_ascend(0, amount) for amount in paddings.flat), f"paddings must be non-negative, got {pairs}"
    )
    return pairs


def _require_room(low: int, high: int, size: int, edge: int) -> None:
    fits = may_ascend(low, size - edge) and may_ascend(high, size - edge)
    require(fits, f"paddings {[low, high]} are too large to mirror a size of {size}")


def _place(x: Array, axis: int, start: int, size: int) -> Array:
    """`x` among zeros, at `start` of an axis of `size`."""
    config = [(start, size - start - x.shape[axis], 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), config)
