"""Which node an operation came from.

JAX joins the names of all the scopes around an operation, its own among them:
"jit(model)/loop/while/body/dense/MatMul/dot_general" is node "dense/MatMul" in the body of node "loop".
Here, as in an inlined call, that node is named "loop/dense/MatMul".
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from tf2xla_py import jaxprs
from tf2xla_py.graph import Function, Node
from tf2xla_py.jaxprs.unstable import ClosedJaxpr
from tf2xla_py.passes.library import Library

_ROOT = "jit(model)/"
_JAX_SCOPE = re.compile(r"(?:while/(?:body_pred|body|cond)|cond/branch_\d+_fun|closed_call|\w+\([^/]*\))/")

Found = tuple[str, Node]


class Scopes:
    def __init__(self, main: Function, library: Library) -> None:
        self._main, self._library = main, library

    def nodes(self) -> Iterator[Found]:
        """Every node under its full name. A function that several nodes run comes up once."""
        pending, seen = [("", self._main)], {self._main}
        for prefix, function in pending:
            for name, node in function.nodes.items():
                yield prefix + name, node
                for callee in self._library.callees(node):
                    if callee not in seen:
                        seen.add(callee)
                        pending.append((f"{prefix}{name}/", callee))

    def find(self, scope: str) -> Found | None:
        """The innermost node in an operation's scope, and that node's full name."""
        scope = scope[max(scope.rfind(_ROOT), 0) :]
        outermost = _JAX_SCOPE.match(scope) if scope.startswith("jit(") else None
        return self._find(self._main, scope[outermost.end() :]) if outermost else None

    def _find(self, function: Function, scope: str) -> Found | None:
        nodes = function.nodes
        # The last part is mostly a primitive, which may be spelled like the end of another node's name.
        parent, _, last = scope.rpartition("/")
        name = parent if last.islower() and parent in nodes and nodes[parent].op != "NoOp" else scope
        while name not in nodes:
            if not (name := name.rpartition("/")[0]):
                return None
        for callee in self._library.callees(nodes[name]):
            for rest in _past_jax_scopes(scope[len(name) + 1 :]):
                if inner := self._find(callee, rest):
                    return f"{name}/{inner[0]}", inner[1]
        return name, nodes[name]


def anchored(closed: ClosedJaxpr, outer: Any = None) -> ClosedJaxpr:
    """Gives the equations in loops and branches their whole scope, as JAX may lower a body on its own."""
    eqns = []
    for eqn in closed.jaxpr.eqns:
        names = eqn.source_info.name_stack
        if outer is not None:
            eqn = eqn.replace(source_info=eqn.source_info.replace(name_stack=outer + names))
        if eqn.params:
            whole = (outer or type(names)().extend(_ROOT.rstrip("/"))) + names
            eqn = jaxprs.map_bodies(eqn, functools.partial(anchored, outer=whole.extend("closed_call")))
        eqns.append(eqn)
    return ClosedJaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts)


def _past_jax_scopes(scope: str) -> Iterator[str]:
    """What follows each of the leading scopes that could be JAX's, or all of `scope` if none could."""
    if not _JAX_SCOPE.match(scope):
        yield scope
    while match := _JAX_SCOPE.match(scope):
        yield (scope := scope[match.end() :])
