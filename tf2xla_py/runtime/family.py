"""What the models that were selected from one another have in common."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf2xla_py import formats
from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.formats import saved_functions
from tf2xla_py.graph import GraphData, Signature
from tf2xla_py.passes.ends import choose_signature
from tf2xla_py.passes.thaw import Place, Thaw, thaw_constants
from tf2xla_py.registry.kernel import current_kernels
from tf2xla_py.runtime.store import Shared


class Choice(NamedTuple):
    """Which signature or saved function of a graph to run."""

    signature: str | None = None
    function: str | None = None
    arguments: Mapping[str, Any] | None = None


class Family:
    """`weights` is a file of values, some of which may be for the constants that thaw."""

    def __init__(self, graph: GraphData, thaw: Thaw, weights: Any = None) -> None:
        self._graph: GraphData | None = graph.snapshot()
        self._thaw, self._weights = thaw, weights
        self.thawed: dict[str, Place] = {}
        self.kernels, self.shared = current_kernels(), Shared({})

    def __getstate__(self) -> dict[str, Any]:
        """The graph refers to the model's files, which another process may not have."""
        return vars(self) | {"_graph": None, "_thaw": False}

    def copy(self) -> "Family":
        """With state of its own."""
        other = object.__new__(Family)
        vars(other).update(vars(self), shared=self.shared.copy())
        return other

    @property
    def graph(self) -> GraphData:
        if self._graph is None:
            raise InvalidArgumentError(
                "A model from a pickle holds only what it ran, not its whole graph. "
                "Load the file again, and assign this model's `variables` to the new one"
            )
        return self._graph

    def graph_for(self, choice: Choice, has_outputs: bool) -> GraphData:
        """The graph in which the choice is a signature. Its constants thaw once, for all of the family."""
        with self.shared.lock:
            graph = self.graph
            chosen = saved_functions.chosen(graph, *choice, has_outputs)
            chosen, places = thaw_constants(chosen, self._thaw)
            chosen = formats.with_weights(chosen, weights := self._weights)
            # Only another function can have more to thaw.
            self._thaw, self._weights = self._thaw is True and bool(graph.origin), None
            if places or weights is not None:
                own = {k: x for k, x in chosen.nodes.items() if k.removesuffix(":handle") in graph.nodes}
                self._graph = dataclasses.replace(
                    chosen, nodes=own, signatures=graph.signatures, initializers=graph.initializers
                )
                self.thawed = self.thawed | places
            return chosen


class Selection(NamedTuple):
    """Stands for the graph of a model that joins a family."""

    family: Family
    ends: Signature | None = None
    """Those of the model that it is selected from, where it keeps some."""

    def graph(self, choice: Choice, has_outputs: bool) -> GraphData:
        """The family's graph, in which the choice has the inputs that are kept, and perhaps the outputs."""
        graph, signature = self.family.graph_for(choice, has_outputs), choice.signature
        if (kept := self.ends) is None:
            return graph
        declared = choose_signature(graph, signature, needed=False)
        others = {key: x for key, x in declared.inputs.items() if x not in kept.inputs.values()}
        if has_outputs:
            kept = dataclasses.replace(
                kept,
                inputs={**kept.inputs, **others},
                outputs=declared.outputs,
                effects=declared.effects,
                specs={**kept.specs, **declared.specs},
                defaults={**kept.defaults, **declared.defaults},
            )
        return dataclasses.replace(graph, signatures={signature or "serving_default": kept})
