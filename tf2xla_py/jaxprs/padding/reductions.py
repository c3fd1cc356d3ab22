"""Reductions, cumulative ops and sorts. The padding becomes an element that they ignore, or put last."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.jaxprs.padding.arrays import Padded, extreme, fit, fit_axes, identity
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Step, rule


@rule("argmax", "argmin", *(f"reduce_{name}" for name in ("and", "max", "min", "or", "prod", "sum", "xor")))
def _reduce(step: Step, x: Padded, *, axes: tuple[int, ...], **_: Any) -> Array:
    operation = step.name.removeprefix("reduce_").removeprefix("arg")
    return step.bind(step.mask(x, axes, identity(operation, x.array.dtype)))


@rule("reduce")
def _reduce_with(step: Step, *operands: Padded, dimensions: tuple[int, ...], **_: Any) -> Any:
    count = len(operands) // 2
    shape, firsts = operands[0].array.shape, [x.array for x in operands[count:]]
    masked = [fit(step.mask(x, dimensions, first), shape, first) for x, first in zip(operands, firsts)]
    return step.bind(*masked, *firsts)


@rule("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum")
def _cumulative(step: Step, x: Padded, *, axis: int, reverse: bool) -> Array:
    fill = identity(step.name.removeprefix("cum"), x.array.dtype)
    return step.bind(step.mask(x, [axis] if reverse else [], fill))


@rule("sort")
def _sort(step: Step, *operands: Padded, dimension: int, num_keys: int, **_: Any) -> Any:
    arrays = [fit(x.array, step.padded_out) for x in operands]
    if isinstance(size := step.out[dimension], int):
        return step.bind(*arrays)
    is_padding = ~step.is_inside(step.padded_out, {dimension: size})
    return step.bind(is_padding, *arrays, num_keys=num_keys + 1)[1:]


@rule("top_k")
def _top_k(step: Step, x: Padded, *, k: Dim, axis: int, **_: Any) -> Any:
    """Of equal elements the first wins, and so none of the padding."""
    dtype, count = x.array.dtype, step.bounds.bound(k)
    lowest = extreme(dtype, is_greatest=False)
    if jnp.issubdtype(dtype, np.floating):  # In XLA's total order, this NaN is below minus infinity.
        lowest = lax.bitcast_convert_type(np.array(-1, f"int{8 * dtype.itemsize}"), dtype)
    masked = fit_axes(step.mask(x, [axis], lowest), {axis: max(count, x.array.shape[axis])}, lowest)
    return step.bind(masked, k=count)
