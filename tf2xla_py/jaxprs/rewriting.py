"""The rewrite driver, which edits a jaxpr without tracing it again."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from tf2xla_py.jaxprs.primitives import CALLS, body_of, is_plain
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var


class Inline(NamedTuple):
    """Asks for a copy of `body` between these variables. Its equations are named after `source`."""

    body: ClosedJaxpr
    invars: Sequence[Any]
    outvars: Sequence[Any]
    source: JaxprEqn


Steps = Iterable[JaxprEqn | Inline]


def rebuild(closed: ClosedJaxpr, steps: Steps) -> ClosedJaxpr:
    """With these steps in place of its equations."""
    eqns, constants = [], dict(zip(closed.jaxpr.constvars, closed.consts))
    renamed: dict[Any, Any] = {}

    def read(atoms: Sequence[Any], names: dict[Any, Any] = renamed) -> list[Any]:
        return [atom if isinstance(atom, Literal) else names.get(atom, atom) for atom in atoms]

    for step in steps:
        operands = read(step.invars)
        if not isinstance(step, Inline):
            eqns.append(step if operands == step.invars else step.replace(invars=operands))
            continue
        body, source = step.body.jaxpr, step.source.source_info
        constants.update(zip(body.constvars, step.body.consts))
        local = dict(zip(body.invars, operands))
        for eqn in body.eqns:  # One body may be inlined many times, so each copy gets variables of its own.
            local.update((var, Var(var.aval)) for var in eqn.outvars)
            info = source.replace(name_stack=source.name_stack + eqn.source_info.name_stack)
            invars, outvars = read(eqn.invars, local), read(eqn.outvars, local)
            eqns.append(eqn.replace(invars=invars, outvars=outvars, source_info=info))
        renamed.update(zip(step.outvars, read(body.outvars, local)))
    jaxpr = closed.jaxpr.replace(constvars=list(constants), eqns=eqns, outvars=read(closed.jaxpr.outvars))
    return ClosedJaxpr(jaxpr, list(constants.values()))


def rewrite(
    closed: ClosedJaxpr, edit: Callable[[Jaxpr], Steps], within: Collection[str] | None = None
) -> ClosedJaxpr:
    """Applies `edit` to it and to the bodies in it: all of them, or those of the primitives `within`."""

    def descend(step: JaxprEqn | Inline) -> JaxprEqn | Inline:
        if isinstance(step, Inline) or (within is not None and step.primitive.name not in within):
            return step
        return map_bodies(step, lambda body: rewrite(body, edit, within))

    return rebuild(closed, map(descend, edit(closed.jaxpr)))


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
        if name == "branches" or isinstance(value, (ClosedJaxpr, Jaxpr))
    }
    return eqn.replace(params=eqn.params | changed) if changed else eqn


def inline_calls(closed: ClosedJaxpr, calls: Collection[str] = CALLS) -> ClosedJaxpr:
    """Inlining a call drops its custom derivatives. To keep those, give "jit" as the only one of `calls`."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn | Inline]:
        for eqn in jaxpr.eqns:
            body = body_of(eqn) if eqn.primitive.name in calls else None
            yield eqn if body is None else Inline(inlined(body), eqn.invars, eqn.outvars, eqn)

    inlined = functools.cache(lambda body: rewrite(body, edit))
    return rewrite(closed, edit)


def substitute(
    closed: ClosedJaxpr, replacement: Callable[[JaxprEqn], Callable[..., Any] | None]
) -> ClosedJaxpr:
    """`replacement` gives a function that computes what an equation does, or None to keep the equation."""
    traced: dict[Hashable, ClosedJaxpr] = {}  # A network repeats its layers.

    def replace(eqn: JaxprEqn) -> JaxprEqn | Inline:
        function = replacement(eqn)
        avals = [atom.aval for atom in (*eqn.invars, *eqn.outvars)] if function else []
        if function is None or not all(map(is_plain, avals)):
            return eqn
        if (key := (eqn.primitive, *avals, *eqn.params.values())) not in traced:
            traced[key] = trace(function, *avals[: len(eqn.invars)])
        return Inline(traced[key], eqn.invars, eqn.outvars, eqn)

    return rewrite(closed, lambda jaxpr: map(replace, jaxpr.eqns))


def trace(function: Callable[..., Any], *avals: Any) -> ClosedJaxpr:
    """A jaxpr without calls."""
    with tracing():
        return inline_calls(jax.make_jaxpr(function)(*avals))


def inline(
    function: Callable[..., Any], invars: Sequence[Any], outvars: Sequence[Any], source: JaxprEqn
) -> Inline:
    """The step that computes `function` between these variables. Its trace is cached."""
    with source.ctx.manager:  # In a shard_map, types name the axes of its mesh.
        return Inline(_cached_trace(function, *(x.aval for x in invars)), invars, outvars, source)


_cached_trace = functools.lru_cache(1024)(trace)
