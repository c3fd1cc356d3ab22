"""The parts of JAX that may change with any release. Other modules take them from here."""

import functools
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray, Tracer, eval_context, eval_jaxpr, max_dim, min_dim
from jax.extend import source_info_util
from jax.extend.core import (
    ClosedJaxpr,
    DebugInfo,
    InconclusiveDimensionOperation,
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    Var,
    find_top_trace,
    jaxpr_as_fun,
    jaxprs_in_params,
    mapped_aval,
    set_current_trace,
)
from jax.extend.mlir import deserialize_portable_artifact, ir, serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo
from jax.extend.random import threefry_2x32
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr
from jaxlib.xla_client import ArrayImpl, batched_device_put, hlo


def device_put(array: np.ndarray) -> jax.Array:
    """As `jax.device_put`, in a tenth of the time. It keeps 64 bits, and is never traced."""
    device, sharding = _placement(default_device())
    return batched_device_put(
        _aval(array.shape, array.dtype), sharding, [array], [device], False, enable_x64=True
    )


def is_transforming() -> bool:
    """Whether the caller is inside `jit`, `scan` or the like, even with no traced argument."""
    trace = find_top_trace(())
    with eval_context():
        return trace is not find_top_trace(())


def is_local(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether what is being lowered runs on one device of this process: it is no export, and has no mesh."""
    module = ctx.module_context
    return not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 0) == 1


_aval = functools.lru_cache(1024)(ShapedArray)


def default_device() -> Any:
    return jax.config.jax_default_device  # type: ignore[attr-defined]


@functools.cache
def _placement(default: Any) -> tuple[Any, jax.sharding.Sharding]:
    device = default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    with eval_context():
        return device, jax.device_put(np.int32(0), device).sharding


def scan_arity(scan: JaxprEqn) -> tuple[int, int]:
    """How many of its operands are constants, and how many are carried."""
    if "num_carry" in scan.params:
        return scan.params["num_consts"], scan.params["num_carry"]
    constants, carry, _ = scan.params["ft_in"].unpack()
    return len(constants), len(carry)
