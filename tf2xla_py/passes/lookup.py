"""Finds the node that a name, or its ending, stands for. It may lie inside a call."""

import contextlib
import functools
from collections.abc import Collection, Iterable

from tf2xla_py.errors import Error
from tf2xla_py.graph import Function, GraphData, Signature, Tensor, TensorLike
from tf2xla_py.graph.names import ending_in, full_name
from tf2xla_py.passes.inline import callee
from tf2xla_py.passes.library import Library


def enclosing_calls(name: str, graph: GraphData) -> list[str]:
    """The graph's own calls that the name starts with."""
    scopes = [name[:index] for index, letter in enumerate(name) if letter == "/"]
    return [scope for scope in scopes if scope in graph.nodes and callee(graph.nodes[scope], graph)]


class Lookup:
    """The signature's nodes come first, as each of a SavedModel's signatures has its own copy of a layer."""

    def __init__(self, library: Library, signature: Signature) -> None:
        self._library, self._signature = library, signature

    def tensor(self, end: TensorLike) -> Tensor:
        """A "^" before the name stays there."""
        node, port = Tensor.parse(end)
        return Tensor("^" * node.startswith("^") + self._node(node.removeprefix("^")), port)

    def _node(self, name: str) -> str:
        graph = self._library.graph
        if name in graph.nodes or name in self._inlined(enclosing_calls(name, graph)):
            return name
        if ending_in(name, self._own):
            return full_name(name, self._own)
        everything: Collection[str] = graph.nodes
        with contextlib.suppress(Error):  # What is damaged elsewhere is no answer to a misspelled name.
            everything = self._inlined(graph.nodes)
        keys = [*self._signature.inputs, *self._signature.outputs]
        found = ending_in(name, everything)
        return full_name(name, found or [*(key for key in keys if key != name), *(self._own or everything)])

    @functools.cached_property
    def _own(self) -> Collection[str]:
        return self._inlined(self._signature.nodes())

    def _inlined(self, roots: Iterable[str]) -> Collection[str]:
        return self._library.flatten(Function("", {}, self._library.graph.nodes, (), tuple(roots))).nodes
