"""Finds a loop's invariants and counters, and from them how many steps it takes."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.jaxprs.unstable import InconclusiveDimensionOperation, max_dim, min_dim
from tf2xla_py.registry import Opaque, Value, schema_of
from tf2xla_py.translator import Context, Variable, dtype_of, is_static
from tf2xla_py.translator.control.induction import OPERATIONS, Affine, Counter, Definition, Size, affine
from tf2xla_py.translator.gradients import has_custom_gradient

# Whether the left side must be the smaller one, and whether the two may be equal.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
_ALWAYS = object()
_LONGEST_GUARDED_SCAN = 10_000
"""A scan that may end early still takes every step, so a larger bound is no better than none."""


@dataclasses.dataclass
class Trips:
    counters: dict[int, Counter]
    """By position among the loop variables."""
    steps: Size | None = None
    """The most steps that the loop can take, if that is known."""
    is_exact: bool = False
    is_peeled: bool = False
    """Whether it is made to stop after `steps`, most of which it may not need."""


def invariants(body: Function) -> set[int]:
    """The positions of the loop variables that the body returns as they came."""
    pairs = enumerate(zip(body.params, body.results))
    return {position for position, (param, result) in pairs if _source(body, result) == param}


def count(
    ctx: Context, cond: Function, body: Function, first: dict[Tensor, Value], from_feeds: bool
) -> Trips:
    """`first` holds the tensors of `cond` before the first step. `from_feeds` may bake feeds in."""
    args = [first[param] for param in cond.params]
    fixed = invariants(body)
    counters = dict(_counters(ctx, body, args, fixed, from_feeds))
    by_param = {param: counters[i] for i, param in enumerate(cond.params) if i in counters}
    steady = _steady(cond, first, fixed, keeps_shapes=not ctx.pads)
    at_run_time = []

    def bound(term: Tensor | None) -> Size | None:
        if term and term in steady and is_static(first[term]):
            return _ALWAYS if first[term] else 0
        node = term and _producer(cond, term)
        if node is None or node.op not in _COMPARISONS:
            return None
        direction, slack = _COMPARISONS[node.op]
        for sign, (variable, end) in ((direction, node.inputs), (-direction, node.inputs[::-1])):
            counter = by_param.get(_source(cond, variable))
            if counter and end in steady:
                if (limit := _integer(ctx, first[end], from_feeds)) is None:
                    if counter.stride <= 0 or sign < 0 or (span := ctx.span(first[end])) is None:
                        return None
                    limit = span[1]
                    at_run_time.append(term)
                if counter.stride * sign <= 0:  # It moves away from the limit.
                    return _ALWAYS if at_most((counter.start - limit) * sign + 1, slack) else None
                steps = max_dim(-(((counter.start - limit) * sign - slack) // abs(counter.stride)), 0)
                last, info = counter.start + steps * counter.stride, np.iinfo(dtype_of(first[end]))
                return None if isinstance(last, int) and not info.min <= last <= info.max else steps
        return None

    terms = list(_terms(ctx, cond, cond.results[0]))
    if any(term and first[term].ndim for term in terms):
        return Trips(counters)
    bounds = [steps for steps in map(bound, terms) if steps is not _ALWAYS]
    if not (known := [steps for steps in bounds if steps is not None]):
        return Trips(counters)
    steps = functools.reduce(min_dim, known)
    if (
        len(known) == len(bounds)
        and not at_run_time
        and not any(map(ctx.library.has_effect, cond.nodes.values()))
    ):
        return Trips(counters, steps, is_exact=True)
    return Trips(counters, None if at_most(_LONGEST_GUARDED_SCAN + 1, steps) else steps)


def _counters(
    ctx: Context, body: Function, args: Sequence[Value], fixed: set[int], from_feeds: bool
) -> Iterator[tuple[int, Counter]]:
    constants = {param: args[i] for i, param in enumerate(body.params) if i in fixed}

    def define(tensor: Tensor) -> Definition:
        if (node := _producer(body, tensor)) is None:
            return Affine.of(_source(body, tensor))
        if node.op == "Const" and (number := _integer(ctx, node.attrs.get("value"), False)) is not None:
            return Affine(number, {})
        return (OPERATIONS[node.op], node.inputs) if node.op in OPERATIONS and len(node.inputs) == 2 else None

    for position, (param, result) in enumerate(zip(body.params, body.results)):
        after = None if position in fixed else affine(result, define)
        if after is None or after.factors.get(param) != 1:
            continue
        terms = [
            (n, _integer(ctx, constants.get(x), from_feeds)) for x, n in after.factors.items() if x != param
        ]
        is_known = isinstance(after.constant, int) and all(isinstance(x, int) for _, x in terms)
        if is_known and (start := _integer(ctx, args[position], from_feeds)) is not None:
            yield position, Counter(start, after.constant + sum(n * cast(int, x) for n, x in terms))


def _steady(cond: Function, first: dict[Tensor, Value], fixed: set[int], keeps_shapes: bool) -> set[Tensor]:
    """The tensors of the condition that are the same at every step."""
    steady = {p for i, p in enumerate(cond.params) if i in fixed and not isinstance(first[p], Variable)}
    nodes = set()
    for name, node in cond.nodes.items():
        is_shape = node.op in ("Shape", "Size", "Rank") and _source(cond, node.inputs[0]) in cond.params
        is_pure = not getattr(schema_of(node.op), "stateful", True) and not any(node.functions())
        if (is_shape and keeps_shapes) or (
            is_pure and all(t in steady or t.node in nodes for t in node.inputs)
        ):
            nodes.add(name)
    return steady | {tensor for tensor in first if tensor.node in nodes}


def _terms(ctx: Context, cond: Function, tensor: Tensor) -> Iterator[Tensor | None]:
    """The conditions that must all hold for `tensor` to be true. None is one that is out of sight."""
    pending, seen = [tensor], set()
    while pending:
        if (tensor := _source(cond, pending.pop())) in seen:
            continue
        seen.add(tensor)
        node = _producer(cond, tensor)
        if node and node.op == "LogicalAnd":
            pending += node.inputs
        elif node and node.op in ("If", "StatelessIf") and _is_false(ctx, node, tensor.port):
            pending.append(node.inputs[0])  # This is how AutoGraph writes `and`.
            yield None
        else:
            yield tensor


def _is_false(ctx: Context, node: Node, port: int) -> bool:
    otherwise = ctx.library[node.attrs["else_branch"].name]
    result = _producer(otherwise, otherwise.results[port]) if port < len(otherwise.results) else None
    return bool(result and result.op == "Const" and not np.any(result.attrs["value"]))


def _source(function: Function, tensor: Tensor) -> Tensor:
    """The tensor that identities pass on."""
    while tensor not in function.params:
        node = function.nodes[tensor.node]
        if node.op not in ("Identity", "RefIdentity", "IdentityN", "LoopCond") or tensor.port >= len(
            node.inputs
        ):
            break
        if has_custom_gradient(node):
            break
        tensor = node.inputs[tensor.port]
    return tensor


def _producer(function: Function, tensor: Tensor) -> Node | None:
    tensor = _source(function, tensor)
    return None if tensor in function.params else function.nodes[tensor.node]


def _integer(ctx: Context, value: Value, from_feeds: bool) -> Size | None:
    if value is None or isinstance(value, Opaque) or value.ndim or dtype_of(value).kind not in "iu":
        return None
    found = if_known(ctx, value, from_feeds)
    return found.item() if is_static(found) else None


def if_known(ctx: Context, value: Value, from_feeds: bool = False) -> Value:
    """`value` in NumPy if it follows from constants, or from feeds that are baked in anyway."""
    value = ctx.origins.peek(value)
    with contextlib.suppress(DynamicShapeError):
        return ctx.known(value, "", from_feeds)
    return value


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b`, whatever the symbolic dimensions turn out to be."""
    try:
        return bool(a <= b)
    except InconclusiveDimensionOperation:
        return False
