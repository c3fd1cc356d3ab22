"""XLA's dynamic dimensions. Where XLA keeps an array padded to its bound, here it has its true size."""

from jax import Array, lax

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.passes.padded import RESTORED, SET_SIZE
from tf2xla_py.registry import StaticInt, register_op
from tf2xla_py.translator import Context


@register_op("XlaSetBound")
def set_bound(input: Array, bound: StaticInt) -> Array:
    require(input.ndim == 0, f"input must be a scalar, got shape {input.shape}")
    return input


@register_op(SET_SIZE, limit="A size that depends on data makes the graph one with data-dependent shapes.")
def set_dynamic_dimension_size(input: Array, dim_index: StaticInt, size: StaticInt) -> Array:
    require(0 <= dim_index < input.ndim, f"dim_index {dim_index} is out of range")
    require(
        0 <= size <= input.shape[dim_index], f"size must be from 0 to {input.shape[dim_index]}, got {size}"
    )
    return lax.slice_in_dim(input, 0, size, axis=dim_index)


@register_op(
    "XlaRemoveDynamicDimensionSize",
    limit="The size must have been set in the same loop body or branch, with no stateful op in between.",
)
def remove_dynamic_dimension_size(ctx: Context, input: Array, dim_index: StaticInt) -> Array:
    require(0 <= dim_index < input.ndim, f"dim_index {dim_index} is out of range")
    graph = ctx.library.graph
    scopes = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    nodes = (node for scope in scopes for node in scope.values())
    if RESTORED not in ctx.node.attrs and any(node.op == SET_SIZE for node in nodes):
        raise UnsupportedOpError(f"the input's bound cannot be traced back to an {SET_SIZE}")
    return input
