"""Runs the passes on a graph's functions, each when it is first needed."""

import dataclasses
from typing import Any

from tf2xla_py.bounds import limits
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import TABLE_OPS, VARIABLE_OPS, Function, FunctionRef, GraphData, Node
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.dilation import fuse_dilations
from tf2xla_py.passes.effects import all_effects, as_lowered, changes_state
from tf2xla_py.passes.gradients import connect_gradients
from tf2xla_py.passes.inline import check_size, inline
from tf2xla_py.passes.messages import fix_messages
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.padded import restore_padding
from tf2xla_py.passes.prune import prune, reachable
from tf2xla_py.passes.sizes import settle_sizes
from tf2xla_py.passes.tf1 import enclosed, make_functional
from tf2xla_py.registry import schema_of
from tf2xla_py.registry.kernel import Kernels, current_kernels


class Library:
    """A graph's functions, ready to translate: calls inlined, control flow functional, nodes sorted."""

    def __init__(self, graph: GraphData, kernels: Kernels | None = None) -> None:
        self.graph, self.kernels = graph, current_kernels() if kernels is None else kernels
        self.hidden: set[str] = set()
        """The nodes of TF1's loops and conditionals, whose tensors are no use as a model's ends."""
        self._prepared: dict[str, Function] = {}
        self._trimmed: dict[tuple[str, bool], str] = {}
        self._has_effect: dict[str, bool] = {}
        self._names = Names(graph.functions)
        self._depths: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Only the functions that may yet run: the others still refer to the file."""
        gradients = {name: gradient for name, gradient in self.graph.gradients.items() if gradient in self}
        for name in [*self._prepared, *gradients.values()]:
            self.closure(self[name])
        return vars(self) | {"graph": GraphData(functions=self._prepared, gradients=gradients)}

    def __contains__(self, name: str) -> bool:
        return name in self._prepared or name in self.graph.functions

    def __getitem__(self, name: str) -> Function:
        if name not in self._prepared:
            if name not in self.graph.functions:
                raise ModelFileError(f"The graph refers to the function {name!r}, but does not have it")
            function = self.graph.functions[name]
            self._prepare(name, function, all_effects(function))
        return self._prepared[name]

    def _prepare(self, name: str, function: Function, effects: tuple[str, ...]) -> None:
        function = dataclasses.replace(connect_gradients(function, self.graph), effects=effects)
        self._prepared[name] = dataclasses.replace(self.finish(self.flatten(function)), name=name)

    def _trim(self, ref: FunctionRef, runs_control_outputs: bool) -> FunctionRef:
        """The function without the stateful nodes that nothing leads to; itself if it has none."""
        if (function := self.graph.functions.get(ref.name)) is None:
            return ref
        if (key := (ref.name, runs_control_outputs)) not in self._trimmed:
            effects = function.effects if runs_control_outputs else ()
            kept = reachable(dataclasses.replace(function, effects=effects)).nodes
            is_whole = all(name in kept for name in all_effects(function))
            self._trimmed[key] = ref.name if is_whole else self._names.claim(ref.name)
            if not is_whole:
                self._prepare(self._trimmed[key], function, effects)
        return dataclasses.replace(ref, name=self._trimmed[key])

    def flatten(self, function: Function) -> Function:
        """The first half of the passes, after which every tensor has its final name."""
        function = reachable(function)
        check_size(function, self.graph)
        return inline(function, self.graph)

    def finish(self, function: Function) -> Function:
        function = fix_messages(as_lowered(function, self._trim))
        functional = make_functional(function, self.add)
        if functional is not function:
            self.hidden |= (functional.nodes.keys() - function.nodes.keys()) | enclosed(function.nodes)
        return self._tidy(functional)

    def _tidy(self, function: Function) -> Function:
        function = settle_sizes(prune(function, self.has_effect), self.has_effect)
        return fuse_dilations(restore_padding(function, self.has_effect))

    def add(self, function: Function) -> FunctionRef:
        """Adds a function that a pass made from flattened nodes, under a name that is free."""
        name, nodes = self._names.claim(function.name), function.nodes
        depths = [self._depths.get(ref.name, 0) for node in nodes.values() for ref in node.functions()]
        self._depths[name] = 1 + max(depths, default=0)
        limits.enforce("max_depth", self._depths[name], "The nesting depth of loops and conditionals")
        effects = tuple(effect for effect in function.effects if self.has_effect(nodes[effect]))
        self._prepared[name] = self._tidy(dataclasses.replace(function, name=name, effects=effects))
        return FunctionRef(name)

    def add_copy(self, function: Function) -> str:
        """Adds a variant of one of these functions, with the same gradient. Returns its name."""
        name = self._names.claim(function.name)
        self._prepared[name] = dataclasses.replace(function, name=name)
        if gradient := self.graph.gradients.get(function.name):
            self.graph = dataclasses.replace(self.graph, gradients={**self.graph.gradients, name: gradient})
        return name

    def has_effect(self, node: Node) -> bool:
        """Whether running the node matters even if its outputs go unused."""
        if schema_of(node.op) is None:
            return True
        if callees := [ref.name for ref in node.functions() if ref.name in self]:
            return any(map(self._function_has_effect, callees))
        return changes_state(node)

    def is_repeatable(self, node: Node) -> bool:
        """Whether it changes nothing, and gives the same results until a variable changes."""
        if (kernel := self.kernels.get(node.op)) is None or node.functions() or self.has_effect(node):
            return False
        takes_handle = any(arg.is_ref or arg.dtype == "resource" for arg in kernel.schema.inputs)
        return not kernel.schema.stateful or takes_handle or node.op in VARIABLE_OPS or node.op in TABLE_OPS

    def _function_has_effect(self, name: str) -> bool:
        if name not in self._has_effect:
            self._has_effect[name] = any(map(self.has_effect, self[name].nodes.values()))
        return self._has_effect[name]

    def callees(self, node: Node) -> list[Function]:
        return [self[ref.name] for ref in node.functions() if ref.name in self]

    def closure(self, function: Function) -> list[Function]:
        """`function`, last, and all that it may run."""
        return postorder([function], lambda f: (g for node in f.nodes.values() for g in self.callees(node)))
