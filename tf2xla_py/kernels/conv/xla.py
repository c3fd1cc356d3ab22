"""XLA's own convolution, with any order of axes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape, valid_shape
from tf2xla_py.kernels.helpers.windows import require_steps
from tf2xla_py.kernels.xla import messages
from tf2xla_py.registry import Static, StaticInt, StaticInts, register_op


@register_op("XlaConv", "XlaConvV2", heavy=True)
def xla_conv(
    lhs: Array,
    rhs: Array,
    window_strides: StaticInts,
    padding: Static,
    lhs_dilation: StaticInts,
    rhs_dilation: StaticInts,
    feature_group_count: StaticInt,
    *,
    dimension_numbers: str,
    precision_config: str,
    preferred_element_type: np.dtype | None = None,
    batch_group_count: int = 1,
) -> Array:
    numbers = messages.conv_dimensions(dimension_numbers, lhs.ndim)
    require_rank(lhs.ndim, rhs=rhs)
    count = lhs.ndim - 2
    given = {"window_strides": window_strides, "lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation}
    steps: dict[str, Any] = {name: values or (1,) * count for name, values in given.items()}
    require_steps(count, range(count), **steps)
    if padding.size:
        require_shape("padding", padding.shape, (count, 2))
    groups, parts = feature_group_count, batch_group_count
    require(
        min(groups, parts) == 1, f"one group count must be 1 and the other positive, got {groups} and {parts}"
    )
    (batch, depth), (outer, inner) = ([x.shape[a] for a in axes[:2]] for x, axes in zip((lhs, rhs), numbers))
    require(depth == inner * groups, f"lhs has {depth} features, but rhs takes {groups} groups of {inner}")
    require(
        outer % (groups * parts) == batch % parts == 0,
        f"{outer} output features and a batch of {batch} do not split into {groups} feature groups "
        f"and {parts} batch groups",
    )
    pairs = padding.tolist() or [(0, 0)] * count
    sizes = [lhs.shape[axis] for axis in numbers.lhs_spec[2:]]
    padded = [
        max_dim((n - 1) * k + 1, 0) + sum(pair) for n, k, pair in zip(sizes, steps["lhs_dilation"], pairs)
    ]
    valid_shape([batch, max_dim(depth, outer), *padded], "the dilated and padded shape")
    dtype = lhs.dtype if preferred_element_type is None else preferred_element_type
    # The operands meet in a type that holds them both, and the result too.
    common = jnp.result_type(lhs.dtype, rhs.dtype, dtype)
    return lax.conv_general_dilated(
        lhs.astype(common),
        rhs.astype(common),
        padding=pairs,
        dimension_numbers=numbers,
        feature_group_count=groups,
        batch_group_count=parts,
        precision=messages.precision(precision_config),
        **steps,
    ).astype(dtype)
