"""The ops that TensorFlow's debugger, and `enable_check_numerics`, put into a graph. They publish nothing."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context

_debug_op = functools.partial(
    register_op,
    read_only=True,
    ignores=["device_name", "tensor_name", "debug_urls", "gated_grpc", "mute_if_healthy"],
    limit="Nothing is sent to `debug_urls`.",
)
_CURT_HEALTH, _CONCISE_HEALTH, _FULL_HEALTH, _SHAPE, _THREE_SLOTS = 2, 3, 4, 5, 8
_SHAPE_SLOTS = 6


@_debug_op("DebugIdentity", "DebugIdentityV2", "DebugIdentityV3", "DebugGradientIdentity", "Copy", "CopyHost")
def debug_identity(ctx: Context, input: Value, **_: Any) -> Value:
    return ctx.dereference(input)


@_debug_op("DebugGradientRefIdentity")
def debug_ref_identity(input: Value) -> Value:
    return input


@_debug_op("DebugNanCount")
def nan_count(input: Array) -> Array:
    return jnp.isnan(input).sum(dtype=np.int64)[None]


@_debug_op("DebugNumericSummary")
def numeric_summary(input: Array, *, lower_bound: float, upper_bound: float) -> Array:
    """Values that reach a bound count as infinite, but do enter the statistics."""
    x = lax.stop_gradient(input).astype(np.float64)
    low = x <= lower_bound
    high, is_finite = ~low & (x >= upper_bound), jnp.isfinite(x)
    inside = ~low & ~high
    counts = [jnp.isnan(x), low, inside & (x < 0), inside & (x == 0), inside & (x > 0), high]
    extremes = [x.min(where=is_finite, initial=np.inf), x.max(where=is_finite, initial=-np.inf)]
    moments = [x.mean(where=is_finite), x.var(where=is_finite)]
    kind = [dtypes.to_enum(input.dtype), x.ndim, *x.shape]
    return _vector([1, x.size, *(each.sum() for each in counts), *extremes, *moments, *kind], x.dtype)


@_debug_op("DebugNumericSummaryV2")
def numeric_summary_v2(
    input: Array, *, tensor_debug_mode: int, tensor_id: int, output_dtype: np.dtype
) -> Array:
    x, mode = lax.stop_gradient(input), tensor_debug_mode
    unhealthy = [x == -np.inf, x == np.inf, jnp.isnan(x)]
    if mode == _THREE_SLOTS:
        return _vector(
            [jnp.where(y.any(), n, 0) for y, n in zip(unhealthy, (-np.inf, np.inf, np.nan))], output_dtype
        )
    most = 2 ** (np.finfo(output_dtype).nmant + 1)
    require(tensor_id <= most, f"tensor_id must be at most {most} to fit {output_dtype}, got {tensor_id}")
    is_finite, code = jnp.isfinite(x), dtypes.to_enum(x.dtype)
    counts = [y.sum() for y in (*unhealthy, is_finite & (x < 0), x == 0, is_finite & (x > 0))]
    slots: dict[int, list[Any]] = {
        _CURT_HEALTH: [~is_finite.all()],
        _CONCISE_HEALTH: [x.size, *counts[:3]],
        _FULL_HEALTH: [-1, code, x.ndim, x.size, *counts],
        _SHAPE: [code, x.ndim, x.size, *x.shape[-_SHAPE_SLOTS:], *[0] * (_SHAPE_SLOTS - x.ndim)],
    }
    require(mode in slots, f"tensor_debug_mode must be one of {[*slots, _THREE_SLOTS]}, got {mode}")
    return _vector([tensor_id, *slots[mode]], output_dtype)


def _vector(items: list[Any], dtype: np.dtype) -> Array:
    return jnp.stack([jnp.asarray(x).astype(dtype) for x in items])
