"""Calls of native code by name. A model's file is data, so it reaches only what its user allowed."""

import re
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.registry import register_op
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Context
from tf2xla_py.translator.context import Source

# What JAX's own lowering emits for plain arithmetic, on any platform.
_PURE = re.compile(
    r"lapack_[sdcz][a-z]+_ffi|(cu|hip|oneapi)(solver|sparse)_[a-z0-9]+_ffi"
    r"|(cpu|cu|hip|oneapi)_((threefry2x32|digamma|lgamma)_ffi|lu_pivots_to_permutation)"
    r"|Eigh|Qr|LuDecomposition|ProductOfElementaryHouseholderReflectors|ApproxTopK|mhlo\.(topk|tan|erf)"
    r"|stablehlo\.dynamic_(top_k|approx_top_k|reduce_window|rng_bit_generator)"
    r"|shape_assertion|Sharding|SPMDFullToShardShape|SPMDShardToFullShape|LayoutConstraint|AllocateBuffer"
)
_REACHES_PYTHON = re.compile(r"python|callback|^CustomSPMDPartitioning$|^InspectSharding$", re.IGNORECASE)
_LIMIT = "The target must be named in the option custom_calls, and be registered with XLA."


def require_allowed(source: Source, target: str) -> None:
    if _REACHES_PYTHON.search(target):
        raise UnsupportedOpError(f"the custom call {target!r} would run Python, which a model may never do")
    if target not in source.custom_calls and not _PURE.fullmatch(target):
        raise UnsupportedOpError(
            f"the custom call {target!r} would run native code; if you trust it, pass custom_calls={[target]}"
        )


@register_op("XlaCustomCall", limit=_LIMIT)
def custom_call(
    ctx: Context, args: list[Array], *, target_name: str, backend_config: str, dtype: np.dtype, shape: Shape
) -> Sequence[Array]:
    return _call(ctx, target_name, args, _types([shape], [dtype]), backend_config, False, version=1)


@register_op("XlaCustomCallV2", limit=_LIMIT)
def custom_call_v2(
    ctx: Context,
    operands: list[Array],
    *,
    call_target_name: str,
    backend_config: str,
    has_side_effect: bool,
    result_dtypes: Sequence[np.dtype],
    result_shapes: Sequence[Shape],
) -> Sequence[Array]:
    types = _types(result_shapes, result_dtypes)
    return _call(ctx, call_target_name, operands, types, backend_config, has_side_effect, version=3)


def _types(shapes: Sequence[Shape], dtypes: Sequence[np.dtype]) -> list[jax.ShapeDtypeStruct]:
    require(
        len(shapes) == len(dtypes) and all(shape is not None and None not in shape for shape in shapes),
        f"each of {len(dtypes)} results needs a fully known shape, got {shapes}",
    )
    return list(map(jax.ShapeDtypeStruct, shapes, dtypes))


def _call(
    ctx: Context,
    target: str,
    args: Sequence[Array],
    types: Sequence[jax.ShapeDtypeStruct],
    config: str,
    has_side_effect: bool,
    version: int,
) -> Sequence[Array]:
    """`version` is that of XLA's calling convention."""
    require_allowed(ctx.source, target)
    return jax.ffi.ffi_call(
        target,
        types,
        has_side_effect=has_side_effect,
        vmap_method="sequential",
        custom_call_api_version=version,
        legacy_backend_config=config.encode("utf-8", "surrogateescape"),  # type: ignore[call-overload]
    )(*args)
