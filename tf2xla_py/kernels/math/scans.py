"""Running sums and products along an axis."""

from collections.abc import Callable

import numpy as np
from jax import Array, lax

from tf2xla_py.kernels.helpers.arguments import scalar, valid_axis
from tf2xla_py.kernels.helpers.calculus import constant, in_float32
from tf2xla_py.registry import Static, register_op


def _register_scan(name: str, scan: Callable[..., Array], identity: float) -> None:
    @register_op(name)
    def kernel(x: Array, axis: Static, *, exclusive: bool, reverse: bool) -> Array:
        along = valid_axis(scalar(axis, "axis"), x.ndim)
        if exclusive:  # The identity comes in at one end, and pushes an element out at the other.
            shift = (-1, 1, 0) if reverse else (1, -1, 0)
            x = lax.pad(x, constant(identity, x), [shift if a == along else (0, 0, 0) for a in range(x.ndim)])
        return in_float32(scan)(x, axis=along, reverse=reverse)


_register_scan("Cumsum", lax.cumsum, 0)
_register_scan("Cumprod", lax.cumprod, 1)
_register_scan("CumulativeLogsumexp", lax.cumlogsumexp, -np.inf)
