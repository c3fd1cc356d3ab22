"""What the models that were selected from one another have in common."""

import dataclasses
from typing import Any, NamedTuple

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.graph import GraphData, Signature
from tf2xla_py.passes.ends import choose_signature
from tf2xla_py.passes.thaw import Thaw, thaw_constants
from tf2xla_py.registry.kernel import current_kernels
from tf2xla_py.runtime.store import Shared


class Family:
    def __init__(self, graph: GraphData, thaw: Thaw) -> None:
        self._graph: GraphData | None
        self._graph, self.thawed = thaw_constants(graph.snapshot(), thaw)
        self.kernels, self.shared = current_kernels(), Shared({})

    def __getstate__(self) -> dict[str, Any]:
        """The graph refers to the model's files, which another process may not have."""
        return vars(self) | {"_graph": None}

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


class Selection(NamedTuple):
    """Stands for the graph of a model that joins a family."""

    family: Family
    ends: Signature | None = None
    """Those of the model that it is selected from, where it keeps some."""

    def graph(self, signature: str | None, has_outputs: bool) -> GraphData:
        """The family's graph, in which `signature` has the inputs that are kept, and perhaps the outputs."""
        graph = self.family.graph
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
