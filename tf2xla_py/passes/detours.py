"""The ends at which to cut a graph so that it does without some of its nodes."""

from collections.abc import Collection

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import TABLE_OPS, Function, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder


class Detours:
    """`main` is in run order, and `blocked` names the nodes to do without."""

    def __init__(self, main: Function, library: Library, blocked: Collection[str]) -> None:
        self._main, self._library, self._blocked = main, library, blocked
        self._tainted: set[str] = set()  # To compute these is to run a blocked node.
        self._stuck: set[str] = set()  # And so is to wait for these.
        self._with_effects: set[str] = set()  # A function's own results, if one of its effects is stuck.
        for name, node in main.nodes.items():
            sources = [tensor.node for tensor in node.inputs if tensor not in main.params]
            if name in blocked or self._tainted.intersection(sources) or self._waits(name):
                self._tainted.add(name)
                if library.has_effect(node) or self._stuck.intersection([*sources, *node.after]):
                    self._stuck.add(name)
        signatures = library.graph.signatures.values() if self._stuck.intersection(main.effects) else ()
        self._with_effects = {x.node for signature in signatures for x in signature.outputs.values()}
        self._tainted |= self._with_effects

    def start_after(self) -> tuple[list[Tensor], list[Tensor]]:
        """The inputs that skip the blocked nodes, and the results that these give. Both may be empty."""
        nodes, params = self._main.nodes, self._main.params
        skipped: set[str] = set()

        def is_fed(tensor: Tensor) -> bool:
            return tensor in params or tensor.node in skipped

        for name, node in nodes.items():
            has_inputs = all(map(self._can_be_an_end, filter(is_fed, node.inputs)))
            if name in self._blocked or self._waits(name) or not has_inputs:
                skipped.add(name)

        def before_waits(tensor: Tensor) -> Tensor:
            """A call's result waits for all of its effects, but the tensor that it passes on need not."""
            while tensor not in params and tensor.node in skipped and nodes[tensor.node].op == "Identity":
                tensor = nodes[tensor.node].inputs[0]
            return tensor

        results = [
            tensor
            for tensor in map(before_waits, self._main.results)
            if self._can_be_an_end(tensor) and (tensor in params or tensor.node not in skipped)
        ]

        def needs(name: str) -> list[str]:
            sources = [tensor.node for tensor in nodes[name].inputs if not is_fed(tensor)]
            return [*sources, *(other for other in nodes[name].after if other not in skipped)]

        needed = postorder([tensor.node for tensor in results if not is_fed(tensor)], needs)
        reads = [*(tensor for name in needed for tensor in nodes[name].inputs), *results]
        feeds = list(dict.fromkeys(filter(is_fed, reads)))
        return (feeds, results) if any(tensor not in params for tensor in feeds) else ([], [])

    def stop_before(self) -> list[Tensor]:
        """The last tensors that follow from the inputs with no blocked node."""
        nodes, params = self._main.nodes, self._main.params
        varying = {tensor.node for tensor in params}
        for name, node in nodes.items():
            if any(tensor.node in varying for tensor in node.inputs):
                varying.add(name)

        def is_good(tensor: Tensor) -> bool:
            return tensor.node not in self._tainted and self._can_be_an_end(tensor)

        def earlier(tensor: Tensor) -> tuple[Tensor, ...]:
            return () if tensor in params or is_good(tensor) else nodes[tensor.node].inputs

        blocked = [node for name, node in nodes.items() if name in self._blocked]
        last = [*self._main.results, *(tensor for node in blocked for tensor in node.inputs)]
        return [x for x in postorder(last, earlier) if x not in params and x.node in varying and is_good(x)]

    def _waits(self, name: str) -> bool:
        """Whether the node waits for a blocked one, other than for a value that could be fed."""
        node = self._main.nodes[name]
        awaited = self._stuck.intersection(node.after).difference(tensor.node for tensor in node.inputs)
        return bool(awaited) or name in self._with_effects

    def _can_be_an_end(self, tensor: Tensor) -> bool:
        if tensor in self._main.params:
            return _is_array(self._main.params[tensor])
        node = self._main.nodes[tensor.node]
        types = [dtypes.RESOURCE] if node.op in TABLE_OPS else node.output_types()[tensor.port :]
        return tensor.node not in self._library.hidden and all(map(_is_array, types[:1]))


def _is_array(dtype: np.dtype) -> bool:
    return dtypes.is_numeric(dtype) or dtype in (dtypes.STRING, dtypes.UNKNOWN)
