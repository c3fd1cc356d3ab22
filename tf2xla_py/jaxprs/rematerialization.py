"""Finds the large values that cost less to compute again than to keep, such as a batch norm's result."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import dataflow, primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

Function = Callable[..., Sequence[Any]]

LARGE = 1 << 16
"""The fewest elements in a value that is worth the trouble."""
MIN_SAVING = 1 << 22
_MAX_STEPS = 24
_CHEAP = primitives.ELEMENTWISE | {"broadcast_in_dim", "pad", "reshape"}


def is_large(atom: Any) -> bool:
    return jaxprs.is_plain(atom.aval) and atom.aval.size >= LARGE


def find(eqns: Sequence[JaxprEqn], kept: Iterable[Any]) -> dict[Any, JaxprEqn]:
    """The equation of each value that a few cheap steps make from small values and one that is `kept`.

    With two sources, each block of a residual network would add up all the earlier blocks again.
    """
    cheap: dict[Any, JaxprEqn] = {}
    sources = {var: {var} for var in kept}
    steps: dict[Any, int] = {}
    exact = _needed_exactly(eqns)
    for eqn in filter(_is_cheap, eqns):
        result: Any = eqn.outvars[0]
        operands = list(filter(is_large, jaxprs.variables(eqn.invars)))
        is_constant = not result.aval.shape and not jaxprs.variables(eqn.invars)
        if is_constant:  # A Pad is folded only if its zero is in sight.
            cheap[result], sources[result] = eqn, set()
        elif is_large(result) and result not in exact and all(var in sources for var in operands):
            found = {source for var in operands for source in sources[var]}
            depth = 1 + max((steps.get(var, 0) for var in operands), default=0)
            if len(found) <= 1 and depth <= _MAX_STEPS:
                cheap[result], sources[result], steps[result] = eqn, found, depth
    return cheap


def worthwhile(eqns: Sequence[JaxprEqn], kept: Collection[Any]) -> dict[Any, JaxprEqn]:
    """What `find` gives if that frees a fifth of what is `kept`, as after batch norms, and else nothing."""
    sizes = {var: var.aval.size for var in kept if is_large(var)}
    if sum(sizes.values()) < MIN_SAVING:  # Most programs are spared the search.
        return {}
    cheap = find(eqns, kept)
    # XLA fuses the other values into their readers, and so would not have kept them.
    operands = jaxprs.reads(filter(jaxprs.is_matmul, eqns))
    saved = sum(size for var, size in sizes.items() if var in cheap and var in operands)
    rest = sum(size for var, size in sizes.items() if var not in cheap)
    return cheap if saved >= max(MIN_SAVING, rest // 4) else {}


def split(function: Function, avals: Sequence[Any], count: int) -> tuple[Function, Function]:
    """A function with the first `count` results and fewer others, and one that makes the rest from those."""
    # Other calls stay, as a second derivative needs their rules.
    closed = jaxprs.inline_calls(jax.jit(function).trace(*avals).jaxpr, ["jit"])
    jaxpr = closed.jaxpr
    results, rest = jaxpr.outvars[:count], jaxpr.outvars[count:]
    cheap = worthwhile(jaxpr.eqns, jaxprs.variables([*jaxpr.constvars, *jaxpr.invars, *rest]))
    # A kernel that cannot see a broadcast would have it written out.
    cheap = {e.outvars[0]: e for e in jaxpr.eqns if _is_spread(e) or (e.outvars and e.outvars[0] in cheap)}
    kept = [var for var in jaxprs.reads(cheap.values(), rest) if var not in cheap]
    second = jaxprs.assemble(kept, cheap.values(), rest)
    first = ClosedJaxpr(jaxpr.replace(outvars=[*results, *second.jaxpr.invars]), closed.consts)
    return jaxpr_as_fun(dataflow.eliminate_dead_code(first)), jaxpr_as_fun(second)


def _is_spread(eqn: JaxprEqn) -> bool:
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    is_broadcast = eqn.primitive.name == "broadcast_in_dim" and jaxprs.is_plain(avals[-1])
    return is_broadcast and avals[-1].size > avals[0].size


def _is_cheap(eqn: JaxprEqn) -> bool:
    if body := jaxprs.body_of(eqn):  # Such as an activation with a derivative of its own.
        return len(eqn.outvars) == 1 and all(map(_is_cheap, body.jaxpr.eqns))
    return eqn.primitive.name in _CHEAP


def _needed_exactly(eqns: Sequence[JaxprEqn]) -> set[Any]:
    """A value may round otherwise the second time, and then would not equal its own maximum, say."""
    exact: set[Any] = set()
    for eqn in reversed(eqns):
        if _is_sharp(eqn) or not (exact.isdisjoint(eqn.outvars) or jaxprs.is_matmul(eqn)):
            exact.update(filter(is_large, jaxprs.variables(eqn.invars)))
    return exact


def _is_sharp(eqn: JaxprEqn) -> bool:
    """Whether ties may be the rule for it, so that an operand's last bit decides its result."""
    if body := jaxprs.body_of(eqn):
        return any(map(_is_sharp, body.jaxpr.eqns))
    name = eqn.primitive.name
    if name == "convert_element_type":
        return np.issubdtype(eqn.params["new_dtype"], np.integer)
    compares_two = name in primitives.COMPARISONS and len(jaxprs.variables(eqn.invars)) == 2
    return compares_two or name in ("ceil", "floor", "round", "cond", "scan", "while")
