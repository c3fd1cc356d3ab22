"""Works out on what terms each node is live, and rewrites `Switch` and `Merge` in those terms.

A node is dead if any of its inputs or control edges is. A Merge is dead only if all its inputs are.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import PLACEHOLDER_OPS, Function, Node, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.order import postorder

CHOOSE = "_Choose"
"""The op of a node whose inputs are a predicate, the value if that is false, and the value if it is true."""
_ALWAYS_LIVE = PLACEHOLDER_OPS | {"ControlTrigger"}


class Term(NamedTuple):
    pred: Tensor
    value: bool


Scope = tuple[Term, ...]
"""The terms that must all hold. Each predicate is live if the terms before it hold."""


@dataclasses.dataclass(frozen=True)
class _Fork:
    pred: Tensor
    sides: tuple["_Tree", "_Tree"]


_Tree = _Fork | int
"""Decides which of some tensors is the first that is live: its index, or _NONE."""
_NONE = -1


class Liveness:
    """A function's nodes with no Switch or Merge among them, each with its scope."""

    def __init__(self, function: Function, names: Names) -> None:
        self.nodes: dict[str, Node] = {}
        self.scopes: dict[str, Scope] = {}
        self._fed, self._names = function.params, names
        self._switched: dict[Tensor, Scope] = {}
        self._sources: dict[Tensor, Tensor] = {}  # For the tensors that only pass another on.
        self._forks = 0
        nodes = function.nodes
        self._used = {*function.results, *(tensor for node in nodes.values() for tensor in node.inputs)}

        def needs(name: str) -> Iterator[str]:
            return (
                other for other in self._producers(nodes[name].inputs, nodes[name].after) if other in nodes
            )

        for name in postorder(nodes, needs, cycle="The graph has a cycle"):
            (self._add_merge if nodes[name].op == "Merge" else self._add_node)(nodes[name])
        self.results = tuple(map(self._fetch, function.results))

    def _producers(self, inputs: Iterable[Tensor], after: Iterable[str] = ()) -> tuple[str, ...]:
        return (*(tensor.node for tensor in inputs if tensor not in self._fed), *after)

    def _scope(self, tensor: Tensor) -> Scope:
        return () if tensor in self._fed else self._switched.get(tensor) or self.scopes[tensor.node]

    def _source(self, tensor: Tensor) -> Tensor:
        return tensor if tensor in self._fed else self._sources.get(tensor, tensor)

    def _put(self, node: Node, scope: Scope) -> Tensor:
        self.nodes[node.name], self.scopes[node.name] = node, scope
        return Tensor(node.name)

    def _make(self, name: str, op: str, inputs: Sequence[Tensor], scope: Scope = (), **attrs: Any) -> Tensor:
        return self._put(Node(self._names.claim(name), op, tuple(inputs), attrs), scope)

    def _constant(self, name: str, value: np.ndarray) -> Tensor:
        dtype = dtypes.as_dtype(value.dtype)
        return self._make(name, "Const", (), value=value, dtype=dtype)

    def _add_node(self, node: Node) -> None:
        scopes = [*map(self._scope, node.inputs), *(self.scopes.get(name, ()) for name in node.after)]
        scope = () if node.op in _ALWAYS_LIVE else _join(*scopes)
        sources = tuple(map(self._source, node.inputs))
        if node.op == "Switch":
            for port in (0, 1):
                self._sources[Tensor(node.name, port)] = sources[0]
                self._switched[Tensor(node.name, port)] = _join(scope, (Term(sources[1], bool(port)),))
            node = Node(node.name, "NoOp", after=self._producers(node.inputs, node.after))
        elif node.op in ("Identity", "RefIdentity") and sources:
            self._sources[Tensor(node.name)] = sources[0]
        if scope and node.inputs:
            node = dataclasses.replace(node, inputs=sources, after=self._producers(node.inputs, node.after))
        self._put(node, scope)

    def _add_merge(self, merge: Node) -> None:
        if not merge.inputs:
            raise ModelFileError(f"Node {merge.name!r} (Merge) has no inputs")
        scopes = list(map(self._scope, merge.inputs))
        shared = set(scopes[0]).intersection(*scopes[1:])
        scope = tuple(term for term in scopes[0] if term in shared)
        tree = self._decide(list(enumerate(scopes)), scope)
        after = self._producers(merge.inputs, merge.after)
        if _may_fail(tree):
            is_live = self._is_live(merge.name, tree, scope, after)
            scope, after = _join(scope, (Term(is_live, True),)), (*after, is_live.node)

        def value(index: int) -> Tensor | None:
            return None if index == _NONE else self._source(merge.inputs[index])

        def value_index(index: int) -> Tensor:
            return self._constant(f"{merge.name}/index", np.array(index, np.int32))

        leaves = [value, value_index][
            : max(p + 1 if Tensor(merge.name, p) in self._used else 0 for p in (0, 1))
        ]
        outputs = [self._choose(merge.name, tree, scope, leaf, after) or merge.inputs[0] for leaf in leaves]
        self._sources.update((Tensor(merge.name, port), x) for port, x in enumerate(outputs))
        self._put(Node(merge.name, "IdentityN" if outputs else "NoOp", tuple(outputs), after=after), scope)

    def _decide(self, candidates: Sequence[tuple[int, Scope]], scope: Scope) -> _Tree:
        """The tree for the tensors that have these scopes, given that the terms of `scope` hold."""
        limits.enforce("max_depth", len(scope), "The nesting depth of loops and conditionals")
        known = set(scope)
        # A term that is given counts as holding even beside its opposite: such code is never reached.
        missing = [(index, tuple(term for term in terms if term not in known)) for index, terms in candidates]
        possible = [
            (i, terms) for i, terms in missing if all((p, not value) not in known for p, value in terms)
        ]
        if not possible:
            return _NONE
        if certain := [index for index, terms in possible if not terms]:
            return certain[0]
        self._forks += 1
        limits.enforce("max_nodes", self._forks, "The number of choices that the Merge nodes make")
        pred = possible[0][1][0].pred
        false, true = (self._decide(possible, (*scope, Term(pred, value))) for value in (False, True))
        return _Fork(pred, (false, true))

    def _choose(
        self,
        name: str,
        tree: _Tree,
        scope: Scope,
        leaf: Callable[[int], Tensor | None],
        after: Sequence[str] = (),
    ) -> Tensor | None:
        """Adds the nodes that follow the tree to a leaf. A leaf of None is one that nobody will read."""
        if not isinstance(tree, _Fork):
            return leaf(tree)
        false, true = (
            self._choose(name, side, _join(scope, (Term(tree.pred, bool(value)),)), leaf)
            for value, side in enumerate(tree.sides)
        )
        if false is None or true is None or false == true:
            return false or true
        return self._put(
            Node(self._names.claim(name), CHOOSE, (tree.pred, false, true), after=(*after,)), scope
        )

    def _is_live(self, name: str, tree: _Tree, scope: Scope, after: Sequence[str]) -> Tensor:
        found = self._choose(
            name, tree, scope, lambda i: self._constant(f"{name}/is_live", np.array(i != _NONE)), after
        )
        assert found
        return found

    def _fetch(self, tensor: Tensor) -> Tensor:
        """A result that may be dead is checked, as TensorFlow checks it."""
        if not (scope := self._scope(tensor)):
            return tensor
        name = tensor.node
        is_live = self._is_live(name, self._decide([(0, scope)], ()), (), [name])
        complaint = f"{tensor} has no value: it is in a branch that was not taken"
        message = self._constant(f"{name}/message", np.array(complaint, object))
        check = self._make(f"{name}/check", "Assert", [is_live, message])
        result = Node(self._names.claim(name), "Identity", (self._source(tensor),), after=(check.node, name))
        return self._put(result, ())


def identity(node: Node, source: Tensor) -> Node:
    """A node that takes the place of `node`, and passes `source` on."""
    return Node(node.name, "Identity", (source,), {"T": node.attrs.get("T", dtypes.UNKNOWN)}, node.after)


def _join(*scopes: Scope) -> Scope:
    joined = tuple(dict.fromkeys(itertools.chain(*scopes)))
    limits.enforce("max_depth", len(joined), "The nesting depth of loops and conditionals")
    return joined


def _may_fail(tree: _Tree) -> bool:
    return any(map(_may_fail, tree.sides)) if isinstance(tree, _Fork) else tree == _NONE
