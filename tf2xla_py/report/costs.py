"""Counts each node's FLOPs and bytes in the direct translation. docs/report.md has the rules in words."""

import collections
import dataclasses
import math
from typing import Any

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from tf2xla_py.report.trace import Mark, mark_of

_SLICES = frozenset({"slice", "dynamic_slice", "gather"})
_ROUGH = frozenset({"cholesky", "eig", "eigh", "lu", "qr", "sort", "svd", "top_k", "call_exported"})
"""These do more than one operation for each element, by an amount that depends on the algorithm."""

Owned = list[tuple[int | None, JaxprEqn]]
"""Equations, each after the index of its entry."""


@dataclasses.dataclass
class Cost:
    flops: int = 0
    bytes: int = 0
    runs: int = 0
    """How often the node runs in one call of the model."""
    is_partial: bool = False
    """Whether the true numbers may be higher."""
    has_matmul: bool = False


def add_costs(found: collections.defaultdict[int | None, Cost], jaxpr: Jaxpr, times: int) -> None:
    """By the index of the entry. A loop's or a branch's own cost leaves out that of the nodes in it."""
    seen: set[Mark] = set()

    def add(jaxpr: Jaxpr, caller: int | None, runs: int, is_partial: bool) -> None:
        marks = [mark_of(str(eqn.source_info.name_stack)) for eqn in jaxpr.eqns]
        for mark in set(filter(None, marks)) - seen:
            seen.add(mark)
            found[mark.entry].runs += runs
        owned = [(mark.entry if mark else caller, eqn) for mark, eqn in zip(marks, jaxpr.eqns)]
        plain = []
        for owner, eqn in owned:
            name, cost = eqn.primitive.name, found[owner]
            cost.is_partial |= is_partial or name in _ROUGH
            if name in primitives.CONTROL_FLOW:
                for body in jaxprs_in_params(eqn.params):
                    add(body, owner, runs * eqn.params.get("length", 1), is_partial or name == "while")
            else:
                plain.append((owner, eqn))
                cost.flops += runs * _flops(eqn)
                cost.has_matmul |= jaxprs.is_matmul(eqn)
        for (owner, _), size in _traffic(jaxpr, owned, plain).items():
            found[owner].bytes += runs * size

    add(jaxpr, None, times, False)


def _traffic(jaxpr: Jaxpr, owned: Owned, plain: Owned) -> dict[tuple[int | None, Any], int]:
    """The bytes of each array that enters or leaves a node. What a node keeps to itself is free."""
    maker = {var: owner for owner, eqn in owned for var in eqn.outvars}
    crossing = set(jaxprs.variables(jaxpr.outvars))
    for owner, eqn in owned:
        crossing.update(x for x in jaxprs.variables(eqn.invars) if maker.get(x, -1) != owner)
    sizes: dict[tuple[int | None, Any], int] = {}
    for owner, eqn in plain:
        for atom, size in zip([*eqn.invars, *eqn.outvars], _touched(eqn)):
            if not isinstance(atom, Literal) and atom in crossing:
                sizes[owner, atom] = min(_bytes(atom), sizes.get((owner, atom), 0) + size)
    return sizes


def _touched(eqn: JaxprEqn) -> list[int]:
    """How many bytes of each operand an equation reads, then of each result it writes."""
    name, sizes = eqn.primitive.name, list(map(_bytes, [*eqn.invars, *eqn.outvars]))
    if name in _SLICES:
        sizes[0] = sizes[-1]
    elif name == "dynamic_update_slice" or name.startswith("scatter"):
        sizes[0], sizes[-1] = 0, sizes[2 if name.startswith("scatter") else 1]
    return sizes


def _bytes(atom: Any) -> int:
    return math.prod(atom.aval.shape) * atom.aval.dtype.itemsize


def _flops(eqn: JaxprEqn) -> int:
    name, params = eqn.primitive.name, eqn.params
    if name in primitives.DATA_MOVEMENT:
        return 0
    shapes: list[Any] = [getattr(atom.aval, "shape", ()) for atom in [*eqn.invars, *eqn.outvars]]
    sizes = list(map(math.prod, shapes))
    if jaxprs.is_matmul(eqn):
        return 2 * sizes[-1] * primitives.contraction_size(eqn) // math.prod(params.get("lhs_dilation", ()))
    if name == "triangular_solve":
        return sizes[-1] * shapes[0][-1]
    if name == "fft":
        return round(5 * max(sizes) * math.log2(max(math.prod(params["fft_lengths"]), 1)))
    if "window_dimensions" in params:
        windows = sizes[0] if name.startswith("select_and_scatter") else sizes[-1]
        return windows * math.prod(params["window_dimensions"])
    return sizes[2] if name.startswith("scatter") else max(sizes, default=0)
