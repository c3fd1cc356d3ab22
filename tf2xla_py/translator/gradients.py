"""Makes a gradient that cannot be had an error, but only if somebody asks for it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.graph import OVERRIDE, Node
from tf2xla_py.jaxprs.unstable import Primitive, ad, batching, mlir
from tf2xla_py.translator.values import is_traced


def has_custom_gradient(node: Node) -> bool:
    return any(name.startswith("_gradient") for name in node.attrs)


def has_gradient(value: Any) -> bool:
    return is_traced(value) and dtypes.is_inexact(value.dtype)


def refuse_gradient(values: Any, *, forward: str = "", reverse: str = "", sources: Any = ()) -> Any:
    """The same values. Differentiating through them in a mode that has a message raises it.

    That holds for gradients by `sources` too, even if JAX knows that those are zero, as after rounding.
    """
    moving = list(filter(has_gradient, jax.tree.leaves(sources)))
    return jax.tree.map(lambda x: _guard(forward, reverse, x, *moving) if has_gradient(x) else x, values)


def refuse_override(node: Node, inputs: Sequence[Any], outputs: list[Any]) -> list[Any]:
    """The node asks for a gradient that only Python knew. TensorFlow names those of calls itself."""
    name = node.attrs[OVERRIDE]
    if name == node.op or str(name).startswith("PartitionedCall"):
        return outputs
    refusal = (
        f"Node {node.name!r} has the custom gradient {name!r}, which cannot be recovered from the graph. "
        "tf.saved_model.save keeps a tf.custom_gradient; a GraphDef or a gradient_override_map does not"
    )
    return refuse_gradient(outputs, forward=refusal, reverse=refusal, sources=inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _guard(forward: str, reverse: str, x: jax.Array, *sources: jax.Array) -> jax.Array:
    return x


@_guard.defjvp
def _guard_jvp(forward: str, reverse: str, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _guard(forward, reverse, *primals), _gate_p.bind(*tangents, forward=forward, reverse=reverse)


def _pass_unless(refusal: str, tangent: Any) -> Any:
    if refusal:
        raise UnsupportedOpError(refusal)
    return tangent


def _transpose(cotangent: Any, _: Any, *sources: Any, forward: str, reverse: str) -> list[Any]:
    return [_pass_unless(reverse, cotangent), *[None] * len(sources)]


# Reverse mode transposes this primitive and never runs it; forward mode runs it.
_gate_p = Primitive("gradient_gate")
_gate_p.def_impl(lambda x, *_, forward, reverse: _pass_unless(forward, x))
_gate_p.def_abstract_eval(lambda x, *_, **params: x)
mlir.register_lowering(_gate_p, lambda ctx, x, *_, forward, reverse: [_pass_unless(forward, x)])
batching.primitive_batchers[_gate_p] = lambda xs, axes, **params: (_gate_p.bind(*xs, **params), axes[0])
ad.deflinear2(_gate_p, _transpose)
