"""Assertions, and the other ops with which a graph watches itself."""

import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context, check, dtype_of, is_static
from tf2xla_py.translator.values import describe


@register_op("Assert", limit="The message shows only the data that is known at compile time.")
def assert_(ctx: Context, condition: Value, data: list[Value], *, summarize: int) -> None:
    if (condition := ctx.dereference(condition)).ndim:
        raise InvalidArgumentError(f"condition must be a scalar, got shape {condition.shape}")
    if not (is_static(condition) and condition):
        shown = " ".join(f"[{_show(x, summarize)}]" for x in data)
        ctx.check(condition, f"assertion failed: {shown}")


def _show(value: Value, limit: int) -> str:
    if not is_static(value):
        return describe(value)
    items = value.flat[: limit if limit >= 0 else None].tolist()
    if dtype_of(value) == dtypes.STRING:
        items = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in items]
    return " ".join(map(str, items)) + "..." * (len(items) < np.size(value))


@register_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(tensor: Array, *, message: str) -> Array:
    check(jnp.isfinite(tensor), f"{message} : Tensor had NaN or Inf values")
    return tensor


@register_op(
    "Print",
    "PrintV2",
    ignores=["message", "first_n", "summarize", "output_stream", "end"],
    limit="It warns, and prints nothing.",
)
def print_(ctx: Context, input: Value, data: list[Value] | None = None) -> Value | None:
    """Printing would take a call back into Python, which a compiled program does not have."""
    warnings.warn(
        f"Node {ctx.node.name!r} prints nothing; ask for its inputs as outputs instead", stacklevel=1
    )
    return None if data is None else input
