"""Edits jaxprs without tracing them again."""

from collections.abc import Callable, Iterable, KeysView, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, DebugInfo, Jaxpr, JaxprEqn, Literal, Var

Rule = Callable[[JaxprEqn], ClosedJaxpr | None]
"""Gives the equations that should stand for one, or None to keep it."""

_ELEMENTWISE = """abs add and clamp convert_element_type div eq erf erfc exp expm1 ge gt integer_pow le log
    log1p logistic lt max min mul ne neg not or pow reduce_precision rsqrt select_n sqrt square stop_gradient
    sub tanh"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def body_of(eqn: JaxprEqn) -> ClosedJaxpr | None:
    """What a call computes. As a `Rule` it inlines calls, and so drops their custom derivatives."""
    return eqn.params.get(_CALLS.get(eqn.primitive.name, ""))


def expand(closed: ClosedJaxpr, rule: Rule, again: bool = False) -> ClosedJaxpr:
    """Applies the rule everywhere, in loops and branches too, and `again` to what it gives."""
    eqns: list[JaxprEqn] = []
    constants: dict[Var, Any] = {}

    def add(added: ClosedJaxpr, args: Sequence[Any], caller: JaxprEqn | None) -> list[Any]:
        jaxpr = added.jaxpr
        env = dict(zip(jaxpr.invars, args))
        constants.update(zip(jaxpr.constvars, added.consts))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom if isinstance(atom, Literal) else env.get(atom, atom) for atom in atoms]

        for eqn in jaxpr.eqns:
            outvars, changes = eqn.outvars, dict[str, Any]()
            if caller:  # One body may be added many times, so each copy gets variables of its own.
                names = caller.source_info.name_stack + eqn.source_info.name_stack
                changes["source_info"] = caller.source_info.replace(name_stack=names)
                changes["outvars"] = [Var(var.aval) for var in outvars]
            if caller or any(
                not isinstance(atom, Literal) and atom in env and env[atom] is not atom for atom in eqn.invars
            ):
                eqn = eqn.replace(invars=read(eqn.invars), **changes)
            body = rule(eqn) if again or not caller else None
            if body is not None:
                env.update(zip(outvars, add(body, eqn.invars, eqn)))
            else:
                eqns.append(map_bodies(eqn, lambda inner: expand(inner, rule, again)))
                env.update(zip(outvars, eqn.outvars))
        return read(jaxpr.outvars)

    outvars = add(closed, closed.jaxpr.invars, None)
    expanded = closed.jaxpr.replace(constvars=list(constants), eqns=eqns, outvars=outvars)
    return ClosedJaxpr(expanded, list(constants.values()))


def stand_in(body: ClosedJaxpr, invars: Sequence[Any], outvars: Sequence[Any], source: JaxprEqn) -> JaxprEqn:
    """Holds the place of `body` until `rebuild`. Its equations will be named after `source`."""
    return source.replace(invars=list(invars), outvars=list(outvars), params={"stands_for": body})


def rebuild(closed: ClosedJaxpr, eqns: Sequence[JaxprEqn]) -> ClosedJaxpr:
    """With those of `eqns` that it needs in place of its own, and no stand-ins."""
    jaxpr = closed.jaxpr.replace(eqns=needed(eqns, closed.jaxpr.outvars))
    rebuilt = ClosedJaxpr(jaxpr, closed.consts)
    has_stand_ins = any("stands_for" in eqn.params for eqn in eqns)
    return expand(rebuilt, lambda eqn: eqn.params.get("stands_for")) if has_stand_ins else rebuilt


def map_bodies(eqn: JaxprEqn, edit: Callable[[ClosedJaxpr], ClosedJaxpr]) -> JaxprEqn:
    """Edits the jaxprs that an equation holds, such as a loop's body."""

    def visit(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr):
            return edit(value)
        edited = None if value.constvars else edit(ClosedJaxpr(value, []))
        return edited.jaxpr if edited and not edited.consts else value

    changed = {
        name: tuple(map(visit, value)) if name == "branches" else visit(value)
        for name, value in eqn.params.items()
        if name == "branches" or isinstance(value, ClosedJaxpr | Jaxpr)
    }
    return eqn.replace(params=eqn.params | changed) if changed else eqn


def assemble(invars: Sequence[Any], eqns: Sequence[JaxprEqn], outvars: Sequence[Any]) -> ClosedJaxpr:
    """A jaxpr of the `needed` equations."""
    kept = needed(eqns, outvars)
    effects = frozenset(effect for eqn in kept for effect in eqn.effects)
    info = DebugInfo("jit", "model", None, None)
    return ClosedJaxpr(Jaxpr([], list(invars), list(outvars), kept, effects, info), [])


def needed(eqns: Sequence[JaxprEqn], outvars: Sequence[Any]) -> list[JaxprEqn]:
    """Those that `outvars` need, or that have effects."""
    wanted = set(variables(outvars))
    kept = []
    for eqn in reversed(eqns):
        if eqn.effects or not wanted.isdisjoint(eqn.outvars):
            kept.append(eqn)
            wanted.update(variables(eqn.invars))
    return kept[::-1]


def variables(atoms: Iterable[Any]) -> list[Any]:
    """Leaves out the literals, which are not hashable."""
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def reads(eqns: Iterable[JaxprEqn], results: Iterable[Any]) -> KeysView[Any]:
    """The variables that are results or operands, in that order."""
    return dict.fromkeys(variables([*results, *(atom for eqn in eqns for atom in eqn.invars)])).keys()


def is_product(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in ("conv_general_dilated", "dot_general")


def is_plain(aval: Any) -> bool:
    """Not empty, of symbolic size, a random key or inside a shard_map: rewrites leave those as they are."""
    is_numeric = isinstance(getattr(aval, "dtype", None), np.dtype)
    return is_numeric and isinstance(aval.size, int) and aval.size > 0 and not aval.sharding.mesh.manual_axes


def trace(function: Callable[..., Any], avals: Sequence[Any]) -> ClosedJaxpr:
    return jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals])
