"""The attributes that tell a random op where it runs, which inlining would otherwise lose."""

import functools
from collections.abc import Mapping
from typing import Any

from tf2xla_py.graph import COMPILED, Function, Node
from tf2xla_py.registry import schema_of

COUNTER = "_counter"
"""Which of the model's counters a stateful random op advances."""
SITE = "_site"
"""A function that TensorFlow does not inline, then the path to the node in it. Its callers share kernels."""


@functools.cache
def has_seeds(op: str) -> bool:
    schema = schema_of(op)
    return schema is not None and schema.stateful and "seed2" in schema.attrs


@functools.cache
def seed_inputs(op: str) -> list[int]:
    """The positions of the inputs that choose a random op's numbers."""
    schema = schema_of(op)
    if schema is None or not op.startswith(("Stateless", "Stateful", "StochasticCast")):
        return []
    return [i for i, arg in enumerate(schema.inputs) if arg.name in ("seed", "key", "counter", "resource")]


def is_random(op: str) -> bool:
    return has_seeds(op) or bool(seed_inputs(op))


def is_compiled(attrs: Mapping[str, Any]) -> bool:
    """Whether TensorFlow gives the node or function with these attributes to its XLA bridge."""
    return bool(attrs.get(COMPILED) or attrs.get("_XlaMustCompile"))


def marked(node: Node, function: Function, call: Node) -> Mapping[str, Any]:
    """The attributes of a node of `function`, once that is inlined at `call`."""
    marks: dict[str, Any] = {}
    if site := (function.name,) if function.attrs.get("_noinline") else call.attrs.get(SITE):
        marks[SITE] = (*site, node.name)
    if is_compiled(function.attrs) or is_compiled(call.attrs):
        marks[COMPILED] = True
    may_draw = marks and (is_random(node.op) or node.functions() or schema_of(node.op) is None)
    return {**node.attrs, **marks} if may_draw else node.attrs
