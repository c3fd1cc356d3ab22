"""The parts of JAX that may change with any release. Other modules take them from here."""

from jax.core import ShapedArray, Tracer, eval_context, eval_jaxpr, max_dim, min_dim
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
    set_current_trace,
)
from jax.extend.mlir import deserialize_portable_artifact, ir, serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo
from jax.extend.random import threefry_2x32
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr
from jaxlib.xla_client import hlo
