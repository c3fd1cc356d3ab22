"""A model's plan in a few lines, however large it is."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tf2xla_py.cli.terminal import count, table
from tf2xla_py.graph import Node, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.runtime.placement import Place
from tf2xla_py.runtime.plan import Control, HostStep, Plan

_MAX_ROWS = 16
_MAX_OPS = 3

Cause = tuple[str, str]
"""Why a node must run on the host, and its op."""


class _Row(NamedTuple):
    depth: int
    kind: str
    nodes: int
    """Of a loop or a branch, all that are inside it."""
    compiled: int
    causes: list[Cause]


def summary(plan: Plan, library: Library) -> str:
    """A row for each step. If that is too long, loops and branches are closed, and then the end is summed."""
    rows = shown = list(_rows(plan, library, 0))
    while len(shown) > _MAX_ROWS and (deepest := max(row.depth for row in shown)):
        shown = [row for row in shown if row.depth < deepest]
    if len(shown) > _MAX_ROWS:
        rest = shown[_MAX_ROWS - 1 :]
        shown = [*shown[: _MAX_ROWS - 1], _total(0, f"{len(rest):,} more steps", rest)]
    kinds = collections.Counter(row.kind for row in rows)
    return table(
        f"Plan ({', '.join(count(number, kind) for kind, number in kinds.items()) or 'no steps'})",
        [("  " * row.depth + row.kind, _size(row), _why(row)) for row in shown],
    )


def _rows(plan: Plan, library: Library, depth: int) -> Iterator[_Row]:
    for step in plan.steps:
        if isinstance(step, Control):
            inner = [row for body in step.plans for row in _rows(body, library, depth + 1)]
            kind = "loop" if "body" in step.node.attrs else "branch"
            row = _total(depth, kind, [row for row in inner if row.depth == depth + 1])
            yield row._replace(causes=row.causes or _causes(plan, [step.node], library))
            yield from inner
        elif isinstance(step, HostStep):
            yield _Row(depth, "host step", len(step.nodes), 0, _causes(plan, step.nodes, library))
        else:
            nodes = sum(len(function.nodes) for function in library.closure(step.function))
            yield _Row(depth, "region", nodes, nodes, [])


def _total(depth: int, kind: str, rows: Sequence[_Row]) -> _Row:
    nodes, compiled = sum(row.nodes for row in rows), sum(row.compiled for row in rows)
    return _Row(depth, kind, nodes, compiled, [x for row in rows for x in row.causes])


def _causes(plan: Plan, nodes: Sequence[Node], library: Library) -> list[Cause]:
    def cause(node: Node) -> Cause:
        ends = *node.inputs, Tensor(node.name)
        on_strings = library.kernels[node.op].host or any(plan.placement[t].is_host for t in ends)
        return "strings or tables" if on_strings else "sized by data", node.op

    return [cause(node) for node in nodes if plan.placement.places[node.name] is Place.HOST]


def _size(row: _Row) -> str:
    return count(row.nodes, "node") + f", {row.compiled:,} compiled" * (0 < row.compiled < row.nodes)


def _why(row: _Row) -> str:
    ops = collections.defaultdict(list)
    for reason, op in dict.fromkeys(row.causes):
        ops[reason].append(op)
    reasons = [
        f"{reason}: {', '.join(names[:_MAX_OPS])}{', ...' * (len(names) > _MAX_OPS)}"
        for reason, names in ops.items()
    ]
    return "; ".join(reasons) or ("light ops, not worth compiling" if row.kind == "host step" else "")
