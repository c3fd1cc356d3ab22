"""The nodes of a graph that is being built or edited, and what is known of them."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.builder import inference
from tf2xla_py.builder.facts import Facts
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import PLACEHOLDER_OPS, GraphData, Node, Tensor
from tf2xla_py.graph.types import result_types
from tf2xla_py.passes.effects import changes_state
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1 import enclosed
from tf2xla_py.passes.tf1.frames import forward_edges
from tf2xla_py.registry.schema import Shape


class Draft:
    """It takes `data` over. No step costs more than the part of the graph that it changes."""

    def __init__(self, data: GraphData) -> None:
        self.data = data
        self.dropped: set[str] = set()
        """The nodes that an edit has left unread. One comes back if it is read again."""
        self.enclosed = enclosed(data.nodes)
        """The nodes in TF1's loops and conditionals."""
        self.readers = collections.defaultdict[str, dict[str, None]](dict)
        """For each node, those that read it or wait for it, unless they are dropped."""
        self.open_functions = 0
        """How many Python functions are being traced."""
        self.retired: set[str] = set()
        """The names that have left the graph at some time. They are not made up again."""
        self._facts: dict[str, list[Facts]] = {}
        self._repeats = collections.Counter[str]()
        self._is_sorted = False
        self.ranks = {name: rank for rank, name in enumerate(self.in_order())}
        """No node's rank is below that of an input, which bounds the search for a cycle."""
        for node in data.nodes.values():
            self._link(node)

    def in_order(self) -> list[str]:
        if not self._is_sorted:
            order = postorder(self.data.nodes, self._needs, cycle="The graph has a cycle")
            self.data.nodes, self._is_sorted = {name: self.data.nodes[name] for name in order}, True
        return [name for name in self.data.nodes if name not in self.dropped]

    def snapshot(self, with_dropped: bool = False) -> GraphData:
        """A copy that later edits leave alone."""
        names = self.in_order()
        nodes = {name: self.data.nodes[name] for name in (self.data.nodes if with_dropped else names)}
        return dataclasses.replace(self.data, nodes=nodes, trainable=frozenset(self.data.trainable))

    def unique(self, base: str) -> str:
        name = base
        while name in self.data.nodes or name in self.retired:
            self._repeats[base] += 1
            name = f"{base}_{self._repeats[base]}"
        return name

    def _needs(self, name: str) -> Iterator[str]:
        return forward_edges(self.data.nodes[name], self.data.nodes, {})

    # Adding nodes.

    def add(self, node: Node, types: list[np.dtype]) -> None:
        facts = inference.infer(node, types, list(map(self.facts, node.inputs)), strict=True)
        self.put(node)
        self._facts[node.name] = facts
        if node.op not in ("Exit", "Merge") and not self.enclosed.isdisjoint(node.predecessors()):
            self.enclosed.add(node.name)

    def put(self, node: Node) -> None:
        """Adds the node unchecked, or puts it in the place of the one of its name."""
        if old := self.data.nodes.get(node.name):
            self._unlink(old)
            self._is_sorted = False
        else:
            self.ranks[node.name] = len(self.ranks)
        self.data.nodes[node.name] = node
        self._link(node)
        self.revive(node.predecessors())

    def take_since(self, count: int) -> list[Node]:
        """Removes all but the first `count` nodes."""
        nodes = [self.data.nodes.popitem()[1] for _ in range(len(self.data.nodes) - count)][::-1]
        for node in nodes:
            self._unlink(node)
            self._facts.pop(node.name, None)
            self.enclosed.discard(node.name)
        self.drop_unread(self.retired.intersection(x for node in nodes for x in node.predecessors()))
        return nodes

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        count = len(self.data.nodes)
        try:
            yield
        except BaseException:
            self.take_since(count)
            raise

    def _link(self, node: Node) -> None:
        for name in node.predecessors():
            self.readers[name][node.name] = None

    def _unlink(self, node: Node) -> None:
        for name in node.predecessors():
            self.readers[name].pop(node.name, None)

    # Types and shapes, inferred when they are first asked for.

    def output_types(self, node: Node) -> list[np.dtype]:
        function = self.data.functions.get(node.op)
        return list(result_types(function, self.data)) if function else node.output_types()

    def facts(self, tensor: Tensor) -> Facts:
        outputs = self.outputs(tensor.node)
        return outputs[tensor.port] if tensor.port < len(outputs) else Facts(dtypes.UNKNOWN)

    def outputs(self, name: str, strict: bool = False) -> list[Facts]:
        def unknown_inputs(name: str) -> Iterator[str]:
            inputs = {tensor.node for tensor in self.data.nodes[name].inputs}
            return (x for x in self._needs(name) if x in inputs and x not in self._facts)

        if name not in self.data.nodes:
            raise ModelFileError(f"The graph reads from {name!r}, but has no such node")
        for each in postorder([name], unknown_inputs) if name not in self._facts else ():
            self._facts[each] = self._infer(self.data.nodes[each], strict)
        return self._facts[name]

    def assume(self, tensor: Tensor, shape: Shape) -> None:
        """Gives a tensor a shape, before any that follows from it is asked for."""
        outputs = self.outputs(tensor.node)
        outputs[tensor.port] = Facts(outputs[tensor.port].dtype, shape)

    def _infer(self, node: Node, strict: bool) -> list[Facts]:
        forward = set(self._needs(node.name))
        inputs = [self.facts(x) for x in node.inputs if x.node in forward or x.node not in self.data.nodes]
        if len(inputs) < len(node.inputs):  # A TF1 loop's variable, whose sizes may change with each step.
            inputs = [Facts(x.dtype, x.shape and (None,) * len(x.shape)) for x in inputs]
        return inference.infer(node, self.output_types(node), inputs, strict)

    def forget(self, names: Iterable[str]) -> None:
        def known_readers(name: str) -> list[str]:
            return [reader for reader in self.readers[name] if reader in self._facts]

        for name in postorder(names, known_readers):
            self._facts.pop(name, None)

    # What edits need.

    def readers_of(self, tensor: Tensor) -> list[str]:
        return [name for name in self.readers[tensor.node] if tensor in self.data.nodes[name].inputs]

    def ancestors_since(self, name: str, first: str) -> list[str]:
        """The node, and all of its ancestors that may depend on `first`."""
        rank = self.ranks[first]
        return postorder([name], lambda name: (x for x in self._needs(name) if self.ranks[x] >= rank))

    def drop_unread(self, names: Iterable[str]) -> None:
        pending, ends = list(names), set(self.data.initializers)
        ends.update(name for signature in self.data.signatures.values() for name in signature.nodes())
        while pending:
            node = self.data.nodes.get(name := pending.pop())
            if node is None or self.readers[name] or name in self.dropped or name in ends:
                continue
            if node.op not in PLACEHOLDER_OPS and not changes_state(node):
                self.dropped.add(name)
                self.retired.add(name)
                self._unlink(node)
                pending += node.predecessors()

    def revive(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            if (name := pending.pop()) in self.dropped:
                self.dropped.remove(name)
                self._link(node := self.data.nodes[name])
                pending += node.predecessors()
